"""The objects that routes use. `runtime.composition` creates them."""

from dataclasses import dataclass

from typica_service.domain.settings import Settings
from typica_service.features.alerts.notifications.sender import Sender
from typica_service.features.drift.queries import DriftService
from typica_service.features.pipeline import StreamPipeline
from typica_service.features.records.service import RecordService
from typica_service.inference.model_cache import ModelCache
from typica_service.ingest.ingestor import Ingestor
from typica_service.ingest.pipeline_factory import PipelineFactory
from typica_service.storage.aof_purger import AofPurger
from typica_service.storage.connection import RedisConnection
from typica_service.storage.stream import Stream
from typica_service.storage.stream_store import StreamStore


@dataclass(frozen=True)
class AppContext:
    settings: Settings
    connection: RedisConnection
    store: StreamStore
    model_cache: ModelCache
    pipelines: PipelineFactory
    ingestor: Ingestor
    records: RecordService
    drift: DriftService
    purger: AofPurger
    senders: list[Sender]

    def get_pipeline(self, stream: Stream) -> StreamPipeline:
        return self.pipelines.get_pipeline(stream.options)
