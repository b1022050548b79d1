"""Reads a directory of image files, or a NumPy file, with the server's decoders and measures its images."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from typica_client.request_bodies import decode_path
from typica_client.sources.base import SourceOptions
from typica_client.sources.image_files import ImageFiles
from typica_models.comparison import ImageSet
from typica_models.detection.builtin import BuiltinDescriptor
from typica_models.images import Frames, Pixels, Size
from typica_service.domain.errors import ApiError, InvalidInputError
from typica_service.domain.limits import Limits
from typica_service.features.drift.feature_cache import CachedBackbone
from typica_service.features.drift.measurements import (
    ContentSample,
    build_attributes,
    build_image_set,
    parse_class_indices,
)
from typica_service.features.records.vectors import select_vectors
from typica_service.imaging.decoding import DecodedBatch, Levels, decode_body
from typica_service.inference.prepared_batch import concatenate_features, select_tracked_features

ARRAY_MEDIA_TYPES = {".npy": "application/x-npy", ".npz": "application/x-npz"}
EMBEDDING_CHUNK_IMAGES = 32  # between two reports of progress

type Role = Literal["reference", "current"]
type ProgressCallback = Callable[[Role, int, int], None]
"""Takes "reference" or "current", the count of its images that are done, and their total."""


class LocalSet(NamedTuple):
    name: str
    images: ImageSet
    ids: list[str]
    sizes: list[Size] | None  # None without pixels
    render_image: Callable[[int, int], Pixels]  # takes an index and a long side; only if there are `sizes`
    errors: list[str]  # one for each file that was skipped


class LocalSetReader:
    """The sets that one reader reads share their levels, so that images of 9 to 16 bits stay comparable."""

    def __init__(self, backbone: CachedBackbone | None, report_progress: ProgressCallback) -> None:
        self._backbone, self._report_progress = backbone, report_progress
        self._level_history: list[Levels] = []
        request_limits = ("max_body_bytes", "max_images", "max_request_pixels", "max_unpacked_bytes")
        self._limits = Limits().model_copy(update=dict.fromkeys(request_limits, sys.maxsize))

    def read_set(self, path: Path, role: Role) -> LocalSet:
        if path.is_dir():
            return self._read_directory(path, role)
        if path.suffix.lower() not in ARRAY_MEDIA_TYPES:
            path.stat()  # raises the better error if it does not exist
            raise InvalidInputError(f"{decode_path(path)} is neither a directory nor an npz or npy file")
        try:
            return self._read_array_file(path, role)
        except ApiError as error:
            raise type(error)(f"{decode_path(path)}: {error}") from None

    def _read_array_file(self, path: Path, role: Role) -> LocalSet:
        name, decoded = decode_path(path), self._decode_file(path)
        image_count, content = len(decoded.frames), list[NDArray[Any]]()
        labels = parse_class_indices(decoded) if role == "reference" else None
        space, vectors, attributes = _measure_batch(decoded)
        if self._backbone and decoded.embeddings is None:
            for frames in _split_frames(decoded):
                content.append(self._backbone.embed_frames(frames))
                self._report_progress(role, sum(map(len, content)), image_count)
        self._report_progress(role, image_count, image_count)
        images = build_image_set(space, vectors, attributes, labels, _join_content(content))
        ids = decoded.ids or [f"{decode_path(path.name)}#{index}" for index in range(image_count)]
        return LocalSet(
            name, images, ids, decoded.source.sizes if decoded.has_pixels else None, decoded.render_image, []
        )

    def _read_directory(self, directory: Path, role: Role) -> LocalSet:
        source = ImageFiles.from_directory(directory, SourceOptions(EMBEDDING_CHUNK_IMAGES, times="none"))
        paths, ids, sizes, errors = list[Path](), list[str](), list[Size](), list[str]()
        measurements, content = [], list[NDArray[Any]]()
        for batch in source.read_batches():
            frames = []
            for path, image_id in zip(batch.images, batch.ids, strict=True):
                assert isinstance(path, Path)
                try:
                    decoded = self._decode_file(path)
                except ApiError as error:
                    errors.append(f"{image_id} {str(error).removeprefix('image 0 ')}")
                    continue
                paths.append(path)
                ids.append(image_id)
                sizes += decoded.source.sizes
                frames.append(decoded.frames[0])
                measurements.append(_measure_batch(decoded))
            if self._backbone and frames:
                content.append(self._backbone.embed_frames(frames))
            self._report_progress(role, len(paths) + len(errors), source.expected_count or 0)
        if not measurements:
            raise InvalidInputError(f"{source.name} has no readable image: {errors[0]}")
        spaces, vectors, attributes = zip(*measurements, strict=True)
        images = build_image_set(spaces[0], np.vstack(vectors), np.vstack(attributes), None, _join_content(content))

        def render_image(index: int, long_side: int) -> Pixels:
            return self._decode_file(paths[index]).render_image(0, long_side)

        return LocalSet(source.name, images, ids, sizes, render_image, errors)

    def _decode_file(self, path: Path) -> DecodedBatch:
        decoded = decode_body(
            path.read_bytes(),
            ARRAY_MEDIA_TYPES.get(path.suffix.lower(), "image/*"),
            long_side=BuiltinDescriptor.side,
            layout=None,
            limits=self._limits,
            level_history=self._level_history,
            allow_widening=True,
        )
        if decoded.new_levels:
            self._level_history.append(decoded.new_levels)
        return decoded


def _measure_batch(decoded: DecodedBatch) -> tuple[str, NDArray[np.float16], NDArray[np.float16]]:
    """Returns the space, the vectors and the attributes that the records of a stream would hold."""
    chunks = [BuiltinDescriptor().describe_images(frames)._replace(frames=()) for frames in decoded.iter_chunks()]
    features = concatenate_features(chunks, decoded)
    space, vectors = select_vectors(select_tracked_features(features, decoded))
    return space, vectors, build_attributes(features.rows if decoded.has_pixels else None, decoded, decoded.class_count)


def _split_frames(decoded: DecodedBatch) -> Iterator[Frames]:
    for frames in decoded.iter_chunks():
        for start in range(0, len(frames), EMBEDDING_CHUNK_IMAGES):
            yield frames[start : start + EMBEDDING_CHUNK_IMAGES]


def _join_content(chunks: list[NDArray[Any]]) -> ContentSample | None:
    return ContentSample(np.concatenate(chunks), range(sum(map(len, chunks)))) if chunks else None
