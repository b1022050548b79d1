"""Routes for load balancers and Prometheus."""

from typing import Literal

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel

from typica_service.api.metrics import render_metrics
from typica_service.api.parameters import ContextDependency
from typica_service.api.permissions import PermittedStreamsDependency

router = APIRouter(tags=["Health"])


class Healthy(BaseModel):
    status: Literal["ok"] = "ok"


@router.get("/healthz")
async def check_liveness() -> Healthy:
    """The process answers. Needs no key."""
    return Healthy()


@router.get("/readyz")
async def check_readiness(context: ContextDependency) -> Healthy:
    """Redis answers too, so batches can be accepted. Needs no key."""
    await context.connection.ping_primaries()
    return Healthy()


@router.get("/metrics", response_class=PlainTextResponse)
async def get_metrics(context: ContextDependency, permitted: PermittedStreamsDependency) -> Response:
    """Prometheus metrics for the key's streams. Those of the whole server need a key for all streams."""
    return Response(await render_metrics(context, permitted), media_type=CONTENT_TYPE_PLAIN_0_0_4)
