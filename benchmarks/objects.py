"""Measures the object detector on real footage: pasted objects, events a day on time-lapses, and a real event.

python -m benchmarks.objects --clips room.mp4 ... --photos DIRECTORY_OR_ZIP
python -m benchmarks.objects --timelapses mountains.zip ... --photos DIRECTORY_OR_ZIP
python -m benchmarks.objects --play hallway.mp4 --min-seconds 5

A time-lapse is a zip of images whose names start with their capture time, as in 20240131T120000. The detector runs
alone, so it does not pause during the camera faults that a server would identify.
"""

import argparse
import time
import zipfile
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np

from typica_models.images import Pixels, fit_size, resize_image
from typica_models.objects import ObjectDetector, Zone, ZoneLayout, compute_box
from typica_models.verdict import Box

MAX_FRAME_SIDE = 192  # as a server decodes frames
ZONE_POLYGON = ((0.0, 0.12), (1.0, 0.12), (1.0, 1.0), (0.0, 1.0))  # below a drawn clock
OBJECT_AREA = 0.02  # fraction of the frame
MAX_BOX_AREA = 0.15  # fraction of the frame, for a box that locates the object
PASSING_SECONDS = range(300, 315)  # in which the change occurs briefly
CHANGE_SECOND, END_SECOND = 435, 555  # from which it lasts, and by which it must be reported
TIMELAPSE_TRIAL_COUNT = 12
TIMELAPSE_LEAD_FRAMES, TIMELAPSE_CHANGE_FRAMES = 24, 8  # before the change, and with it


class Report(NamedTuple):
    frame_index: int
    kind: str
    box: Box


class PastedObject(NamedTuple):
    top: int
    left: int
    pixels: Pixels

    def paste_into(self, frame: Pixels, gain: float, rng: np.random.Generator) -> Pixels:
        frame, side = frame.copy(), len(self.pixels)
        noisy = gain * self.pixels + rng.normal(0, 1.5, self.pixels.shape)
        frame[self.top : self.top + side, self.left : self.left + side] = noisy.clip(0, 255)
        return frame

    def is_located(self, box: Box, frame: Pixels) -> bool:
        (left, top, right, bottom), radius = box, len(self.pixels) / 2
        x, y = (self.left + radius) / frame.shape[1], (self.top + radius) / frame.shape[0]
        return left <= x <= right and top <= y <= bottom and (right - left) * (bottom - top) <= MAX_BOX_AREA


def decode_image(data: bytes) -> Pixels:
    image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
    return resize_image(image, fit_size(image.shape[:2], MAX_FRAME_SIDE))


def load_clip(path: Path) -> tuple[list[Pixels], float]:
    """Returns the frames and their rate."""
    with av.open(str(path)) as clip:
        video = clip.streams.video[0]
        height, width = fit_size((video.codec_context.height, video.codec_context.width), MAX_FRAME_SIDE)
        frames = [frame.to_ndarray(width=width, height=height, format="rgb24") for frame in clip.decode(video)]
        return frames, float(video.average_rate or 25)


def load_timelapse(path: Path) -> tuple[list[Pixels], list[float]]:
    with zipfile.ZipFile(path) as archive:
        names = sorted(archive.namelist())
        frames = [decode_image(archive.read(name)) for name in names]
    return frames, [datetime.fromisoformat(name[:15]).replace(tzinfo=UTC).timestamp() for name in names]


def list_photos(path: Path) -> list[Path | zipfile.Path]:
    root = zipfile.Path(path) if path.is_file() else path
    return sorted(root.glob("**/*.jp*g"), key=str)


def create_object(frame: Pixels, photos: Sequence[Path | zipfile.Path], rng: np.random.Generator) -> PastedObject:
    height, width = frame.shape[:2]
    side = round((OBJECT_AREA * height * width) ** 0.5)
    photo = resize_image(decode_image(photos[rng.integers(len(photos))].read_bytes()), (side, side))
    return PastedObject(int(rng.integers(height // 5, height - side)), int(rng.integers(width - side)), photo)


def detect_objects(get_frame: Callable[[int], Pixels], times: Sequence[float], min_seconds: float = 60) -> list[Report]:
    layout, detector = ZoneLayout((Zone("all", ZONE_POLYGON, min_seconds),)), ObjectDetector()
    reports: dict[int, Report] = {}
    for index, capture_time in enumerate(times):
        detector = detector.process_frame(get_frame(index), capture_time, layout)
        for serial, tracked in detector.model.get_reported_objects().items():
            box = compute_box(tracked.compute_frame_mask(detector.model.size))
            reports.setdefault(serial, Report(index, tracked.kind, box))
    return list(reports.values())


def run_clip_trial(
    frames: Sequence[Pixels], rate: float, pasted: PastedObject, kind: str, rng: np.random.Generator
) -> tuple[bool, int]:
    """Loops the clip at one frame a second. Returns whether the change was located, and the number of other events."""
    first_index, last_index = rng.integers(len(frames)), len(frames) - 1

    def get_frame(second: int) -> Pixels:
        frame = frames[last_index - abs((first_index + second * round(rate)) % (2 * last_index) - last_index)]
        is_changed = second in PASSING_SECONDS or second >= CHANGE_SECOND
        return pasted.paste_into(frame, 1, rng) if is_changed == (kind == "appeared") else frame

    reports = detect_objects(get_frame, range(END_SECOND))
    hit_count = sum(item.frame_index >= CHANGE_SECOND and pasted.is_located(item.box, frames[0]) for item in reports)
    return hit_count > 0, len(reports) - hit_count


def run_timelapse_trial(
    frames: Sequence[Pixels], times: Sequence[float], pasted: PastedObject, rng: np.random.Generator
) -> bool:
    """Returns whether an object that appears at a random time of day, and is lit like its surroundings, is located."""
    frame_count, side = TIMELAPSE_LEAD_FRAMES + TIMELAPSE_CHANGE_FRAMES, len(pasted.pixels)
    start = int(rng.integers(len(frames) - frame_count))
    area = slice(pasted.top, pasted.top + side), slice(pasted.left, pasted.left + side)
    daylight_level = np.quantile([frame[area].mean() for frame in frames], 0.9)

    def get_frame(index: int) -> Pixels:
        frame = frames[start + index]
        return (
            pasted.paste_into(frame, frame[area].mean() / daylight_level, rng)
            if index >= TIMELAPSE_LEAD_FRAMES
            else frame
        )

    reports = detect_objects(get_frame, times[start : start + frame_count])
    return any(item.frame_index >= TIMELAPSE_LEAD_FRAMES and pasted.is_located(item.box, frames[0]) for item in reports)


def measure_clips(paths: Sequence[Path], photos: Sequence[Path | zipfile.Path], trial_count: int) -> None:
    print("| Clip | Appearances located | Removals located | Other events an hour |\n|---|--:|--:|--:|")
    for path in paths:
        (frames, rate), rng = load_clip(path), np.random.default_rng(0)
        results = [
            [run_clip_trial(frames, rate, create_object(frames[0], photos, rng), kind, rng) for _ in range(trial_count)]
            for kind in ("appeared", "removed")
        ]
        totals = np.sum(results, 1)
        hourly_rate = totals[:, 1].sum() * 3600 / (2 * trial_count * END_SECOND)
        counts = " | ".join(f"{count} of {trial_count}" for count in totals[:, 0])
        print(f"| {path.stem} | {counts} | {hourly_rate:.1f} |")


def measure_timelapses(paths: Sequence[Path], photos: Sequence[Path | zipfile.Path]) -> None:
    print("| Time-lapse | Days | Events a day | Pasted objects located | CPU per sample |\n|---|--:|--:|--:|--:|")
    for path in paths:
        (frames, times), rng, start_time = load_timelapse(path), np.random.default_rng(0), time.process_time()
        event_count, day_count = len(detect_objects(frames.__getitem__, times)), (times[-1] - times[0]) / 86_400
        sample_ms = 1000 * (time.process_time() - start_time) / len(frames)
        located_count = sum(
            run_timelapse_trial(frames, times, create_object(frames[0], photos, rng), rng)
            for _ in range(TIMELAPSE_TRIAL_COUNT)
        )
        print(
            f"| {path.stem} | {day_count:.0f} | {event_count / day_count:.1f} "
            f"| {located_count} of {TIMELAPSE_TRIAL_COUNT} | {sample_ms:.0f} ms |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--clips", type=Path, nargs="+", help="videos from fixed cameras, with no lasting change")
    parser.add_argument("--timelapses", type=Path, nargs="+")
    parser.add_argument("--photos", type=Path, help="a directory or a zip of JPEG files to paste")
    parser.add_argument("--trials", type=int, default=4, help="for each clip and kind of change")
    parser.add_argument("--play", type=Path, help="a video whose events are listed")
    parser.add_argument("--min-seconds", type=float, default=60, help="for --play")
    arguments = parser.parse_args()
    if (arguments.clips or arguments.timelapses) and not arguments.photos:
        parser.error("--clips and --timelapses need --photos")
    cv2.setNumThreads(1)
    if arguments.clips:
        measure_clips(arguments.clips, list_photos(arguments.photos), arguments.trials)
    if arguments.timelapses:
        measure_timelapses(arguments.timelapses, list_photos(arguments.photos))
    if arguments.play:
        frames, rate = load_clip(arguments.play)
        for report in detect_objects(frames.__getitem__, np.arange(len(frames)) / rate, arguments.min_seconds):
            print(f"{report.frame_index / rate:.1f} s: {report.kind} in {np.round(report.box, 2).tolist()}")


if __name__ == "__main__":
    main()
