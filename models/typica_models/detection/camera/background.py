"""The background model of a fixed camera, and the shift, occlusion and defocus of frames relative to it."""

from collections.abc import Sequence
from functools import lru_cache
from math import hypot
from statistics import median_low
from typing import Final, NamedTuple, Self

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace
from numpy.typing import NDArray

from typica_models.detection.camera.config import CAMERA
from typica_models.detection.camera.edges import EdgeMap, TileMask, select_largest_component
from typica_models.detection.camera.motion import align_leave_one_out, compute_displacement, estimate_movement
from typica_models.detection.camera.structure_tensor import TILE_SHAPE, StructureTensorField
from typica_models.detection.layout import Floats
from typica_models.images import Polygons
from typica_models.verdict import Movement

_NO_MOVEMENT: Final = Movement(0.0, 0.0, 0, 1.0)


class BackgroundDifference(NamedTuple):
    """`focus`, `occlusion` and `displacement` are magnitudes: 1 at their thresholds."""

    focus: float = 0.0  # negative if softer
    occlusion: float = 0.0
    displacement: float = 0.0
    movement: Movement | None = None
    lost_tiles: TileMask = np.zeros(TILE_SHAPE, np.bool_)
    has_faint_edges: bool = False  # most of `lost_tiles` keep the orientation of their edges
    edge_ratio: float = 0.0  # of the strength of the edges in `lost_tiles` to that of the background's
    shift_scatter: float = 0.0  # of a shaking camera: the median distance of its frames' shifts from `movement`

    @property
    def max_magnitude(self) -> float:
        return max(abs(self.focus), self.occlusion, self.displacement)

    @property
    def rotation_magnitude(self) -> float:
        """Of rotation and zoom only. Shake is mostly translation, so it does not raise their threshold."""
        return compute_displacement(self.movement and self.movement._replace(x=0, y=0)) / CAMERA.shift_threshold

    @property
    def is_shift_within_scatter(self) -> bool:
        """Whether the frames are shifted, but shake so widely that the background's pose is among theirs."""
        is_shifted = self.displacement >= 1 and self.rotation_magnitude < 1
        return is_shifted and compute_displacement(self.movement) < CAMERA.shift_scatter_ratio * self.shift_scatter

    @property
    def is_unrecognisable(self) -> bool:
        """Whether too few edges remain to identify the view."""
        return self.occlusion * CAMERA.occlusion_threshold > CAMERA.total_occlusion_fraction


def _compute_shake_sample(movement: Movement | None) -> float:
    return min(compute_displacement(movement), CAMERA.max_shake_displacement) ** 2


class BackgroundModel(Struct, frozen=True, eq=False):
    anchor: NDArray[np.float16]  # the initial orientation field, against which a slow shift shows
    recent: NDArray[np.float16]  # the recent orientation field, with its shadows and parked cars
    focus: Floats
    tile_reliability: Floats = field(name="trust")  # how often each tile keeps its edges; clouds do not
    shake_variance: float = field(name="shake")  # the mean squared displacement of single frames
    update_count: int = field(name="steps")

    @classmethod
    def fit(cls, fields: Sequence[StructureTensorField], ignore: Polygons, min_shake_variance: float = 0.0) -> Self:
        mean, alignments = StructureTensorField.compute_mean(fields), list(align_leave_one_out(fields, ignore))
        reliability = np.array([~others.find_lost_tiles(edges) for others, edges, _ in alignments], np.float32).mean(0)
        shake_variance = sum(_compute_shake_sample(movement) for *_, movement in alignments) / len(alignments)
        orientation = mean.orientation.astype(np.float16)
        return cls(orientation, orientation, mean.focus, reliability, max(min_shake_variance, shake_variance), 1)

    @property
    def anchor_rate(self) -> float:
        """The weight of the next step in the statistics that are fixed after `settling_steps`."""
        is_settled = self.update_count >= CAMERA.settling_steps
        return 0.0 if is_settled else 1 / (self.update_count + CAMERA.initial_weight_steps)

    @property
    def is_shaky(self) -> bool:
        return self.shake_variance > CAMERA.shaky_displacement**2

    @property
    def has_stable_edges(self) -> bool:
        """False for an unlit night, or for fog that hides everything."""
        has_edges = self.get_edges(())[0].tile_norms[0] >= CAMERA.min_tile_norm
        return bool((self.tile_reliability[0] * has_edges).mean() >= CAMERA.min_stable_tile_fraction)

    def mark_settled(self) -> Self:
        return replace(self, update_count=CAMERA.settling_steps)

    def get_edges(self, ignore: Polygons) -> tuple[EdgeMap, EdgeMap]:
        """Returns those of `anchor` and of `recent`."""
        return _get_reference_edges(self, ignore)

    def compute_similarity(self, observed: StructureTensorField, ignore: Polygons) -> float:
        edges = EdgeMap.from_orientation(observed.orientation, ignore)
        return max(reference.compute_correlation(edges) for reference in _get_reference_edges(self, ignore))

    def compute_difference(self, fields: Sequence[StructureTensorField], ignore: Polygons) -> BackgroundDifference:
        """Compares the mean of `fields`, which removes traffic and noise. Shaken fields are aligned first."""
        (anchor, recent), mean = _get_reference_edges(self, ignore), StructureTensorField.compute_mean(fields)
        alignments = (_align_field(self, observed, ignore) for observed in (fields if self.is_shaky else [mean]))
        aligned_edges, movements = zip(*alignments, strict=True)
        edges, movement = EdgeMap.compute_mean(aligned_edges), _compute_median_movement(movements)
        shift_threshold = max(CAMERA.shift_threshold, CAMERA.shake_threshold_ratio * self.shake_variance**0.5)
        displacement = compute_displacement(movement) / shift_threshold

        lost_tiles = anchor.find_lost_tiles(edges) & recent.find_lost_tiles(edges)
        weights = anchor.tile_norms**0.5 * self.tile_reliability**2
        components = [select_largest_component(*band) for band in zip(lost_tiles, weights, strict=True)]
        lost_fractions = (weights * components).sum((1, 2)) / np.maximum(weights.sum((1, 2)), CAMERA.min_edge_weight)
        occlusion = (float(lost_fractions.max()) if displacement < 1 else 0.0) / CAMERA.occlusion_threshold

        visible_weights = weights[0] * ~lost_tiles.any(0) + 1e-6
        focus = _compute_weighted_median(mean.focus - self.focus, visible_weights) / CAMERA.focus_threshold
        component = components[int(lost_fractions.argmax())]
        has_faint_edges = 2 * np.count_nonzero(lost_tiles[1] & component) < np.count_nonzero(component)
        edge_ratio = float(edges.tile_norms[0, component].sum() / (anchor.tile_norms[0, component].sum() + 1e-6))
        scatter = _compute_shift_scatter(movements, movement)
        return BackgroundDifference(
            focus, occlusion, displacement, movement, component, bool(has_faint_edges), edge_ratio, scatter
        )

    def learn_field(self, observed: StructureTensorField, ignore: Polygons) -> Self:
        orientation, recent_edges = observed.orientation.astype(np.float32), _get_reference_edges(self, ignore)[1]
        edges = EdgeMap.from_orientation(observed.orientation, ignore)
        movement = estimate_movement(recent_edges, edges, observed.frame_size)
        kept_tiles = ~recent_edges.find_lost_tiles(edges.undo_shift(movement))
        anchor_rate = self.anchor_rate
        recent_rate, rate = max(anchor_rate, CAMERA.recent_field_rate), max(anchor_rate, CAMERA.statistics_rate)
        return type(self)(
            (self.anchor + anchor_rate * (orientation - self.anchor)).astype(np.float16),
            (self.recent + recent_rate * (orientation - self.recent)).astype(np.float16),
            self.focus + anchor_rate * (observed.focus - self.focus),
            self.tile_reliability + rate * (kept_tiles - self.tile_reliability),
            self.shake_variance + rate * (_compute_shake_sample(movement) - self.shake_variance),
            self.update_count + 1,
        )


@lru_cache(maxsize=64)
def _get_reference_edges(background: BackgroundModel, ignore: Polygons) -> tuple[EdgeMap, EdgeMap]:
    return EdgeMap.from_orientation(background.anchor, ignore), EdgeMap.from_orientation(background.recent, ignore)


@lru_cache(maxsize=128)  # a pending step is compared again at each later step
def _align_field(
    background: BackgroundModel, observed: StructureTensorField, ignore: Polygons
) -> tuple[EdgeMap, Movement | None]:
    anchor, recent = _get_reference_edges(background, ignore)
    edges, frame_size = EdgeMap.from_orientation(observed.orientation, ignore), observed.frame_size
    movement = estimate_movement(anchor, edges, frame_size) or estimate_movement(recent, edges, frame_size)
    return edges.undo_shift(movement), movement


def _compute_median_movement(movements: Sequence[Movement | None]) -> Movement | None:
    """Returns the median of each component. A tie is broken towards no movement."""
    votes = [movement or _NO_MOVEMENT for movement in movements] + [_NO_MOVEMENT] * (1 - len(movements) % 2)
    median = Movement(*map(median_low, zip(*votes, strict=True)))
    return None if median == _NO_MOVEMENT else median


def _compute_shift_scatter(movements: Sequence[Movement | None], centre: Movement | None) -> float:
    """Returns the median distance of the shifts of `movements` from that of `centre`, as a fraction of the image."""
    x, y, *_ = centre or _NO_MOVEMENT
    return median_low([hypot(movement.x - x, movement.y - y) for movement in movements if movement] or [0.0])


def _compute_weighted_median(values: Floats, weights: Floats) -> float:
    order = values.argsort(None)
    cumulative_weights = weights.ravel()[order].cumsum()
    return float(values.flat[order[cumulative_weights.searchsorted(cumulative_weights[-1] / 2)]])
