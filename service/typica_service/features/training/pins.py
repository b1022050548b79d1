"""Pinned model versions, which are kept until they are unpinned."""

from typica_service.domain.errors import ConflictError, NotFoundError
from typica_service.storage.records.streams import PinnedVersions
from typica_service.storage.repositories.blobs import prune_snapshots
from typica_service.storage.transaction import Transaction


def pin_version(transaction: Transaction, version: int, max_pins: int) -> None:
    versions = transaction.stream.pins.versions | {transaction.stream.resolve_model_version(version)}
    if len(versions) > max_pins:
        raise ConflictError(f"the limit of {max_pins} pinned versions is reached; unpin one first")
    transaction.update_parts(pins=PinnedVersions(versions))
    transaction.increment_revision()


def unpin_version(transaction: Transaction, version: int) -> None:
    stream = transaction.stream
    if not 1 <= version <= (stream.model_version or 0):
        raise NotFoundError(f"there is no model version {version}")
    transaction.update_parts(pins=PinnedVersions(stream.pins.versions - {version}))
    prune_snapshots(transaction)
    transaction.increment_revision()
