"""Selects a parser by content type, and builds a `Batch` from its result."""

from collections.abc import Sequence

import numpy as np

from typica_service.domain.errors import InvalidInputError, TooLargeError, UnsupportedMediaTypeError
from typica_service.domain.limits import Limits
from typica_service.imaging.decoding.arrays import Layout
from typica_service.imaging.decoding.batch import (
    DecodedBatch,
    ImageSource,
    PerImageLevelsSource,
    RenderOptions,
    load_frames,
)
from typica_service.imaging.decoding.columns import Columns, parse_time
from typica_service.imaging.decoding.image_files import FileSource
from typica_service.imaging.decoding.json_body import read_json
from typica_service.imaging.decoding.levels import (
    FULL_RANGE,
    IntensityScale,
    Levels,
    LevelSelection,
    compute_intensity_scale,
    select_image_levels,
    select_levels,
)
from typica_service.imaging.decoding.model_outputs import PlaceholderSource
from typica_service.imaging.decoding.multipart_body import read_multipart
from typica_service.imaging.decoding.numpy_body import read_npy, read_npz
from typica_service.imaging.decoding.validation import quote_value

LEVEL_SAMPLE_COUNT = 4  # evenly spaced images of a batch, from which levels are selected


def decode_body(
    body: bytes,
    content_type: str,
    *,
    long_side: int,
    layout: Layout | None,
    limits: Limits,
    min_pixel_count: int = 0,
    level_history: Sequence[Levels] = (),
    allow_widening: bool = False,
    time: str | None = None,
) -> DecodedBatch:
    """Decodes the images in `body`. The frames may be read-only views of it. Thread-safe.

    Each is downscaled to `long_side` pixels, but to no fewer than `min_pixel_count` pixels in total. `level_history`
    lists the stream's levels for 9 to 16 bits, oldest first; if it is empty, levels are selected from this batch.
    With `allow_widening`, wider levels are added if the batch exceeds the last. `time` is a single image's timestamp.
    """
    source, columns = _parse_body(body, content_type, layout, limits)
    has_pixels = not isinstance(source, PlaceholderSource)
    if time is not None:
        columns = _apply_query_time(columns, time, len(source.sizes))
    current_levels = level_history[-1] if level_history else None
    if current_levels and (not allow_widening or current_levels == FULL_RANGE):
        selection = LevelSelection(current_levels, should_store=False)
    else:
        selection = _select_batch_levels(source, current_levels)
    if selection.levels != current_levels:
        level_history = [*level_history, selection.levels]
    source, intensity_scales = _apply_level_history(source, level_history)
    options = RenderOptions(long_side, min_pixel_count, selection.levels)
    new_levels = selection.levels if selection.should_store else None
    frames = load_frames(source, options)
    return DecodedBatch(frames, *columns, new_levels, source, options, intensity_scales, has_pixels)


def _parse_body(body: bytes, content_type: str, layout: Layout | None, limits: Limits) -> tuple[ImageSource, Columns]:
    if len(body) > limits.max_body_bytes:
        raise TooLargeError(
            f"the body has {len(body):,} bytes; the limit is {limits.max_body_bytes:,} (max_body_bytes)"
        )
    if not body:
        raise InvalidInputError("the body is empty: send at least one image")
    media_type = content_type.partition(";")[0].strip().lower()
    if media_type == "application/x-npy":
        return read_npy(body, layout, limits)
    if media_type == "application/x-npz":
        return read_npz(body, layout, limits)
    if media_type == "multipart/form-data":
        return read_multipart(body, content_type, limits)
    if media_type == "application/json":
        return read_json(body, layout, limits)
    if media_type.startswith("image/"):
        return FileSource([body], None, limits), Columns()
    description = f"Content-Type {quote_value(media_type)}" if media_type else "a body with no Content-Type"
    raise UnsupportedMediaTypeError(
        f"cannot read {description}: send image/* (one image file), multipart/form-data (curl -F images=@photo.jpg), "
        "application/x-npy, application/x-npz or application/json"
    )


def _apply_query_time(columns: Columns, time: str, image_count: int) -> Columns:
    if image_count > 1 or columns.times is not None:
        raise InvalidInputError(
            "?time= dates a single image that has no `times`: for a batch, send `times` in the body"
        )
    try:
        return columns._replace(times=np.array([parse_time(time)]))
    except ValueError as error:
        raise InvalidInputError(f"?time= {error}") from None


def _apply_level_history(
    source: ImageSource, level_history: Sequence[Levels]
) -> tuple[ImageSource, dict[int, IntensityScale]]:
    """Returns a source that renders each image with the oldest levels that it fits, and `Batch.intensity_scales`."""
    if len(level_history) == 1:
        return source, {}
    images = map(source.read_high_depth_values, range(len(source.sizes)))
    image_levels = [select_image_levels(image, level_history) for image in images]
    intensity_scales = {
        index: compute_intensity_scale(levels, level_history[0])
        for index, levels in enumerate(image_levels)
        if levels and levels != level_history[0]
    }
    return PerImageLevelsSource(source, image_levels), intensity_scales


def _select_batch_levels(source: ImageSource, current_levels: Levels | None) -> LevelSelection:
    last_index = len(source.sizes) - 1
    indices = sorted({last_index * step // (LEVEL_SAMPLE_COUNT - 1) for step in range(LEVEL_SAMPLE_COUNT)})
    return select_levels(map(source.read_high_depth_values, indices), current_levels)
