"""The less regular streams that real cameras send: malformed MJPEG, HLS, fragmented MP4, UDP and intra refresh."""

import functools
import io
import itertools
import threading
import time
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from tests.client.cameras import (
    CREDENTIALS,
    INTRA_REFRESH_OPTIONS,
    TEXTURE,
    RtspServer,
    authenticate_request,
    compute_level,
    create_self_signed_certificate,
    find_free_udp_port_pair,
    publish_camera,
    publish_in_real_time,
    render_textured_frame,
    take_frames,
)
from tests.client.media import create_flat_frame, encode_jpeg, open_source, send_response, serve_http, write_video
from tests.processes import find_free_port
from typica_client import TypicaError
from typica_client.sources import SourceOptions, key_frames, live_video, mjpeg
from typica_client.sources.cameras import Camera

MJPEG_PARTS = {
    "trailing boundary": b"Content-Type: image/jpeg\r\nContent-Length: LENGTH\r\n\r\nDATA\r\n--frame\r\n",
    "image/jpg": b"--frame\r\nContent-Type: image/jpg\r\nContent-Length: LENGTH\r\n\r\nDATA\r\n",
    "no part type": b"--frame\r\nContent-Length: LENGTH\r\n\r\nDATA\r\n",
    "bare LF": b"--frame\nContent-Type: image/jpeg\n\nDATA\n",
    "wrong boundary and length": b"--other\r\nContent-Type: image/jpeg\r\nContent-Length: 7\r\n\r\nDATA",
}
FRAGMENTED_MP4_OPTIONS = {"movflags": "frag_keyframe+empty_moov+default_base_moof"}


@pytest.mark.parametrize("part_name", list(MJPEG_PARTS))
def test_malformed_mjpeg_is_read_without_waiting_for_the_next_part(part_name):
    is_finished = threading.Event()

    def handle_request(request):
        request.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace;boundary=frame\r\n\r\n")
        for level in (40, 80, 120):
            data = encode_jpeg(create_flat_frame(level))
            request.wfile.write(MJPEG_PARTS[part_name].replace(b"LENGTH", b"%d" % len(data)).replace(b"DATA", data))
        is_finished.wait()

    with serve_http(handle_request) as address:
        try:
            images, _, _ = take_frames(open_source(f"http://{address}/", batch_size=1), 3)
        finally:
            is_finished.set()
    assert list(map(compute_level, images)) == [40, 80, 120]


@pytest.mark.parametrize("seed", range(20))
def test_jpeg_files_are_split_at_any_chunk_boundary(seed):
    rng, files = np.random.default_rng(seed), []
    thumbnail = b"Exif\0\0" + encode_jpeg(create_flat_frame(0))
    for options in ({}, {"exif": thumbnail}, {"progressive": True}, {"restart_marker_blocks": 1}):
        buffer = io.BytesIO()
        Image.fromarray(rng.integers(0, 255, (32, 48, 3), np.uint8)).save(buffer, "JPEG", **options)
        files.append(buffer.getvalue())
    stream = b"\r\n--frame\r\n\r\n".join([files[0][-300:], *files[:2], files[0][:-300], *files[2:]])
    chunks = map(bytes, itertools.batched(stream, 1 + seed**2, strict=False))
    assert list(mjpeg.split_jpeg_files(chunks, "camera")) == files


def test_mjpeg_without_images_is_reported(monkeypatch):
    monkeypatch.setattr(mjpeg, "MAX_BATCH_BYTES", 1 << 20)
    with pytest.raises(TypicaError, match="1 MiB without a complete JPEG"):
        list(mjpeg.split_jpeg_files(itertools.repeat(b"text" * 4096), "camera"))


@pytest.mark.parametrize(
    ("camera_fps", "fps", "expected_count"), [(25, 1, 100), (1, 1, 100), (0.5, 1, 50), (2, None, 200)]
)
def test_arrival_sampler_keeps_the_rate_under_jitter(camera_fps, fps, expected_count):
    times = np.arange(0, 100, 1 / camera_fps)
    times = np.sort(times + np.random.default_rng(0).uniform(-0.1, 0.1, len(times)))
    assert sum(map(mjpeg.ArrivalSampler(fps).should_sample, times)) == pytest.approx(expected_count, abs=1)


@pytest.fixture
def certificate(find_program, tmp_path):
    return create_self_signed_certificate(find_program("openssl"), tmp_path)


@pytest.mark.parametrize("variant", ["mpegts", "lowLatency"])
def test_live_hls_is_read_over_https(find_program, enter_context, tmp_path, certificate, variant):
    address = f"127.0.0.1:{find_free_port()}"
    settings = {"hls": True, "hlsAddress": address, "hlsVariant": variant, "hlsAlwaysRemux": True}
    settings |= {"hlsEncryption": True, "hlsServerCert": str(certificate[0]), "hlsServerKey": str(certificate[1])}
    server = enter_context(RtspServer(find_program("mediamtx"), tmp_path, **settings))
    enter_context(publish_camera(f"rtsp://{server.address}/live", lambda _: create_flat_frame(120)))
    server.wait_for_output("is converting into HLS")
    url = f"https://{CREDENTIALS}@{address}/live/index.m3u8"
    with pytest.raises(TypicaError, match="--ca-file"):
        open_source(url)
    source = open_source(url, batch_size=1, ca_file=certificate[0])
    assert isinstance(source, Camera)
    assert set(map(compute_level, take_frames(source, 40)[0])) == {120}


def write_playlist(directory, **options):
    """Writes 3 seconds of video as a finished HLS playlist, index.m3u8."""
    source = write_video(directory / "v.mp4", [create_flat_frame(8 * index) for index in range(30)], g="10")
    options = {"hls_time": "1", "hls_playlist_type": "vod", **options}
    with av.open(source) as video, av.open(directory / "index.m3u8", "w", container_options=options) as output:
        stream = output.add_stream_from_template(video.streams.video[0])
        for packet in video.demux():
            if packet.size:
                packet.stream = stream
                output.mux(packet)


def send_file(directory, request):
    path = directory / request.path.rpartition("/")[2]
    if not path.is_file():
        send_response(request, 404)
    elif byte_range := request.headers.get("Range"):
        start, end = map(int, byte_range.removeprefix("bytes=").split("-"))
        send_response(request, 206, path.read_bytes()[start : end + 1])
    else:
        send_response(request, 200, path.read_bytes())


def read_levels(source):
    return [round(image.mean() / 8) for batch in source.read_batches() for image in batch.images]


@pytest.mark.parametrize("options", [{}, {"hls_flags": "single_file"}, {"hls_segment_type": "fmp4"}])
def test_finished_playlist_is_a_recording(tmp_path, certificate, options):
    write_playlist(tmp_path, **options)

    def handle_request(request):
        if request.path == "/start":
            send_response(request, 302, Location="/video/index.m3u8")
        elif not request.path.startswith("/video/"):
            send_response(request, 404)
        else:
            send_file(tmp_path, request)

    with serve_http(handle_request, certificate) as address:
        assert read_levels(open_source(f"https://{address}/start", insecure=True)) == list(range(30))


def test_segment_on_another_server_gets_no_credentials(enter_context, tmp_path, certificate):
    write_playlist(tmp_path)
    authorizations = []

    def handle_segment_request(request):
        authorizations.append(request.headers.get("Authorization"))
        send_file(tmp_path, request)

    other_address, playlist = enter_context(serve_http(handle_segment_request, certificate)), tmp_path / "index.m3u8"
    playlist.write_text(playlist.read_text().replace("index1.ts", f"https://{other_address}/index1.ts"))
    address = enter_context(
        serve_http(lambda request: authenticate_request(request, "Basic") and send_file(tmp_path, request), certificate)
    )
    source = open_source(f"https://{CREDENTIALS}@{address}/index.m3u8", ca_file=certificate[0])
    assert read_levels(source) == list(range(30))
    assert set(authorizations) == {None}


@pytest.mark.parametrize(
    ("replacement", "message"),
    [
        ("missing.ts", "answered 404"),
        ('index2.ts\n#EXT-X-KEY:METHOD=AES-128,URI="v.mp4"\n#EXTINF:1,\nindex2.ts', "encrypted"),
    ],
)
def test_unreadable_segment_is_reported(tmp_path, certificate, replacement, message):
    write_playlist(tmp_path)
    playlist = tmp_path / "index.m3u8"
    playlist.write_text(playlist.read_text().replace("index2.ts", replacement))
    with (
        serve_http(functools.partial(send_file, tmp_path), certificate) as address,
        pytest.raises(TypicaError, match=message),
    ):
        read_levels(open_source(f"https://{address}/index.m3u8", insecure=True))


def send_fragmented_mp4(request, indices, interval):
    """Sends a frame for each of `indices`, `interval` seconds apart, in a chunked response. It plays at 10 fps."""

    def write_chunk(data):
        request.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    request.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: video/mp4\r\nTransfer-Encoding: chunked\r\n\r\n")
    buffer, sent_count = io.BytesIO(), 0
    with av.open(buffer, "w", "mp4", container_options=FRAGMENTED_MP4_OPTIONS) as output:
        options = {"preset": "ultrafast", "tune": "zerolatency", "g": "5", "crf": "4"}
        stream = output.add_stream("libx264", 10, options, width=48, height=32)
        for index in indices:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(create_flat_frame(index % 30 * 8), "rgb24")))
            if data := buffer.getvalue()[sent_count:]:
                write_chunk(data)
                sent_count += len(data)
            time.sleep(interval)
    write_chunk(buffer.getvalue()[sent_count:])
    write_chunk(b"")


def test_live_fragmented_mp4_is_a_camera(monkeypatch):
    monkeypatch.setattr(live_video, "PROBE_SECONDS", 0.5)
    with serve_http(lambda request: send_fragmented_mp4(request, itertools.count(), 0.1)) as address:
        source = open_source(f"http://{address}/live.mp4", batch_size=1)
        assert isinstance(source, Camera)
        assert [round(image.mean() / 8) for image in take_frames(source, 12)[0]] == list(range(12))


@pytest.mark.parametrize("frame_count", [30, 300])
def test_finite_fragmented_mp4_without_a_length_is_a_recording(monkeypatch, frame_count):
    monkeypatch.setattr(live_video, "PROBE_SECONDS", 8)
    with serve_http(lambda request: send_fragmented_mp4(request, range(frame_count), 0)) as address:
        source = open_source(f"http://{address}/export.mp4")
        assert not isinstance(source, Camera)
        assert read_levels(source) == [index % 30 for index in range(frame_count)]


def test_rtsp_falls_back_to_udp(find_program, enter_context, tmp_path):
    port = find_free_udp_port_pair()
    settings = {"rtspTransports": ["udp"], "rtpAddress": f"127.0.0.1:{port}", "rtcpAddress": f"127.0.0.1:{port + 1}"}
    server = enter_context(RtspServer(find_program("mediamtx"), tmp_path, **settings))
    enter_context(publish_camera(f"rtsp://{server.address}/live", lambda _: create_flat_frame(120), transport="udp"))
    server.wait_for_output("is publishing")
    (image,), _, _ = take_frames(open_source(f"rtsp://{CREDENTIALS}@{server.address}/live", batch_size=1), 1)
    assert compute_level(image) == 120


def test_h265_with_intra_refresh_is_read_over_rtsp(find_program, enter_context, tmp_path, monkeypatch):
    monkeypatch.setattr(key_frames, "INTRA_REFRESH_SECONDS", 2)  # 40 frames, which are two cycles
    is_past_key_frame = threading.Event()

    def encode_packets(output):
        stream = output.add_stream("libx265", 20, INTRA_REFRESH_OPTIONS["libx265"], width=256, height=64)
        for index in itertools.count():
            frame = av.VideoFrame.from_ndarray(render_textured_frame(index), "rgb24")
            frame.pts, frame.time_base = index, Fraction(1, 20)
            yield from stream.encode(frame)
            if index == 10:
                is_past_key_frame.set()

    server = enter_context(RtspServer(find_program("mediamtx"), tmp_path))
    enter_context(publish_in_real_time(f"rtsp://{server.address}/live", 20, encode_packets))
    is_past_key_frame.wait()
    source = Camera(f"rtsp://{CREDENTIALS}@{server.address}/live", SourceOptions(batch_size=1, fps=4, max_side=256))
    for image in take_frames(source, 3)[0]:
        assert np.abs(image[16:].astype(int) - TEXTURE[16:]).mean() < 5
    server.wait_for_output("is reading .* with TCP")
