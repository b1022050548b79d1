"""Sends every batch of a command's sources to the server, with a progress bar."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from typica_client.batch_sender import BatchSender, update_stream_info
from typica_client.client import Client
from typica_client.commands.terminal import format_value, stdout
from typica_client.errors import TypicaError
from typica_client.journal import Journal, JournalEntry
from typica_client.sources import Batch, SourceOptions, open_sources
from typica_client.sources.base import SourceImage

READY_TIMEOUT_SECONDS = 10  # long enough for a server started at the same time; short enough for a mistyped URL


class BatchRunner:
    def __init__(
        self, client: Client, locations: Sequence[str], options: SourceOptions, max_images: int | None = None
    ) -> None:
        """Validates `locations`, and waits until the server is ready."""
        self.sent_count = 0
        self.sources = open_sources(locations, options)
        self._client = client
        self._options = options
        self._max_images = max_images
        self._sender: BatchSender[object] | None = None
        self._digest_counts: Counter[bytes] = Counter()
        client.wait_until_ready(min(client.retry_for, READY_TIMEOUT_SECONDS))

    @property
    def already_sent_count(self) -> int:
        return self._sender.already_sent_count if self._sender else 0

    def format_skipped_count(self) -> str:
        """Returns a suffix for a summary line, which is empty if nothing was skipped."""
        count = sum(source.skipped_count for source in self.sources) + (
            self._sender.skipped_count if self._sender else 0
        )
        return f", skipped {count:,}" if count else ""

    def send_batches[Reply](
        self, send_request: Callable[[Batch], Reply], journal: Journal | None = None
    ) -> Iterator[tuple[Batch, Reply]]:
        """Calls `send_request` for each batch, and yields the batch with its reply. Omits images in `journal`."""
        self._sender = sender = BatchSender(send_request, journal)
        columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
        for source in self.sources:
            update_stream_info(self._client, self._options.stream_info)
            progress = Progress(
                *columns, TimeRemainingColumn(), console=stdout, transient=True, disable=not stdout.is_terminal
            )
            with progress, closing(source.read_batches()) as batches:
                task = progress.add_task(format_value(source.name).plain, total=source.expected_count)
                for batch in batches:
                    batch = batch.slice_rows(0, self._max_images and self._max_images - self.sent_count)
                    if journal is not None:
                        rows = map(batch.get_row_data, range(len(batch.ids)))
                        batch = batch._replace(journal_entries=list(map(self._create_journal_entry, rows)))
                    for part, reply in sender.send_batch(batch):
                        self.sent_count += len(part.ids)
                        yield part, reply
                    progress.advance(task, len(batch.ids))
                    if self.sent_count == self._max_images:
                        return
        if self.sent_count + self.already_sent_count == 0:
            raise TypicaError("no image could be read")

    def _create_journal_entry(self, row_data: list[SourceImage]) -> JournalEntry:
        """Identifies a row by its content, so that a run can resume after files were renamed, added or removed."""
        data = (
            item.read_bytes() if isinstance(item, Path) else item if isinstance(item, bytes) else item.tobytes()
            for item in row_data
        )
        digest = hashlib.blake2b(b"".join(data), digest_size=16).digest()
        self._digest_counts[digest] += 1  # identical images are separate entries
        return digest + self._digest_counts[digest].to_bytes(4), b""
