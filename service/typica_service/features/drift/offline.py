"""Compares two directories or NumPy files, with no server."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from typica_client.drift_replies import Drift
from typica_client.errors import TypicaError
from typica_models.backbones import DEFAULT_BACKBONE, BackboneError
from typica_models.comparison import MIN_SET_IMAGES, Comparison, compare_sets, select_for_labelling
from typica_models.comparison.config import COMPARISON
from typica_service.domain.errors import ApiError
from typica_service.features.drift.feature_cache import CachedBackbone, get_default_cache_directory
from typica_service.features.drift.local_sets import LocalSet, LocalSetReader, ProgressCallback
from typica_service.features.drift.replies import build_drift_reply
from typica_service.features.drift.report import render_comparison


@dataclass(frozen=True)
class ComparisonResult:
    drift: Drift
    _comparison: Comparison
    _reference: LocalSet
    _current: LocalSet
    _significance: float

    def render_report(self) -> str:
        """Returns one self-contained HTML page. It reads the images that it shows from their files again."""
        return render_comparison(self.drift, self._comparison, self._reference, self._current, self._significance)

    def select_images(self, count: int) -> list[str]:
        """Returns the ids of up to `count` current images that are most worth labelling."""
        indices = select_for_labelling(self._reference.images, self._current.images, count)
        return [self._current.ids[index] for index in indices]


def compare_images(
    reference: str | os.PathLike[str],
    current: str | os.PathLike[str],
    *,
    significance: float = COMPARISON.significance,
    backbone: str = DEFAULT_BACKBONE,
    device: str = "auto",
    cache_directory: Path | Literal["default"] | None = "default",
    report_progress: ProgressCallback = lambda role, done_count, total_count: None,
) -> ComparisonResult:
    """Tests whether the images at `current` differ from those at `reference`. Raises TypicaError for unusable input.

    `backbone` is a model's name or directory, or "builtin" for none. It is not run on files that have `embeddings`.
    Its vectors are cached in `cache_directory`, unless that is None.
    """
    if not 0 < significance < 1:
        raise TypicaError(f"significance must lie between 0 and 1, and is {significance}")
    directory = get_default_cache_directory() if cache_directory == "default" else cache_directory
    reader = LocalSetReader(
        None if backbone == "builtin" else CachedBackbone(backbone, device, directory), report_progress
    )
    try:
        Path(current).stat()  # so that a misspelt path fails before the reference is read
        sets = reader.read_set(Path(reference), "reference"), reader.read_set(Path(current), "current")
    except BackboneError as error:
        raise TypicaError(f"{error}. To compare without a pretrained model, choose the backbone `builtin`") from None
    except ApiError as error:
        raise TypicaError(str(error)) from None
    _validate_sets(*sets)
    comparison = compare_sets(sets[0].images, sets[1].images, significance)
    notes = [
        f"Files in {local_set.name} that were skipped: {len(local_set.errors):,}. The first: {local_set.errors[0]}"
        for local_set in sets
        if local_set.errors
    ]
    return ComparisonResult(build_drift_reply(comparison, sets[1].ids, (), notes), comparison, *sets, significance)


def _validate_sets(reference: LocalSet, current: LocalSet) -> None:
    for local_set in (reference, current):
        if (count := local_set.images.image_count) < MIN_SET_IMAGES:
            raise TypicaError(f"{local_set.name} has {count} images, and a comparison needs {MIN_SET_IMAGES}")
    if reference.images.views[-1].space != current.images.views[-1].space:
        raise TypicaError("both sets need `embeddings` of one width, or neither may have them")
    if (
        len(
            {
                item.images.probabilities.shape[1]
                for item in (reference, current)
                if item.images.probabilities is not None
            }
        )
        > 1
    ):
        raise TypicaError("the `probabilities` of the two sets differ in width")
