"""The reference set of each enrolled environment, and the content vectors of a stream's sampled images."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from typica_service.domain.structs import replace
from typica_service.storage import retention
from typica_service.storage.connection import RedisConnection
from typica_service.storage.records.drift import ContentVector, ReferenceImage, References, ReferenceSet
from typica_service.storage.repositories import declare_keys
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction

MAX_REFERENCE_IMAGES = 2000
MAX_CONTENT_REFERENCE_IMAGES = 500  # of those, the ones that the content backbone embeds
MAX_CONTENT_VECTORS = 1000  # of streamed images


class ReferenceBatch(NamedTuple):
    """Enrolled images, by digest."""

    space: str
    images: Mapping[int, ReferenceImage]
    jpegs: Mapping[int, bytes]  # of the `MAX_CONTENT_REFERENCE_IMAGES` lowest digests, if the backbone will read them


@declare_keys
def list_keys(stream: Stream) -> list[str]:
    environments = stream.references.by_environment
    return [*_list_content_keys(stream), *(stream.keys.get_reference_key(id, "rows") for id in environments)]


def add_images(transaction: Transaction, environment: int, batch: ReferenceBatch, now: float, ttl: float) -> None:
    """The result does not depend on how the enrolled images are ordered or batched."""
    keys, previous = transaction.stream.keys, transaction.stream.references.by_environment.get(environment)
    old_digests = previous.digests if previous else ()
    digests = sorted({*old_digests, *batch.images})[:MAX_REFERENCE_IMAGES]
    rows_key, jpegs_key = keys.get_reference_key(environment, "rows"), keys.get_reference_key(environment, "jpegs")
    for digest in batch.images.keys() & digests:
        transaction.add_command("HSET", rows_key, digest, batch.images[digest].to_bytes())
    if evicted := set(old_digests).difference(digests):
        transaction.add_command("HDEL", rows_key, *evicted)

    content_digests = digests[:MAX_CONTENT_REFERENCE_IMAGES]
    if evicted := set(old_digests[:MAX_CONTENT_REFERENCE_IMAGES]).difference(content_digests):
        transaction.add_command("HDEL", jpegs_key, *evicted)
        transaction.add_command("HDEL", keys.get_reference_key(environment, "content"), *evicted)
    if added := batch.jpegs.keys() & content_digests:
        for digest in added:
            transaction.add_command("HSET", jpegs_key, digest, batch.jpegs[digest])
        retention.retain_key(transaction, jpegs_key, now, ttl)
    is_pending = bool(added or (previous and previous.has_pending_images))
    _put_set(transaction, environment, ReferenceSet(batch.space, tuple(digests), now, is_pending))


async def read_images(
    connection: RedisConnection, stream: Stream, environment: int
) -> list[tuple[ReferenceImage, bytes | None]]:
    """Returns each image with its content vector, if it has one, in order of digest."""
    client = await connection.get_client()
    rows = await client.hgetall(stream.keys.get_reference_key(environment, "rows"))
    content = await client.hgetall(stream.keys.get_reference_key(environment, "content"))
    return [(ReferenceImage.from_bytes(rows[digest]), content.get(digest)) for digest in sorted(rows)]


async def read_pending_jpegs(
    connection: RedisConnection, stream: Stream, environment: int, count: int
) -> dict[int, bytes]:
    """Returns up to `count` at random, so that several processes seldom embed the same image."""
    client, key = await connection.get_client(), stream.keys.get_reference_key(environment, "jpegs")
    digests = await client.hrandfield(key, count)
    jpegs = await client.hmget(key, digests) if digests else []
    return {int(digest): jpeg for digest, jpeg in zip(digests, jpegs, strict=True) if jpeg}


def put_reference_content(transaction: Transaction, environment: int, vectors: Mapping[int, bytes]) -> None:
    """Replaces pending images by their content `vectors`. Their bytes leave the disk at their original deadline."""
    stream = transaction.stream
    if reference := stream.references.by_environment.get(environment):
        for digest in vectors.keys() & reference.digests[:MAX_CONTENT_REFERENCE_IMAGES]:
            transaction.add_command(
                "HSET", stream.keys.get_reference_key(environment, "content"), digest, vectors[digest]
            )
        transaction.add_command("HDEL", stream.keys.get_reference_key(environment, "jpegs"), *vectors)


def finish_pending_images(transaction: Transaction, environment: int, read_from: ReferenceSet) -> None:
    """Call after `read_pending_jpegs` returned nothing for the set `read_from`."""
    if transaction.stream.references.by_environment.get(environment) == read_from:
        _put_set(transaction, environment, replace(read_from, has_pending_images=False))


def set_backbone_version(transaction: Transaction, version: str) -> None:
    """Deletes the content vectors of any other backbone."""
    if (references := transaction.stream.references).backbone_version != version:
        transaction.delete_keys(_list_content_keys(transaction.stream))
        transaction.update_parts(references=replace(references, backbone_version=version))


def append_content_vectors(transaction: Transaction, vectors: Sequence[ContentVector]) -> None:
    key = transaction.stream.keys.content_vectors
    transaction.add_command("RPUSH", key, *(vector.to_bytes() for vector in vectors))
    transaction.add_command("LTRIM", key, -MAX_CONTENT_VECTORS, -1)


async def read_content_vectors(connection: RedisConnection, stream: Stream) -> list[ContentVector]:
    """Returns them in order of position."""
    if stream.references.backbone_version is None:
        return []
    entries = await (await connection.get_client()).lrange(stream.keys.content_vectors, 0, -1)
    return sorted(map(ContentVector.from_bytes, entries), key=lambda vector: vector.position)


async def erase_content_vectors(
    transaction: Transaction, connection: RedisConnection, positions: Collection[int]
) -> None:
    if transaction.stream.references.by_environment:
        transaction.increment_revision()  # so that a sampler drops the frames that it still holds
        transaction.update_parts(references=replace(transaction.stream.references))  # and its commit conflicts
    for vector in await read_content_vectors(connection, transaction.stream):
        if vector.position in positions:
            transaction.add_command("LREM", transaction.stream.keys.content_vectors, 0, vector.to_bytes())


def delete_references(transaction: Transaction) -> None:
    """Deletes every vector. The pending images are registered with `retention`, which deletes those."""
    if transaction.stream.references.by_environment:
        transaction.delete_keys(list_keys(transaction.stream))
        transaction.update_parts(references=References())


def _list_content_keys(stream: Stream) -> list[str]:
    environments = stream.references.by_environment
    return [stream.keys.content_vectors, *(stream.keys.get_reference_key(id, "content") for id in environments)]


def _put_set(transaction: Transaction, environment: int, reference: ReferenceSet) -> None:
    references = transaction.stream.references
    by_environment = references.by_environment | {environment: reference}
    transaction.update_parts(references=replace(references, by_environment=by_environment))
