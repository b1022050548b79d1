"""Queries of the vectors that are stored with records: similar images, and near copies."""

import asyncio
import math
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from typica_client.record_replies import Duplicates, ImageRecord, SimilarImage, SimilarImages
from typica_service.domain.errors import ConflictError, NotFoundError, TooLargeError
from typica_service.features.records.queries import build_records
from typica_service.features.records.service import RecordService
from typica_service.features.records.vectors import ImageVectors, convert_distance, get_duplicate_ratio, select_vectors
from typica_service.inference.extractor import FeatureExtractor
from typica_service.inference.image_reader import Upload
from typica_service.storage.database.rows import MAX_FIXED_POINT, ImageRow, VectorBlock, to_fixed_point
from typica_service.storage.stream import Stream

if TYPE_CHECKING:
    from typica_service.storage.database.database import Database

MAX_QUERIES = 256  # images in one request
DISTANCE_DECIMALS = 6


class RecordedVectors(NamedTuple):
    """One entry for each record, oldest first."""

    records: list[ImageRecord]
    vectors: NDArray[np.float32]  # (N, D)
    attributes: NDArray[np.float32]  # (N, A)
    space: str


async def find_similar_to_upload(
    records: RecordService, extractor: FeatureExtractor, stream: Stream, upload: Upload, limit: int
) -> SimilarImages:
    _require_vectors(stream)
    await records.drain_outbox(stream)
    decoded = await extractor.decode_upload(stream.config, upload)
    if len(decoded.frames) > MAX_QUERIES:
        raise TooLargeError(f"{len(decoded.frames):,} images; a search takes at most {MAX_QUERIES}")
    queries = select_vectors(await extractor.extract_features(stream.config, upload, decoded))
    return await _find_similar(records, stream, queries, limit)


async def find_similar_to_record(records: RecordService, stream: Stream, position: int, limit: int) -> SimilarImages:
    """The result leaves out the record at `position` itself."""
    _require_vectors(stream)
    if (block := await records.run_query(stream, lambda session: session.vectors.read_vector(position))) is None:
        raise NotFoundError(f"no vector of record {position} is stored")
    reply = await _find_similar(records, stream, ImageVectors(block.space, block.vectors), limit + 1)
    return SimilarImages(
        [[image for image in reply.results[0] if image.record_id != str(position)][:limit]], reply.space
    )


async def find_duplicates(
    records: RecordService, stream: Stream, start: float | None, end: float | None, limit: int
) -> Duplicates:
    """Compares the last `limit` vectors with capture times from `start` to `end`."""
    _require_vectors(stream)
    if (block := await _read_block(records, stream, start, end, limit)) is None:
        return Duplicates([], [], 0)
    groups = await asyncio.to_thread(_group_positions, block)
    rows = await _read_rows(records, stream, [position for group in groups for position in group])
    groups = [kept for group in groups if len(kept := [position for position in group if position in rows]) > 1]
    return Duplicates(
        [[rows[position].image_id for position in group] for group in groups],
        [list(map(str, group)) for group in groups],
        len(block.positions),
    )


async def read_vectors(
    records: RecordService, stream: Stream, start: float | None, end: float | None, limit: int
) -> RecordedVectors:
    """Returns the last `limit` records that have a vector and a capture time from `start` to `end` (exclusive)."""
    if (block := await _read_block(records, stream, start, end, limit)) is None:
        return RecordedVectors([], np.empty((0, 0), np.float32), np.empty((0, 0), np.float32), "")
    rows = await _read_rows(records, stream, block.positions.tolist())
    block = block.select_rows(np.isin(block.positions, list(rows)))
    images = await build_records(records.store.connection, stream, [rows[at] for at in block.positions.tolist()])
    return RecordedVectors(images, block.vectors.astype(np.float32), block.attributes.astype(np.float32), block.space)


def _require_vectors(stream: Stream) -> None:
    if stream.options.learn == "off":
        raise ConflictError(
            f"stream {stream.name!r} keeps no vectors under `learn: off`; set `learn` to auto or approved"
        )


async def _find_similar(records: RecordService, stream: Stream, queries: ImageVectors, limit: int) -> SimilarImages:
    def search_database(database: Database) -> tuple[list[list[tuple[int, float]]], dict[int, ImageRow]]:
        keys, distances = records.similarity_index.find_nearest(database, stream.uid, space, queries.vectors, limit)
        with database.open_session(stream.uid) as session:
            rows = session.reader.read_positions(np.unique(keys).tolist())
        return [list(zip(*pair, strict=True)) for pair in zip(keys.tolist(), distances.tolist(), strict=True)], rows

    space = queries.space
    matches, rows = await records.client.run_work(search_database)
    images = await build_records(records.store.connection, stream, list(rows.values()))
    fields = {position: msgspec.structs.asdict(image) for position, image in zip(rows, images, strict=True)}
    results = [
        [
            SimilarImage(**fields[position], distance=round(convert_distance(space, distance), DISTANCE_DECIMALS))
            for position, distance in query_matches
            if position in fields and math.isfinite(distance)
        ]
        for query_matches in matches
    ]
    return SimilarImages(results, space)


async def _read_block(
    records: RecordService, stream: Stream, start: float | None, end: float | None, limit: int
) -> VectorBlock | None:
    min_time, max_time = to_fixed_point(start or 0), MAX_FIXED_POINT if end is None else to_fixed_point(end)
    return await records.run_query(stream, lambda session: session.vectors.read_latest(min_time, max_time, limit))


async def _read_rows(records: RecordService, stream: Stream, positions: list[int]) -> dict[int, ImageRow]:
    return await records.client.run_transaction(stream.uid, lambda session: session.reader.read_positions(positions))


def _group_positions(block: VectorBlock) -> list[list[int]]:
    from typica_models.neighbors.duplicates import group_near_duplicates  # a slow import

    groups = group_near_duplicates(block.vectors, get_duplicate_ratio(block.space))
    return [block.positions[group].tolist() for group in groups]
