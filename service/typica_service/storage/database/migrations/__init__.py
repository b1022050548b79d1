"""Alembic's script directory. A stream's database is upgraded when a process first opens it."""

import threading
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config

_alembic_lock = threading.Lock()  # Alembic keeps its context in module variables


def upgrade_schema(connection: sa.Connection) -> None:
    """Applies the missing revisions, within the caller's write transaction."""
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    with _alembic_lock:
        command.upgrade(config, "head")
