"""The composition root: creates the objects that API processes and workers have in common."""

import os
from typing import NamedTuple

import torch

from typica_service.domain.settings import Settings
from typica_service.inference.model_cache import ModelCache
from typica_service.inference.network_registry import NetworkRegistry
from typica_service.inference.scheduler import InferenceScheduler
from typica_service.ingest.pipeline_factory import PipelineFactory
from typica_service.storage.connection import RedisConnection
from typica_service.storage.stream_store import StreamStore


class CoreServices(NamedTuple):
    store: StreamStore
    model_cache: ModelCache
    pipelines: PipelineFactory
    networks: NetworkRegistry
    scheduler: InferenceScheduler


def create_core_services(settings: Settings, connection: RedisConnection, device: str) -> CoreServices:
    store = StreamStore(connection, settings)
    model_cache = ModelCache(store, settings.model_cache_bytes)
    scheduler = InferenceScheduler(max(1, (os.process_cpu_count() or 1) // torch.get_num_threads()))
    networks = NetworkRegistry(settings, device)
    pipelines = PipelineFactory(store, networks, scheduler, model_cache, settings)
    return CoreServices(store, model_cache, pipelines, networks, scheduler)
