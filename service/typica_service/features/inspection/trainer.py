"""Builds an environment's memory bank from its samples, or extends it."""

import math
import time
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from itertools import batched
from typing import TYPE_CHECKING, NamedTuple

from cachetools import TTLCache

from typica_models.images import Polygons
from typica_models.inspection import MemoryBank, PatchFeatures, train_memory_bank
from typica_models.inspection.augmentation import MIN_AUGMENTED_SET_IMAGES, augment_image, is_selected_for_augmentation
from typica_models.inspection.part_window import PartView, PartWindow, create_view
from typica_service.domain.options import get_ignored_polygons
from typica_service.domain.settings import Settings
from typica_service.domain.structs import replace
from typica_service.features.inspection import samples
from typica_service.features.inspection.views import ViewRunner
from typica_service.features.training.job_context import JobContext, JobInvalidatedError
from typica_service.features.training.jobs import DEBOUNCE_SECONDS, Job
from typica_service.inference.backbone_passes import PatchConsumer
from typica_service.inference.network_registry import NetworkRegistry
from typica_service.inference.scheduler import InferenceScheduler, Requester
from typica_service.storage.records.inspection import BankMetadata, Sample, SampleSet
from typica_service.storage.repositories import bank_samples, blobs
from typica_service.storage.repositories.feedback import list_entries
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction

if TYPE_CHECKING:
    from typica_models.backbones.network import Backbone

IMAGES_PER_PROGRESS_UPDATE = 16
MAX_WINDOW_IMAGES = 32  # to which a product's window is fitted
EXTRACTION_FRACTION = 0.6  # of a job's progress that feature extraction takes; building the bank takes the rest
CONFIRMATION_IMAGES = 64  # after which the tracker no longer assigns an image to another environment
GROWTH_FACTOR = 1.25  # of the samples, which earns a job at the next pause in the input
MAX_DELAY_SECONDS = 8.0  # without an image, after which less growth earns one too

FEATURE_CONSUMER = PatchConsumer[PatchFeatures](PatchFeatures.copy_images, "features")


class _TrainingInput(NamedTuple):
    """Determines what the backbone sees of one sample."""

    digest: bytes
    window: PartWindow | None
    augmentation_seed: int | None

    def decode_view(self, png: bytes, resolution: int, ignore: Polygons) -> PartView:
        view = create_view(samples.decode_sample(png), self.window, resolution, ignore)
        if self.augmentation_seed is None:
            return view
        return view._replace(pixels=augment_image(view.pixels, self.augmentation_seed))


class MemoryBankTrainer:
    def __init__(self, networks: NetworkRegistry, scheduler: InferenceScheduler, settings: Settings) -> None:
        self._networks = networks
        self._scheduler = scheduler
        # The patch features of the latest jobs, so that each image passes through the backbone once.
        self._feature_cache: TTLCache[Hashable, PatchFeatures] = TTLCache(
            settings.model_cache_bytes // 2, settings.recent_ttl, getsizeof=lambda image: image.vectors.nbytes + 1
        )

    def schedule_jobs(self, stream: Stream, now: float) -> Iterator[Job]:
        for environment, sample_set in stream.inspection.sample_sets.items():
            if samples.has_unlearned_samples(stream, environment, now):
                yield Job(self, _get_due_time(stream, environment, now), sample_set.waiting_since, environment)
            elif _can_release_samples(stream, environment, now):
                yield Job(self, now, now, environment, effort=0, releases_images=True)

    async def run_job(self, context: JobContext, job: Job) -> None:
        stream, environment = context.stream, job.environment
        sample_set = stream.inspection.sample_sets[environment]
        if job.releases_images:
            await context.publish_result(
                lambda transaction: _release_samples(transaction, environment, sample_set), exclusive=True
            )
            return

        pngs = await _read_samples(context, environment, sample_set)
        base_metadata = samples.get_base_bank(stream, environment, time.time())
        backbone = await self._networks.load_stream_inspection_backbone(stream)
        previous_blob = b""
        if environment in stream.inspection.banks:
            previous_blob = await blobs.read_blob(context.connection, stream, "patches", environment)
        previous_bank = None
        if previous_blob or base_metadata:
            previous_bank = await context.run_in_thread(partial(MemoryBank.from_bytes, previous_blob, backbone.device))
        base_bank = previous_bank if base_metadata else None
        choose_window = partial(_choose_window, stream, environment, previous_bank, list(pngs.values()))
        window = base_bank.window if base_bank else await context.run_in_thread(choose_window, is_long=True)
        # Sorted by digest, so that the order of arrival matters only for finding consecutive images of one part.
        arrival_order = sorted(range(len(sample_set.samples)), key=lambda index: sample_set.samples[index].digest)
        sorted_samples = [sample_set.samples[index] for index in arrival_order]
        uses_augmentation = base_bank is None and len(sorted_samples) >= MIN_AUGMENTED_SET_IMAGES
        inputs = [
            _TrainingInput(sample.digest, window, _get_augmentation_seed(sample) if uses_augmentation else None)
            for sample in sorted_samples
        ]
        features = await self._extract_features(context, backbone, inputs, [pngs[each] for each in sorted_samples])
        context.set_progress(EXTRACTION_FRACTION)

        def report_progress(fraction: float) -> None:
            context.set_progress(EXTRACTION_FRACTION + (1 - EXTRACTION_FRACTION) * fraction)

        def build_bank() -> bytes:
            is_vouched = [sample.is_vouched for sample in sorted_samples]
            is_augmented = [item.augmentation_seed is not None for item in inputs]
            return train_memory_bank(
                features,
                is_vouched,
                base_bank,
                arrival_order,
                report_progress,
                is_augmented=is_augmented,
                window=window,
            ).to_bytes()

        def install_bank(transaction: Transaction) -> None:
            _install_bank(transaction, environment, sample_set, base_metadata, backbone.version)

        blob = await context.run_in_thread(build_bank, is_long=True)
        await context.publish_result(install_bank, {"patches": blob}, exclusive=True)

    async def _extract_features(
        self, context: JobContext, backbone: Backbone, inputs: Sequence[_TrainingInput], pngs: Sequence[bytes]
    ) -> list[PatchFeatures]:
        stream, ignore = context.stream, get_ignored_polygons(context.stream.options)
        runner = ViewRunner(self._scheduler, Requester(stream.name), backbone, stream.options.resolution, ignore)
        keys = [(stream.uid, item, ignore) for item in inputs]
        features = {index: image for index, key in enumerate(keys) if (image := self._feature_cache.get(key))}

        def create_views(indices: Sequence[int]) -> list[PartView]:
            return [inputs[index].decode_view(pngs[index], runner.resolution, ignore) for index in indices]

        missing_indices = [index for index in range(len(inputs)) if index not in features]
        for indices in batched(missing_indices, IMAGES_PER_PROGRESS_UPDATE, strict=False):
            views = await context.run_in_thread(partial(create_views, indices), is_long=True)
            with context.measure_compute_time():
                results = await runner.map_views(views, FEATURE_CONSUMER)
            for index, image in zip(indices, results, strict=True):
                features[index] = self._feature_cache[keys[index]] = image
            context.set_progress(EXTRACTION_FRACTION * len(features) / len(inputs))
        if not all(image.mask.any() for image in features.values()):
            raise ValueError("`ignore` covers every patch, so there is nothing to inspect")
        return [features[index] for index in range(len(inputs))]


async def _read_samples(context: JobContext, environment: int, sample_set: SampleSet) -> dict[Sample, bytes]:
    pngs = {}
    for batch in batched(sample_set.samples, IMAGES_PER_PROGRESS_UPDATE, strict=False):
        digests = [sample.digest for sample in batch]
        stored = await bank_samples.read_images(context.connection, context.stream, environment, digests)
        for sample, png in zip(batch, stored, strict=True):
            if not png:
                raise JobInvalidatedError
            pngs[sample] = png
    return pngs


def _choose_window(
    stream: Stream, environment: int, previous_bank: MemoryBank | None, pngs: Sequence[bytes]
) -> PartWindow | None:
    """Keeps the previous bank's window where it can, since cached features and feedback apply to that one only."""
    if previous_bank and list_entries(stream, environment):
        return previous_bank.window
    images = [samples.decode_sample(png) for png in pngs[:: math.ceil(len(pngs) / MAX_WINDOW_IMAGES)]]
    window = PartWindow.fit(images, get_ignored_polygons(stream.options))
    if window and previous_bank and previous_bank.window and window.is_similar(previous_bank.window):
        return previous_bank.window
    return window


def _get_augmentation_seed(sample: Sample) -> int | None:
    """Returns None for a sample that is learned unmodified."""
    seed = int.from_bytes(sample.digest)
    return seed if is_selected_for_augmentation(seed) and not sample.is_vouched else None


def _get_due_time(stream: Stream, environment: int, now: float) -> float:
    sample_set, bank = stream.inspection.sample_sets[environment], stream.inspection.banks.get(environment)
    learned_count, sample_count = bank.image_count if bank else 0, len(sample_set.samples)
    if samples.get_base_bank(stream, environment, now):
        return sample_set.waiting_since + DEBOUNCE_SECONDS
    if sample_set.samples[-1].position is None or sample_count < learned_count:  # a user waits, or samples were removed
        return min(sample_set.updated_at + DEBOUNCE_SECONDS / 4, sample_set.waiting_since + MAX_DELAY_SECONDS)
    if sample_count >= 2 * learned_count:  # even while images keep arriving
        return sample_set.waiting_since + DEBOUNCE_SECONDS
    has_grown = sample_count >= GROWTH_FACTOR * learned_count
    return sample_set.updated_at + (DEBOUNCE_SECONDS if has_grown else MAX_DELAY_SECONDS)


def _can_release_samples(stream: Stream, environment: int, now: float) -> bool:
    """Learned samples are deleted once they are complete and confirmed, half expired, or over the byte budget."""
    sample_set = bank_samples.get_sample_set(stream, environment, now)
    if sample_set is None or sample_set.learned_edit_count != sample_set.edit_count:
        return False
    positions = [sample.position for sample in sample_set.samples if sample.position is not None]
    are_confirmed = not positions or max(positions) + CONFIRMATION_IMAGES <= stream.ingest.image_count
    is_enrolled = stream.environments[environment].is_enrolled
    is_full = not samples.get_remaining_capacity(stream, environment, now, is_enrolled=is_enrolled)
    half_ttl_time = (sample_set.created_at + bank_samples.get_expiry(stream, environment)) / 2
    return (is_full and are_confirmed) or now >= half_ttl_time or samples.is_over_budget(stream, now)


def _release_samples(transaction: Transaction, environment: int, learned: SampleSet) -> None:
    if transaction.stream.inspection.sample_sets.get(environment) == learned:
        bank_samples.discard_sample_set(transaction, environment, time.time())


def _install_bank(
    transaction: Transaction,
    environment: int,
    learned: SampleSet,
    base_bank: BankMetadata | None,
    backbone_version: str,
) -> None:
    """Publishes the staged bank, which was built from the samples in `learned` and from `base_bank`."""
    now, stream = time.time(), transaction.stream
    current = bank_samples.get_sample_set(stream, environment, now)
    if current is None or current.created_at != learned.created_at or not stream.is_trainable(environment):
        raise JobInvalidatedError
    if not {sample.digest for sample in learned.samples} <= {sample.digest for sample in current.samples}:
        raise JobInvalidatedError  # some proved to be of another environment, and this bank would pass more like them
    blobs.install_blob(transaction, "patches", environment)
    metadata = BankMetadata(
        serial=stream.inspection.last_bank_serial + 1,
        backbone_version=backbone_version,
        image_count=len(learned.samples) + (base_bank.image_count if base_bank else 0),
        sample_set_created_at=None if base_bank else learned.created_at,
    )
    banks = stream.inspection.banks | {environment: metadata}
    transaction.update_parts(inspection=replace(stream.inspection, banks=banks, last_bank_serial=metadata.serial))
    updated = replace(current, learned_edit_count=learned.edit_count, waiting_since=current.updated_at)
    bank_samples.put_sample_set(transaction, environment, updated)
    if base_bank:
        bank_samples.remove_samples(transaction, environment, learned.samples, now)
