"""Indexes the whole of each id in SQLite."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    if op.get_bind().dialect.name == "sqlite":
        op.drop_index("images_by_id")
        op.create_index("images_by_whole_id", "images", ["image_id"], sqlite_where=sa.text("image_id IS NOT NULL"))
