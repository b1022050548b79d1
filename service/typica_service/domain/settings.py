"""Every setting of the API and the worker, in one table. Each is a `TYPICA_*` variable."""

import socket
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator
from pydantic_settings import NoDecode

from typica_models.backbones import DEFAULT_BACKBONE
from typica_service.domain.limits import MIB, Limits
from typica_service.domain.mqtt_url import parse_mqtt_url


def _split_commas(value: object) -> object:
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


CommaSeparated = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split_commas)]


class Settings(Limits):
    host: str = Field(default="127.0.0.1", description="Address to listen on")
    port: int = Field(default=8000, ge=0, le=65535, description="Port to listen on; 0 picks a free one")
    data_dir: Path = Field(default=Path("~/.local/share/typica"), description="Where the embedded Redis keeps its data")
    redis_url: str | None = Field(
        default=None, pattern="^(rediss?|unix)://", repr=False, description="An outside Redis, Valkey or Redis Cluster"
    )
    allow_lossy_redis: bool = Field(default=False, description="Accept a Redis that does not sync, or that evicts")
    database_url: str | None = Field(
        default=None, pattern="^postgres(ql)?://", repr=False, description="A PostgreSQL database for image records"
    )
    no_worker: bool = Field(default=False, description="Start no trainer beside the API")
    workers: int = Field(default=1, ge=1, description="Number of API processes")
    device: str = Field(
        default="auto",
        pattern=r"^(auto|cpu|cuda(:\d+)?)$",
        description="Where the trainer and pretrained backbones run",
    )

    api_key: str | None = Field(default=None, repr=False, description="Key that requests must bear")
    ingest_key: str | None = Field(default=None, repr=False, description="A second key, good for `POST /batches` only")
    allow_open: bool = Field(default=False, description="Listen beyond loopback with no key")
    allowed_hosts: CommaSeparated = Field(
        default=(), description="Host names, besides `localhost`, that a keyless server answers to"
    )
    backbones: CommaSeparated = Field(
        default=(), description="Pretrained models, by name or folder, that streams may choose"
    )
    inspection_backbone: str = Field(
        default=DEFAULT_BACKBONE, description="The DINOv2 model that `inspect` reads patches with, by name or folder"
    )
    content_backbone: str = Field(
        default=DEFAULT_BACKBONE, description="The model that compares a stream's content with its reference, or `off`"
    )
    content_delay: float = Field(default=30, ge=0, description="Seconds from an enrolment until that model starts")

    learn: Literal["auto", "approved", "off"] = Field(default="auto", description="The `learn` option of new streams")
    image_ttl: float = Field(default=86_400, gt=0, description="Seconds for which images are held for training")
    recent_ttl: float = Field(
        default=600, gt=0, description="Seconds for which a settled stream's latest batches are held"
    )
    max_reservoir_bytes: int = Field(default=256 * MIB, gt=0, description="Images held for training in one stream")
    purge_interval: float = Field(default=300, gt=0, description="Seconds for which deleted images may stay on disk")
    record_ttl: float = Field(default=90 * 86_400, gt=0, description="Seconds for which image records are kept")
    max_record_bytes: int = Field(default=10_240 * MIB, gt=0, description="Size of the records of all streams")
    max_record_vectors: int = Field(default=1_000_000, gt=0, description="Vectors in one stream's records")
    max_record_backlog_bytes: int = Field(
        default=256 * MIB, gt=0, description="Records of one stream that wait for the database"
    )

    body_timeout: float = Field(default=30, gt=0, description="Seconds for which an upload may stall")
    notify: str | None = Field(default=None, repr=False, description="Apprise URLs that get notifications")
    mqtt_url: str | None = Field(default=None, repr=False, description="A broker that gets states and verdicts")
    public_url: str | None = Field(
        default=None, pattern=r"^https?://\S+$", description="Where people reach the dashboard, for links in messages"
    )

    verdict_wait: float = Field(
        default=10, ge=0, description="Seconds that a `cult` batch waits before it is `pending`"
    )
    lease_seconds: float = Field(
        default=10, gt=0, description="Seconds of silence after which a trainer loses a stream"
    )
    worker_streams: int = Field(default=4, ge=1, description="Streams whose rounds one trainer interleaves")
    worker_threads: int | None = Field(
        default=None, ge=1, description="The trainer's threads; by default, all cores but one"
    )
    model_cache_bytes: int = Field(default=1024 * MIB, gt=0, description="Snapshots that each process keeps loaded")

    @property
    def dashboard_url(self) -> str:
        host = socket.gethostname() if self.host in ("0.0.0.0", "::") else self.host
        return self.public_url or f"http://{f'[{host}]' if ':' in host else host}:{self.port}"

    @field_validator("mqtt_url")
    @classmethod
    def _validate_mqtt_url(cls, url: str | None) -> str | None:
        if url:
            parse_mqtt_url(url)
        return url

    @model_validator(mode="after")
    def _validate_keys(self) -> Self:
        if self.ingest_key and not self.api_key:
            raise ValueError("TYPICA_INGEST_KEY needs TYPICA_API_KEY, or every route would stay open")
        return self
