"""Creates the tables."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    state_columns = (
        "next_position",
        "last_arrival_time",
        "min_vector_position",
        "vector_generation",
        "erasure_count",
        "purged_count",
    )
    op.bulk_insert(op.create_table("state", *_create_integers(*state_columns)), [dict.fromkeys(state_columns, 0)])
    op.create_table(
        "images",
        _create_key("image_position"),
        *_create_integers("batch_id", "capture_time", "score", "arrival_seconds", "segment"),
        sa.Column("environment", sa.Integer, nullable=False),
        sa.Column("flagged", sa.SmallInteger, nullable=False),
        sa.Column("image_id", sa.Text),
        sa.Column("verdict", sa.Text),
        sa.Column("details", sa.Text),
    )
    op.create_index("images_by_time", "images", ["capture_time", "image_position"])
    op.create_index("images_by_environment", "images", ["environment", "capture_time", "image_position"])
    op.create_index("images_by_score", "images", ["segment", "score", "image_position"])
    _create_partial_index("flagged_images", "flagged = 1", "capture_time", "image_position")
    _create_partial_index("images_by_verdict", "verdict IS NOT NULL", "verdict", "capture_time", "image_position")
    _create_partial_index("images_by_id", "image_id IS NOT NULL", sa.text("substr(image_id, 1, 256)"))
    op.create_table(
        "segments", _create_key("segment"), *_create_integers("max_score", "min_time", "max_time", "byte_count")
    )
    op.create_index("segments_by_score", "segments", ["max_score", "segment"])
    op.create_table(
        "minutes",
        _create_key("minute"),
        *_create_integers("image_count", "flagged_count", "passed_count", "failed_count"),
    )
    op.create_table(
        "vector_blocks",
        _create_key("last_position"),
        *_create_integers("first_position", "min_time", "max_time", "vector_count", "byte_count"),
        sa.Column("space", sa.Text, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    if op.get_bind().dialect.name == "postgresql":  # ANALYZE would copy samples to a catalog that no erasure rewrites
        op.execute("ALTER TABLE images ALTER COLUMN image_id SET STATISTICS 0")
        op.execute("ALTER INDEX images_by_id ALTER COLUMN 1 SET STATISTICS 0")
        op.execute("ALTER TABLE vector_blocks ALTER COLUMN data SET STATISTICS 0")


def _create_key(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True, autoincrement=False)


def _create_integers(*names: str) -> list[sa.Column[int]]:
    return [sa.Column(name, sa.BigInteger, nullable=False) for name in names]


def _create_partial_index(name: str, condition: str, *columns: Any) -> None:
    op.create_index(name, "images", columns, sqlite_where=sa.text(condition), postgresql_where=sa.text(condition))
