"""Converts every error to its HTTP status and a body of the form `{"detail": "..."}`."""

import logging

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from typica_client.replies import Problem
from typica_service.api.responses import StructResponse
from typica_service.domain import errors
from typica_service.storage.connection import REDIS_ERRORS
from typica_service.storage.embedded.disk import describe_embedded_disk

log = logging.getLogger(__name__)

MAX_REPORTED_ERRORS = 5
HANDLED_ERRORS = (
    errors.ApiError,
    errors.FatalError,
    RequestValidationError,
    HTTPException,
    ClientDisconnect,
    *REDIS_ERRORS,
    Exception,
)
STATUS_CODES: dict[type[errors.ApiError], int] = {
    errors.UnauthorizedError: 401,
    errors.BasicAuthRequiredError: 401,
    errors.ForbiddenError: 403,
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.GoneError: 410,
    errors.TooLargeError: 413,
    errors.UnsupportedMediaTypeError: 415,
    errors.InvalidInputError: 422,
    errors.QueueFullError: 429,
    errors.ClientDisconnectedError: 499,  # nginx's code; only the metrics see it
    errors.UnavailableError: 503,
}
HEADERS: dict[type[errors.ApiError], dict[str, str]] = {
    errors.UnauthorizedError: {"WWW-Authenticate": "Bearer"},
    # Chromium shows no password prompt if the header also names Bearer.
    errors.BasicAuthRequiredError: {"WWW-Authenticate": 'Basic realm="Typica", charset="UTF-8"'},
    errors.QueueFullError: {"Retry-After": "1"},
    errors.UnavailableError: {"Retry-After": "1"},
}


def build_error_response(error: errors.ApiError) -> Response:
    problem = Problem(str(error).encode(errors="replace").decode(), error.image_index)
    return StructResponse(problem, STATUS_CODES[type(error)], HEADERS.get(type(error)))


async def handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        messages = (
            f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors()[:MAX_REPORTED_ERRORS]
        )
        error = errors.InvalidInputError("; ".join(messages))
    elif isinstance(error, ClientDisconnect):
        error = errors.InvalidInputError("the connection closed before the body ended")
    elif isinstance(error, (*REDIS_ERRORS, errors.FatalError)):
        log.warning("Redis is unavailable: %s", error)
        cause = describe_embedded_disk(request.app.state.context.settings) or type(error).__name__
        is_fatal = isinstance(error, errors.FatalError)
        error = errors.UnavailableError(str(error) if is_fatal else f"Redis is unavailable ({cause})")

    if isinstance(error, errors.ApiError):
        return build_error_response(error)
    if isinstance(error, HTTPException):
        return StructResponse(Problem(error.detail), error.status_code, error.headers)
    return StructResponse(Problem("internal error; the server's log has the cause"), 500)
