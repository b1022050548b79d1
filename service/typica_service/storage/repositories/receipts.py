"""The receipts of idempotency keys, by the key's digest."""

import hashlib

from typica_service.domain.errors import ConflictError
from typica_service.domain.limits import MIB
from typica_service.storage.connection import RedisConnection
from typica_service.storage.generational_map import GenerationalMap
from typica_service.storage.records.batches import Receipt
from typica_service.storage.repositories import declare_keys
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction

RECEIPT_TTL_SECONDS = 2 * 86_400
RECEIPTS = GenerationalMap("receipts", 4 * MIB)

declare_keys(RECEIPTS.list_keys)


def hash_key(idempotency_key: str | None) -> bytes | None:
    return hashlib.blake2b(idempotency_key.encode(), digest_size=16).digest() if idempotency_key else None


async def read_receipts(connection: RedisConnection, stream: Stream, digests: list[bytes]) -> dict[bytes, Receipt]:
    values = await RECEIPTS.read_values(connection, stream, digests)
    return {digest: Receipt.from_bytes(data) for digest, data in zip(digests, values, strict=True) if data}


async def read_receipt(connection: RedisConnection, stream: Stream, digest: bytes) -> Receipt | None:
    return (await read_receipts(connection, stream, [digest])).get(digest)


def put_receipt(transaction: Transaction, digest: bytes, fingerprint: bytes, now: float, reply: bytes = b"") -> None:
    """Call after the request's effects. The transaction then commits only if `digest` has no receipt yet."""
    stream = transaction.stream
    for key in RECEIPTS.list_keys(stream):
        transaction.require_field(key, digest)
    data = Receipt(fingerprint, stream.ingest.batch_count, reply).to_bytes()
    rotate = RECEIPTS.is_half_expired(stream, now, RECEIPT_TTL_SECONDS)
    key = RECEIPTS.put_value(transaction, digest, data, now, rotate=rotate)
    transaction.add_command("EXPIRE", key, RECEIPT_TTL_SECONDS, "NX")


def require_same_content(receipt: Receipt, fingerprint: bytes) -> None:
    if receipt.fingerprint != fingerprint:
        first_request = "an enrolment or a correction" if receipt.reply else f"batch {receipt.batch_id}"
        raise ConflictError(f"this Idempotency-Key was used for {first_request}, which had other content")
