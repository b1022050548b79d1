"""Tracks which targets of one Apprise URL (topics, channels, addresses) have accepted a message."""

import hashlib
from collections.abc import Set


class TargetTracker:
    """Implements `is_delivered` and `mark_delivered` of an Apprise service, whose own last only for one call.

    A target can be a secret, so it is identified by a digest of the key that the service passes.
    """

    def __init__(self, skipped: Set[str]) -> None:
        self._skipped = skipped
        self.accepted: set[str] = set()
        self.pending: set[str] = set()  # attempted, and not accepted

    def is_delivered(self, key: object, per_message: bool = False) -> bool:
        if (digest := _hash_target(key)) is None:
            return False
        if digest in self._skipped or digest in self.accepted:
            return True
        self.pending.add(digest)
        return False

    def mark_delivered(self, key: object, per_message: bool = False) -> None:
        if digest := _hash_target(key):
            self.accepted.add(digest)
            self.pending.discard(digest)


def _hash_target(key: object) -> str | None:
    """Returns None for the sentinel with which Apprise tracks the message as a whole."""
    return None if type(key) is object else hashlib.blake2b(repr(key).encode(), digest_size=8).hexdigest()
