"""The record database, without a server, against a list of rows in Python."""

import secrets
import sqlite3
from contextlib import closing
from itertools import product

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from typica_service.features.records.similarity_index import SimilarityIndex
from typica_service.storage.database import tables
from typica_service.storage.database.database import Database
from typica_service.storage.database.rows import ImageRow, RowFilter
from typica_service.storage.records.base import PackedArray
from typica_service.storage.records.image_records import OutboxEntry, VectorBatch

SECOND = 1_000_000
START_SECONDS = 1_700_000_000
BATCH_SIZE, DIMENSION = 500, 8
UID = secrets.token_hex(8)


@pytest.fixture
def database(database_server, tmp_path):
    database = Database(database_server.create_database() if database_server else tmp_path / "records")
    yield database
    database.close()


def insert_batches(database, batch_indices, seed=0, arrival_offset=0):
    """Inserts random batches, with equal scores and times among them. Returns their rows, and their vectors."""
    entries, vector_batches, rows, all_vectors = [], {}, [], []
    for batch_index in batch_indices:
        rng, start = np.random.default_rng([seed, batch_index]), batch_index * BATCH_SIZE
        environments, scores = rng.integers(3, size=BATCH_SIZE), rng.geometric(0.3, BATCH_SIZE) / 8
        times = START_SECONDS + batch_index * 100 + rng.integers(-400, 400, BATCH_SIZE) / 2
        ids = [f"part {number}" for number in rng.integers(5000, size=BATCH_SIZE)] if batch_index % 3 else None
        parts = [("fail", "{}") if score >= 1 else ("pass", None) for score in scores] if batch_index % 2 else None
        predictions, flagged = np.c_[environments, scores].astype("f4").tobytes(), np.flatnonzero(scores >= 1).tolist()
        arrival_time = START_SECONDS + batch_index + arrival_offset
        entries.append(
            OutboxEntry(batch_index + 1, start, arrival_time, predictions, times.tobytes(), ids, 1, flagged, parts)
        )
        all_vectors.append(vectors := rng.normal(size=(BATCH_SIZE, DIMENSION)).astype("f2"))
        vector_batches[batch_index + 1] = VectorBatch(
            "test", PackedArray.from_numpy(vectors), PackedArray.from_numpy(-vectors[:, :2])
        )
        rows += [
            ImageRow(
                start + index,
                batch_index + 1,
                int(times[index] * SECOND),
                int(environments[index]),
                int(scores[index] * SECOND),
                int(scores[index] >= 1),
                ids and ids[index],
                *(parts[index] if parts else (None, None)),
            )
            for index in range(BATCH_SIZE)
        ]
    with database.open_session(UID, is_write=True) as session:
        session.writer.insert_entries(entries, vector_batches)
    return rows, np.concatenate(all_vectors)


def is_match(row, row_filter):
    return (
        (row_filter.start or 0) <= row.capture_time < (row_filter.end or 2**62)
        and row_filter.image_id in (None, row.image_id)
        and row_filter.is_flagged in (None, bool(row.flagged))
        and row_filter.verdict in (None, row.verdict)
        and (row_filter.environments is None or row.environment in row_filter.environments)
        and (row_filter.positions is None or row.position in row_filter.positions)
        and row.position not in row_filter.excluded_positions
    )


def assert_contents(database, rows):
    """Asserts that the rows, their counts, their order by score and their vectors are exactly those of `rows`."""
    with database.open_session(UID) as session:
        assert sorted(session.reader.read_newest(RowFilter(), None)) == rows
        assert (
            session.reader.read_highest(RowFilter(), 50)
            == sorted(rows, key=lambda row: (row.score, row.position))[:-51:-1]
        )
        image_count, flagged_count, *_ = session.reader.count_images(0, 2**61, 2**61)[0]
        assert (image_count, flagged_count) == (len(rows), sum(row.flagged for row in rows))
        block = session.vectors.read_latest(0, 2**62, 10**6)
        assert (block.positions.tolist() if block else []) == [row.position for row in rows]


@pytest.mark.filterwarnings("ignore:.*expression-based index")
def test_the_migrations_create_the_declared_tables(database):
    with database.open_session(UID) as session:
        other_dialects_index = "images_by_id" if session.connection.dialect.name == "sqlite" else "images_by_whole_id"
        options = {"include_object": lambda _, name, *__: name != other_dialects_index}
        assert compare_metadata(MigrationContext.configure(session.connection, opts=options), tables.metadata) == []
    assert database.list_uids() == [UID]
    database.drop_database(UID)
    assert database.list_uids() == []


def test_pages_match_a_sort_for_every_filter(database):
    rows, _ = insert_batches(database, range(44))
    start, end = (START_SECONDS + 700) * SECOND, (START_SECONDS + 2500) * SECOND
    row_filters = [
        RowFilter(),
        RowFilter(start, end),
        RowFilter(start, is_flagged=True, environments=[0, 2]),
        RowFilter(is_flagged=False, verdict="pass", excluded_positions=range(21_000, 22_000)),
        RowFilter(end=end, verdict="fail"),
        RowFilter(image_id=rows[BATCH_SIZE].image_id),
        RowFilter(positions=range(0, 22_000, 97), environments=[1]),
        RowFilter(environments=[]),
    ]
    with database.open_session(UID) as session:
        orders = {"capture_time": session.reader.read_newest, "score": session.reader.read_highest}
        for row_filter, (column, read_page) in product(row_filters, orders.items()):
            matches = [row for row in rows if is_match(row, row_filter)]
            expected = sorted(matches, key=lambda row: (getattr(row, column), row.position), reverse=True)
            assert read_page(row_filter, 30) == expected[:30]
            for index in range(0, len(expected), 1 + len(expected) // 4):
                after = getattr(expected[index], column), expected[index].position
                assert read_page(row_filter, 30, after) == expected[index + 1 : index + 31]


def test_statistics_match_a_count_at_any_alignment(database):
    rows, _ = insert_batches(database, range(8))
    times = np.array([row.capture_time for row in rows])
    columns = np.array([(1, row.flagged, row.verdict == "pass", row.verdict == "fail") for row in rows])
    with database.open_session(UID) as session:
        for offset, length, interval in product((-320, 40, 0.5), (0, 7, 600, 1000.5), (1, 45, 60, 250)):
            start, end = (int((START_SECONDS + offset + seconds) * SECOND) for seconds in (0, length))
            step = interval * SECOND
            expected = [
                columns[(times >= at) & (times < min(at + step, end))].sum(0).tolist() for at in range(start, end, step)
            ]
            assert session.reader.count_images(start, end, step).tolist() == expected


def test_a_repeated_drain_neither_duplicates_nor_restores_rows(database):
    rows, _ = insert_batches(database, range(10))
    erased_positions = {0, 255, 256, 4095, 4096, 4999, max(rows, key=lambda row: row.score).position}
    with database.open_session(UID, is_write=True) as session:
        session.writer.erase_positions(erased_positions)
    insert_batches(database, range(10))
    later_rows, _ = insert_batches(database, range(8, 12))
    assert_contents(database, [row for row in sorted({*rows, *later_rows}) if row.position not in erased_positions])


def test_batches_after_a_restore_of_redis_replace_those_that_it_lost(database):
    rows, _ = insert_batches(database, range(12))
    new_rows, _ = insert_batches(database, range(3, 5), seed=1, arrival_offset=3600)
    assert_contents(database, rows[: 3 * BATCH_SIZE] + new_rows)


def test_retention_deletes_the_oldest_by_age_and_by_size(database, tmp_path):
    rows, _ = insert_batches(database, range(30))

    def delete_oldest(min_arrival_time, max_bytes):
        database.delete_expired(UID, min_arrival_time, max_bytes, 10**6)
        with database.open_session(UID) as session:
            return session.writer.measure_size()

    size = delete_oldest(START_SECONDS + 3, 2**60)
    assert_contents(database, rows[3 * BATCH_SIZE :])
    assert delete_oldest(0, size) == size
    assert delete_oldest(0, size * 2 // 3) <= size * 2 // 3
    assert_contents(database, rows[2 * tables.SEGMENT_LENGTH :])
    assert delete_oldest(START_SECONDS + 30, 2**60) == 0
    assert_contents(database, [])
    assert sum(file.stat().st_size for file in tmp_path.rglob("*.sqlite")) < size / 10


def test_vectors_are_read_by_time_and_limited_by_count(database):
    rows, vectors = insert_batches(database, range(12))
    start, end = (START_SECONDS + 100) * SECOND, (START_SECONDS + 1000) * SECOND
    expected_positions = [row.position for row in rows if start <= row.capture_time < end][-4300:]
    with database.open_session(UID, is_write=True) as session:
        block = session.vectors.read_latest(start, end, 4300)
        assert block.positions.tolist() == expected_positions
        assert np.array_equal(block.vectors, vectors[expected_positions])
        assert np.array_equal(block.attributes, -block.vectors[:, :2])
        session.vectors.limit_count(1000)
        positions = session.vectors.read_latest(0, 2**62, 10**6).positions
    assert 700 < len(positions) <= 1000
    assert positions.tolist() == list(range(6000 - len(positions), 6000))


def test_search_is_complete_before_and_after_the_graph_is_built(database):
    index, (_, vectors) = SimilarityIndex(min_indexed_count=1000), insert_batches(database, range(10))

    def find_positions(queries):
        return index.find_nearest(database, UID, "test", queries, 5).keys

    queries = vectors[::100]
    expected = np.square(queries[:, None].astype("f4") - vectors).sum(2).argsort(1)[:, :5]
    assert (find_positions(queries) == expected).mean() > 0.99
    index.wait_until_built(UID)
    assert (find_positions(queries) == expected).mean() > 0.95

    _, new_vectors = insert_batches(database, [10])
    assert find_positions(new_vectors[:1])[0, 0] == 5000
    with database.open_session(UID, is_write=True) as session:
        session.writer.delete_oldest(START_SECONDS + 2, 2**60)
    assert find_positions(queries).min() >= 1000
    index.wait_until_built(UID)
    with database.open_session(UID, is_write=True) as session:
        session.writer.erase_positions([2000])
    assert 2000 not in find_positions(queries)
    index.wait_until_built(UID)


def test_a_sqlite_file_with_a_write_ahead_log_is_converted_whole(tmp_path):
    rows, _ = insert_batches(Database(tmp_path), range(2))
    with closing(sqlite3.connect(tmp_path / f"{UID}.sqlite")) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    with Database(tmp_path).open_session(UID) as session:
        assert session.connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "delete"
        assert list(session.reader.read_positions(range(len(rows))).values()) == rows
