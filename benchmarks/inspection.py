"""Typica through HTTP beside Anomalib's PatchCore in process, on the same files.

python -m benchmarks.inspection PRODUCT... [--peer PYTHON] [--timing] [--openvino]

A product is a directory in MVTec's layout (train/good, test/*, ground_truth/*), or one with learn/, good/, bad/ and, if
there are masks, mask/.
"""

import argparse
import io
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import httpx
import numpy as np
import redis
from numpy.typing import NDArray
from PIL import Image
from scipy.stats import rankdata

from tests.feeds import Feed, get_stream_keys
from tests.processes import Server, wait_until

BATCH_SIZE = 16
MAP_SIZE = (256, 256)  # to which both systems' heat maps and the masks are resized
MB = 1e6
INFERNO = cv2.applyColorMap(np.arange(256, dtype=np.uint8), cv2.COLORMAP_INFERNO).reshape(-1, 3)[:, ::-1]


class Product(NamedTuple):
    name: str
    training_paths: list[Path]
    good_paths: list[Path]
    defective_paths: list[Path]
    mask_paths: list[Path]  # one for each of `defective_paths`, or empty

    @classmethod
    def from_directory(cls, directory: Path, training_count: int) -> Product:
        def list_images(pattern: str) -> list[Path]:
            return sorted(
                path for path in directory.glob(pattern) if path.suffix.lower() in Image.registered_extensions()
            )

        if not (directory / "train").is_dir():
            return cls(
                directory.name,
                list_images("learn/*")[:training_count],
                list_images("good/*"),
                list_images("bad/*"),
                list_images("mask/*"),
            )
        defective_paths = [path for path in list_images("test/*/*") if path.parent.name != "good"]
        return cls(
            directory.name,
            list_images("train/good/*")[:training_count],
            list_images("test/good/*"),
            defective_paths,
            list_images("ground_truth/*/*"),
        )


class Measurements(NamedTuple):
    scores: Sequence[float]  # of the good images, then the defective ones
    heat_maps: Sequence[NDArray[np.float32]]
    stored_bytes: int  # of the memory bank
    resident_bytes: int  # peak, summed over all processes
    training_seconds: float
    images_per_second: float
    openvino: float | None = None  # images per second of the OpenVINO export


def compute_auroc(scores: NDArray[np.floating], is_defective: NDArray[np.bool_]) -> float:
    return float((rankdata(scores)[is_defective].mean() - (is_defective.sum() + 1) / 2) / (~is_defective).sum())


def compute_pixel_auroc(product: Product, heat_maps: Sequence[NDArray[np.float32]]) -> float:
    mask_images = [
        np.asarray(Image.open(path).convert("L").resize(MAP_SIZE, Image.Resampling.BOX)) for path in product.mask_paths
    ]
    ground_truth = np.concatenate([np.zeros((len(product.good_paths), *MAP_SIZE), bool), np.array(mask_images) > 0])
    return compute_auroc(np.ravel([cv2.resize(heat_map, MAP_SIZE) for heat_map in heat_maps]), ground_truth.ravel())


def post_files(feed: Feed, path: str, files: Sequence[Path], **params: object) -> httpx.Response:
    form = [("images", (file.name, file.read_bytes())) for file in files]
    return feed.request("POST", path, params, files=form).raise_for_status()


def fetch_heat_map(feed: Feed, file: Path) -> NDArray[np.float32]:
    """Return the heat map of `file` from `POST /explain`, by inverting its colour map."""
    colors = np.asarray(Image.open(io.BytesIO(post_files(feed, "/explain", [file]).content)).resize(MAP_SIZE, 0), int)
    return np.interp(colors @ (3, 6, 1), np.maximum.accumulate(INFERNO @ (3, 6, 1)), np.arange(256)).astype(np.float32)


def enrol_files(feed: Feed, files: Sequence[Path]) -> float:
    """Return the seconds taken to enrol `files` and train the memory bank."""
    start_time = time.perf_counter()
    post_files(feed, "/environments", files[:128])
    for start in range(128, len(files), 128):
        post_files(feed, "/environments/0/images", files[start : start + 128], vouch=False)
    wait_until(lambda: feed.get("/status")["training"]["idle"], 3600, 0.05)
    return time.perf_counter() - start_time


def measure_typica(server: Server, product: Product, is_timing_only: bool, resolution: int) -> Measurements:
    feed = Feed(server.http, product.name, inspect=True, resolution=resolution)
    files = product.good_paths + product.defective_paths
    training_seconds = enrol_files(feed, product.training_paths)
    post_files(feed, "/environment", files[:2])
    start_time = time.perf_counter()
    responses = [
        post_files(feed, "/environment", files[start : start + BATCH_SIZE])
        for start in range(0, len(files), BATCH_SIZE)
    ]
    images_per_second = len(files) / (time.perf_counter() - start_time)
    scores = [prediction["score"] for response in responses for prediction in response.json()["predictions"]]
    heat_maps = [fetch_heat_map(feed, file) for file in files] if product.mask_paths and not is_timing_only else []
    with redis.Redis.from_url(server.redis_url) as client:
        stored_bytes = sum(
            map(len, client.lrange(get_stream_keys(client, feed.name).get_blob_key("patches", 0), 0, -1))
        )
    process_statuses = (Path(f"/proc/{child.pid}/status").read_text() for child in server.list_children())
    resident_bytes = sum(int(status.partition("VmHWM:")[2].split()[0]) * 1024 for status in process_statuses)
    server.http.delete(f"/streams/{feed.name}")
    return Measurements(scores, heat_maps, stored_bytes, resident_bytes, training_seconds, images_per_second)


def build_peer_environment() -> dict[str, str]:
    """Return variables that remove thread limits, and stop malloc from releasing large arrays between steps."""
    variables = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    return {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 30)} | variables


def measure_patchcore(python: str, product: Product, is_timing_only: bool, openvino: bool) -> Measurements:
    scored_paths = [] if is_timing_only else product.good_paths + product.defective_paths
    job = {
        "training": product.training_paths,
        "timed": product.good_paths,
        "scored": scored_paths,
        "openvino": openvino,
    }
    with tempfile.TemporaryDirectory() as directory:
        job_path, result_path = Path(directory, "job.json"), Path(directory, "result.npz")
        job_path.write_text(json.dumps(job, default=str))
        command: list[str | Path] = [python, "-I", Path(__file__).with_name("patchcore_peer.py"), job_path, result_path]
        process = subprocess.run(command, env=build_peer_environment(), capture_output=True, text=True)
        if process.returncode:
            raise SystemExit(f"PatchCore failed:\n{process.stderr[-3000:]}")
        with np.load(result_path) as arrays:
            return Measurements(**arrays)


def print_row(product: Product, system_name: str, measurements: Measurements) -> None:
    is_defective = np.arange(len(measurements.scores)) >= len(product.good_paths)
    cells = [
        f"{compute_auroc(np.array(measurements.scores), is_defective):.3f}" if is_defective.any() else "",
        f"{compute_pixel_auroc(product, measurements.heat_maps):.3f}"
        if product.mask_paths and len(measurements.heat_maps)
        else "",
        f"{measurements.stored_bytes / MB:.1f}",
        f"{measurements.resident_bytes / MB:,.0f}",
        f"{measurements.training_seconds:.1f}",
        f"{measurements.images_per_second:.1f}"
        + (f"; {measurements.openvino:.1f} with OpenVINO" if measurements.openvino else ""),
    ]
    print(f"| {product.name} | {system_name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("products", nargs="+", type=Path, metavar="PRODUCT")
    parser.add_argument("--peer", help="the Python of an environment that has Anomalib")
    parser.add_argument("--images", type=int, default=96, help="number of good training images")
    parser.add_argument("--resolution", type=int, default=280, help="Typica's `resolution` option")
    parser.add_argument("--timing", action="store_true", help="quick: no accuracy, and PatchCore's fit is projected")
    parser.add_argument("--openvino", action="store_true", help="also time PatchCore's OpenVINO export")
    arguments = parser.parse_args()
    products = [Product.from_directory(directory, arguments.images) for directory in arguments.products]
    for product in products:
        has_images = product.training_paths and product.good_paths and product.defective_paths
        if not has_images or len(product.mask_paths) not in (0, len(product.defective_paths)):
            parser.error(f"{product.name} matches neither directory layout")

    print("| Product | | AUROC | Pixel AUROC | Stored, MB | Resident, MB | To learn, s | Images a second |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as directory, Server(Path(directory)) as server:
        warm_up_feed = Feed(server.http, "warm-up", inspect=True, resolution=112)
        enrol_files(warm_up_feed, products[0].training_paths[:8])  # loads the backbone
        for product in products:
            typica_result = measure_typica(server, product, arguments.timing, arguments.resolution)
            print_row(product, "Typica", typica_result)
            if arguments.peer:
                peer_result = measure_patchcore(arguments.peer, product, arguments.timing, arguments.openvino)
                print_row(product, "PatchCore", peer_result)
                training_speedup = peer_result.training_seconds / typica_result.training_seconds
                inspection_speedup = typica_result.images_per_second / peer_result.images_per_second
                print(f"| | Ratio | | | | | {training_speedup:.1f}× | {inspection_speedup:.1f}× |")


if __name__ == "__main__":
    main()
