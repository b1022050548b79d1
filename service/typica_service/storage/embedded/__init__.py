"""The files of the embedded Redis: its data directory, and the repair of its append-only file."""
