"""One API process. It serves on the listening socket that it inherits from the supervisor."""

import logging
import socket
import sys

import uvicorn
import uvloop

from typica_service.domain.errors import FatalError
from typica_service.domain.settings import Settings
from typica_service.runtime.process_setup import freeze_allocations, prepare_process

log = logging.getLogger(__name__)


async def run_api(settings: Settings, listener: socket.socket) -> None:
    with freeze_allocations():
        from typica_service.runtime.api_composition import build_app
        from typica_service.storage.connection import REDIS_ERRORS, RedisConnection

        assert settings.redis_url
        connection = RedisConnection(settings.redis_url, durable=not settings.allow_lossy_redis)
        app = build_app(settings, connection)
    try:
        await connection.get_client()
    except REDIS_ERRORS as error:
        log.warning("Redis is unavailable, so requests get 503 until it answers: %s", error)
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        ws="none",
        timeout_keep_alive=75,  # longer than the idle timeout of clients and proxies, so that they close first
        timeout_graceful_shutdown=5,
    )
    await uvicorn.Server(config).serve([listener])


if __name__ == "__main__":
    prepare_process(thread_count=1)  # requests run concurrently, so threads within one would only add contention
    try:
        uvloop.run(run_api(Settings(), socket.socket(fileno=int(sys.argv[1]))))
    except FatalError as error:
        print(f"typica: {error}", file=sys.stderr)
        sys.exit(FatalError.exit_code)
