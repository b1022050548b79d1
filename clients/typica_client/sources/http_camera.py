"""A camera's HTTP endpoint: detects its feed type, and reads snapshots, MJPEG and the files of HLS."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

import httpx

from typica_client.connection import LOOPBACK_HOSTS
from typica_client.errors import TypicaError
from typica_client.sources.base import MAX_BATCH_BYTES, SourceOptions
from typica_client.sources.frames import JPEG_SIGNATURE, PNG_SIGNATURE
from typica_client.sources.locations import CERTIFICATE_HINT, ReadTimeoutError, get_ca_file, redact_location
from typica_client.sources.mjpeg import split_jpeg_files

type FeedType = Literal["snapshots", "mjpeg", "https_hls", "video"]

PLAYLIST_SIGNATURE = b"#EXTM3U"
MJPEG_CONTENT_TYPES = ("multipart/", "video/x-motion-jpeg")


class FetchedFile(NamedTuple):
    content: bytes
    url: str  # after redirects


class HttpCamera:
    def __init__(self, url: str, options: SourceOptions, timeout: float) -> None:
        self._name = redact_location(url)
        try:
            parsed_url = httpx.URL(url)
        except httpx.InvalidURL:  # its message may quote the password
            raise TypicaError(f"{self._name} is not a valid URL: percent-encode any / ? or # in its password") from None
        self._url = parsed_url.copy_with(userinfo=b"")
        self._credentials = (parsed_url.username, parsed_url.password) if parsed_url.userinfo else None
        self._auth: httpx.Auth | None = None
        self._http = httpx.Client(
            verify=False if options.insecure else ssl.create_default_context(cafile=get_ca_file(options)),
            timeout=httpx.Timeout(timeout, connect=5),
            headers={"Cache-Control": "no-cache"},
            follow_redirects=True,
            trust_env=parsed_url.host not in LOOPBACK_HOSTS,
        )

    def close(self) -> None:
        self._http.close()

    def detect_feed_type(self) -> FeedType:
        with self._open_response(self._url) as response:
            content_type = response.headers.get("Content-Type", "").lower()
            if content_type.startswith(MJPEG_CONTENT_TYPES):
                return "mjpeg"
            first_chunk = next(response.iter_bytes(len(PLAYLIST_SIGNATURE)), b"")
            if content_type.startswith("image/") or first_chunk.startswith((JPEG_SIGNATURE, PNG_SIGNATURE)):
                return "snapshots"
            if first_chunk == PLAYLIST_SIGNATURE:
                return "https_hls" if response.url.scheme == "https" else "video"
        if content_type.startswith("text/html"):
            raise TypicaError(f"{self._name} answers with a web page: give the URL of its stream or its snapshot")
        return "video"

    def fetch_file(
        self, url: str | None = None, headers: dict[str, str] | None = None, max_bytes: int = MAX_BATCH_BYTES
    ) -> FetchedFile:
        """`url` defaults to the camera's own."""
        content = bytearray()
        with self._open_response(url or self._url, headers) as response:
            for chunk in response.iter_bytes():
                content += chunk
                if len(content) > max_bytes:
                    raise TypicaError(f"{self._name} sent a file of over {max_bytes >> 20} MiB")
        return FetchedFile(bytes(content), str(response.url))

    def read_mjpeg(self) -> Iterator[bytes]:
        with self._open_response(self._url) as response:
            yield from split_jpeg_files(response.iter_bytes(), self._name)

    @contextmanager
    def _open_response(self, url: httpx.URL | str, headers: dict[str, str] | None = None) -> Iterator[httpx.Response]:
        """Sends credentials only after a challenge, so a camera that accepts Digest never gets them as plaintext.

        A playlist may name other servers, which never get them.
        """
        try:
            request = self._http.build_request("GET", url, headers=headers)
            is_camera = (request.url.scheme, request.url.netloc) == (self._url.scheme, self._url.netloc)
            response = self._http.send(request, stream=True, auth=self._auth if is_camera else None)
            if response.status_code == 401 and is_camera and self._credentials and self._auth is None:
                response.close()
                accepts_digest = "digest " in response.headers.get("WWW-Authenticate", "").lower()
                self._auth = (httpx.DigestAuth if accepts_digest else httpx.BasicAuth)(*self._credentials)
                response = self._http.send(request, stream=True, auth=self._auth)
            try:
                if not response.is_success:
                    raise TypicaError(f"{self._name} answered {response.status_code} {response.reason_phrase}")
                yield response
            finally:
                response.close()
        except httpx.ReadTimeout:
            raise ReadTimeoutError(f"cannot read {self._name}: timed out") from None
        except httpx.ConnectError as error:
            hint = CERTIFICATE_HINT if "CERTIFICATE_VERIFY_FAILED" in str(error) else ""
            raise TypicaError(f"cannot reach {self._name}: {error}{hint}") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:  # its message may quote the URL
            raise TypicaError(f"cannot read {self._name}: {type(error).__name__}") from None
