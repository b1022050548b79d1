"""For each corrected image, by the digest of its pixels: how many copies of it each class has."""

from collections.abc import Iterable, Mapping

from typica_service.domain.limits import MIB
from typica_service.storage.connection import RedisConnection
from typica_service.storage.generational_map import GenerationalMap
from typica_service.storage.records.labels import ClassEdit, CorrectedImage
from typica_service.storage.repositories import declare_keys
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction

CORRECTIONS = GenerationalMap("corrections", 8 * MIB)  # digest → CorrectedImage, and edit serial → ClassEdit

declare_keys(CORRECTIONS.list_keys)


def has_records(stream: Stream) -> bool:
    return bool(CORRECTIONS.get_generation(stream).serial)


def put_class_edit(transaction: Transaction, edit: ClassEdit) -> None:
    """Stores `edit`, so that it can be applied to the records that were written before it."""
    if has_records(transaction.stream):
        CORRECTIONS.put_value(transaction, edit.serial, edit.to_bytes(), edit.time, rotate=False)


def put_copy_counts(transaction: Transaction, copy_counts: Mapping[bytes, dict[str, int]], now: float) -> None:
    for digest, counts in copy_counts.items():
        record = CorrectedImage(counts, transaction.stream.labels.edit_count)
        CORRECTIONS.put_value(transaction, digest, record.to_bytes(), now, rotate=False)


async def read_copy_counts(
    connection: RedisConnection, transaction: Transaction, digests: Iterable[bytes]
) -> dict[bytes, dict[str, int]]:
    """Returns the copies per label of each image that has a record, after the class edits that followed it."""
    stream, fields = transaction.stream, list(set(digests))
    values = await CORRECTIONS.read_values(connection, stream, fields, transaction.pending_values)
    records = {digest: CorrectedImage.from_bytes(data) for digest, data in zip(fields, values, strict=True) if data}
    edit_count = stream.labels.edit_count
    serials = range(min((record.edit_count for record in records.values()), default=edit_count) + 1, edit_count + 1)
    edits = [ClassEdit.from_bytes(data) for data in await CORRECTIONS.read_values(connection, stream, serials) if data]
    copy_counts = {}
    for digest, record in records.items():
        counts = record.copy_counts
        for edit in edits:
            if edit.serial > record.edit_count:
                counts = edit.apply_to(counts)
        copy_counts[digest] = counts
    return copy_counts
