"""Videos, and small HTTP servers that simulate a camera or a faulty network."""

import io
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import av
import httpx
import numpy as np
from PIL import Image

from typica_client.sources import SourceOptions, open_sources


def open_source(*locations, **options):
    (source,) = open_sources([str(location) for location in locations], SourceOptions(**options))
    return source


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(b"1234")


def create_flat_frame(level):
    return np.full((32, 48, 3), level, np.uint8)


def write_video(
    path: Path, frames, rotation=0, pixel_aspect=1, colour_space=2, rate=10, metadata=(), **options
) -> Path:
    """Encodes `frames` as nearly lossless H.264, and returns `path`."""
    with av.open(str(path), "w") as container:
        container.metadata.update(metadata)
        stream = container.add_stream("libx264", rate=rate, options={"crf": "4", "preset": "ultrafast", **options})
        codec = stream.codec_context
        codec.height, codec.width = frames[0].shape[:2]
        codec.sample_aspect_ratio, codec.colorspace = Fraction(pixel_aspect), colour_space
        if rotation:
            stream.set_display_rotation(rotation)
        for pixels in frames:
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            container.mux(stream.encode(frame.reformat(format="yuv420p", dst_colorspace=colour_space)))
        container.mux(stream.encode())
    return path


def encode_jpeg(pixels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=95)
    return buffer.getvalue()


@contextmanager
def serve_http(
    handle_request: Callable[[BaseHTTPRequestHandler], None], certificate: tuple[Path, Path] | None = None
) -> Iterator[str]:
    """Yields the `host:port` of a server that passes every request to `handle_request`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(OSError):
                handle_request(self)

        do_POST = do_PUT = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def send_response(request: BaseHTTPRequestHandler, status: int, body: bytes = b"", **headers: str) -> None:
    request.send_response(status)
    for name, value in {"Content-Length": str(len(body)), **headers}.items():
        request.send_header(name.replace("_", "-"), value)
    request.end_headers()
    request.wfile.write(body)


def save_images(directory, images, names=None):
    """Writes `images` as 0.png, 1.png and so on, or as `names`, and returns `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    for index, pixels in enumerate(images):
        Image.fromarray(pixels).save(directory / (names[index] if names else f"{index}.png"))
    return directory


def forward_request(request: BaseHTTPRequestHandler, upstream: httpx.Client) -> httpx.Response:
    body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
    headers = {name: request.headers[name] for name in ("Content-Type", "Idempotency-Key") if name in request.headers}
    return upstream.request(request.command, request.path, content=body, headers=headers)
