"""The latest samples of a view: small frames at regular intervals."""

from typing import Self

import numpy as np
from msgspec import Struct

from typica_models.images import Pixels, Size, fit_size, resize_image
from typica_models.objects.config import OBJECTS
from typica_models.objects.zones import ZoneLayout


class Sample(Struct, frozen=True):
    capture_time: float
    pixels: np.ndarray  # uint8 (H, W, 3), black where the view is ignored

    @classmethod
    def from_frame(cls, frame: Pixels, capture_time: float, layout: ZoneLayout, size: Size | None = None) -> Self:
        size = size or fit_size((frame.shape[0], frame.shape[1]), OBJECTS.sample_side_pixels)
        pixels = np.broadcast_to(resize_image(frame, size), (*size, 3))
        return cls(capture_time, pixels * layout.get_visible_mask(size)[..., None])

    @property
    def size(self) -> Size:
        return self.pixels.shape[0], self.pixels.shape[1]

    def is_lit(self, layout: ZoneLayout) -> bool:
        levels = self.pixels[..., 1][layout.get_visible_mask(self.size)]
        return int((levels >= OBJECTS.min_highlight_level).sum()) > (1 - OBJECTS.highlight_quantile) * len(levels)


class SampleWindow(Struct, frozen=True):
    samples: tuple[Sample, ...] = ()  # oldest first

    @property
    def duration(self) -> float:
        """In seconds of capture time."""
        return self.samples[-1].capture_time - self.samples[0].capture_time if self.samples else 0

    def is_full(self, seconds: float) -> bool:
        return len(self.samples) >= OBJECTS.min_sample_count and self.duration >= seconds

    def add_sample(self, sample: Sample, seconds: float) -> tuple[SampleWindow, tuple[Sample, ...]]:
        """Returns the shortest window that ends with `sample` and is full for `seconds`, and the samples that left it.

        The window starts again if the camera's clock was set back.
        """
        is_in_order = not self.samples or self.samples[-1].capture_time < sample.capture_time
        samples, start = (*self.samples, sample) if is_in_order else (sample,), 0
        while SampleWindow(samples[start + 1 :]).is_full(seconds):
            start += 1
        return SampleWindow(samples[start:]), samples[:start]
