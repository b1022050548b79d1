"""Converts streams that an earlier release stored. A stream is migrated when a process first reads it."""

from typica_service.storage.migrations import format_1, format_2

MIGRATIONS = {1: format_1.migrate_stream, 2: format_2.migrate_stream}
"""By stored format: the function that converts a stream to the next format."""
