"""A backbone's vectors of frames, cached on disk by content. With every frame cached, the model is never loaded."""

import os
import tempfile
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import xxhash
from numpy.typing import NDArray

from typica_models.backbones import load_backbone
from typica_models.backbones.names import VERSION_PREFIX, fetch_model_directory
from typica_models.images import Frames, Pixels

if TYPE_CHECKING:
    from typica_models.backbones.network import Backbone


def get_default_cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "typica" / "features"


class CachedBackbone:
    def __init__(self, name: str, device: str, cache_directory: Path | None) -> None:
        """Nothing is cached if `cache_directory` is None."""
        self._name, self._device, self._cache_directory = name, device, cache_directory

    def embed_frames(self, frames: Frames) -> NDArray[np.float16]:
        paths = [self._get_path(frame) for frame in frames]
        entries = [path.read_bytes() if path and path.exists() else b"" for path in paths]
        if missing := [index for index, entry in enumerate(entries) if not entry]:
            vectors = self._backbone.embed_images([frames[index] for index in missing]).unit
            for index, vector in zip(missing, vectors.astype("<f2"), strict=True):
                entries[index] = vector.tobytes()
                if path := paths[index]:
                    _write_atomically(path, entries[index])
        return np.stack([np.frombuffer(entry, "<f2") for entry in entries])

    @cached_property
    def _backbone(self) -> Backbone:
        return load_backbone(str(self._model_directory), self._device)

    @cached_property
    def _model_directory(self) -> Path:
        return fetch_model_directory(self._name).absolute()

    @cached_property
    def _model_digest(self) -> str:
        """Covers the bytes of the model's files, so that a copy on another CI runner shares the cache."""
        digest = xxhash.xxh3_64(VERSION_PREFIX.encode())
        for path in sorted(self._model_directory.iterdir()):
            if path.suffix in (".json", ".safetensors"):
                digest.update(np.memmap(path, mode="r").data)
        return digest.hexdigest()

    def _get_path(self, frame: Pixels) -> Path | None:
        if self._cache_directory is None:
            return None
        name = xxhash.xxh3_128_hexdigest(repr(frame.shape).encode() + frame.tobytes())
        return self._cache_directory / self._model_digest / name[:2] / name[2:]


def _write_atomically(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(data)
    Path(file.name).replace(path)
