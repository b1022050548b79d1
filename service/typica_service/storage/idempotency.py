"""Applies a request once for each `Idempotency-Key`. The key's receipt is committed with the request's effects."""

import time
from collections.abc import Awaitable, Callable

from typica_service.storage.repositories import receipts
from typica_service.storage.stream import Stream
from typica_service.storage.stream_store import StreamStore
from typica_service.storage.transaction import Transaction


async def apply_once(
    store: StreamStore,
    stream_name: str,
    idempotency_key: str | None,
    fingerprint: bytes,
    edit: Callable[[Transaction], Awaitable[bytes]],
    *,
    with_tracker: bool = False,
) -> tuple[Stream, bytes]:
    """Commits `edit` unless `idempotency_key` was used before. Returns the stream and the first attempt's reply.

    `edit` returns that reply, and `fingerprint` identifies the request's content.
    """
    digest, reply = receipts.hash_key(idempotency_key), b""

    async def apply_edit(transaction: Transaction) -> None:
        nonlocal reply
        if digest and (receipt := await receipts.read_receipt(store.connection, transaction.stream, digest)):
            receipts.require_same_content(receipt, fingerprint)
            reply = receipt.reply
            return
        reply = await edit(transaction)
        if digest:
            receipts.put_receipt(transaction, digest, fingerprint, time.time(), reply)

    stream = await store.update_stream(stream_name, apply_edit, with_tracker=with_tracker)
    return stream, reply
