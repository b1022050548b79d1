"""A decoded request body. A large batch is decoded lazily, one chunk at a time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple, Protocol, overload

import numpy as np
from numpy.typing import NDArray

from typica_models.images import Frames, Pixels, Size, fit_size
from typica_service.domain.errors import InvalidInputError
from typica_service.imaging.decoding.levels import FULL_RANGE, IntensityScale, Levels

CHUNK_BYTES = 32 << 20  # maximum size of the decoded frames that are in memory at once
MIN_SHORT_SIDE = 16  # pixels; keeps an elongated image, such as a line-scan camera's, usable


class RenderOptions(NamedTuple):
    """Frames are downscaled to `long_side` pixels, but to no fewer than `min_pixel_count` pixels in total."""

    long_side: int
    min_pixel_count: int = 0
    levels: Levels = FULL_RANGE

    def compute_frame_size(self, original_size: Size) -> Size:
        return _compute_frame_size(original_size, self.long_side, self.min_pixel_count)


@lru_cache(maxsize=1024)
def _compute_frame_size(original_size: Size, long_side: int, min_pixel_count: int) -> Size:
    height, width = fit_size(
        original_size,
        max(
            long_side,
            math.ceil(max(original_size) * math.sqrt(min_pixel_count / (original_size[0] * original_size[1]))),
        ),
    )
    min_side = min(MIN_SHORT_SIDE, long_side // 4)
    return max(height, min(original_size[0], min_side)), max(width, min(original_size[1], min_side))


class ImageSource(Protocol):
    """The images of a request body, with validated sizes but not yet decoded."""

    sizes: list[Size]
    buffer_bytes_per_image: int  # size before conversion, if a whole chunk is buffered; otherwise 0

    def read_high_depth_values(self, index: int) -> NDArray[Any] | None:
        """Returns the unscaled values, without alpha, of an image of 9 to 16 bits. Returns None for other depths."""

    def read_frames(self, indices: range, options: RenderOptions) -> Frames: ...


class PerImageLevelsSource:
    """Wraps `source`, and renders each image with its entry of `image_levels`, which is None for an 8-bit image."""

    def __init__(self, source: ImageSource, image_levels: Sequence[Levels | None]) -> None:
        self._source, self._image_levels = source, image_levels
        self.sizes, self.buffer_bytes_per_image = source.sizes, source.buffer_bytes_per_image

    def read_high_depth_values(self, index: int) -> NDArray[Any] | None:
        return self._source.read_high_depth_values(index)

    def read_frames(self, indices: range, options: RenderOptions) -> Frames:
        groups: list[Frames] = []
        for levels, grouped_indices in groupby(indices, self._image_levels.__getitem__):
            group = list(grouped_indices)
            group_options = options._replace(levels=levels or options.levels)
            groups.append(self._source.read_frames(range(group[0], group[-1] + 1), group_options))
        return groups[0] if len(groups) == 1 else [frame for frames in groups for frame in frames]


class LazyFrames(Sequence[Pixels]):
    """A sequence of frames that exceeds `CHUNK_BYTES`. Each access decodes them again."""

    def __init__(self, source: ImageSource, options: RenderOptions, chunk_length: int) -> None:
        self._source, self._rendering, self._chunk_length = source, options, chunk_length

    def __len__(self) -> int:
        return len(self._source.sizes)

    @overload
    def __getitem__(self, index: int) -> Pixels: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Pixels]: ...
    def __getitem__(self, index: int | slice) -> Pixels | Sequence[Pixels]:
        indices = range(len(self))[index]
        if isinstance(indices, int):
            frame: Pixels = self._source.read_frames(range(indices, indices + 1), self._rendering)[0]
            return frame
        if indices.step == 1 and indices:
            return list(self._source.read_frames(indices, self._rendering))
        return [self[frame_index] for frame_index in indices]

    def __iter__(self) -> Iterator[Pixels]:
        for chunk in self.iter_chunks():
            yield from chunk

    def iter_chunks(self) -> Iterator[Frames]:
        for start in range(0, len(self), self._chunk_length):
            yield self._source.read_frames(range(start, min(start + self._chunk_length, len(self))), self._rendering)


def load_frames(source: ImageSource, options: RenderOptions) -> Frames:
    """Decodes all of `source` if it fits in `CHUNK_BYTES`, and otherwise returns `LazyFrames`."""
    max_frame_bytes = max(3 * math.prod(options.compute_frame_size(size)) for size in set(source.sizes))
    chunk_length = max(1, CHUNK_BYTES // max(max_frame_bytes, source.buffer_bytes_per_image))
    if len(source.sizes) <= chunk_length:
        return source.read_frames(range(len(source.sizes)), options)
    return LazyFrames(source, options, chunk_length)


@dataclass(frozen=True, slots=True)
class DecodedBatch:
    frames: Frames
    labels: list[str] | None
    old_labels: list[str] | None  # the labels that the images were previously sent with
    ids: list[str] | None
    times: NDArray[np.float64] | None  # Unix seconds
    embeddings: NDArray[np.float32] | None  # the user's own, scaled to unit length
    probabilities: NDArray[np.float32] | None  # from the user's own classifier
    new_levels: Levels | None  # set if this batch selected or widened them, so that the stream stores them
    source: ImageSource
    options: RenderOptions
    intensity_scales: Mapping[int, IntensityScale]  # by index, of the images that exceed the stream's first levels
    has_pixels: bool  # False if the body has only embeddings, and `frames` are black placeholders

    @property
    def embedding_dimension(self) -> int | None:
        return None if self.embeddings is None else self.embeddings.shape[1]

    @property
    def class_count(self) -> int | None:
        """The number of columns of `probabilities`."""
        return None if self.probabilities is None else self.probabilities.shape[1]

    def require_pixels(self) -> None:
        if not self.has_pixels:
            raise InvalidInputError("this route needs `images`, and the body has only `embeddings`")

    @property
    def is_lazy(self) -> bool:
        """Whether each pass over the frames decodes them again."""
        return isinstance(self.frames, LazyFrames)

    def iter_chunks(self) -> Iterator[Frames]:
        """Yields all frames in order, in chunks of bounded size. A corrupt image may first raise an error here."""
        return self.frames.iter_chunks() if isinstance(self.frames, LazyFrames) else iter([self.frames])

    def render_image(self, index: int, long_side: int) -> Pixels:
        """Decodes the image at `index` again for display, downscaled to `long_side` pixels."""
        options = RenderOptions(long_side, 0, self.options.levels)
        frame: Pixels = self.source.read_frames(range(index, index + 1), options)[0]
        return frame
