"""npy and npz files. An npy file is memory-mapped, so it may be larger than memory."""

import logging
import zipfile
import zlib
from collections.abc import Generator
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from typica_client.errors import TypicaError
from typica_client.request_bodies import Layout, convert_to_strings, decode_path, parse_timestamps
from typica_client.sources.base import Batch, SourceOptions

MATRIX_NAMES = ("embeddings", "probabilities")

log = logging.getLogger("typica_client")


class ArrayFile:
    def __init__(self, path: Path, options: SourceOptions) -> None:
        self.name = decode_path(path)
        self.skipped_count = 0
        self._file_name = decode_path(path.name)
        self._options = options
        self._layout = options.layout
        try:
            arrays = self._load_arrays(path)
        except ValueError, EOFError, zipfile.BadZipFile, zlib.error:
            raise TypicaError(f"{self.name} is damaged, or is not a NumPy file of numbers and strings") from None
        if "images" in arrays and self._layout and not self._layout.startswith("N"):
            arrays["images"], self._layout = arrays["images"][None], cast(Layout, f"N{self._layout}")
        self._row_count = self._validate_shapes(arrays)
        self.expected_count: int | None = self._row_count
        self.has_model_outputs = any(name in arrays for name in MATRIX_NAMES)
        times = arrays.pop("times", None)
        self._times = None if times is None or options.times == "none" else parse_timestamps(times)
        self._arrays = arrays

    def read_batches(self) -> Generator[Batch]:
        if self._options.times != "none":
            log.info("%s is dated by %s", self.name, "its array of times" if self._times else "arrival")
        row_bytes = sum(self._arrays[name][0].nbytes for name in ("images", *MATRIX_NAMES) if name in self._arrays)
        batch_size = max(1, min(self._options.batch_size, self._options.batch_bytes // row_bytes))
        for start in range(0, self._row_count, batch_size):
            rows = slice(start, start + batch_size)
            columns = {name: np.asarray(array[rows]) for name, array in self._arrays.items()}
            if "ids" in columns:
                ids = convert_to_strings(columns["ids"])
            else:
                ids = [f"{self._file_name}#{index}" for index in range(self._row_count)[rows]]
            yield Batch(
                columns.get("images", []),
                ids,
                columns.get("labels"),
                self._layout if "images" in columns else None,
                self._times and self._times[rows],
                embeddings=columns.get("embeddings"),
                probabilities=columns.get("probabilities"),
            )

    def _load_arrays(self, path: Path) -> dict[str, NDArray[Any]]:
        """Returns the file's arrays by their field names in a request. There are images, embeddings or both."""
        if path.suffix.lower() == ".npy":
            return {"images": np.lib.format.open_memmap(path, mode="r")}
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            images_key: str | None = self._options.images_key
            if images_key == "images" and "images" not in arrays:
                if "embeddings" in arrays:
                    images_key = None
                elif len(arrays.files) == 1:
                    images_key = arrays.files[0]
            labels_key = self._options.labels_key
            for key, option_name in ((images_key, "--images-key"), (labels_key, "--labels-key")):
                if key is not None and key not in arrays:
                    keys = ", ".join(arrays.files)
                    raise TypicaError(f"{self.name} has no array named {key}: choose one of {keys} with {option_name}")
            keys_by_field = {name: name for name in ("ids", "times", *MATRIX_NAMES) if name != images_key}
            keys_by_field |= {"labels": labels_key or "labels"} | ({"images": images_key} if images_key else {})
            return {field: arrays[key] for field, key in keys_by_field.items() if key in arrays}

    def _validate_shapes(self, arrays: dict[str, NDArray[Any]]) -> int:
        """Returns the number of rows, which every array must have."""
        if (images := arrays.get("images")) is not None and (images.ndim not in (3, 4) or images.size == 0):
            raise TypicaError(
                f"{self.name} has shape {images.shape}, but images are (N,H,W), (N,H,W,C) or (N,C,H,W); "
                "for a single image, pass --layout HW, HWC or CHW"
            )
        for name in MATRIX_NAMES:
            if (matrix := arrays.get(name)) is not None and (matrix.ndim != 2 or matrix.size == 0):
                raise TypicaError(f"{self.name} has {name} of shape {matrix.shape}, and not one row for each image")
        primary_name = "embeddings" if images is None else "images"
        row_count = len(arrays[primary_name])
        for name, array in arrays.items():
            is_scalar_column = name not in ("images", *MATRIX_NAMES)
            if array.shape[:1] != (row_count,) or (is_scalar_column and array.shape[1:] not in ((), (1,))):
                raise TypicaError(f"{self.name} has {row_count:,} {primary_name}, but {name} of shape {array.shape}")
        return row_count
