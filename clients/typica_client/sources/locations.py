"""Opens a file, a URL or a device with FFmpeg, and formats its location without credentials."""

import errno
import os
import re
import warnings
from pathlib import Path

import av
import certifi
from av.container import InputContainer

from typica_client.errors import TypicaError
from typica_client.request_bodies import decode_path
from typica_client.sources.base import SourceOptions

# By default FFmpeg probes a stream for seconds or dozens of frames, which a slow camera takes minutes to send.
SHORT_PROBE_OPTIONS = {"analyzeduration": "500000", "fpsprobesize": "0"}
RTSP_OPTIONS = {
    "rtsp_flags": "prefer_tcp",  # UDP loses packets, so it is used only if the camera refuses TCP
    "buffer_size": str(4 << 20),  # bytes of a UDP socket's receive buffer, which must hold a key frame
    "allowed_media_types": "video",
    **SHORT_PROBE_OPTIONS,
}
CERTIFICATE_HINT = ". If its certificate is self-signed, pass it as --ca-file (`ca_file` in a camera file)"

# Every URL gets the TLS options, since http:// may redirect to https://.
warnings.filterwarnings("ignore", category=av.error.UnusedOptionWarning)


class ReadTimeoutError(TypicaError):
    """A camera accepted the connection, and then sent no data within the timeout."""


def redact_location(location: Path | str) -> str:
    """Keeps only a URL's scheme, host and port, since cameras also take passwords in the path and the query."""
    if isinstance(location, Path):
        return decode_path(location)
    scheme, _, remainder = location.partition("://")
    authority = re.split("[/?#]", remainder)[0]
    return f"{scheme}://{authority.rpartition('@')[2] if '@' not in remainder[len(authority) :] else '…'}"


def is_device(path: Path) -> bool:
    """Also matches by name, since an unplugged camera has no device file."""
    return str(path).startswith(("/dev/video", "/dev/v4l/")) or path.is_char_device()


def get_ca_file(options: SourceOptions) -> str:
    """PyAV's FFmpeg has no trust store of its own. The default is the one that httpx uses for the server."""
    return str(options.ca_file or os.environ.get("SSL_CERT_FILE") or certifi.where())


def open_video(location: Path | str, options: SourceOptions, timeout: float | None = None) -> InputContainer:
    try:
        if isinstance(location, Path):
            container = av.open(location.absolute(), "r", format="v4l2" if is_device(location) else None)
        else:
            ffmpeg_options = {"ca_file": get_ca_file(options), "tls_verify": str(int(not options.insecure))}
            ffmpeg_options |= RTSP_OPTIONS if location.startswith("rtsp") else {}
            container = av.open(location, "r", container_options=ffmpeg_options, timeout=timeout)
    except av.FFmpegError as error:
        raise convert_ffmpeg_error(f"cannot open {redact_location(location)} as a video", location, error) from None
    return require_video(container, location)


def require_video(container: InputContainer, location: Path | str) -> InputContainer:
    """Returns `container`, or closes it and raises `TypicaError` if it has no video stream."""
    if not container.streams.video or container.format.name == "tty":  # FFmpeg would render a text file
        container.close()
        raise TypicaError(f"{redact_location(location)} contains no video")
    return container


def convert_ffmpeg_error(message: str, location: Path | str, error: av.FFmpegError) -> TypicaError:
    """Returns an error that is safe to print. FFmpeg's own message quotes the whole URL."""
    if isinstance(error, av.ExitError):
        return ReadTimeoutError(f"{message}: timed out")
    # FFmpeg reports an untrusted certificate only as EIO.
    may_be_untrusted = error.errno == errno.EIO and str(location).startswith(("rtsps:", "https:", "rtmps:"))
    return TypicaError(f"{message}: {error.strerror}{CERTIFICATE_HINT if may_be_untrusted else ''}")
