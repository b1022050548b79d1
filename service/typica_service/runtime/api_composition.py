"""Creates the application of an API process, with its background tasks."""

from fastapi import FastAPI

from typica_service.api.app import BackgroundTask, create_app
from typica_service.api.context import AppContext
from typica_service.domain.mqtt_url import parse_mqtt_url
from typica_service.domain.settings import Settings
from typica_service.features.alerts.notifications.sender import create_senders
from typica_service.features.drift.content_sampler import ContentSampler
from typica_service.features.drift.monitor import DriftMonitor
from typica_service.features.drift.queries import DriftService
from typica_service.features.mqtt.publisher import MqttPublisher
from typica_service.features.records.maintenance import RecordMaintenance
from typica_service.features.records.service import RecordService
from typica_service.ingest.ingestor import Ingestor
from typica_service.runtime.composition import create_core_services
from typica_service.runtime.stream_monitor import StreamMonitor
from typica_service.storage.aof_purger import AofPurger
from typica_service.storage.connection import RedisConnection
from typica_service.storage.database.client import DatabaseClient


def build_app(settings: Settings, connection: RedisConnection) -> FastAPI:
    store, model_cache, pipelines, networks, scheduler = create_core_services(settings, connection, settings.device)
    records = RecordService(store, DatabaseClient.from_settings(settings))
    sampler = ContentSampler(store, networks, scheduler, settings)
    drift = DriftService(records, sampler, scheduler)
    ingestor = Ingestor(store, pipelines, model_cache, sampler, settings, records.is_enabled)
    purger, senders = AofPurger(connection, settings), create_senders(store, settings)
    context = AppContext(settings, connection, store, model_cache, pipelines, ingestor, records, drift, purger, senders)
    background_tasks: list[BackgroundTask] = [
        purger.run,
        sampler.run,
        DriftMonitor(store, drift).run,
        RecordMaintenance(records, settings).run,
        StreamMonitor(store, settings).run,
    ]
    background_tasks += [sender.run for sender in senders]
    if settings.mqtt_url:
        background_tasks.append(MqttPublisher(store, parse_mqtt_url(settings.mqtt_url), settings).run)
    return create_app(context, background_tasks)
