"""The FastAPI application."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path

from fastapi import Depends, FastAPI, Response
from fastapi.responses import FileResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from starlette.routing import Match, Route
from starlette.types import Scope

from typica_service.api.context import AppContext
from typica_service.api.error_responses import HANDLED_ERRORS, handle_error
from typica_service.api.middleware.access import AccessMiddleware
from typica_service.api.middleware.body_limit import BodyLimitMiddleware
from typica_service.api.middleware.request_metrics import RequestMetricsMiddleware
from typica_service.api.openapi import ERROR_RESPONSES, add_struct_schemas
from typica_service.api.parameters import reject_unknown_parameters
from typica_service.api.routes import (
    access_keys,
    alerts,
    batches,
    classes,
    drift,
    environments,
    health,
    inspection,
    models,
    objects,
    pictures,
    records,
    reports,
    streams,
    timeline,
)

DASHBOARD_DIRECTORY = Path(__file__).parents[1] / "dashboard"
REVALIDATE = {"Cache-Control": "no-cache"}
CONTENT_SECURITY_POLICY = "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'"

type BackgroundTask = Callable[[], Coroutine[None, None, None]]


class RevalidatedStaticFiles(StaticFiles):
    """Keeps a browser from mixing old scripts with new ones after an upgrade."""

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(REVALIDATE)
        return response


class PlainRoute(Route):
    """Skips FastAPI's dispatch, which adds a tenth to a one-image batch. It still sets `route`, for the metrics."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        match, child_scope = super().matches(scope)
        return match, {**child_scope, "route": self}


def create_app(context: AppContext, background_tasks: Sequence[BackgroundTask]) -> FastAPI:
    @asynccontextmanager
    async def run_background_tasks(_: FastAPI) -> AsyncIterator[None]:
        tasks = [asyncio.create_task(run_task()) for run_task in background_tasks]
        yield
        for task in tasks:
            task.cancel()

    app = FastAPIOffline(
        title="Typica",
        version=version("typica"),
        summary="Notices when the world behind a stream of images changes, and keeps learning without forgetting.",
        lifespan=run_background_tasks,
        responses=ERROR_RESPONSES,
        docs_url=None,  # the library's page has absolute URLs, which break behind a proxy's path prefix
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # or each request looks for OpenTelemetry
        static_url="/static/docs",
        # AccessMiddleware checks the key; this only gives /docs a button for it.
        dependencies=[Depends(HTTPBearer(auto_error=False))] if context.settings.api_key else [],
    )
    app.state.context = context
    # This route matches first. The router declares the same function for /docs.
    app.router.routes.insert(0, PlainRoute("/batches", batches.send_batch, methods=["POST"], include_in_schema=False))
    for module in (
        batches,
        models,
        classes,
        drift,
        streams,
        environments,
        inspection,
        alerts,
        timeline,
        objects,
        records,
        reports,
        pictures,
        access_keys,
        health,
    ):
        app.include_router(module.router, dependencies=[Depends(reject_unknown_parameters)])
    add_struct_schemas(app)

    @app.get("/", include_in_schema=False)
    async def get_dashboard_page() -> FileResponse:
        headers = REVALIDATE | {"Content-Security-Policy": CONTENT_SECURITY_POLICY}
        return FileResponse(DASHBOARD_DIRECTORY / "index.html", headers=headers)

    @app.get("/docs", include_in_schema=False)
    async def get_docs_page() -> FileResponse:
        return FileResponse(DASHBOARD_DIRECTORY / "docs.html", headers=REVALIDATE)

    app.mount("/static", RevalidatedStaticFiles(directory=DASHBOARD_DIRECTORY))
    for error_type in HANDLED_ERRORS:
        app.add_exception_handler(error_type, handle_error)
    app.add_middleware(BodyLimitMiddleware, settings=context.settings)
    app.add_middleware(AccessMiddleware, settings=context.settings, connection=context.connection)
    app.add_middleware(RequestMetricsMiddleware)
    return app
