"""`GET /drift` and `GET /selection`: a stream's records against the reference set of an enrolled environment."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from typica_client.drift_replies import Drift, Selection
from typica_client.record_replies import ImageRecord
from typica_models.comparison import MIN_SET_IMAGES, ImageSet, compare_sets, select_for_labelling
from typica_service.domain.errors import ConflictError
from typica_service.features.drift.content_sampler import ContentSampler
from typica_service.features.drift.measurements import ContentSample, build_image_set
from typica_service.features.drift.references import list_reference_environments
from typica_service.features.drift.replies import build_drift_reply
from typica_service.features.records.search import read_vectors
from typica_service.features.records.service import RecordService
from typica_service.inference.scheduler import InferenceScheduler, Requester
from typica_service.storage.records.drift import ContentVector
from typica_service.storage.repositories import reference_sets
from typica_service.storage.stream import Stream

LATEST_IMAGE_COUNT = 1000  # without a range
MAX_RANGE_IMAGES = 5000  # the latest of a range
MIN_CONTENT_IMAGES = 32  # in each set, for the backbone's view to be compared
TARGET_CONTENT_IMAGES = 200  # to which a fast stream's sample is filled up with earlier images...
MAX_CONTENT_AGE_SECONDS = 600  # ...that arrived at most this long ago


class DriftQuery(NamedTuple):
    start: float | None = None
    end: float | None = None
    expect: int | None = None  # overrides the option
    min_position: int = 0

    @property
    def has_range(self) -> bool:
        return self.start is not None or self.end is not None


class _LoadedSets(NamedTuple):
    reference: ImageSet
    current: ImageSet
    image_ids: list[str | None]
    record_ids: list[str]
    notes: list[str]


@dataclass(frozen=True)
class DriftService:
    records: RecordService
    sampler: ContentSampler
    scheduler: InferenceScheduler

    async def compute_drift(self, stream: Stream, query: DriftQuery, significance: float) -> Drift:
        sets = await self._load_sets(stream, query)
        comparison = await self.scheduler.run_bulk_work(
            Requester(stream.name), lambda: compare_sets(sets.reference, sets.current, significance)
        )
        return build_drift_reply(comparison, sets.image_ids, sets.record_ids, sets.notes)

    async def select_images(self, stream: Stream, query: DriftQuery, count: int) -> Selection:
        sets = await self._load_sets(stream, query)
        indices = await self.scheduler.run_bulk_work(
            Requester(stream.name), lambda: select_for_labelling(sets.reference, sets.current, count).tolist()
        )
        return Selection([sets.image_ids[index] for index in indices], [sets.record_ids[index] for index in indices])

    async def _load_sets(self, stream: Stream, query: DriftQuery) -> _LoadedSets:
        environments, connection = _select_environments(stream, query.expect), self.records.store.connection
        rows = [row for id in environments for row in await reference_sets.read_images(connection, stream, id)]
        limit = (
            MAX_RANGE_IMAGES
            if query.has_range
            else min(LATEST_IMAGE_COUNT, stream.ingest.image_count - query.min_position)
        )
        recorded = await read_vectors(self.records, stream, query.start, query.end, max(limit, 1))
        for name, count in (
            ("reference", len(rows)),
            ("range" if query.has_range else "stream", len(recorded.records)),
        ):
            if count < MIN_SET_IMAGES:
                raise ConflictError(
                    f"the {name} has the vectors of {count} images; a comparison needs {MIN_SET_IMAGES}"
                )
        image_ids, record_ids = [item.id for item in recorded.records], [item.record_id for item in recorded.records]
        notes = [f"Only the latest {limit:,} images of the range were compared."] * (len(image_ids) == MAX_RANGE_IMAGES)

        reference_content = current_content = None
        if self.sampler.is_sampled(stream):
            embedded = {index: vector for index, (_, vector) in enumerate(rows) if vector}
            samples, earlier_ids = await self._select_content_vectors(stream, query, recorded.records)
            if min(len(embedded), len(samples)) >= MIN_CONTENT_IMAGES:
                image_ids += earlier_ids.values()
                record_ids += map(str, earlier_ids)
                index_by_id = {record_id: index for index, record_id in enumerate(record_ids)}
                indices = [index_by_id[str(sample.position)] for sample in samples]
                reference_content = ContentSample(_stack_rows([*embedded.values()]), [*embedded])
                current_content = ContentSample(_stack_rows([sample.vector for sample in samples]), indices)
            notes.append(self._describe_sampling(len(embedded), len(samples), len(earlier_ids)))

        vectors, attributes = (
            _stack_rows([getattr(row, name) for row, _ in rows]) for name in ("vector", "attributes")
        )
        labels = np.array([row.label for row, _ in rows])
        reference = build_image_set(recorded.space, vectors, attributes, labels, reference_content)
        current = build_image_set(recorded.space, recorded.vectors, recorded.attributes, None, current_content)
        return _LoadedSets(reference, current, image_ids, record_ids, notes)

    async def _select_content_vectors(
        self, stream: Stream, query: DriftQuery, records: list[ImageRecord]
    ) -> tuple[list[ContentVector], dict[int, str | None]]:
        """Returns the sample, and the id of each image in it that precedes `records`, by position."""
        stored = await reference_sets.read_content_vectors(self.records.store.connection, stream)
        positions, min_time = {int(record.record_id) for record in records}, time.time() - MAX_CONTENT_AGE_SECONDS
        samples, earlier_range = (
            [item for item in stored if item.position in positions],
            range(query.min_position, min(positions)),
        )
        earlier = [item for item in stored if item.position in earlier_range and item.arrival_time > min_time]
        if query.has_range or not earlier or len(samples) >= TARGET_CONTENT_IMAGES:
            return samples, {}
        earlier = earlier[len(samples) - TARGET_CONTENT_IMAGES :]
        earlier_positions = [item.position for item in earlier]
        rows = await self.records.run_query(stream, lambda session: session.reader.read_positions(earlier_positions))
        earlier_ids = {position: row.image_id for position, row in rows.items()}
        return samples + [item for item in earlier if item.position in rows], earlier_ids

    def _describe_sampling(self, reference_count: int, current_count: int, earlier_count: int) -> str:
        counts = f"{reference_count} reference images and {current_count} current ones"
        if min(reference_count, current_count) >= MIN_CONTENT_IMAGES:
            earlier = f", of which {earlier_count} came shortly before the others" if earlier_count else ""
            return f"Content was compared on a sample: the backbone has seen {counts}{earlier}."
        if self.sampler.load_error:
            return f"Content was compared by layout only, since there is no backbone: {self.sampler.load_error}"
        return (
            f"Content was compared by layout only. The backbone samples in the background, and has seen {counts}; "
            f"it needs {MIN_CONTENT_IMAGES} of each."
        )


def _select_environments(stream: Stream, expect: int | None) -> list[int]:
    """Without `expect` in the request or the options, a stream's only reference is meant."""
    if stream.options.learn == "off":
        raise ConflictError(f"stream {stream.name!r} keeps no vectors under `learn: off`, so it has no reference")
    expect = stream.options.expect if expect is None else expect
    if expect is None:
        if len(candidates := set(map(stream.resolve_alias, stream.references.by_environment))) != 1:
            remedy = "choose one with `expect`" if candidates else "enrol one with POST /environments"
            raise ConflictError(f"stream {stream.name!r} has {len(candidates)} references: {remedy}")
        (expect,) = candidates
    stream.get_environment(expect)
    if not (environments := list_reference_environments(stream, expect)):
        raise ConflictError(
            f"environment {expect} has no reference set: enrol varied images, not a fixed camera's, without `inspect`"
        )
    return environments


def _stack_rows(rows: Sequence[bytes]) -> NDArray[np.float16]:
    """Pads shorter rows with NaN, as those of an enrolment without probabilities are."""
    width, padding = max(map(len, rows)), np.float16(np.nan).tobytes()
    data = b"".join(row + padding * ((width - len(row)) // len(padding)) for row in rows)
    return np.frombuffer(data, np.float16).reshape(len(rows), -1)
