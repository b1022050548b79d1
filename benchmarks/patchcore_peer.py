"""Runs Anomalib for `benchmarks.inspection`, in a separate virtual environment.

python patchcore_peer.py JOB.json RESULT.npz

PatchCore has Anomalib's defaults: Wide ResNet-50, 256×256, a 10% coreset. It is timed from files, as Typica is.
"""

import json
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

import numpy as np
import torch
from anomalib.data.utils import read_image
from anomalib.deploy import OpenVINOInferencer
from anomalib.models import Patchcore
from anomalib.models.components import KCenterGreedy
from PIL import Image

IMAGE_SIZE = (256, 256)
TIMED_IMAGE_COUNT = 8  # images in each configuration's trial
BATCH_SIZES = (1, 8)
CORESET_STEP_COUNT = 400  # timed steps, from which the time of a whole fit is extrapolated


def load_images(model: Patchcore, files: list[str]) -> torch.Tensor:
    return torch.stack([model.pre_processor.transform(read_image(file, as_tensor=True)) for file in files])


def measure_throughput(score: Callable[[list[str]], object], files: list[str], batch_size: int) -> float:
    score(files[:batch_size])
    start_time = time.perf_counter()
    for start in range(0, len(files), batch_size):
        score(files[start : start + batch_size])
    return len(files) / (time.perf_counter() - start_time)


def time_call(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def estimate_fit_seconds(model: Patchcore) -> float:
    """Extrapolate from the first coreset steps, which all cost the same. Sets a placeholder bank of the right size."""
    patches = torch.vstack(model.model.embedding_store)
    model.model.embedding_store.clear()
    coreset_size = int(model.coreset_sampling_ratio * len(patches))
    _, setup_seconds, partial_seconds = (
        time_call(KCenterGreedy(patches, (n + 1.5) / len(patches)).sample_coreset) for n in (0, 0, CORESET_STEP_COUNT)
    )
    model.model.memory_bank = patches[:coreset_size].clone()
    return setup_seconds + (partial_seconds - setup_seconds) * coreset_size / CORESET_STEP_COUNT


def measure_openvino_throughput(model: Patchcore, files: list[str]) -> float:
    """On a CPU that has bfloat16, OpenVINO uses it automatically."""
    with tempfile.TemporaryDirectory() as directory:
        with chdir(directory):  # it leaves a cache in the working directory
            inferencer = OpenVINOInferencer(model.to_openvino(directory, input_size=IMAGE_SIZE), device="CPU")
        return measure_throughput(
            lambda paths: inferencer.predict(Image.open(paths[0]).convert("RGB").resize(IMAGE_SIZE)), files, 1
        )


def main() -> None:
    job = json.loads(Path(sys.argv[1]).read_text())
    torch.manual_seed(0)
    model = Patchcore(post_processor=False, evaluator=False, visualizer=False)
    network, training_paths, timed_paths = model.model, job["training"], job["timed"][:TIMED_IMAGE_COUNT]
    with torch.no_grad():
        network.train().feature_extractor.eval()
        start_time = time.perf_counter()
        for start in range(0, len(training_paths), 8):
            network(load_images(model, training_paths[start : start + 8]))
        extraction_seconds = time.perf_counter() - start_time
        training_seconds = extraction_seconds + (time_call(model.fit) if job["scored"] else estimate_fit_seconds(model))
        measurements = {"training_seconds": training_seconds, "stored_bytes": network.memory_bank.nbytes}
        model.eval()
        predictions = [network(load_images(model, [file])) for file in job["scored"]]
        measurements["images_per_second"] = max(
            measure_throughput(lambda files: network(load_images(model, files)), timed_paths, batch_size)
            for batch_size in BATCH_SIZES
        )
    measurements["resident_bytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    measurements["scores"] = [float(prediction.pred_score) for prediction in predictions]
    measurements["heat_maps"] = [prediction.anomaly_map[0, 0].numpy() for prediction in predictions]
    np.savez(sys.argv[2], **measurements)
    if job["openvino"]:
        np.savez(sys.argv[2], **measurements, openvino=measure_openvino_throughput(model, timed_paths))


if __name__ == "__main__":
    main()
