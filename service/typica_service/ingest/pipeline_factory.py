"""Chooses the stages of a stream's pipeline from its options."""

from functools import lru_cache
from typing import NamedTuple

from typica_client.replies import Method
from typica_service.domain.options import StreamOptions
from typica_service.domain.settings import Settings
from typica_service.features.classification.trainer import ClassifierTrainer
from typica_service.features.environments.change_detectors import CultDetector, TrackerDetector
from typica_service.features.environments.detector_scorer import DetectorScorer
from typica_service.features.inspection.scorer import MemoryBankScorer
from typica_service.features.inspection.trainer import MemoryBankTrainer
from typica_service.features.pipeline import ChangeDetector, ImageScorer, StreamPipeline
from typica_service.features.training.cult_trainer import CultTrainer
from typica_service.features.training.environment_trainer import EnvironmentTrainer
from typica_service.features.training.ircl_trainer import IrclTrainer
from typica_service.features.training.jobs import Trainer
from typica_service.inference.extractor import FeatureExtractor
from typica_service.inference.model_cache import ModelCache
from typica_service.inference.network_registry import NetworkRegistry
from typica_service.inference.scheduler import InferenceScheduler
from typica_service.storage.stream_store import StreamStore

BUILTIN_MAX_SIDE = 192
BACKBONE_MAX_SIDE = 640  # above the input size of common pretrained models


class _PipelineKey(NamedTuple):
    method: Method
    has_backbone: bool
    inspection_resolution: int | None


class PipelineFactory:
    def __init__(
        self,
        store: StreamStore,
        networks: NetworkRegistry,
        scheduler: InferenceScheduler,
        model_cache: ModelCache,
        settings: Settings,
    ) -> None:
        self._store, self._networks, self._scheduler = store, networks, scheduler
        self._model_cache, self._settings = model_cache, settings
        classifier_trainer = ClassifierTrainer(settings.max_queue_bytes)
        self._trainers: dict[Method, tuple[Trainer, ...]] = {
            "auto": (MemoryBankTrainer(networks, scheduler, settings), EnvironmentTrainer(), classifier_trainer),
            "cult": (CultTrainer(), classifier_trainer),
            "ircl": (IrclTrainer(settings.max_queue_bytes),),
        }
        self._get_cached_pipeline = lru_cache(settings.max_streams)(self._build_pipeline)

    def get_pipeline(self, options: StreamOptions) -> StreamPipeline:
        resolution = options.resolution if options.inspect else None
        return self._get_cached_pipeline(_PipelineKey(options.method, options.backbone != "builtin", resolution))

    def _build_pipeline(self, key: _PipelineKey) -> StreamPipeline:
        scorer: ImageScorer
        if resolution := key.inspection_resolution:
            max_side = max(BACKBONE_MAX_SIDE, 4 * resolution)  # fits a strip that is 16 times as long as it is wide
            min_pixel_count = (2 * resolution) ** 2  # so that the second resize blurs nothing
            extractor = FeatureExtractor(self._networks, self._scheduler, self._settings, max_side, min_pixel_count)
            scorer = MemoryBankScorer(self._store, extractor, self._model_cache, self._settings)
        else:
            max_side = BACKBONE_MAX_SIDE if key.has_backbone else BUILTIN_MAX_SIDE
            extractor = FeatureExtractor(self._networks, self._scheduler, self._settings, max_side)
            scorer = DetectorScorer(self._settings)
        detector: ChangeDetector
        if key.method == "cult":
            detector = CultDetector(extractor, self._model_cache)
        else:
            detector = TrackerDetector(extractor, images_are_parts=scorer.gives_verdicts)
        runs_network = key.has_backbone or resolution is not None
        return StreamPipeline(extractor, detector, scorer, self._trainers[key.method], runs_network)
