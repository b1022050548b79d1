"""Image files, which are sent unchanged: the server decodes them."""

import logging
import os
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Self

from natsort import natsorted, ns

from typica_client.errors import TypicaError
from typica_client.request_bodies import decode_path
from typica_client.sources.base import Batch, SourceOptions
from typica_client.sources.capture_times import find_capture_times

IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".gif", ".bmp", ".tif", ".tiff"),
    *(".avif", ".heic", ".heif", ".hif", ".jp2", ".j2k", ".pbm", ".pgm", ".ppm", ".pnm", ".tga"),
}
# Directories in which a NAS, an operating system or an archiver keeps thumbnails, snapshots and deleted files.
SYSTEM_DIRECTORY_NAMES = {
    *("@eadir", "@tmp", "@sharesnap", "#recycle", "#snapshot"),  # Synology
    *("@__thumb", "@recycle", "@recently-snapshot", "@transcode"),  # QNAP
    "~snapshot",  # NetApp
    *("$recycle.bin", "recycler", "system volume information"),  # Windows
    *("__macosx", "network trash folder", "temporary items"),  # macOS
    "lost+found",
}

log = logging.getLogger("typica_client")


def is_image_file(path: Path) -> bool:
    # Path.is_file raises on a long URL.
    return path.suffix.lower() in IMAGE_SUFFIXES and os.path.isfile(path)  # noqa: PTH113


def is_ignored_name(name: str) -> bool:
    """Whether `name` is that of a hidden file or directory, or of a system directory."""
    return name.startswith(".") or name.lower() in SYSTEM_DIRECTORY_NAMES


class ImageFiles:
    def __init__(
        self, paths: list[Path], options: SourceOptions, root: Path | None = None, skipped_count: int = 0
    ) -> None:
        """Reads `paths` in order. An image's id is its path, relative to `root` if that is given."""
        self.name = decode_path(root or paths[0]) if root or len(paths) == 1 else f"{len(paths):,} files"
        self.expected_count: int | None = len(paths)
        self.skipped_count = skipped_count
        self._paths = paths
        self._root = root
        self._options = options
        self._capture_times = find_capture_times(paths, options, root)

    @classmethod
    def from_directory(cls, directory: Path, options: SourceOptions) -> Self:
        """Reads `directory` recursively in natural order, so that 2.jpg comes before 10.jpg."""
        files = list(_walk_files(directory))
        images = [path for path in files if is_image_file(path) and not is_ignored_name(path.name)]
        if not images:
            raise TypicaError(f"{directory} contains no image files; pass videos, .npy and .npz files one by one")
        return cls(images, options, directory, len(files) - len(images))

    def read_batches(self) -> Generator[Batch]:
        if self._options.times != "none":
            log.info("%s is dated by %s", self.name, self._capture_times.description)
        indices: list[int] = []
        byte_count = 0
        for index in self._sort_indices():
            file_size = self._paths[index].stat().st_size
            is_full = len(indices) == self._options.batch_size or byte_count + file_size > self._options.batch_bytes
            if indices and is_full:
                yield self._create_batch(indices)
                indices, byte_count = [], 0
            indices.append(index)
            byte_count += file_size
        yield self._create_batch(indices)

    def _sort_indices(self) -> list[int]:
        """Sorts a directory by its name dates or modification times, as names like 30-06-2023 do not sort by date.

        The files of each subdirectory stay together, since it may belong to another camera.
        """
        indices, times = list(range(len(self._paths))), self._capture_times.times
        if not (self._root and times and self._capture_times.source in ("name", "modified")):
            return indices
        indices_by_directory: dict[Path, list[int]] = {}
        for index in sorted(indices, key=times.__getitem__):
            indices_by_directory.setdefault(self._paths[index].parent, []).append(index)
        return [index for group in indices_by_directory.values() for index in group]

    def _create_batch(self, indices: list[int]) -> Batch:
        paths, times = [self._paths[index] for index in indices], self._capture_times.times
        ids = [decode_path(path.relative_to(self._root).as_posix() if self._root else path) for path in paths]
        labels = [decode_path(path.parent.resolve().name) for path in paths] if self._options.folder_labels else None
        return Batch(paths, ids, labels, times=times and [times[index] for index in indices])


def _walk_files(directory: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yields every file, skipping ignored directories and symbolic links to one of `ancestors`."""
    if (resolved := directory.resolve()) in ancestors:
        return
    for path in natsorted(directory.iterdir(), lambda path: (path.stem, path.suffix), alg=ns.IGNORECASE):
        if not path.is_dir():
            yield path
        elif not is_ignored_name(path.name):
            yield from _walk_files(path, (*ancestors, resolved))
