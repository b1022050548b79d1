"""Detects a full disk under the embedded Redis. Redis's log cannot report it, because the log is on that disk."""

import shutil
from pathlib import Path

from typica_service.domain.limits import MIB
from typica_service.domain.settings import Settings

MIN_FREE_BYTES = 64 * MIB  # a large commit or an AOF rewrite fails before the disk is completely full


def describe_full_disk(directory: Path) -> str | None:
    """Returns an error message if the disk of `directory` is nearly full, and otherwise None."""
    try:
        free_bytes = shutil.disk_usage(directory.expanduser()).free
    except OSError:
        return None
    if free_bytes >= MIN_FREE_BYTES:
        return None
    return f"the disk that holds the data directory is full ({free_bytes / MIB:.1f} MiB free): free some space on it"


def find_embedded_directory(settings: Settings) -> Path | None:
    """Returns the data directory if `settings.redis_url` names its embedded Redis, or None for an external Redis."""
    directory = settings.data_dir.expanduser()
    link = directory / "redis.sock"
    return directory if link.is_symlink() and settings.redis_url == f"unix://{link.readlink()}" else None


def describe_embedded_disk(settings: Settings) -> str | None:
    """Like `describe_full_disk`, for a child of `typica serve`. An external Redis's disk cannot be inspected."""
    directory = find_embedded_directory(settings)
    return describe_full_disk(directory) if directory else None
