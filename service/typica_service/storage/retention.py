"""Limits how long images are stored. Code that writes or deletes pixels must call this module.

A key that is registered here is deleted with its stream and by `learn: off`, and its bytes are then purged from disk.
Keys expire at absolute deadlines, the same ones that the purge entries hold, however long a commit takes.
"""

import math
from collections.abc import Iterable

from typica_service.storage.purge_log import PurgeEntry
from typica_service.storage.records.streams import KeyExpiries
from typica_service.storage.transaction import Transaction

EXPIRY_STEPS = 8  # deadlines are rounded down to a multiple of `ttl / EXPIRY_STEPS`, so that many share one AOF rewrite


def compute_expiry(now: float, ttl: float) -> float:
    """Returns the expiry time, at most `ttl` seconds later, of images that arrive at `now`."""
    step = ttl / EXPIRY_STEPS
    return math.floor((now + ttl) / step) * step


def retain_key(transaction: Transaction, key: str, now: float, ttl: float) -> None:
    """Call after each write of images to `key`. It expires at most `ttl` seconds after the first write's `now`."""
    if not transaction.stream.is_key_retained(key, now):
        _set_expiry(transaction, key, now, expires_at := compute_expiry(now, ttl))
        transaction.purge_log.record_expiry(PurgeEntry(expires_at, key), expires_at)
    transaction.expire_images_at(key, transaction.stream.expiries.by_key[key])


def retain_volatile_key(transaction: Transaction, key: str, now: float, ttl: float, disk_ttl: float) -> None:
    """Like `retain_key`, for a non-durable write. If an AOF rewrite copies the key, it is purged after `disk_ttl`."""
    if not transaction.stream.is_key_retained(key, now):
        _set_expiry(transaction, key, now, expires_at := compute_expiry(now, ttl))
        step = disk_ttl / EXPIRY_STEPS**2
        deleted_at = math.ceil(expires_at / step) * step
        transaction.purge_log.record_expiry(PurgeEntry(deleted_at), max(deleted_at, compute_expiry(now, disk_ttl)))
    transaction.expire_images_at(key, transaction.stream.expiries.by_key[key], durable=False)


def recycle_key(transaction: Transaction, key: str, now: float) -> None:
    """Deletes `key` so that it can be reused. Its images are purged from disk at their original deadline."""
    transaction.delete_keys([key])
    if key in transaction.stream.expiries.by_key:
        _set_expiry(transaction, key, now, None)


def discard_keys(transaction: Transaction, keys: Iterable[str], now: float) -> None:
    """Deletes registered `keys` before their deadlines, and schedules their purge from `now`."""
    for key in keys:
        if expires_at := transaction.stream.expiries.by_key.get(key):
            transaction.purge_log.record_deletion(now, instead_of=PurgeEntry(expires_at, key))
            recycle_key(transaction, key, now)


def _set_expiry(transaction: Transaction, key: str, now: float, expires_at: float | None) -> None:
    """Records the deadline of `key`, or removes it if `expires_at` is None. Also drops entries that have expired."""
    others = {other: at for other, at in transaction.stream.expiries.by_key.items() if at > now and other != key}
    transaction.update_parts(expiries=KeyExpiries(others if expires_at is None else others | {key: expires_at}))
