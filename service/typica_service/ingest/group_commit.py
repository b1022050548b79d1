"""Batches that wait on one stream share a commit, so that one fsync serves them all."""

import time
from dataclasses import dataclass
from typing import NamedTuple

from typica_service.domain.errors import ApiError
from typica_service.ingest.batch_processor import BatchProcessor, IncomingBatch
from typica_service.storage.records.batches import Receipt, StoredReply
from typica_service.storage.repositories import receipts
from typica_service.storage.stream import Stream
from typica_service.storage.stream_store import StreamStore
from typica_service.storage.transaction import Transaction

MAX_GROUP_BYTES = 4 << 20  # of pixels in one commit, unless a single batch is larger
MAX_GROUP_BATCHES = 64


class CommittedBatch(NamedTuple):
    stream: Stream
    batch_id: int
    image_count: int
    reply: StoredReply | None  # None if it is already stored, or will be once a worker has judged the batch


type Outcome = CommittedBatch | BaseException | None
"""None means that the stream was not as assumed, and that nothing was written."""


@dataclass(eq=False, slots=True)
class _Submission:
    batch: IncomingBatch
    key_digest: bytes | None
    is_optimistic: bool  # whether the cached stream may be used, and the key assumed to be new
    is_done: bool = False
    outcome: Outcome = None


class GroupCommitter:
    def __init__(self, store: StreamStore, processor: BatchProcessor) -> None:
        self._store = store
        self._processor = processor
        self._pending: dict[str, list[_Submission]] = {}  # by stream name

    async def submit_batch(
        self, batch: IncomingBatch, key_digest: bytes | None, *, is_optimistic: bool
    ) -> CommittedBatch | None:
        """Returns None after a conflict. The caller that holds the stream's lock commits for all that wait."""
        name, submission = batch.prepared.config.name, _Submission(batch, key_digest, is_optimistic)
        self._pending.setdefault(name, []).append(submission)
        async with self._store.get_lock(name):
            while not submission.is_done:
                group = self._take_group(name)
                try:
                    outcomes = await self._commit_group(name, group)
                except BaseException as error:
                    outcomes = [error] * len(group)
                for member, outcome in zip(group, outcomes, strict=True):
                    member.is_done, member.outcome = True, outcome
        if isinstance(submission.outcome, BaseException):
            raise submission.outcome
        return submission.outcome

    def _take_group(self, name: str) -> list[_Submission]:
        pending = self._pending[name]
        group, byte_count = [pending.pop(0)], 0
        while pending and len(group) < MAX_GROUP_BATCHES:
            byte_count += group[-1].batch.prepared.pixels.nbytes
            key_digest = pending[0].key_digest
            is_retry = key_digest and any(member.key_digest == key_digest for member in group)
            if byte_count >= MAX_GROUP_BYTES or is_retry:  # a retry must see the receipt of its first attempt
                break
            group.append(pending.pop(0))
        if not pending:
            del self._pending[name]
        return group

    async def _commit_group(self, name: str, group: list[_Submission]) -> list[Outcome]:
        stream, known_receipts = self._store.get_cached(name), dict[bytes, Receipt]()
        has_current_tracker = stream is not None and stream.tracker_version == stream.version
        is_optimistic = has_current_tracker and all(member.is_optimistic for member in group)
        if not is_optimistic:
            stream = await self._store.find_stream(name, with_tracker=True) or await self._create_stream(name, group)
            digests = [member.key_digest for member in group if member.key_digest]
            known_receipts = await receipts.read_receipts(self._store.connection, stream, digests)
        assert stream
        transaction = Transaction(stream)
        outcomes = [await self._apply_submission(transaction, member, known_receipts) for member in group]
        if transaction.stream is stream:  # no guard has checked a cached copy, so it is no basis for a rejection
            return [None] * len(group) if is_optimistic else outcomes
        return outcomes if await self._store.commit_transaction(transaction) else [None] * len(group)

    async def _create_stream(self, name: str, group: list[_Submission]) -> Stream:
        options = await self._store.get_default_options(name)
        if len(group) == 1:  # a rejected first batch creates no stream
            self._processor.validate_batch(group[0].batch.prepared, Stream.create_empty(name, "", options))
        return await self._store.find_or_create(name, options, with_tracker=True)

    async def _apply_submission(
        self, transaction: Transaction, submission: _Submission, known_receipts: dict[bytes, Receipt]
    ) -> Outcome:
        prepared, key_digest = submission.batch.prepared, submission.key_digest
        if not prepared.is_valid_for(transaction.stream.config):
            return None
        try:
            if key_digest and (receipt := known_receipts.get(key_digest)):
                receipts.require_same_content(receipt, prepared.fingerprint)
                return CommittedBatch(transaction.stream, receipt.batch_id, prepared.image_count, None)
            self._processor.validate_batch(prepared, transaction.stream)
        except ApiError as error:
            return error
        now = time.time()
        reply = await self._processor.apply_batch(transaction, submission.batch, now)
        if key_digest:
            receipts.put_receipt(transaction, key_digest, prepared.fingerprint, now)
        return CommittedBatch(transaction.stream, transaction.stream.ingest.batch_count, prepared.image_count, reply)
