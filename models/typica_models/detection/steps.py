"""The units of decision: a step of consecutive images, and a window of consecutive steps."""

from collections.abc import Callable, Sequence
from functools import cached_property, wraps
from typing import Any, Self, cast

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from typica_models.detection.camera.structure_tensor import StructureTensorField
from typica_models.detection.cell_range import CellMask, compute_cell_mask
from typica_models.detection.config import TRACKER
from typica_models.detection.layout import Doubles, Floats, QuantizedRows, compute_median, dequantize_rows
from typica_models.detection.persistence import PersistenceFilter
from typica_models.images import Polygons


class Step(Struct, frozen=True, array_like=True):
    """Images in order of arrival, without the blank and the repeated ones. The order of the fields is stored."""

    rows: QuantizedRows
    positions: NDArray[np.int64]
    times: Doubles  # capture times
    seconds: float = 0.0  # since the end of the previous step
    tensor_field: StructureTensorField | None = None  # of the last image
    surprise: float = 0.0  # under the environment that the stream was in

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: slice | NDArray[np.intp]) -> Self:
        return type(self)(self.rows[index], self.positions[index], self.times[index])

    @property
    def start(self) -> tuple[int, float]:
        """The position and capture time of the first image."""
        return self.positions.item(0), self.times.item(0)

    @classmethod
    def concatenate(cls, steps: Sequence[Self]) -> Self:
        if len(steps) == 1:
            return steps[0]
        rows, positions, times = zip(*((step.rows, step.positions, step.times) for step in steps), strict=True)
        return cls(np.concatenate(rows), np.concatenate(positions), np.concatenate(times))


class StepWindow(Struct, frozen=True, dict=True):
    """Consecutive steps and their aggregates, from which traffic and shake average out. False if empty."""

    steps: Sequence[Step]
    ignore: Polygons
    cache: dict[Any, Any] = field(default_factory=dict)  # its slices, and the results of `cache_per_window`

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, index: slice) -> StepWindow:
        """Equal slices return the same object, and so share its cache."""
        indices = range(len(self))[index]
        if len(indices) == len(self):
            return self
        window: StepWindow = self.cache.setdefault(indices, StepWindow(self.steps[index], self.ignore))
        return window

    def select_images(self, indices: Sequence[int]) -> StepWindow:
        """`indices` must be ascending."""
        if len(indices) == len(self.rows):
            return self
        return StepWindow([Step.concatenate(self.steps)[np.array(indices, np.intp)]], self.ignore)

    @cached_property
    def rows(self) -> Floats:
        steps = self.steps
        return dequantize_rows(steps[0].rows if len(steps) == 1 else np.concatenate([step.rows for step in steps]))

    @cached_property
    def median_row(self) -> Floats:
        """(1, D)."""
        return compute_median(self.rows)[None]

    @property
    def cell_mask(self) -> CellMask:
        return compute_cell_mask(self.ignore)

    @cached_property
    def tensor_fields(self) -> list[StructureTensorField]:
        return [step.tensor_field for step in self.steps if step.tensor_field]

    @cached_property
    def mean_field(self) -> StructureTensorField:
        return StructureTensorField.compute_mean(self.tensor_fields)

    def split_in_half(self) -> tuple[StepWindow, StepWindow]:
        """With an odd length, both halves include the middle step."""
        return self[: (len(self) + 1) // 2], self[len(self) // 2 :]

    def select_persistent_suffix(self, persistence: PersistenceFilter) -> StepWindow:
        """Returns the shortest suffix that passes `persistence` if nearly all its steps misfit, or an empty window."""
        step_count = persistence.count_required_steps(min(step.seconds for step in self.steps[-2:]))
        misfit_count = sum(step.surprise >= TRACKER.surprise_threshold for step in self.steps[-step_count:])
        min_misfit_count = step_count - step_count // TRACKER.steps_per_tolerated_fit
        return self[-step_count:] if step_count <= len(self) and misfit_count >= min_misfit_count else self[:0]


def cache_per_window[Method: Callable[[Any, StepWindow], Any]](method: Method) -> Method:
    """Memoizes a method of an immutable model in the cache of its `window` argument."""

    @wraps(method)
    def call_cached(model: object, window: StepWindow) -> Any:
        if (key := (method, id(model))) not in window.cache:
            window.cache[key] = method(model, window), model  # the reference keeps `id(model)` from being reused
        return window.cache[key][0]

    return cast(Method, call_cached)
