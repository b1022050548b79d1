"""A batch with everything computed that does not depend on the batches before it."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson
import xxhash
from numpy.typing import NDArray

from typica_models.detection import FeatureBatch
from typica_models.detection.embeddings import describe_embeddings
from typica_models.images import Frames, Pixels, Size, fit_size, stack_frames
from typica_service.domain.structs import replace
from typica_service.imaging.decoding import DecodedBatch
from typica_service.inference.image_reader import ImageReader, concatenate_pixels
from typica_service.inference.intensity import rescale_rows
from typica_service.inference.model_outputs import find_output_mismatch
from typica_service.storage.records.streams import StreamConfig

# With `image_size` and `levels`, these options affect what is prepared and scored.
PREPARATION_OPTIONS = ("backbone", "ignore", "inspect", "resolution", "expect")
DEFAULT_LONG_SIDE = 64  # of the working size, in pixels
MIN_STRIP_SIDE, MAX_STRIP_SIDE = 16, 128  # of the working size of a thin strip, such as a line-scan camera gives
MIN_INFORMATIVE_PIXELS = 16  # in a frame that may determine the working size
MAX_UNIFORM_RANGE = 8  # a frame whose values span no more levels than this is uniform
PLACEHOLDER_SIZE = (32, 32)  # until a frame has determined the working size


@dataclass(frozen=True, slots=True)
class PreparedBatch:
    config: StreamConfig  # that it was prepared with
    descriptor_version: str
    decoded: DecodedBatch
    features: FeatureBatch
    pixels: Pixels  # at the working size
    has_working_size: bool  # False while the stream has had only uniform frames
    fingerprint: bytes  # of the content, for idempotency
    image_rows: NDArray[np.float32] | None  # the descriptor's, also where `features` describe embeddings instead

    @property
    def model_inputs(self) -> NDArray[Any]:
        """What identifies each image to the models: its embedding, or else its pixels at the working size."""
        return self.pixels if self.decoded.embeddings is None else self.decoded.embeddings

    @property
    def image_count(self) -> int:
        return len(self.pixels)

    @property
    def size(self) -> Size:
        return self.pixels.shape[1], self.pixels.shape[2]

    @property
    def classifier_features(self) -> NDArray[np.float32] | None:
        """The user's embeddings or a backbone's vectors, if the stream has either and the batch is labelled."""
        return self.features.features if self.decoded.labels else None

    def is_valid_for(self, config: StreamConfig) -> bool:
        """Returns whether preparing the batch with `config` would give the same result."""
        if config is self.config:
            return True
        assumed, actual, new_levels = self.config.options, config.options, self.decoded.new_levels
        resulting_levels = self.config.level_history + ((new_levels,) if new_levels else ())
        return (
            all(getattr(assumed, name) == getattr(actual, name) for name in PREPARATION_OPTIONS)
            and (actual.image_size in (assumed.image_size, self.size) or not self.decoded.has_pixels)
            and not find_output_mismatch(config, self.decoded)
            and config.level_history in (self.config.level_history, resulting_levels)
        )

    def infer_config(self, config: StreamConfig, *, sets_size: bool) -> StreamConfig:
        """Returns `config` with the values that images determine. It is the same object if none of them changes."""
        options = config.options
        image_size, levels = self.size if sets_size else options.image_size, self.decoded.new_levels or options.levels
        class_count = config.class_count or self.decoded.class_count
        is_unchanged = (image_size, levels, class_count) == (options.image_size, options.levels, config.class_count)
        if is_unchanged and config.descriptor_version:
            return config
        return replace(
            config,
            options=replace(options, image_size=image_size, levels=levels),
            descriptor_version=self.descriptor_version,
            previous_levels=config.previous_levels if levels == options.levels else config.level_history,
            embedding_dimension=self.decoded.embedding_dimension,
            class_count=class_count,
        )


class BatchBuilder:
    """Takes a batch chunk by chunk, in one pass, since each pass over a large batch decodes it again."""

    def __init__(self, reader: ImageReader, decoded: DecodedBatch) -> None:
        self._reader, self._decoded = reader, decoded
        if error := find_output_mismatch(reader.config, decoded):
            raise error
        self._working_size = None
        if decoded.has_pixels:
            self._working_size = reader.config.options.image_size or _choose_working_size(decoded.frames)
        reader.validate_working_pixels(len(decoded.frames), self._working_size or PLACEHOLDER_SIZE)
        self._hasher = _hash_metadata(decoded)
        self._pixel_chunks: list[Pixels] = []

    @property
    def fingerprint(self) -> bytes:
        return self._hasher.digest()

    def add_chunk(self, frames: Frames) -> None:
        self._pixel_chunks.append(stack_frames(frames, self._working_size or PLACEHOLDER_SIZE))
        for array in [frames] if isinstance(frames, np.ndarray) else frames:
            self._hasher.update(np.ascontiguousarray(array).data)

    def build_batch(self, feature_chunks: list[FeatureBatch]) -> PreparedBatch:
        chunks, reader = self._pixel_chunks, self._reader
        image_features = concatenate_features(feature_chunks, self._decoded)
        return PreparedBatch(
            reader.config,
            reader.descriptor.version,
            self._decoded,
            select_tracked_features(image_features, self._decoded),
            chunks[0] if len(chunks) == 1 else concatenate_pixels(chunks),
            bool(self._working_size),
            self.fingerprint,
            image_features.rows if self._decoded.has_pixels else None,
        )


def concatenate_features(chunks: list[FeatureBatch], decoded: DecodedBatch) -> FeatureBatch:
    return rescale_rows(FeatureBatch.concatenate(chunks, decoded.frames), decoded.intensity_scales)


def select_tracked_features(image_features: FeatureBatch, decoded: DecodedBatch) -> FeatureBatch:
    """The user's embeddings take the place of the descriptor's rows."""
    return image_features if decoded.embeddings is None else describe_embeddings(decoded.embeddings, decoded.frames)


def _hash_metadata(decoded: DecodedBatch) -> xxhash.xxh3_128:
    """The fingerprint covers the content and not the body, since a form that is sent again has a new boundary."""
    hasher = xxhash.xxh3_128(orjson.dumps([len(decoded.frames), decoded.labels, decoded.ids]))
    if decoded.old_labels:
        hasher.update(orjson.dumps(decoded.old_labels))
    for array in (decoded.times, decoded.embeddings, decoded.probabilities):
        if array is not None:
            hasher.update(array.tobytes())
    return hasher


def _choose_working_size(frames: Frames) -> Size | None:
    """Uses the most common shape among informative frames, since a camera's first frame may be a placeholder."""
    shape_counts = Counter((frame.shape[0], frame.shape[1]) for frame in frames if _is_informative(frame))
    if not shape_counts:
        return None
    shape = shape_counts.most_common(1)[0][0]
    size, short_side = fit_size(shape, DEFAULT_LONG_SIDE), min(*shape, MIN_STRIP_SIDE)
    if min(size) >= short_side:
        return size
    long_side = min(round(max(shape) * short_side / min(shape)), MAX_STRIP_SIDE)
    return (long_side, short_side) if shape[0] > shape[1] else (short_side, long_side)


def _is_informative(frame: Pixels) -> bool:
    pixel_count = frame.shape[0] * frame.shape[1]
    return pixel_count >= MIN_INFORMATIVE_PIXELS and int(np.ptp(frame, axis=(0, 1)).max()) > MAX_UNIFORM_RANGE
