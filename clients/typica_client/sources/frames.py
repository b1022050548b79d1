"""Samples, resizes and encodes video frames."""

import io
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray
from PIL import Image, ImageOps

from typica_client.sources.base import EVENT_IMAGE_SIDE, SourceOptions

JPEG_SIGNATURE, PNG_SIGNATURE = b"\xff\xd8\xff", b"\x89PNG"
SNAPSHOT_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "PPM")


class FrameSampler:
    """Selects `fps` frames from each second of a video's timestamps, or every frame if `fps` is None."""

    def __init__(self, fps: float | None) -> None:
        self._fps = fps
        self._interval_index: int | None = None

    def should_sample(self, timestamp: float) -> bool:
        if self._fps is None:
            return True
        previous_index = self._interval_index
        self._interval_index = int(timestamp * self._fps + 1e-6)  # the margin absorbs rounding error
        return self._interval_index != previous_index


class FrameConverter:
    def __init__(self, stream: av.VideoStream) -> None:
        self._pixel_aspect = float(stream.sample_aspect_ratio or 1)
        # Resizing in the video's own pixel format, then converting, is several times faster than both in one step.
        self._resizer, self._colour_converter = VideoReformatter(), VideoReformatter()

    def convert_frame(self, frame: av.VideoFrame, max_side: int | None) -> NDArray[Any]:
        """Returns `frame` as a player displays it, (H, W, C), within `max_side`. Over 8 bits, it is uint16."""
        size = compute_scaled_size(frame.width * self._pixel_aspect, frame.height, max_side)
        is_gray = len(frame.format.components) < 3
        output_format = "rgb24" if not has_high_bit_depth(frame) else "gray16le" if is_gray else "rgb48le"
        resize_format = None if frame.format.name.startswith("yuv") else output_format
        resized = self._resizer.reformat(frame, *size, resize_format, interpolation="AREA", threads=1)
        pixels = self._colour_converter.reformat(resized, format=output_format, threads=1).to_ndarray()
        return np.rot90(np.atleast_3d(pixels), round(frame.rotation / 90))


def downscale_snapshot(data: bytes, options: SourceOptions) -> NDArray[Any] | bytes | None:
    """Downscales a large JPEG, as for video, and returns any other file unchanged, as it may have over 8 bits.

    Returns None if `data` is not a complete image.
    """
    try:
        with Image.open(io.BytesIO(data), formats=SNAPSHOT_FORMATS) as image:
            max_side = EVENT_IMAGE_SIDE if options.sends_event_images else options.frame_side
            size = compute_scaled_size(*image.size, max_side)
            if image.format not in ("JPEG", "MPO") or size == image.size:
                return data
            image.draft("RGB", size)
            pixels = np.asarray(ImageOps.exif_transpose(image.convert("RGB").resize(size, Image.Resampling.BOX)))
            return encode_jpeg(pixels) if options.sends_event_images else pixels
    except OSError, ValueError, SyntaxError, Image.DecompressionBombError:
        return None


def has_high_bit_depth(frame: av.VideoFrame) -> bool:
    return frame.format.components[0].bits > 8


def encode_jpeg(pixels: NDArray[Any], high_quality: bool = False) -> bytes:
    quality, subsampling = (95, "4:4:4") if high_quality else (85, "4:2:0")
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=quality, subsampling=subsampling)
    return buffer.getvalue()


def compute_scaled_size(width: float, height: float, max_side: int | None) -> tuple[int, int]:
    scale = min(1.0, max_side / max(width, height)) if max_side else 1
    return max(1, round(width * scale)), max(1, round(height * scale))
