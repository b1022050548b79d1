"""Comparison of the background models of two environments, which tells whether they show the same view."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from typica_models.detection.camera.background import BackgroundDifference, BackgroundModel
from typica_models.detection.camera.config import CAMERA
from typica_models.detection.camera.edges import EdgeMap
from typica_models.detection.camera.model import CameraModel
from typica_models.detection.camera.motion import compute_displacement
from typica_models.detection.camera.registration import (
    compute_inner_correlation,
    compute_spectrum,
    estimate_large_movement,
    find_peak,
)
from typica_models.detection.camera.structure_tensor import COLUMN_COUNT, ROW_COUNT, StructureTensorField
from typica_models.detection.cell_range import compare_colour_presence
from typica_models.detection.layout import LIGHT
from typica_models.detection.model import EnvironmentModel
from typica_models.images import Polygons
from typica_models.verdict import Movement


@dataclass(frozen=True)
class ReferenceComparison:
    """Of the background `observed` with `reference`. Each result is computed at its first use."""

    reference: BackgroundModel
    observed: BackgroundModel
    ignore: Polygons
    has_similar_light: bool

    @cached_property
    def similarity(self) -> float:
        """The correlation of the edges, with no alignment."""
        edges = EdgeMap.from_orientation(self.observed.anchor, self.ignore)
        return max(compute_inner_correlation(other, edges) for other in self.reference.get_edges(self.ignore))

    @cached_property
    def difference(self) -> BackgroundDifference:
        field = StructureTensorField(self.observed.anchor, self.observed.focus, (ROW_COUNT, COLUMN_COUNT))
        return self.reference.compute_difference([field], self.ignore)

    @property
    def shares_edges(self) -> bool:
        """Weak evidence of one view: two unrelated views with long edges of one orientation can pass."""
        return self.similarity >= CAMERA.chance_similarity or self.has_correlation_peak

    @cached_property
    def has_correlation_peak(self) -> bool:
        """Strong evidence of one view: more edges coincide, give or take shake, than chance explains."""
        reference, observed = (compute_spectrum(model.anchor, self.ignore) for model in (self.reference, self.observed))
        return find_peak(reference, observed, CAMERA.shake_cells).correlation >= CAMERA.min_peak_correlation

    @property
    def is_recognised(self) -> bool:
        """A reference whose edges are unreliable loses none to any other view, so it must share some too."""
        return not self.difference.is_unrecognisable and self.shares_edges

    @cached_property
    def movement(self) -> Movement | None:
        """The shift, rotation, pan or zoom that takes the reference to the observed view, if there is one."""
        if self.difference.displacement >= 1:
            return self.difference.movement
        if self.is_recognised or not (self.reference.has_stable_edges and self.observed.has_stable_edges):
            return None
        movement = estimate_large_movement(self.reference.anchor, self.observed.anchor, self.ignore)
        return movement if compute_displacement(movement) > CAMERA.max_shake_displacement else None

    @property
    def is_comparable(self) -> bool:
        """Whether the same view would share edges with the reference."""
        return self.has_similar_light and self.reference.has_stable_edges


class ViewComparison(NamedTuple):
    has_stable_edges: bool
    references: dict[int, ReferenceComparison]  # by environment, the most similar first


def is_camera_environment(model: EnvironmentModel) -> bool:
    return isinstance(model, CameraModel)


def compare_views(
    model: EnvironmentModel, references: Mapping[int, EnvironmentModel], ignore: Polygons
) -> ViewComparison:
    """Compares `model` with the most similar of `references`. A model with no background matches nothing."""
    if not (isinstance(model, CameraModel) and (background := model.background)):
        return ViewComparison(False, {})
    comparisons = [
        (environment, ReferenceComparison(other.background, background, ignore, _has_similar_light(other, model)))
        for environment, other in references.items()
        if isinstance(other, CameraModel) and other.background
    ]
    comparisons.sort(key=lambda pair: -pair[1].similarity)
    return ViewComparison(background.has_stable_edges, dict(comparisons[: CAMERA.max_view_comparisons]))


def _has_similar_light(first: CameraModel, second: CameraModel) -> bool:
    first_row, second_row = first.cell_range.reference, second.cell_range.reference
    # Auto-exposure can give a floodlit night the mean brightness of the day, but not its median.
    is_similar = abs(np.median(first_row[LIGHT]) - np.median(second_row[LIGHT])) < CAMERA.similar_light_change
    return bool(is_similar) and not compare_colour_presence(first_row, second_row)
