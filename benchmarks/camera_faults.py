"""Compares false alarms and detections of Typica, Alibi Detect and FFmpeg on real footage with injected faults.

python -m benchmarks.camera_faults --peer /path/to/alibi/bin/python room.mp4 car.mp4 ...
"""

import argparse
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from av.filter import Graph

from benchmarks.detection_trials import Array, run_peer
from typica_models.detection import Tracker, TrackerOptions, load_descriptor
from typica_models.images import fit_size

# At one frame per second: the frames for training, for counting false alarms, and for detecting each fault.
REFERENCE_FRAME_COUNT, NORMAL_FRAME_COUNT, FAULT_FRAME_COUNT = 128, 256, 64
MAX_FRAME_SIDE = 192
BLUR_THRESHOLD_FACTOR = 1.2  # blurdetect has no threshold, so it uses this multiple of the reference's maximum
# For each FFmpeg filter: the metadata key that signals an alarm, and the alarm's message.
FILTER_ALARMS = {"freezedetect": ("lavfi.freezedetect.freeze_start", "frozen"), "scdet": ("lavfi.scd.time", "")}

Case = dict[str, Array]  # `reference`, `normal`, and the frames of each fault
Outcome = dict[str, list[str]]  # the alarms of `normal` and of each fault, as messages


def warp_frames(frames: Array, shift_fraction: float, degrees: float) -> Array:
    height, width = frames.shape[1:3]
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1)
    matrix[:, 2] += shift_fraction * width, shift_fraction * height
    return np.stack([cv2.warpAffine(frame, matrix, (width, height), borderMode=cv2.BORDER_REFLECT) for frame in frames])


def occlude_frames(frames: Array, width_fraction: float, grey_level: float) -> Array:
    frames, column_count = frames.copy(), round(width_fraction * frames.shape[2])
    frames[:, :, :column_count] = (
        np.random.default_rng(0).normal(grey_level, 1.5, frames[:, :, :column_count].shape).round()
    )
    return frames


# For each fault: the function that injects it, and the keyword expected in the alarm's message.
FAULTS: dict[str, tuple[Callable[[Array], Array], str]] = {
    "shifted": (lambda frames: warp_frames(frames, 0.05, 0), "moved"),
    "rotated": (lambda frames: warp_frames(frames, 0, 7), "moved"),
    "half covered": (lambda frames: occlude_frames(frames, 0.5, 60), "blocked"),
    "capped": (lambda frames: occlude_frames(frames, 1, 12), "blank"),
    "out of focus": (lambda frames: np.stack([cv2.GaussianBlur(frame, (0, 0), 1.5) for frame in frames]), "softer"),
    "frozen": (lambda frames: frames[:1].repeat(len(frames), 0), "frozen"),
}


def load_case(path: Path) -> Case:
    """Loop the video at `path` forwards and backwards, with a timestamp overlay. Each fault continues `normal`."""
    with av.open(str(path)) as clip:
        video = clip.streams.video[0]
        height, width = fit_size((video.codec_context.height, video.codec_context.width), MAX_FRAME_SIDE)
        frame_rate = round(float(video.average_rate or 25))
        frames = np.stack(
            [frame.to_ndarray(width=width, height=height, format="rgb24") for frame in clip.decode(video)]
        )
    last_index = len(frames) - 1
    total_count = REFERENCE_FRAME_COUNT + NORMAL_FRAME_COUNT + FAULT_FRAME_COUNT
    loop_positions = np.arange(total_count) * frame_rate % (2 * last_index)
    looped_frames = frames[last_index - np.abs(loop_positions - last_index)]
    reference, normal, fault_frames = np.split(
        looped_frames, [REFERENCE_FRAME_COUNT, REFERENCE_FRAME_COUNT + NORMAL_FRAME_COUNT]
    )
    case = {"reference": reference, "normal": normal} | {
        name: inject_fault(fault_frames) for name, (inject_fault, _) in FAULTS.items()
    }
    for sequence in case.values():
        for second, frame in enumerate(sequence):
            cv2.putText(
                frame, f"12:{second // 60:02}:{second % 60:02}", (3, 9), cv2.FONT_HERSHEY_PLAIN, 0.6, (255,) * 3
            )
    return case


def run_typica(case: Case) -> Outcome:
    descriptor = load_descriptor("builtin")

    def collect_alarms(tracker: Tracker, frames: Array, start: int) -> tuple[Tracker, list[str]]:
        alarms, health = [], "ok"
        for index in range(len(frames)):
            features = descriptor.describe_images(frames[index : index + 1])
            timestamps = np.array([1e9 + start + index])
            tracker, verdict = tracker.step(features, timestamps, 0, TrackerOptions())
            alarms += [switch.reason for switch in verdict.switches] + [verdict.health] * (verdict.health != health)
            health = verdict.health
        return tracker, alarms

    tracker, _ = collect_alarms(Tracker(), case["reference"], 0)
    tracker, false_alarms = collect_alarms(tracker, case["normal"], REFERENCE_FRAME_COUNT)
    return {"normal": false_alarms} | {
        name: collect_alarms(tracker, case[name], REFERENCE_FRAME_COUNT + NORMAL_FRAME_COUNT)[1] for name in FAULTS
    }


def run_filter(name: str, frames: Array) -> list[dict[str, str]]:
    """Return the metadata that the FFmpeg filter `name`, with default options, attaches to each of `frames`."""
    graph, metadata = Graph(), []
    source = graph.add_buffer(width=frames.shape[2], height=frames.shape[1], format="rgb24", time_base=Fraction(1))
    graph.link_nodes(source, graph.add(name), graph.add("buffersink")).configure()
    for second, pixels in enumerate(frames):
        frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
        frame.pts, frame.time_base = second, Fraction(1)
        graph.push(frame)
        metadata.append(dict(graph.pull().metadata))
    return metadata


def run_ffmpeg(name: str, case: Case) -> Outcome:
    blur_threshold = BLUR_THRESHOLD_FACTOR * max(
        float(frame_metadata.get("lavfi.blur", 0)) for frame_metadata in run_filter(name, case["reference"])
    )

    def collect_alarms(previous_frames: Array, frames: Array) -> list[str]:
        metadata = run_filter(name, np.concatenate([previous_frames[-2:], frames]))[2:]
        if name == "blurdetect":
            is_blurred = np.array(
                [0] + [float(frame_metadata["lavfi.blur"]) > blur_threshold for frame_metadata in metadata]
            )
            return ["softer"] * int((np.diff(is_blurred) > 0).sum())
        key, keyword = FILTER_ALARMS[name]
        return [keyword for frame_metadata in metadata if key in frame_metadata]

    return {"normal": collect_alarms(case["reference"], case["normal"])} | {
        fault_name: collect_alarms(case["normal"], case[fault_name]) for fault_name in FAULTS
    }


def run_alibi_detect(python: Path, cases: list[Case]) -> dict[str, list[Outcome]]:
    counts = run_peer(python, {str(index): case for index, case in enumerate(cases)}, "--alarms")
    return {
        f"Alibi Detect {test}": [
            {sequence: [""] * count for sequence, count in alarm_counts.items()} for alarm_counts in by_case.values()
        ]
        for test, by_case in counts.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, nargs="+", help="from fixed cameras, with no real change")
    parser.add_argument("--peer", type=Path, help="a Python with alibi-detect and torch")
    arguments = parser.parse_args()
    cases = [load_case(path) for path in arguments.videos]
    results = {"Typica": [run_typica(case) for case in cases]}
    for name in ("freezedetect", "blurdetect", "scdet"):
        results[f"FFmpeg `{name}`"] = [run_ffmpeg(name, case) for case in cases]
    results |= run_alibi_detect(arguments.peer, cases) if arguments.peer else {}

    print(f"| Detector | False alarms an hour | Faults noticed, of {len(cases) * len(FAULTS)} | Named |")
    print("|---|--:|--:|--:|")
    for detector, outcomes in results.items():
        false_alarms = np.mean([len(outcome["normal"]) for outcome in outcomes]) * 3600 / NORMAL_FRAME_COUNT
        trials = [(outcome[name], keyword) for outcome in outcomes for name, (_, keyword) in FAULTS.items()]
        detected_count, identified_count = (
            sum(bool(alarms) for alarms, _ in trials),
            sum(keyword in " ".join(alarms) for alarms, keyword in trials),
        )
        print(f"| {detector} | {false_alarms:.0f} | {detected_count} | {identified_count} |")


if __name__ == "__main__":
    main()
