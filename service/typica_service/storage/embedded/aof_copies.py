"""The bytes that were cut from a damaged append-only file. They are kept for diagnosis, and may contain images."""

import logging
import os
import shutil
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

log = logging.getLogger(__name__)

TORN_WRITE_PATTERN = "torn-*.aof"  # a file, from an automatic truncation
REPAIR_PATTERN = "damaged-*"  # a directory, from `typica repair`


def make_copy_path(data_directory: Path, pattern: str) -> Path:
    return data_directory / "redis" / pattern.replace("*", datetime.now(UTC).strftime("%Y%m%dT%H%M%S.%fZ"))


def delete_expired_copies(data_directory: Path, image_ttl: float) -> None:
    """Deletes the copies of torn writes that are more than `image_ttl` seconds old."""
    for path in (data_directory / "redis").glob(TORN_WRITE_PATTERN):
        with suppress(FileNotFoundError):  # an erasure deleted it first
            if abs(time.time() - path.stat().st_mtime) > image_ttl:
                path.unlink()


def delete_all_copies(data_directory: Path) -> None:
    """Call for each erasure. Damage can destroy a key and leave its value, so a copy may belong to any stream."""
    directory = data_directory / "redis"
    paths = [*directory.glob(TORN_WRITE_PATTERN), *directory.glob(REPAIR_PATTERN)]
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
        log.info("Deleted %s, since it may contain erased data", path)
    if paths:  # otherwise a power failure could restore them
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
