"""Decodes a request's images with one stream's options, and converts them to the forms that the models read."""

import asyncio
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from typica_models.detection import Descriptor
from typica_models.images import Pixels, Size, stack_frames
from typica_service.domain.errors import TooLargeError
from typica_service.domain.limits import Limits
from typica_service.imaging.decoding import DecodedBatch, Layout, decode_body
from typica_service.imaging.decoding.fast_codecs import JPEG_SIGNATURE
from typica_service.inference.scheduler import Requester
from typica_service.storage.records.streams import StreamConfig

# Work within these limits takes about a millisecond, which is less than a handoff to a thread costs the event loop.
MAX_INLINE_BYTES = 1 << 18
MAX_INLINE_IMAGES = 128
INLINE_LIMITS = {
    "max_body_bytes": MAX_INLINE_BYTES,
    "max_unpacked_bytes": MAX_INLINE_BYTES,
    "max_images": MAX_INLINE_IMAGES,
    "max_request_pixels": MAX_INLINE_BYTES,
    "max_image_pixels": 1 << 16,
    "max_json_values": 1 << 13,
}
# A JPEG is decoded at a fraction of its resolution, so its cost depends more on its bytes than on its pixels.
INLINE_JPEG_LIMITS = {"max_body_bytes": 1 << 16, "max_image_pixels": 1 << 20}


class Upload(NamedTuple):
    """A request's body, with what is needed to decode it."""

    requester: Requester
    body: bytes
    content_type: str
    layout: Layout | None = None
    time: str | None = None


class ImageReader(NamedTuple):
    """Its methods block, so call them in a thread."""

    config: StreamConfig
    descriptor: Descriptor
    limits: Limits
    min_pixel_count: int  # to which a frame may be downscaled

    def decode_upload(self, upload: Upload) -> DecodedBatch:
        return decode_body(
            upload.body,
            upload.content_type,
            long_side=self.descriptor.side,
            min_pixel_count=self.min_pixel_count,
            layout=upload.layout,
            limits=self.limits,
            level_history=self.config.level_history,
            allow_widening="levels" not in self.config.explicit_options,
            time=upload.time,
        )

    def try_decode_inline(self, upload: Upload) -> DecodedBatch | None:
        """Returns None if decoding needs a thread. A small body can hold large images, so stricter limits decide."""
        is_jpeg = upload.content_type == "image/jpeg" and upload.body.startswith(JPEG_SIGNATURE)
        try:
            return self._replace(limits=_get_inline_limits(self.limits, is_jpeg)).decode_upload(upload)
        except TooLargeError:
            return None

    def validate_working_pixels(self, image_count: int, size: Size) -> None:
        if image_count > (max_count := self.limits.max_working_pixels // (size[0] * size[1])):
            raise TooLargeError(
                f"{image_count} images; at a working size of {size[0]}×{size[1]} the limit is {max_count}"
            )

    def resize_to_working_size(self, batch: DecodedBatch) -> Pixels:
        size = self.config.options.image_size
        assert size, "a stream that has a model has a working size"
        self.validate_working_pixels(len(batch.frames), size)
        return concatenate_pixels([stack_frames(frames, size) for frames in batch.iter_chunks()])


async def run_blocking[Result](work: Callable[[], Result], *, inline: bool) -> Result:
    return work() if inline else await asyncio.to_thread(work)


def concatenate_pixels(arrays: Sequence[Pixels]) -> Pixels:
    """The result has three channels if any of `arrays` has."""
    channel_count = max(array.shape[3] for array in arrays)
    return np.concatenate([np.broadcast_to(array, (*array.shape[:3], channel_count)) for array in arrays])


@cache
def _get_inline_limits(limits: Limits, is_jpeg: bool) -> Limits:
    bounds = INLINE_JPEG_LIMITS if is_jpeg else INLINE_LIMITS
    return limits.model_copy(update={name: min(bound, getattr(limits, name)) for name, bound in bounds.items()})
