"""The tables of one stream. A change here needs a revision in `migrations/versions`."""

from collections.abc import Collection, Iterable, Mapping
from itertools import batched, chain
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB

SEGMENT_LENGTH = 4096  # positions
MINUTE_MICROSECONDS = 60_000_000
ROWS_PER_INSERT = 256  # a statement is compiled once for each connection, at a cost that grows with its rows
ID_PREFIX_LENGTH = 256  # characters that PostgreSQL indexes; it limits an index entry to 2,704 bytes

metadata = sa.MetaData()
_RowId = sa.BigInteger().with_variant(sa.Integer(), "sqlite")  # SQLite clusters a table only by an INTEGER key


def _create_key(name: str) -> sa.Column[int]:
    return sa.Column(name, _RowId, primary_key=True, autoincrement=False)


def _create_integers(*names: str) -> list[sa.Column[int]]:
    return [sa.Column(name, sa.BigInteger, nullable=False) for name in names]


def _create_partial_index(name: str, condition: str, *columns: Any) -> sa.Index:
    return sa.Index(name, *columns, sqlite_where=sa.text(condition), postgresql_where=sa.text(condition))


# One row.
state = sa.Table(
    "state",
    metadata,
    *_create_integers(
        "next_position",  # every earlier image has been inserted
        "last_arrival_time",  # the latest of any inserted batch
        "min_vector_position",
        "vector_generation",  # incremented when vectors are deleted other than by retention
        "erasure_count",
        "purged_count",  # the erasures whose bytes have left the disk
    ),
)

# Every index grows at a few points only. One on `score` alone would rewrite a page for each image.
images = sa.Table(
    "images",
    metadata,
    _create_key("image_position"),
    *_create_integers("batch_id", "capture_time", "score", "arrival_seconds", "segment"),
    sa.Column("environment", sa.Integer, nullable=False),
    sa.Column("flagged", sa.SmallInteger, nullable=False),
    sa.Column("image_id", sa.Text),
    sa.Column("verdict", sa.Text),
    sa.Column("details", sa.Text),
    sa.Index("images_by_time", "capture_time", "image_position"),
    sa.Index("images_by_environment", "environment", "capture_time", "image_position"),
    sa.Index("images_by_score", "segment", "score", "image_position"),
    _create_partial_index("flagged_images", "flagged = 1", "capture_time", "image_position"),
    _create_partial_index("images_by_verdict", "verdict IS NOT NULL", "verdict", "capture_time", "image_position"),
    _create_partial_index(
        "images_by_id", "image_id IS NOT NULL", sa.text(f"substr(image_id, 1, {ID_PREFIX_LENGTH})")
    ).ddl_if("postgresql"),
    # With a function in an index, SQLite opens a savepoint for each DELETE, and then writes the pages that it frees.
    _create_partial_index("images_by_whole_id", "image_id IS NOT NULL", "image_id").ddl_if("sqlite"),
)

# A summary of each range of SEGMENT_LENGTH positions, for queries by score and for the size limit.
segments = sa.Table(
    "segments",
    metadata,
    _create_key("segment"),
    *_create_integers("max_score", "min_time", "max_time", "byte_count"),
    sa.Index("segments_by_score", "max_score", "segment"),
)

# Counts for each minute of capture time.
COUNT_NAMES = ("image_count", "flagged_count", "passed_count", "failed_count")
minutes = sa.Table("minutes", metadata, _create_key("minute"), *_create_integers(*COUNT_NAMES))

vector_blocks = sa.Table(
    "vector_blocks",
    metadata,
    _create_key("last_position"),
    *_create_integers("first_position", "min_time", "max_time", "vector_count", "byte_count"),
    sa.Column("space", sa.Text, nullable=False),
    sa.Column("data", sa.LargeBinary, nullable=False),
)


def inline_integer(value: int) -> sa.ColumnElement[int]:
    """Returns a literal. A query matches a partial or an expression index only without a bound parameter."""
    return sa.literal_column(str(value), sa.BigInteger)


def inline_list(values: Collection[int]) -> sa.BindParameter[Any]:
    """Returns a list for IN that is exempt from the limit on bound parameters."""
    return sa.bindparam(None, list(values), sa.BigInteger, expanding=True, literal_execute=True)


def select_counts() -> list[sa.ColumnElement[int]]:
    """Returns the aggregates of `images` for COUNT_NAMES."""
    conditions = images.c.flagged == 1, images.c.verdict == "pass", images.c.verdict == "fail"
    return [sa.func.count(), *(sa.func.count().filter(condition) for condition in conditions)]


def insert_columns(connection: sa.Connection, table: sa.Table, columns: Mapping[str, Iterable[Any]]) -> None:
    """Inserts a row for each index of `columns`, many in each statement.

    `executemany` would wait for the GIL after each row, and SQLAlchemy compiles a long VALUES clause slowly.
    """
    placeholder = "?" if connection.dialect.paramstyle == "qmark" else "%s"
    prefix, row = f"INSERT INTO {table.name} ({', '.join(columns)}) VALUES ", ",".join([placeholder] * len(columns))
    values = chain.from_iterable(zip(*columns.values(), strict=True))
    for chunk in batched(values, ROWS_PER_INSERT * len(columns), strict=False):
        connection.exec_driver_sql(prefix + ",".join([f"({row})"] * (len(chunk) // len(columns))), chunk)


def unnest_json(connection: sa.Connection, values: list[Any]) -> sa.TableValuedAlias:
    """Returns a table with a JSON column `value`, and a row for each of `values`."""
    text = sa.literal(msgspec.json.encode(values).decode(), sa.Text)
    if connection.dialect.name == "sqlite":
        return sa.func.json_each(text).table_valued("value")
    return sa.func.jsonb_array_elements(sa.cast(text, JSONB)).table_valued("value")


def extract_element(table: sa.TableValuedAlias, index: int, type_: sa.types.TypeEngine[Any]) -> sa.ColumnElement[Any]:
    """Returns element `index` of each JSON array from `unnest_json`, or NULL if the array is shorter."""
    return sa.cast(table.c.value.op("->>")(inline_integer(index)), type_)
