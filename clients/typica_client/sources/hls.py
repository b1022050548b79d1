"""HLS over HTTPS. FFmpeg passes neither `ca_file` nor `tls_verify` on to segments, so httpx fetches every file."""

import io
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

import av
from av.container import InputContainer

from typica_client.errors import TypicaError
from typica_client.sources.base import SourceOptions
from typica_client.sources.http_camera import FeedType, HttpCamera
from typica_client.sources.locations import convert_ffmpeg_error, open_video, redact_location, require_video

MAX_SEGMENT_BYTES = 256 << 20
HLS_OPTIONS = {"http_persistent": "0", "http_multiple": "0"}  # both assume FFmpeg's own HTTP connections


class HlsFileLoader:
    """Opens playlists and segments for FFmpeg. An exception cannot pass through FFmpeg, so the last is stored."""

    def __init__(self, camera: HttpCamera, camera_name: str) -> None:
        self.error: TypicaError | None = None
        self._camera = camera
        self._camera_name = camera_name

    def open_file(self, url: str, _flags: int, options: Mapping[str, str]) -> io.BytesIO:
        """A file that cannot be fetched is empty, so a live stream continues past a missing segment."""
        if url.startswith("crypto"):
            self.error = TypicaError(f"{self._camera_name} has encrypted segments, which cannot be read over HTTPS")
            return io.BytesIO()
        headers = {}
        if end_offset := int(options.get("end_offset", 0)):
            headers["Range"] = f"bytes={options['offset']}-{end_offset - 1}"
        try:
            return io.BytesIO(self._camera.fetch_file(url, headers, MAX_SEGMENT_BYTES).content)
        except TypicaError as error:
            self.error = error
            return io.BytesIO()


def open_feed(
    location: Path | str, feed_type: FeedType, options: SourceOptions, timeout: float
) -> AbstractContextManager[InputContainer]:
    if feed_type == "https_hls":
        return _open_https_playlist(str(location), options, timeout)
    return open_video(location, options, timeout)


@contextmanager
def _open_https_playlist(url: str, options: SourceOptions, timeout: float) -> Iterator[InputContainer]:
    camera_name = redact_location(url)
    with closing(HttpCamera(url, options, timeout)) as camera:
        loader = HlsFileLoader(camera, camera_name)
        playlist_url = camera.fetch_file().url  # segments are relative to the target of any redirect
        try:
            with av.open(
                playlist_url, "r", "hls", container_options=HLS_OPTIONS, timeout=timeout, io_open=loader.open_file
            ) as container:
                is_recording = bool(container.duration)
                yield require_video(container, url)
        except av.FFmpegError as error:
            raise loader.error or convert_ffmpeg_error(f"cannot open {camera_name} as a video", url, error) from None
        except TypicaError as error:
            raise loader.error or error from None
        if loader.error and is_recording:
            raise loader.error
