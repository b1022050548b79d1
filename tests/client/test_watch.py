"""`typica watch` as a process, with real cameras, a real server and a real nginx."""

import os
import socket
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from tests.client import street_frames
from tests.client.cameras import PASSWORD, USER, RtspServer, authenticate_request, publish_camera
from tests.client.media import encode_jpeg, forward_request, send_response, serve_http, write_video
from tests.processes import Process, find_free_port, wait_until
from typica_client import Client, Refused, TypicaError
from typica_client.batch_sender import BatchSender
from typica_client.camera_config import read_camera_configs
from typica_client.cli import app
from typica_client.sources import Batch

DAY = street_frames.DAY[:64]
NGINX_CONFIG = """
daemon off; master_process off; pid {directory}/nginx.pid; error_log stderr;
events {{}}
http {{
  access_log off;
  client_body_temp_path {directory}; proxy_temp_path {directory};
  fastcgi_temp_path {directory}; uwsgi_temp_path {directory}; scgi_temp_path {directory};
  server {{ listen 127.0.0.1:{port}; location /typica/ {{ proxy_pass {upstream}/; }} }}
}}
"""


@pytest.fixture
def proxy(find_program, enter_context, server, tmp_path_factory):
    """The server's URL behind nginx, with a path prefix and the default limit of 1 MB on a body."""
    directory, port = tmp_path_factory.mktemp("nginx"), find_free_port()
    (directory / "nginx.conf").write_text(NGINX_CONFIG.format(directory=directory, port=port, upstream=server.url))
    nginx = enter_context(Process([find_program("nginx"), "-e", "stderr", "-c", directory / "nginx.conf"]))

    def is_listening():
        assert nginx.process.poll() is None, nginx.output
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_until(is_listening)
    return f"http://127.0.0.1:{port}/typica"


def start_watch(file, url, **variables):
    return Process([sys.executable, "-m", "typica_client", "watch", file, "--url", url], variables)


def count_images(client):
    return sum(item.image_count for item in client.streams() if item.stream == client.stream)


def test_every_camera_type_runs_alongside_unreachable_cameras(
    find_program, enter_context, server, proxy, stream, unreachable_url, tmp_path
):
    rtsp = enter_context(RtspServer(find_program("mediamtx"), tmp_path))
    enter_context(publish_camera(f"rtsp://{rtsp.address}/live", lambda index: DAY[index % 64]))
    frames = iter(DAY[index % 64] for index in range(10**6))
    http_address = enter_context(
        serve_http(
            lambda request: (
                authenticate_request(request, "Digest") and send_response(request, 200, encode_jpeg(next(frames)))
            )
        )
    )
    (tmp_path / "inbox").mkdir()
    (tmp_path / "cameras.toml").write_text(f"""
        [cameras.{stream}-rtsp]
        url = "rtsp://{USER}:${{CAMERA_PASSWORD}}@{rtsp.address}/live"
        ignore = [[[0, 0], [0.4, 0], [0.4, 0.1]]]
        learn = "off"
        [cameras.{stream}-snapshots]
        url = "http://{USER}:${{CAMERA_PASSWORD}}@{http_address}/snapshot.jpg"
        fps = 4
        learn = "off"
        [cameras.{stream}-directory]
        url = "inbox"
        learn = "off"
        [cameras.{stream}-down]
        url = "{unreachable_url}/live?password=${{CAMERA_PASSWORD}}"
        stale_after = 1
        [cameras.{stream}-unplugged]
        url = "/dev/video{os.getpid() + 1000}"
        fps = 0.001
    """)
    clients = {
        kind: enter_context(Client(server.url, f"{stream}-{kind}"))
        for kind in ("rtsp", "snapshots", "directory", "down", "unplugged")
    }
    with start_watch(tmp_path / "cameras.toml", proxy, CAMERA_PASSWORD=PASSWORD) as watch:
        watch.wait_for_output("-down: cannot reach")
        for index in range(3):
            (tmp_path / f"inbox/{index}.jpg").write_bytes(
                encode_jpeg(DAY[index])[: None if index else 100] + b"\xff\xd9"
            )
        wait_until(
            lambda: count_images(clients["rtsp"]) >= 3 and count_images(clients["snapshots"]) >= 6, interval=0.25
        )
        wait_until(
            lambda: count_images(clients["directory"]) >= 2 and clients["down"].summary().health == "stale",
            interval=0.25,
        )
        assert clients["rtsp"].summary().options.ignore == [[(0, 0), (0.4, 0), (0.4, 0.1)]]
        watch.wait_for_output("-unplugged: cannot open /dev/video")
        assert clients["unplugged"].summary().options.stale_after == 3000
        ids = str([clients[kind].environment().predictions for kind in ("rtsp", "snapshots")])
        clients["snapshots"].erase()
        watch.wait_for_output("-snapshots: the stream was erased")
        watch.stop()
        assert watch.process.returncode == 0
        assert "s3cret" not in watch.output + ids
        assert "Traceback" not in watch.output
        assert watch.output.count(f"-down: cannot reach {unreachable_url}:") == 1
    for client in clients.values():
        client.erase()


def test_files_added_during_a_server_outage_are_sent_once(keyed_server, enter_context, tmp_path):
    server = keyed_server
    (tmp_path / "cameras.toml").write_text('[cameras.line]\nurl = "."')
    watch = enter_context(start_watch(tmp_path / "cameras.toml", server.url, TYPICA_INGEST_KEY="camera-key"))
    client = enter_context(Client(server.url, "line", api_key="key"))
    watch.wait_for_output("line: watching")
    server.stop()
    try:
        for index in range(5):
            (tmp_path / f"{index}.jpg").write_bytes(encode_jpeg(DAY[index]))
        watch.wait_for_output("cannot reach")
    finally:
        server.start()
    wait_until(lambda: count_images(client) >= 5)
    assert count_images(client) == 5

    watch.stop()  # an ingest key cannot read the stream, so only the journal shows what was sent
    (tmp_path / "5.jpg").write_bytes(encode_jpeg(DAY[5]))
    watch.start()
    wait_until(lambda: count_images(client) >= 6)
    assert [prediction.id for prediction in client.environment().predictions] == ["5.jpg"]
    assert count_images(client) == 6


def test_restart_after_a_lost_reply_sends_each_file_once(server, client, enter_context, tmp_path):
    client.configure(learn="off")
    drops_replies = True

    def proxy_request(request):
        response = forward_request(request, server.http)
        if not (drops_replies and request.path.startswith("/batches")):
            send_response(request, response.status_code, response.content)

    def add_files(indices, modified_time):
        for index in indices:
            (tmp_path / f"{index}.jpg").write_bytes(encode_jpeg(DAY[index]))
            os.utime(tmp_path / f"{index}.jpg", (0, modified_time))

    (tmp_path / "cameras.toml").write_text(f'[cameras.{client.stream}]\nurl = "."')
    add_files(range(20), 1.7e9)
    watch = enter_context(start_watch(tmp_path / "cameras.toml", enter_context(serve_http(proxy_request))))
    wait_until(lambda: count_images(client) == 20)
    watch.kill()
    drops_replies = False
    add_files(range(20, 23), 1.7e9)
    add_files(range(23, 25), 1.6e9)
    watch.start()
    watch.wait_for_output("environment 0")
    assert count_images(client) == 25
    assert {prediction.id for prediction in client.environment().predictions} == {f"{n}.jpg" for n in range(20, 25)}


def test_stale_after_is_restored_after_an_erasure(server, client, enter_context, tmp_path):
    (tmp_path / "cameras.toml").write_text(f'[cameras.{client.stream}]\nurl = "."\nfps = 0.001\ntimes = "name"')
    (tmp_path / "20240620T210000Z.jpg").write_bytes(encode_jpeg(DAY[0]))
    enter_context(start_watch(tmp_path / "cameras.toml", server.url)).wait_for_output("environment 0")
    client.erase()
    (tmp_path / "20240620T220000Z.jpg").write_bytes(encode_jpeg(DAY[1]))
    wait_until(lambda: count_images(client) and client.summary().options.stale_after == 3000)


def test_send_splits_batches_to_fit_the_nginx_limit(run_typica, client, proxy, tmp_path):
    client.configure(learn="off")
    assert "Sent 64 images" in run_typica("send", write_video(tmp_path / "v.mp4", DAY), "--url", proxy)
    assert client.environment().predictions[-1].id == "v.mp4@6.300s"
    large = write_video(tmp_path / "large.mp4", DAY[:3].repeat(8, 1).repeat(8, 2))
    assert "frames are sent as JPEG" in run_typica("send", large, "--url", proxy, "--max-side", 1024)
    assert client.status().image_count == 67
    (tmp_path / "huge.jpg").write_bytes(encode_jpeg(DAY[0]) + bytes(2 << 20))
    assert "client_max_body_size" in run_typica("send", tmp_path / "huge.jpg", "--url", proxy, status=1)


@pytest.mark.parametrize("seed", range(20))
def test_sender_keeps_order_and_columns_after_any_refusals(seed):
    rng = np.random.default_rng(seed)
    files = [bytes([index]) * rng.integers(1, 120) for index in range(40)]
    damaged = set(rng.integers(40, size=5).tolist())

    def send_request(batch):
        if sum(map(len, batch.images)) > 100:
            raise Refused(413, "too large")
        for index, file in enumerate(batch.images):
            if file[0] in damaged:
                raise Refused(422, "any words", image=index)

    sender, names = BatchSender(send_request), list(map(str, range(40)))
    parts = [part for part, _ in sender.send_batch(Batch(files, names, names, times=list(range(40))))]
    rows = [row for part in parts for row in zip(part.images, part.ids, part.labels, part.times, strict=True)]
    assert rows == [
        (file, str(file[0]), str(file[0]), file[0]) for file in files if len(file) <= 100 and file[0] not in damaged
    ]
    assert sender.skipped_count == 40 - len(rows)


GATE_CONFIG = '[cameras.gate]\nurl = "rtsp://admin:s3cret@camera/live"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it has no camera"),
        (GATE_CONFIG + "fps = one", "line 3"),
        (GATE_CONFIG + GATE_CONFIG, "line 3"),
        (GATE_CONFIG.replace("cameras", "camera"), "camera is not a key: did you mean `cameras`"),
        (GATE_CONFIG.replace(".gate", ""), "cameras.url is not a camera"),
        (GATE_CONFIG + "fsp = 1", "cameras.gate.fsp is not a key: did you mean `fps`"),
        (GATE_CONFIG + 'fps = "1"', "cameras.gate.fps: Expected `float"),
        (GATE_CONFIG + "fps = 0", "cameras.gate.fps: Expected `float` > 0"),
        (GATE_CONFIG + 'learn = "never"', "cameras.gate.learn: "),
        (GATE_CONFIG + "ignore = [[0, 0], [1, 0], [1, 1]]", r"cameras.gate.ignore\[0\]: Expected `array`"),
        (GATE_CONFIG + "ignore = [[[0, 0], [640, 0], [640, 480]]]", r"ignore\[0\]\[1\]\[0\]: Expected `float` <= 1"),
        (GATE_CONFIG + "false_alarm_rate = 2", "cameras.gate.false_alarm_rate: Expected `float` <= 0.2"),
        (GATE_CONFIG + 'timezone = "Mars"', "cameras.gate.timezone is a time zone"),
        (GATE_CONFIG + 'ca_file = "missing.pem"', "cameras.gate.ca_file: there is no file"),
        ("[cameras.gate]\nfps = 1", "cameras.gate: .*missing required field `url`"),
        (GATE_CONFIG.replace("s3cret", "${NOT_SET_ANYWHERE}"), "cameras.gate.url needs the variable NOT_SET_ANYWHERE"),
        (GATE_CONFIG.replace("rtsp://", ""), "cameras.gate.url is neither a directory nor a URL"),
        ('[cameras.gate]\nurl = "192.0.2.7/live"', "cameras.gate.url is neither a directory nor a URL"),
        (GATE_CONFIG + "ignore = [[[0, 0], [640, 0], [640, 480]]]", "divide pixel coordinates"),
        (GATE_CONFIG.replace("rtsp", "rstp"), "cameras.gate.url has an unknown scheme: did you mean rtsp://"),
        (GATE_CONFIG.replace("rtsp", "RTSP"), "did you mean rtsp://"),
        (GATE_CONFIG.replace("rtsp://", "s3cret://"), "unknown scheme"),
        (GATE_CONFIG.replace("rtsp", " rtsp"), "cameras.gate.url starts or ends with a space"),
        (GATE_CONFIG.replace("live", "live "), "cameras.gate.url starts or ends with a space"),
        (GATE_CONFIG.replace("@camera", "@"), "no valid host and port"),
        (GATE_CONFIG.replace("s3cret", "s3cret/1"), "no valid host and port: percent-encode"),
        ('[cameras.gate]\nurl = "C:\\Users\\images"', "line 2.*Windows path in single quotes"),
        ('[cameras.gate]\nurl = "C:\\new\\frames"', "control character.*Windows path in single quotes"),
        ("[cameras.gate]\nurl = 'C:\\images'", "cameras.gate.url is a Windows path"),
        ("[cameras.gate]\nurl = '\\\\nas\\images'", "cameras.gate.url is a Windows path"),
        ('[cameras.gate]\nurl = "cameras.toml"', "cameras.gate.url is a file"),
    ],
)
def test_invalid_camera_config_is_reported(tmp_path, text, message):
    (tmp_path / "cameras.toml").write_text(text)
    with pytest.raises(TypicaError, match=message) as error:
        read_camera_configs(tmp_path / "cameras.toml")
    assert "s3cret" not in str(error.value)


def test_check_warns_of_a_missing_directory(tmp_path):
    (tmp_path / "cameras.toml").write_text('[cameras.line]\nurl = "inbox"')
    result = CliRunner().invoke(app, ["watch", str(tmp_path / "cameras.toml"), "--check"])
    assert result.exit_code == 0
    assert "does not exist yet" in " ".join(result.output.split())


def test_stream_option_that_the_server_refuses_is_reported(server, stream, enter_context, tmp_path):
    (tmp_path / "cameras.toml").write_text(f'[cameras.{stream}]\nurl = "."\nlambda0 = 2')
    watch = enter_context(start_watch(tmp_path / "cameras.toml", server.url))
    watch.wait_for_output(f"error: cameras.{stream}: .*lambda0")
    assert watch.process.wait(60) == 1


def test_variable_may_contain_any_password_or_a_whole_url(tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "a/b@c#%")
    monkeypatch.setenv("WHOLE", "rtsp://u:p@camera:554/live")
    text = '[cameras."北門"]\r\nurl = "http://u:${SECRET}@camera/?p=${SECRET}"\r\n[cameras.b]\r\nurl = "${WHOLE}"'
    (tmp_path / "cameras.toml").write_text(text, "utf-8-sig")
    assert [
        (item.stream, item.location, item.source_options.fps) for item in read_camera_configs(tmp_path / "cameras.toml")
    ] == [
        ("北門", "http://u:a%2Fb%40c%23%25@camera/?p=a%2Fb%40c%23%25", 1),
        ("b", "rtsp://u:p@camera:554/live", 1),
    ]


def test_documented_camera_config_is_valid(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/cameras.md").read_text()
    (tmp_path / "cameras.toml").write_text(page.split("```toml\n")[1].split("```")[0])
    monkeypatch.setenv("GATE_PASSWORD", "a")
    monkeypatch.setenv("YARD_PASSWORD", "b")
    assert [camera.stream for camera in read_camera_configs(tmp_path / "cameras.toml")] == ["gate", "yard", "line"]
