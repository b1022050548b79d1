"""Sends a batch: in smaller parts if a size limit refuses it, and without the files that the server cannot read."""

import logging
import math
from collections.abc import Callable, Iterator

import numpy as np

from typica_client.client import Client
from typica_client.errors import Refused, TypicaError
from typica_client.journal import AlreadyAcceptedError, Journal
from typica_client.sources.base import Batch, StreamInfo, get_byte_count
from typica_client.sources.frames import encode_jpeg

log = logging.getLogger("typica_client")


def update_stream_info(client: Client, stream_info: StreamInfo) -> None:
    """Fills in `stream_info`. An ingest key may not read it, so frames then keep their size until the first reply."""
    try:
        summary = client.summary()
    except Refused as error:
        if error.status not in (403, 404):
            raise
        if error.status == 403:
            stream_info.side = None
        else:
            stream_info.last_received = -math.inf
    else:
        stream_info.side = summary.side
        stream_info.last_captured = summary.last_captured.timestamp() if summary.last_captured else None
        stream_info.last_received = summary.last_seen.timestamp() if summary.last_seen else -math.inf


class BatchSender[Reply]:
    """Makes one request at a time, which keeps the images in order. Omits the images that `journal` has recorded."""

    def __init__(self, send_request: Callable[[Batch], Reply], journal: Journal | None = None) -> None:
        self.skipped_count = 0
        self.already_sent_count = 0
        self._send_request = send_request
        self._journal = journal
        self._max_bytes = math.inf  # halved at each 413, such as from nginx's default limit of 1 MB

    def send_batch(self, batch: Batch) -> Iterator[tuple[Batch, Reply]]:
        """Yields each part of `batch` that the server accepted, with its reply."""
        while (batch := self._remove_already_sent(batch)).ids:
            image_count = self._count_images_within_limit(batch)
            part = batch.slice_rows(0, image_count)
            try:
                reply = self._send_part(part)
            except AlreadyAcceptedError:
                continue
            except Refused as error:
                batch = self._handle_refusal(batch, part, error)
            else:
                yield part, reply
                batch = batch.slice_rows(image_count)

    def _remove_already_sent(self, batch: Batch) -> Batch:
        if self._journal is None or batch.journal_entries is None:
            return batch
        sent_indices = {index for index, entry in enumerate(batch.journal_entries) if entry in self._journal}
        self.already_sent_count += len(sent_indices)
        return batch.remove_rows(sent_indices) if sent_indices else batch

    def _count_images_within_limit(self, batch: Batch) -> int:
        if self._max_bytes == math.inf:
            return len(batch.ids)
        return max(1, int(np.sum(np.cumsum(batch.count_row_bytes()) <= self._max_bytes)))

    def _send_part(self, part: Batch) -> Reply:
        if _is_video_frame(part) and get_byte_count(part.images[0]) > self._max_bytes:
            # Lossy compression keeps the frame's resolution, which inspection needs.
            part = part._replace(images=[encode_jpeg(np.asarray(part.images[0]), high_quality=True)], layout=None)
        if self._journal is None or part.journal_entries is None:
            return self._send_request(part)
        return self._journal.send_once(
            part.journal_entries, lambda key: self._send_request(part._replace(idempotency_key=key))
        )

    def _handle_refusal(self, batch: Batch, part: Batch, error: Refused) -> Batch:
        """Returns the batch to try next. An invalid file is skipped; an invalid array is fatal, as all are alike."""
        index = error.image
        if index is None and error.status == 413:
            byte_count = sum(part.count_row_bytes())
            if len(part.ids) > 1:
                self._max_bytes = byte_count / 2
                return batch
            if _is_video_frame(part) and byte_count <= self._max_bytes:
                log.info("one frame exceeds the request size limit, so frames are sent as JPEG: %s", error)
                self._max_bytes = byte_count / 2
                return batch
            index = 0
        if index is not None and part.has_model_outputs:  # the server counts rows from the start of the request
            raise TypicaError(f"the server refused {part.ids[index]}, row {index} of its batch: {error.detail}")
        if index is None or isinstance(part.images[0], np.ndarray):
            raise error
        log.warning("skipped %s: %s", batch.ids[index], error.detail)
        self.skipped_count += 1
        return batch.remove_rows({index})


def _is_video_frame(part: Batch) -> bool:
    image = next(iter(part.images), None)
    return isinstance(image, np.ndarray) and (part.layout, image.dtype, image.shape[-1]) == ("NHWC", np.uint8, 3)
