"""The keys that `POST /keys` issues. Only a digest of each is stored, and no process caches one."""

import hashlib
import hmac
import re
import secrets
import time

import msgspec

from typica_client.replies import Role
from typica_service.domain.errors import ConflictError
from typica_service.storage import keys
from typica_service.storage.connection import RedisConnection

MAX_KEY_COUNT = 10_000
KEY_PATTERN = re.compile(rb"typica_(?P<id>[0-9a-f]{16})_[0-9a-f]{64}")


class AccessKeyRecord(msgspec.Struct, frozen=True):
    id: str
    name: str
    role: Role
    streams: list[str]  # patterns
    created_at: float
    digest: bytes  # SHA-256; a key has 256 random bits, so a salt or a slow hash would add nothing


_decoder = msgspec.msgpack.Decoder(AccessKeyRecord)


async def create_key(
    connection: RedisConnection, name: str, role: Role, streams: list[str]
) -> tuple[AccessKeyRecord, str]:
    """Returns the stored record, and the key, which cannot be recovered from it."""
    client = await connection.get_client()
    if await client.hlen(keys.ACCESS_KEYS) >= MAX_KEY_COUNT:
        raise ConflictError(f"the limit of {MAX_KEY_COUNT} keys is reached; revoke one")
    key_id = secrets.token_hex(8)
    key = f"typica_{key_id}_{secrets.token_hex(32)}"
    record = AccessKeyRecord(key_id, name, role, streams, time.time(), hashlib.sha256(key.encode()).digest())
    await client.hset(keys.ACCESS_KEYS, key_id, msgspec.msgpack.encode(record))
    return record, key


async def find_key(connection: RedisConnection, key: bytes) -> AccessKeyRecord | None:
    """Returns the record of `key`, or None if it was never issued or has been revoked."""
    if not (match := KEY_PATTERN.fullmatch(key)):
        return None
    client = await connection.get_client()
    if (data := await client.hget(keys.ACCESS_KEYS, match["id"])) is None:
        return None
    record = _decoder.decode(data)
    return record if hmac.compare_digest(record.digest, hashlib.sha256(key).digest()) else None


async def list_keys(connection: RedisConnection) -> list[AccessKeyRecord]:
    """Returns every record, oldest first."""
    client = await connection.get_client()
    return sorted(map(_decoder.decode, await client.hvals(keys.ACCESS_KEYS)), key=lambda record: record.created_at)


async def delete_key(connection: RedisConnection, key_id: str) -> bool:
    """Returns whether the key existed."""
    client = await connection.get_client()
    return bool(await client.hdel(keys.ACCESS_KEYS, key_id))
