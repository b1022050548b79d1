"""Cameras for tests and benchmarks: a real RTSP server with a publisher, and HTTP cameras that ask for a password."""

import base64
import hashlib
import io
import itertools
import json
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from urllib.parse import quote
from urllib.request import parse_http_list, parse_keqv_list

import av
import numpy as np
from av.container import OutputContainer
from PIL import Image

from tests.client.media import encode_jpeg, send_response
from tests.processes import Process, find_free_port

USER, PASSWORD = "admin", "s3cret@#&+$!"  # the special characters that mediamtx allows
CREDENTIALS = f"{USER}:{quote(PASSWORD, safe='')}"
INTRA_REFRESH_OPTIONS = {
    codec: {"preset": "ultrafast", "tune": "zerolatency", name: f"keyint=20:intra-refresh=1:scenecut=0{extra}"}
    for codec, name, extra in (("libx264", "x264-params", ""), ("libx265", "x265-params", ":log-level=none:pools=none"))
}
TEXTURE = np.random.default_rng(0).integers(0, 255, (4, 16, 3), np.uint8).repeat(16, 0).repeat(16, 1)


def render_textured_frame(index: int) -> np.ndarray:
    """A static texture, which only an intra-coded block can restore, with a bar that moves with `index`."""
    pixels = TEXTURE.copy()
    pixels[:8, index % 240 : index % 240 + 16] = 255
    return pixels


class RtspServer(Process):
    """mediamtx on loopback. Anyone may publish; reading requires the password."""

    def __init__(self, program: str, directory: Path, certificate: tuple[Path, Path] | None = None, **overrides):
        self.address, self.tls_address = f"127.0.0.1:{find_free_port()}", f"127.0.0.1:{find_free_port()}"
        settings = {
            **dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False),
            "rtspTransports": ["tcp"],
            "rtspAddress": self.address,
            "writeQueueSize": 4096,
            "readTimeout": "60s",
            "authInternalUsers": [
                {"user": "any", "permissions": [{"action": "publish"}]},
                {"user": USER, "pass": PASSWORD, "permissions": [{"action": "read"}]},
            ],
            "paths": {"all_others": {}},
            **overrides,
        }
        self._listeners = ("RTSP", "RTSPS") if certificate else ("RTSP",)
        if certificate:
            settings |= {"rtspEncryption": "optional", "rtspsAddress": self.tls_address}
            settings |= {"rtspServerCert": str(certificate[0]), "rtspServerKey": str(certificate[1])}
        (directory / "mediamtx.yml").write_text(json.dumps(settings))
        super().__init__([program, directory / "mediamtx.yml"])

    def start(self):
        super().start()
        for listener in self._listeners:
            self.wait_for_output(rf"\[{listener}\] .*(opened|started)")


def find_free_udp_port_pair() -> int:
    """Returns an even port for RTP, whose successor is free for RTCP."""
    while True:
        port = find_free_port() // 2 * 2
        with (
            socket.socket(type=socket.SOCK_DGRAM) as rtp,
            socket.socket(type=socket.SOCK_DGRAM) as rtcp,
            suppress(OSError),
        ):
            rtp.bind(("127.0.0.1", port))
            rtcp.bind(("127.0.0.1", port + 1))
            return port


@contextmanager
def publish_in_real_time(
    url: str, rate: int, generate_packets: Callable[[OutputContainer], Iterable[av.Packet]], transport: str = "tcp"
) -> Iterator[None]:
    """Publishes `rate` packets a second from a thread, until the block ends or the server stops."""
    stop_event = threading.Event()

    def publish_packets():
        options = {"rtsp_transport": transport}
        with suppress(av.FFmpegError), av.open(url, "w", "rtsp", container_options=options) as output:
            start_time = time.monotonic()
            for index, packet in enumerate(generate_packets(output)):
                if stop_event.wait(start_time + index / rate - time.monotonic()):
                    return
                output.mux(packet)

    publisher = threading.Thread(target=publish_packets)
    publisher.start()
    try:
        yield
    finally:
        stop_event.set()
        publisher.join()


def publish_camera(
    url: str, render_frame: Callable[[int], np.ndarray], rate: int = 10, key_interval: int = 10, transport: str = "tcp"
):
    """Publishes a camera that encodes `render_frame(index)` as H.264."""

    def encode_packets(output):
        options = {"preset": "ultrafast", "tune": "zerolatency", "g": str(key_interval), "crf": "18"}
        stream = output.add_stream("libx264", rate=rate, options=options)
        stream.codec_context.height, stream.codec_context.width = render_frame(0).shape[:2]
        stream.codec_context.thread_count = 1
        for index in itertools.count():
            frame = av.VideoFrame.from_ndarray(render_frame(index), "rgb24")
            frame.pts, frame.time_base = index, Fraction(1, rate)
            yield from stream.encode(frame)

    return publish_in_real_time(url, rate, encode_packets, transport)


def send_mjpeg(request, frames: Iterable[np.ndarray], interval: float = 0) -> None:
    request.send_response(200)
    request.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
    request.end_headers()
    for pixels in frames:
        data = encode_jpeg(pixels)
        request.wfile.write(b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(data))
        request.wfile.write(data + b"\r\n")
        time.sleep(interval)


def authenticate_request(request, scheme: str) -> bool:
    """Returns whether `request` has valid credentials for `scheme`, Basic or Digest. If not, sends a challenge."""

    def hash_fields(*fields):
        return hashlib.md5(":".join(fields).encode()).hexdigest()

    request_scheme, _, credential = request.headers.get("Authorization", "").partition(" ")
    assert request_scheme in ("", scheme)
    if request_scheme == "Basic" and base64.b64decode(credential).decode() == f"{USER}:{PASSWORD}":
        return True
    if request_scheme == "Digest":
        fields = parse_keqv_list(parse_http_list(credential))
        expected_response = hash_fields(
            hash_fields(USER, "camera", PASSWORD),
            "nonce-1",
            fields["nc"],
            fields["cnonce"],
            "auth",
            hash_fields("GET", request.path),
        )
        if fields["response"] == expected_response:
            return True
    send_response(request, 401, WWW_Authenticate=f'{scheme} realm="camera", nonce="nonce-1", qop="auth"')
    return False


def create_self_signed_certificate(openssl: str, directory: Path) -> tuple[Path, Path]:
    """Returns the paths of a certificate for localhost, and of its key."""
    certificate, key = directory / "camera.crt", directory / "camera.key"
    request = [
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:prime256v1",
        "-nodes",
        "-days",
        "2",
        "-subj",
        "/CN=localhost",
    ]
    extensions = ["-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"]
    subprocess.run(
        [openssl, *request, *extensions, "-out", certificate, "-keyout", key], check=True, capture_output=True
    )
    return certificate, key


def decode_pixels(image):
    return np.asarray(Image.open(io.BytesIO(image))) if isinstance(image, bytes) else image


def take_frames(source, count):
    """Returns the pixels, ids and times of the first `count` frames."""
    with closing(source.read_batches()) as batches:
        frames = (frame for batch in batches for frame in zip(batch.images, batch.ids, batch.times, strict=True))
        images, ids, times = zip(*itertools.islice(frames, count), strict=True)
    return [decode_pixels(image) for image in images], ids, times


def compute_level(image):
    return round(decode_pixels(image).mean(), -1)
