"""The training images of each environment's memory bank, as PNG files by digest."""

from collections.abc import Collection, Iterable, Sequence

import xxhash

from typica_service.domain.structs import replace
from typica_service.storage import retention
from typica_service.storage.connection import RedisConnection
from typica_service.storage.records.inspection import Sample, SampleSet
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction


def get_sample_set(stream: Stream, environment: int, now: float) -> SampleSet | None:
    """Returns None if the environment has no samples, or they have expired."""
    is_retained = stream.is_key_retained(stream.keys.get_samples_key(environment), now)
    return stream.inspection.sample_sets.get(environment) if is_retained else None


def get_samples(stream: Stream, environment: int, now: float) -> tuple[Sample, ...]:
    return sample_set.samples if (sample_set := get_sample_set(stream, environment, now)) else ()


def get_expiry(stream: Stream, environment: int) -> float:
    return stream.expiries.by_key[stream.keys.get_samples_key(environment)]


def count_bytes(stream: Stream, now: float) -> int:
    return sum(sample.byte_count for id in stream.inspection.sample_sets for sample in get_samples(stream, id, now))


async def read_images(
    connection: RedisConnection, stream: Stream, environment: int, digests: Sequence[bytes]
) -> list[bytes | None]:
    key = stream.keys.get_samples_key(environment)
    return await connection.run_pipeline([("HGET", key, digest) for digest in digests])


async def read_image(
    connection: RedisConnection, transaction: Transaction, environment: int, digest: bytes
) -> bytes | None:
    """Also finds an image that `transaction` itself adds."""
    key = transaction.stream.keys.get_samples_key(environment)
    return transaction.pending_values.get((key, digest)) or await (await connection.get_client()).hget(key, digest)


def add_samples(
    transaction: Transaction,
    environment: int,
    images: Iterable[tuple[bytes, int | None]],
    now: float,
    ttl: float,
    *,
    is_vouched: bool = False,
    outlier_positions: Collection[int] = (),
) -> None:
    """`images` are pairs of a PNG and its position in the stream. A duplicate of a stored sample counts once."""
    sample_set = get_sample_set(transaction.stream, environment, now) or SampleSet(now)
    key = transaction.stream.keys.get_samples_key(environment)
    samples = {sample.digest: sample for sample in sample_set.samples}
    for png, position in images:
        if (digest := xxhash.xxh3_64_digest(png)) not in samples or is_vouched:
            samples[digest] = Sample(digest, len(png), position, is_vouched, position in outlier_positions)
            transaction.add_command("HSET", key, digest, png)
            transaction.pending_values[key, digest] = png
    if tuple(samples.values()) != sample_set.samples:
        retention.retain_key(transaction, key, now, ttl)
        _record_edit(transaction, environment, sample_set, tuple(samples.values()), now)


def remove_samples(transaction: Transaction, environment: int, samples: Iterable[Sample], now: float) -> None:
    sample_set = get_sample_set(transaction.stream, environment, now)
    if sample_set and (removed := set(samples).intersection(sample_set.samples)):
        if remaining := tuple(sample for sample in sample_set.samples if sample not in removed):
            key = transaction.stream.keys.get_samples_key(environment)
            transaction.add_command("HDEL", key, *(sample.digest for sample in removed))
            _record_edit(transaction, environment, sample_set, remaining, now)
        else:
            discard_sample_set(transaction, environment, now)


def discard_sample_set(transaction: Transaction, environment: int, now: float) -> None:
    retention.discard_keys(transaction, [transaction.stream.keys.get_samples_key(environment)], now)
    if environment in transaction.stream.inspection.sample_sets:
        put_sample_set(transaction, environment, None)


def put_sample_set(transaction: Transaction, environment: int, sample_set: SampleSet | None) -> None:
    inspection = transaction.stream.inspection
    sample_sets = {id: other for id, other in inspection.sample_sets.items() if id != environment}
    if sample_set is not None:
        sample_sets[environment] = sample_set
    transaction.update_parts(inspection=replace(inspection, sample_sets=sample_sets))


def _record_edit(
    transaction: Transaction, environment: int, sample_set: SampleSet, samples: tuple[Sample, ...], now: float
) -> None:
    was_learned = sample_set.learned_edit_count == sample_set.edit_count
    edited = replace(
        sample_set,
        samples=samples,
        updated_at=now,
        edit_count=sample_set.edit_count + 1,
        waiting_since=now if was_learned else sample_set.waiting_since,
    )
    put_sample_set(transaction, environment, edited)
    transaction.wake_workers()
