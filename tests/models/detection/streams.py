"""Synthetic images and video, and a test driver for the tracker."""

import cv2
import numpy as np

from typica_models.detection import FeatureBatch, Tracker, TrackerOptions, load_descriptor
from typica_models.detection.config import TRACKER

DESCRIPTOR = load_descriptor("builtin")
HEIGHT, WIDTH = 72, 128
START_TIME = 1_700_000_000.0


def draw_shapes(kind, count, rng):
    """Returns `count` 32×32 images of discs, boxes or lines, on backgrounds of random colour."""
    images = np.empty((count, 32, 32, 3), np.uint8)
    for image in images:
        image[:] = rng.integers(20, 90, 3)
        for x, y, half_width, half_height in rng.integers((4, 4, 3, 3), (28, 28, 9, 9), (3, 4)).tolist():
            colour = rng.integers(130, 256, 3).tolist()
            if kind == "discs":
                cv2.circle(image, (x, y), half_width, colour, -1, cv2.LINE_AA)
            elif kind == "boxes":
                cv2.rectangle(image, (x - half_width, y - half_height), (x + half_width, y + half_height), colour, -1)
            else:
                cv2.line(image, (x, 0), (y, 31), colour, 1)
    return images


def draw_background(seed):
    """Returns patches of colour under a fine texture."""
    rng = np.random.default_rng(seed)
    patches = cv2.resize(rng.uniform(60, 170, (5, 7, 3)), (WIDTH, HEIGHT), interpolation=cv2.INTER_NEAREST)
    return (patches + rng.normal(0, 9, (HEIGHT, WIDTH, 1))).astype(np.float32)


def transform_image(background, x=0.0, y=0.0, degrees=0.0, zoom=1.0):
    """`x` is to the right and `y` down, as fractions of the size. `degrees` is clockwise."""
    matrix = cv2.getRotationMatrix2D((WIDTH / 2, HEIGHT / 2), -degrees, zoom)
    matrix[:, 2] += x * WIDTH, y * HEIGHT
    return cv2.warpAffine(background, matrix, (WIDTH, HEIGHT), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)


def draw_scene():
    """Returns random triangles on a canvas that is 3 frames wide and high, at twice their resolution."""
    rng, scene = np.random.default_rng(0), np.full((6 * HEIGHT, 6 * WIDTH, 3), 120, np.uint8)
    for centre in rng.uniform(0, 1, (3000, 2)) * (6 * WIDTH, 6 * HEIGHT):
        corners = (centre + rng.normal(0, 14, (3, 2))).astype(np.int32)
        cv2.fillPoly(scene, [corners], rng.integers(40, 200, 3).tolist(), cv2.LINE_AA)
    return scene.astype(np.float32)


def crop_scene(scene, x=0.0, zoom=1.0):
    """Returns the centre of `scene` scaled by `zoom`, and then moved right by the fraction `x` of the frame."""
    size = round(2 * WIDTH / zoom), round(2 * HEIGHT / zoom)
    window = cv2.getRectSubPix(scene, size, (3 * WIDTH - x * size[0], 3 * HEIGHT))
    return cv2.resize(window, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)


def occlude_image(background, left, right, colour=(40, 30, 90)):
    background = background.copy()
    background[:, round(left * WIDTH) : round(right * WIDTH)] = colour
    return background


def render_frames(background, count, rng, *, gain=1.0, blur_sigma=0.0, noise_sigma=1.0, has_people=True):
    """Every 150 frames a person enters, stands and leaves. `gain` and `blur_sigma` may be per-frame arrays."""
    frames = np.empty((count, HEIGHT, WIDTH, 3), np.uint8)
    noise_rows = rng.normal(0, noise_sigma, (HEIGHT + 200, WIDTH, 1)).astype(np.float32)
    for frame_index, (light, blur) in enumerate(np.broadcast(np.broadcast_to(gain, count), blur_sigma)):
        image = background.copy()
        if has_people and frame_index % 150 > 70:
            left = int(np.interp(frame_index % 150, [70, 90, 130, 150], [0, 54, 54, 108]))
            image[10:64, left : left + 18] = np.random.default_rng(frame_index // 150).integers(0, 256, 3)
        if blur > 0.1:
            image = cv2.GaussianBlur(image, (0, 0), blur)
        frames[frame_index] = np.clip(
            image * np.float32(light) + noise_rows[rng.integers(len(noise_rows), size=HEIGHT)] + 0.5, 0, 255
        )
    return frames


def draw_clock(frames):
    frames = frames.copy()
    for second, frame in enumerate(frames):
        cv2.putText(frame, f"12:{second // 60:02}:{second % 60:02}", (2, 7), cv2.FONT_HERSHEY_PLAIN, 0.5, (255,) * 3)
    return frames


def count_pending_images(tracker):
    """Returns how many of the latest images a later span or switch may still refer to."""
    state, steps, *_ = tracker.snapshot
    return min(state.image_count - min(steps), TRACKER.max_lookback_images) if steps else 0


class ImagePool:
    """Frames and their descriptor rows, indexable like an array."""

    def __init__(self, rows, frames):
        self.rows, self.frames = rows, frames

    @classmethod
    def from_images(cls, images, descriptor=DESCRIPTOR, ignore=()):
        return (
            images
            if isinstance(images, ImagePool)
            else cls(descriptor.describe_images(images, ignore).rows, list(images))
        )

    @classmethod
    def concatenate(cls, pools):
        return cls(np.concatenate([pool.rows for pool in pools]), [frame for pool in pools for frame in pool.frames])

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return ImagePool(self.rows[index], [self.frames[i] for i in np.arange(len(self))[index]])

    def sample_images(self, rng, count):
        return self[rng.integers(len(self), size=count)]

    @property
    def feature_batch(self):
        return FeatureBatch(self.rows, self.frames)


class Stream:
    """Drives a tracker. Images have capture times only if `frame_rate`, in images per second, is set."""

    def __init__(self, descriptor=DESCRIPTOR, *, frame_rate=None, **options):
        self.descriptor, self.tracker, self.verdicts = descriptor, Tracker(), []
        self.frame_rate, self.options, self.sent_count = frame_rate, TrackerOptions(**options), 0

    def describe_images(self, *parts):
        return ImagePool.concatenate(
            [ImagePool.from_images(part, self.descriptor, self.options.ignore) for part in parts]
        )

    def send_images(self, *parts, batch_size=32, times=None):
        """Concatenates `parts`, which are images or pools, sends them in batches, and returns the verdicts."""
        pool, verdict_count = self.describe_images(*parts), len(self.verdicts)
        if self.frame_rate:
            times = START_TIME + (self.sent_count + np.arange(len(pool))) / self.frame_rate
        for start in range(0, len(pool), batch_size):
            indices = slice(start, start + batch_size)
            feature_batch = FeatureBatch(pool.rows[indices], pool.frames[indices])
            self.tracker, verdict = self.tracker.step(
                feature_batch, None if times is None else times[indices], START_TIME, self.options
            )
            self.verdicts.append(verdict)
        self.sent_count += len(pool)
        return self.verdicts[verdict_count:]

    def judge_images(self, *parts):
        return self.tracker.judge_images(self.describe_images(*parts).feature_batch, self.options)

    def compute_heat_map(self, image):
        return self.tracker.compute_heat_map(self.describe_images(image).feature_batch, self.options)

    def enrol_images(self, images, index):
        self.tracker = self.tracker.enrol_images(self.describe_images(images).feature_batch, index, self.options)

    @property
    def switches(self):
        """Without the first, which opens environment 0."""
        return [switch for verdict in self.verdicts for switch in verdict.switches][1:]

    @property
    def transitions(self):
        return [(switch.kind, switch.environment) for switch in self.switches]

    @property
    def reasons(self):
        return [switch.reason for switch in self.switches]

    @property
    def confirmed_images(self):
        """(position, environment) pairs."""
        spans = (span for verdict in self.verdicts for span in verdict.confirmed_spans)
        return [(position, span.environment) for span in spans for position in range(span.start, span.stop)]
