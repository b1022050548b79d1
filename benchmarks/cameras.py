"""How many 1080p cameras `typica watch` handles in the CPU time that PyAV needs to fully decode one.

python -m benchmarks.cameras --video FILE
"""

import argparse
import itertools
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from fractions import Fraction
from pathlib import Path
from urllib.parse import quote

import av
import numpy as np
import psutil
from av.container import OutputContainer

from tests.client.cameras import PASSWORD, USER, RtspServer, publish_in_real_time
from tests.processes import Process, Server, wait_until
from typica_client import Client

WIDTH, HEIGHT, FRAME_RATE, BITRATE_KBPS = 1920, 1080, 25, 4000
CLIP_SECONDS = 4
SENSOR_NOISE_STD = 3  # grey levels
FPS_BY_KEYFRAME_INTERVAL = {1: (1,), 2: (1, 0.5)}  # the interval is in seconds
PEER_CAMERA_COUNT = 4  # few enough for PyAV to decode in real time

# One thread for each camera is PyAV's cheapest configuration. No frame is converted.
PEER_PROGRAM = """
import sys, threading, av
def decode_stream():
    with av.open(sys.argv[1], container_options={"rtsp_transport": "tcp"}) as container:
        container.streams.video[0].codec_context.thread_count = 1
        for index, _ in enumerate(container.decode(video=0)):
            if index % 5 == 4:
                print(end=".", flush=True)
for _ in range(int(sys.argv[2])):
    threading.Thread(target=decode_stream).start()
"""


def write_clip(video: Path, path: Path, keyframe_interval: int) -> Path:
    """Re-encode `video` to `path` like an IP camera: no B-frames, and a capped bitrate."""
    rate_limits = f"vbv-maxrate={BITRATE_KBPS}:vbv-bufsize={BITRATE_KBPS}"
    encoder_parameters = f"keyint={FRAME_RATE * keyframe_interval}:scenecut=0:bframes=0:{rate_limits}"
    noise = np.random.default_rng(0).normal(0, SENSOR_NOISE_STD, (7, HEIGHT * 3 // 2, WIDTH)).round().astype(np.int16)
    with av.open(video) as source, av.open(path, "w") as clip:
        options = {"preset": "veryfast", "b": f"{BITRATE_KBPS}k", "x264-params": encoder_parameters}
        stream = clip.add_stream("libx264", FRAME_RATE, options, width=WIDTH, height=HEIGHT)
        for index, frame in enumerate(itertools.islice(source.decode(video=0), FRAME_RATE * CLIP_SECONDS)):
            planes = frame.reformat(WIDTH, HEIGHT, "yuv420p").to_ndarray() + noise[index % len(noise)]
            clip.mux(stream.encode(av.VideoFrame.from_ndarray(planes.clip(0, 255).astype(np.uint8), "yuv420p")))
        clip.mux(stream.encode())
    return path


def replay_clip(clip: Path, url: str) -> AbstractContextManager[None]:
    def iter_packets(output: OutputContainer) -> Iterator[av.Packet]:
        with av.open(clip) as source:
            stream = output.add_stream_from_template(source.streams.video[0])
            recorded = [(bytes(packet), packet.is_keyframe) for packet in source.demux() if packet.size]
        for index, (data, is_keyframe) in enumerate(itertools.cycle(recorded)):
            packet = av.Packet(data)
            packet.stream, packet.time_base, packet.is_keyframe = stream, Fraction(1, FRAME_RATE), is_keyframe
            packet.pts = packet.dts = index
            yield packet

    return publish_in_real_time(url, FRAME_RATE, iter_packets)


def sum_cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def measure_full_decoding(url: str, duration_seconds: float) -> float:
    """Return PyAV's CPU seconds per second of one camera's video."""
    with Process([sys.executable, "-c", PEER_PROGRAM, url, PEER_CAMERA_COUNT]) as peer:

        def read_counters() -> np.ndarray:
            return np.array([sum_cpu_seconds([psutil.Process(peer.process.pid)]), 5 * len(peer.output) / FRAME_RATE])

        wait_until(lambda: read_counters()[1] > 3 * PEER_CAMERA_COUNT)
        initial_counters = read_counters()
        time.sleep(duration_seconds)
        cpu, video_seconds = read_counters() - initial_counters
    return cpu / video_seconds


def measure_watch(
    url: str, fps: float, camera_count: int, server: Server, directory: Path, duration_seconds: float
) -> np.ndarray:
    """Return, per camera and second: the CPU seconds of `typica watch`, those of the server, and the frame count."""
    tables = (f'[cameras.{index}]\nurl = "{url}"\nfps = {fps}\n' for index in range(camera_count))
    (directory / "cameras.toml").write_text("".join(tables))
    command = [sys.executable, "-m", "typica_client", "watch", directory / "cameras.toml", "--url", server.url]
    with Client(server.url) as client:
        with Process(command) as watch_process:

            def read_counters() -> np.ndarray:
                costs = (
                    sum_cpu_seconds([psutil.Process(watch_process.process.pid)]),
                    sum_cpu_seconds(server.list_children()),
                )
                return np.array([*costs, sum(stream.image_count for stream in client.streams()), time.monotonic()])

            wait_until(lambda: sum(stream.image_count >= 4 for stream in client.streams()) == camera_count, interval=1)
            initial_counters = read_counters()
            time.sleep(duration_seconds)
            deltas = read_counters() - initial_counters
        for stream in client.streams():
            server.http.delete(f"/streams/{stream.stream}")
    return deltas[:3] / deltas[3] / camera_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--video", type=Path, required=True, help="a fixed camera's footage, which is enlarged")
    parser.add_argument("--cameras", type=int, default=4 * PEER_CAMERA_COUNT)
    parser.add_argument("--seconds", type=float, default=40, help="per measurement; batches are 2 to 3 s apart")
    arguments = parser.parse_args()
    mediamtx = shutil.which("mediamtx") or parser.error("mediamtx is not on PATH")
    print("| Key frames every | `fps` | Judged a second | PyAV | `watch` | Server | `watch` alone | With the server |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(Server(directory / "data", "--no-worker"))
        rtsp = stack.enter_context(RtspServer(mediamtx, directory))
        for keyframe_interval, fps_values in FPS_BY_KEYFRAME_INTERVAL.items():
            clip = write_clip(arguments.video, directory / "clip.mp4", keyframe_interval)
            url = f"rtsp://{USER}:{quote(PASSWORD, safe='')}@{rtsp.address}/{keyframe_interval}"
            with replay_clip(clip, f"rtsp://{rtsp.address}/{keyframe_interval}"):
                rtsp.wait_for_output(f"is publishing to path '{keyframe_interval}'")
                peer_cost = measure_full_decoding(url, arguments.seconds / 2)
                for fps in fps_values:
                    watch_cost, server_cost, processed_fps = measure_watch(
                        url, fps, arguments.cameras, server, directory, arguments.seconds
                    )
                    # Dropped frames must not lower the cost.
                    watch_cost, server_cost = np.array([watch_cost, server_cost]) * fps / processed_fps
                    costs = " | ".join(f"{1000 * cost:.1f} ms" for cost in (peer_cost, watch_cost, server_cost))
                    ratios = f"{peer_cost / watch_cost:.1f}× | {peer_cost / (watch_cost + server_cost):.1f}×"
                    print(f"| {keyframe_interval} s | {fps:g} | {processed_fps:.2f} | {costs} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
