"""Live cameras: MJPEG and snapshots over HTTP, and RTSP from a real server."""

import itertools
import logging
import threading
import time
from contextlib import closing

import numpy as np
import pytest

from tests.client.cameras import (
    CREDENTIALS,
    USER,
    RtspServer,
    authenticate_request,
    compute_level,
    create_self_signed_certificate,
    decode_pixels,
    publish_camera,
    send_mjpeg,
    take_frames,
)
from tests.client.media import create_flat_frame, encode_jpeg, open_source, send_response, serve_http, write_video
from tests.processes import wait_until
from typica_client import TypicaError
from typica_client.sources import SourceOptions, cameras, frame_queue, locations
from typica_client.sources.cameras import Camera
from typica_client.sources.live_video import CameraClock


@pytest.fixture(autouse=True)
def shorten_reconnect_delay(caplog, monkeypatch):
    monkeypatch.setattr(cameras, "MIN_RECONNECT_SECONDS", 0.01)
    caplog.set_level(logging.INFO, "typica_client")


def test_camera_reconnects_flushes_partial_batches_and_redacts_its_password(caplog):
    responses = [[], [40] * 5, None, [], [200] * 5]  # an empty response only reveals the feed type

    def handle_request(request):
        levels = responses.pop(0) if responses else None
        send_response(request, 503) if levels is None else send_mjpeg(request, map(create_flat_frame, levels))

    with serve_http(handle_request) as address:
        source = Camera(f"http://admin:s3cret@{address}/s3cret/feed?pwd=s3cret", SourceOptions(flush_after=0.05))
        images, ids, _ = take_frames(source, 10)
    assert list(map(compute_level, images)) == [40] * 5 + [200] * 5
    assert "reconnecting" in caplog.text
    assert source.name == f"http://{address}"
    assert "s3cret" not in caplog.text + "".join(ids)


def test_full_live_queue_drops_its_oldest_frames(monkeypatch):
    monkeypatch.setattr(frame_queue, "MAX_FRAMES", 4)
    queue, first_is_taken = frame_queue.FrameQueue(SourceOptions(batch_size=1), is_live=True), threading.Event()

    def produce_frames():
        for index in range(25):
            queue.put_frame(frame_queue.Frame(create_flat_frame(0), str(index), index))
            first_is_taken.wait()

    with closing(queue.read_batches(produce_frames)) as batches:
        assert next(batches).ids == ["0"]
        first_is_taken.set()
        wait_until(lambda: queue.dropped_count == 20)
        assert [batch.ids for batch in batches] == [["21"], ["22"], ["23"], ["24"]]


def test_read_timeout_grows_for_a_slow_feed(monkeypatch):
    monkeypatch.setattr(cameras, "MIN_READ_TIMEOUT_SECONDS", 0.2)
    with serve_http(
        lambda request: send_mjpeg(request, map(create_flat_frame, range(0, 250, 10)), interval=0.5)
    ) as address:
        source = Camera(f"http://{address}/", SourceOptions(batch_size=1))
        with closing(source.read_batches()) as batches:
            assert wait_until(lambda: compute_level(next(batches).images[0]) >= 30)  # each new connection starts from 0


@pytest.mark.parametrize("scheme", ["Basic", "Digest"])
@pytest.mark.parametrize("content_type", ["image/jpeg", "application/octet-stream", "multipart"])
def test_http_camera_authenticates(scheme, content_type, caplog):
    levels = itertools.cycle(range(0, 250, 10))

    def handle_request(request):
        if not authenticate_request(request, scheme):
            return
        if content_type == "multipart":
            send_mjpeg(request, map(create_flat_frame, levels), interval=0.02)
        else:
            send_response(request, 200, encode_jpeg(create_flat_frame(next(levels))), Content_Type=content_type)

    with serve_http(handle_request) as address:
        start_time = time.time()
        images, _, times = take_frames(
            open_source(f"http://{CREDENTIALS}@{address}/view?channel=1", fps=20, batch_size=2), 4
        )
        with pytest.raises(TypicaError, match=f"^http://{address} answered 401 Unauthorized$"):
            open_source(f"http://{USER}:wrong@{address}/view")
    assert len(set(map(compute_level, images))) > 1
    assert start_time <= times[0] < times[-1] <= time.time()
    assert "dated by this machine's clock" in caplog.text


@pytest.mark.parametrize(("side", "shape"), [(192, (360, 640, 3)), (1024, (576, 1024, 3)), (None, (720, 1280, 3))])
def test_snapshot_is_not_downscaled_below_the_stream_side(side, shape):
    with serve_http(
        lambda request: send_response(request, 200, encode_jpeg(np.zeros((720, 1280, 3), np.uint8)))
    ) as address:
        options = SourceOptions(batch_size=1)
        options.stream_info.side = side
        (image,), _, _ = take_frames(Camera(f"http://{address}/", options), 1)
    assert image.shape == shape


def test_html_response_is_reported_as_a_web_page():
    with (
        serve_http(lambda request: send_response(request, 200, b"<html>", Content_Type="text/html")) as address,
        pytest.raises(TypicaError, match="web page"),
    ):
        open_source(f"http://{address}/")


@pytest.mark.parametrize("scheme", ["rtsp", "http"])
def test_opening_an_unreachable_camera_raises(unreachable_url, scheme):
    address = unreachable_url.removeprefix("http://")
    with pytest.raises(TypicaError, match=f"^cannot [a-z]+ {scheme}://{address}.*Connection refused$"):
        open_source(f"{scheme}://admin:s3cret@{address}/live")


@pytest.mark.parametrize(
    "url_remainder", ["u:s3cret@cam/a", "u:s3cret@s3cret@cam", "u:s3cret/x@cam", "cam/a?p=x@s3cret"]
)
def test_redaction_removes_a_password_in_any_position(url_remainder):
    assert "s3cret" not in locations.redact_location(f"rtsp://{url_remainder}")


@pytest.mark.parametrize("feed_type", ["snapshots", "mjpeg", "recording", "rtsp"])
def test_tls_certificate_is_verified(feed_type, find_program, enter_context, tmp_path, monkeypatch):
    certificate = create_self_signed_certificate(find_program("openssl"), tmp_path)
    recording = write_video(tmp_path / "v.mkv", [create_flat_frame(120)] * 3).read_bytes()
    if feed_type == "rtsp":
        server = enter_context(RtspServer(find_program("mediamtx"), tmp_path, certificate))
        enter_context(publish_camera(f"rtsp://{server.address}/live", lambda _: create_flat_frame(120)))
        server.wait_for_output("is publishing")
        url = f"rtsps://{CREDENTIALS}@{server.tls_address}/live"
    else:
        handle_request = {
            "snapshots": lambda request: send_response(request, 200, encode_jpeg(create_flat_frame(120))),
            "mjpeg": lambda request: send_mjpeg(request, [create_flat_frame(120)] * 5),
            "recording": lambda request: send_response(request, 200, recording),
        }[feed_type]
        url = f"https://{enter_context(serve_http(handle_request, certificate))}/"
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    with pytest.raises(TypicaError, match="--ca-file"):
        open_source(url)
    for tls_options in ({"ca_file": certificate[0]}, {"insecure": True}):
        assert compute_level(take_frames(open_source(url, batch_size=1, **tls_options), 1)[0][0]) == 120
    monkeypatch.setattr(locations.certifi, "where", lambda: certificate[0])  # as if a public authority had signed it
    assert compute_level(take_frames(open_source(url, batch_size=1), 1)[0][0]) == 120


def test_rtsp_camera_is_sampled_and_reconnects_after_a_server_restart(find_program, enter_context, tmp_path, caplog):
    server = enter_context(RtspServer(find_program("mediamtx"), tmp_path))
    source = Camera(f"rtsp://{CREDENTIALS}@{server.address}/live", SourceOptions(batch_size=1, fps=2))
    with closing(source.read_batches()) as batches:
        with publish_camera(
            f"rtsp://{server.address}/live", lambda index: create_flat_frame(index % 20 * 5), key_interval=20
        ):
            indices = [round(decode_pixels(batch.images[0]).mean() / 5) for batch in itertools.islice(batches, 8)]
            server.kill()
        server.start()
        with publish_camera(f"rtsp://{server.address}/live", lambda _: create_flat_frame(180)):
            wait_until(lambda: compute_level(next(batches).images[0]) == 180)
    assert np.median(np.diff(indices) % 20) == pytest.approx(5, abs=1)  # frames, of 10 a second
    assert "has reconnected" in caplog.text
    assert "s3cret" not in caplog.text


def test_camera_clock_is_used_only_within_the_skew_limit():
    now = 1.7e9
    accurate, unset = CameraClock(), CameraClock()
    assert accurate.convert_timestamp(10, now - 12, now) == now - 2
    assert unset.convert_timestamp(10, 86400, now) == now
    assert unset.convert_timestamp(11, 86400, now + 3) == now + 1  # delayed in transit
    assert unset.convert_timestamp(15, 86400, now + 4) == now + 4  # lower latency corrects the offset
    assert unset.convert_timestamp(0, 86400, now + 60) == now + 60  # the timestamps were reset
    assert (accurate.description, "this machine" in unset.description) == ("the camera's clock", True)
