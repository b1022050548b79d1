"""MNIST, Fashion-MNIST and CIFAR-10 as uint8 (N, H, W, C) arrays, from a directory or from their public sources.

A `--data` directory may hold, for each data set:

- `mnist.npz`, `fashion.npz` or `cifar.npz`, with arrays `x_train`, `y_train`, `x_test` and `y_test`;
- the four `*-ubyte.gz` files, in `mnist/` or `fashion-mnist/` (Fashion-MNIST's may also be at the top level);
- `cifar-10-binary.tar.gz`, or `cifar10.zip` with images at `train/CLASS/` and `test/CLASS/`.

A missing data set is looked up in Debian's directory, and otherwise downloaded once into the user's cache.
"""

import argparse
import gzip
import io
import os
import tarfile
import zipfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from typica_models.images import Pixels

DATASET_NAMES = ("mnist", "fashion", "cifar")
CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "typica"
SYSTEM_DIRECTORY = Path("/usr/share/datasets")  # Debian's dataset-fashion-mnist installs here

IDX_FILES = (
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
)
IDX_SOURCES = {
    "mnist": ("mnist", "https://storage.googleapis.com/cvdf-datasets/mnist"),
    "fashion": ("fashion-mnist", "https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion"),
}
CIFAR_FILE = "cifar-10-binary.tar.gz"
CIFAR_SOURCE = "https://www.cs.toronto.edu/~kriz"


class Dataset(NamedTuple):
    images: Pixels
    labels: NDArray[np.int64]
    test_images: Pixels
    test_labels: NDArray[np.int64]


def add_data_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, help="a directory that holds the data sets; default: download them")


@cache
def load_dataset(name: str, directory: Path | None = None) -> Dataset:
    """Load one of `DATASET_NAMES`. The arrays are shared between callers, so copy before writing."""
    if name not in DATASET_NAMES:
        raise ValueError(f"unknown data set {name!r}: choose from {', '.join(DATASET_NAMES)}")
    if directory and not directory.is_dir():
        raise SystemExit(f"--data {directory} is not a directory")
    if directory and (directory / f"{name}.npz").exists():
        with np.load(directory / f"{name}.npz") as file:
            return _create_dataset(*(file[key] for key in ("x_train", "y_train", "x_test", "y_test")))
    if name == "cifar":
        if directory and (directory / "cifar10.zip").exists():
            return _read_class_directories(directory / "cifar10.zip")
        return _read_cifar(
            _find_or_download(CIFAR_FILE, [directory] if directory else [], CACHE_DIRECTORY, CIFAR_SOURCE)
        )
    subdirectory, base_url = IDX_SOURCES[name]
    search_directories = [SYSTEM_DIRECTORY / subdirectory]
    if directory:
        # The two data sets share their file names, so top-level files can belong to only one of them.
        search_directories = [
            directory / subdirectory,
            *([directory] if name == "fashion" else []),
            *search_directories,
        ]
    return _create_dataset(
        *(
            _read_idx(_find_or_download(file, search_directories, CACHE_DIRECTORY / subdirectory, base_url))
            for file in IDX_FILES
        )
    )


def _create_dataset(*arrays: NDArray[np.generic]) -> Dataset:
    images, test_images = (np.array(x.reshape(*x.shape[:3], -1), np.uint8, order="C") for x in arrays[::2])
    labels, test_labels = (y.reshape(-1).astype(np.int64) for y in arrays[1::2])
    return Dataset(images, labels, test_images, test_labels)


def _find_or_download(filename: str, search_directories: list[Path], download_directory: Path, base_url: str) -> Path:
    for directory in (*search_directories, download_directory):
        if (directory / filename).exists():
            return directory / filename
    try:
        response = httpx.get(f"{base_url}/{filename}", follow_redirects=True, timeout=60).raise_for_status()
    except httpx.HTTPError as error:
        raise SystemExit(f"could not download {base_url}/{filename} ({error}); pass --data DIRECTORY") from error
    download_directory.mkdir(parents=True, exist_ok=True)
    partial_path = download_directory / f"{filename}.partial"
    partial_path.write_bytes(response.content)
    return partial_path.replace(download_directory / filename)


def _read_idx(path: Path) -> NDArray[np.uint8]:
    raw = gzip.decompress(path.read_bytes())
    shape = np.frombuffer(raw, ">u4", count=raw[3], offset=4)
    return np.frombuffer(raw, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def _read_cifar(path: Path) -> Dataset:
    """Each record is one label byte, then three 32×32 planes."""
    with tarfile.open(path) as archive:
        files = {member.name: file.read() for member in archive if (file := archive.extractfile(member))}
    arrays = []
    for split in ("data_batch", "test_batch"):
        records = np.frombuffer(b"".join(files[name] for name in sorted(files) if split in name), np.uint8).reshape(
            -1, 3073
        )
        arrays += [records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), records[:, 0]]
    return _create_dataset(*arrays)


def _read_class_directories(path: Path) -> Dataset:
    """Shuffled with a fixed seed, since an archive lists its images class by class."""
    arrays: list[NDArray[np.generic]] = []
    with zipfile.ZipFile(path) as archive:
        for split in ("train/", "test/"):
            sorted_names = sorted(
                name for name in archive.namelist() if name.startswith(split) and not name.endswith("/")
            )
            names = [sorted_names[i] for i in np.random.default_rng(0).permutation(len(sorted_names))]
            arrays.append(
                np.stack([np.asarray(Image.open(io.BytesIO(archive.read(name))).convert("RGB")) for name in names])
            )
            arrays.append(np.unique([name.split("/")[1] for name in names], return_inverse=True)[1])
    return _create_dataset(*arrays)
