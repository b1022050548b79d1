"""An HTTP connection to one server, with the API key and the retry policy that every request shares."""

import logging
from collections.abc import Mapping
from typing import Any

import httpx
import msgspec
import tenacity

from typica_client.errors import Refused, TypicaError, Unreachable
from typica_client.replies import Problem

TRANSIENT_STATUSES = (408, 429, 502, 503, 504)
PROXY_HINTS = {413: ": raise the proxy's limit on a body, which nginx calls client_max_body_size"}
MIN_OUTAGE_SECONDS = 10  # a request that succeeds after retrying for longer than this is logged
LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")

log = logging.getLogger("typica_client")
_compute_backoff = tenacity.wait_random_exponential(multiplier=0.1, min=0.05, max=5)


class Connection:
    def __init__(self, url: str, api_key: str | None, timeout: float) -> None:
        try:
            base_url = httpx.URL(url if "://" in url else f"http://{url}")
        except httpx.InvalidURL as error:
            raise TypicaError(f"the server's URL is not valid: {error}") from None
        if base_url.scheme not in ("http", "https") or not base_url.host:
            raise TypicaError("the server's URL must look like http://HOST:PORT")
        api_key = (api_key or "").strip()
        if not api_key.isprintable():
            raise TypicaError("the API key contains a line break or another control character")
        self.url = str(base_url.copy_with(userinfo=b"")).rstrip("/")
        self._http = httpx.Client(
            base_url=base_url,
            headers={b"Authorization": f"Bearer {api_key}".encode()} if api_key else None,
            timeout=httpx.Timeout(timeout, connect=min(timeout, 5)),
            trust_env=base_url.host not in LOOPBACK_HOSTS,  # a proxy cannot reach this machine's loopback
        )

    def send_request(
        self, method: str, path: str, params: Mapping[str, Any], retry_for: float, **request_options: Any
    ) -> httpx.Response:
        """Retries transient errors, with the same bytes, for `retry_for` seconds. Omits `params` that are None."""
        query = {name: value for name, value in params.items() if value is not None}
        request = self._http.build_request(method, path, params=query, **request_options)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_transient),
            wait=_compute_retry_delay,
            stop=tenacity.stop_before_delay(retry_for),
            before_sleep=_log_first_retry,
            reraise=True,
        )
        response = retrying(self._send_attempt, request)
        if retrying.statistics["idle_for"] > MIN_OUTAGE_SECONDS:
            log.info("%s answered after %.0f s", self.url, retrying.statistics["idle_for"])
        return response

    def close(self) -> None:
        self._http.close()

    def _send_attempt(self, request: httpx.Request) -> httpx.Response:
        try:
            response = self._http.send(request)
        except httpx.TransportError as error:
            raise Unreachable(f"cannot reach {self.url}: {str(error) or type(error).__name__}") from error
        if response.is_success:
            return response
        try:
            problem = msgspec.json.decode(response.content, type=Problem)
        except msgspec.DecodeError:  # a proxy's own error page
            hint = PROXY_HINTS.get(response.status_code, "")
            problem = Problem(f"{self.url} answered {response.reason_phrase}{hint}")
        retry_after = response.headers.get("Retry-After", "")
        raise Refused(
            response.status_code, problem.detail, float(retry_after) if retry_after.isdecimal() else None, problem.image
        )


def get_last_error(state: tenacity.RetryCallState) -> BaseException | None:
    return state.outcome.exception() if state.outcome else None


def has_status(error: BaseException | None, *statuses: int) -> bool:
    return isinstance(error, Refused) and error.status in statuses


def _is_transient(error: BaseException) -> bool:
    return isinstance(error, Unreachable) or has_status(error, *TRANSIENT_STATUSES)


def _compute_retry_delay(state: tenacity.RetryCallState) -> float:
    error = get_last_error(state)
    return error.retry_after if isinstance(error, Refused) and error.retry_after else _compute_backoff(state)


def _log_first_retry(state: tenacity.RetryCallState) -> None:
    """429 is not logged: it is ordinary backpressure from the trainer."""
    error = get_last_error(state)
    if state.attempt_number == 1 and not has_status(error, 429):
        log.info("%s; retrying", error)
