"""Apprise's services against a local HTTP server that answers as they do."""

import json
import logging
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from apprise import Apprise
from apprise.plugins.google_chat import NotifyGoogleChat
from apprise.plugins.pagerduty import PAGERDUTY_API_LOOKUP

from tests.processes import find_free_port
from typica_service.features.alerts.notifications.messages import Message, render_message
from typica_service.features.alerts.notifications.receivers import Receiver

LINK = "https://typica.example.com/my-site/#stream=car_park-2&event=7"
MESSAGE = Message("gate: blocked", "Stream gate: blocked.", ("Reason: blocked.",), LINK, picture=b"\xff\xd8 JPEG")
SUMMARY = replace(MESSAGE, details=tuple(f"change {index}: {'猫x' * 150}" for index in range(10)))
TEAMS_URL = "workflows://127.0.0.1:1/workflow/signature"


class Endpoint(ThreadingHTTPServer):
    """`get_status(path, body)` decides each response. `accepted` holds the (path, body) of those that got a 200."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.get_status, self.accepted = lambda path, body: 200, []


class RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if (status := self.server.get_status(self.path, body)) == 200:
            self.server.accepted.append((self.path, body))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps({"error": f"cannot publish to {self.path}", "code": status * 100 + 14}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def endpoint():
    with Endpoint() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_refused_picture_falls_back_to_text(endpoint):
    endpoint.get_status = lambda path, body: 400 if "filename=" in path else 200  # as ntfy without attachments
    assert Receiver(1, f"ntfy://{endpoint.address}/cameras").send_message(MESSAGE).error is None
    ((_, body),) = endpoint.accepted
    assert json.loads(body)["message"] == MESSAGE.body


def test_a_failing_target_is_retried_without_the_others(endpoint):
    endpoint.get_status = lambda path, body: 403 if b"second" in path.encode() + body else 200
    url = f"ntfy://{endpoint.address}/first/second/third"
    result = Receiver(1, url).send_message(MESSAGE)
    assert (result.error, len(result.failed_targets)) == ("HTTP 403 Forbidden", 1)

    endpoint.get_status = lambda path, body: 200
    assert Receiver(1, url).send_message(MESSAGE, result.accepted_targets).error is None  # as another process would
    assert Receiver(1, url).send_message(MESSAGE, result.failed_targets).error is None
    topics = [path.partition("?")[0] for path, body in endpoint.accepted if body == MESSAGE.picture]
    assert sorted(topics[:2]) == sorted(topics[3:]) == ["/first", "/third"]
    assert topics[2] == "/second"


def test_a_summary_is_shortened_to_the_service_limit_and_keeps_its_link(endpoint, monkeypatch):
    monkeypatch.setitem(PAGERDUTY_API_LOOKUP, "us", f"http://{endpoint.address}")
    assert Receiver(1, "pagerduty://integration@key").send_message(SUMMARY).error is None
    ((_, body),) = endpoint.accepted
    summary = json.loads(body)["payload"]["summary"]
    assert len(summary) <= 1024
    assert summary.endswith(f"{SUMMARY.details[-1]}\n{LINK}")


@pytest.mark.parametrize(
    "url",
    [
        f"discord://{'1' * 18}/{'a' * 64}",
        "ntfy://127.0.0.1:1/topic",
        f"tgram://123456789:{'a' * 35}/123456",
        f"twilio://AC{'a' * 32}:{'b' * 32}@15551230000/15551230001",
        TEAMS_URL,
    ],
)
def test_a_rendered_summary_needs_no_truncation_by_apprise(url):
    service, calls = Apprise.instantiate(f"{url}?overflow=split"), []
    service.send = lambda body, **_: calls.append(body) or True  # nothing is sent
    title, body, body_format = render_message(SUMMARY, service)
    assert Apprise(service).notify(body, title, body_format=body_format)
    assert len(calls) == 1
    assert body.endswith(LINK)


def test_a_body_over_an_undeclared_limit_is_sent_without_its_details(endpoint):
    endpoint.get_status = lambda path, body: 413 if len(body) > 500 else 200
    assert Receiver(1, f"json://{endpoint.address}").send_message(SUMMARY).error is None
    ((_, body),) = endpoint.accepted
    assert json.loads(body)["message"] == f"{SUMMARY.heading}\n{LINK}"


def test_google_chat_gets_the_link_verbatim(endpoint, monkeypatch):
    monkeypatch.setattr(NotifyGoogleChat, "notify_url", f"http://{endpoint.address}/{{workspace}}")
    assert Receiver(1, "gchat://workspace/key/token").send_message(MESSAGE).error is None
    ((_, body),) = endpoint.accepted
    assert json.loads(body)["text"] == f"{MESSAGE.title}\r\n{MESSAGE.body}"


def test_teams_gets_an_unescaped_link_and_escaped_names():
    receiver, calls = Receiver(1, TEAMS_URL), []
    receiver._service.send = lambda body, **_: calls.append(body) or True  # it posts to HTTPS only
    receiver.send_message(replace(MESSAGE, heading="Stream *[a]* car_park.", link=LINK.replace("car", "_car")))
    assert calls == [f"Stream \\*\\[a\\]\\* car_park.\nReason: blocked.\n{LINK.replace('car', '%5Fcar')}"]


def test_errors_hold_no_part_of_the_url(endpoint, monkeypatch, caplog, capfd):
    caplog.set_level("DEBUG")
    monkeypatch.setattr(logging.root, "handlers", [logging.StreamHandler()])  # `caplog` ignores `propagate = False`
    endpoint.get_status = lambda path, body: 403
    closed_address = f"127.0.0.1:{find_free_port()}"
    monkeypatch.setitem(PAGERDUTY_API_LOOKUP, "us", f"http://{closed_address}")
    urls = [f"ntfy://{endpoint.address}/s3cret", f"ntfy://{closed_address}/s3cret", "pagerduty://s3cret@s3cret"]
    errors = [Receiver(1, url).send_message(MESSAGE).error for url in urls]
    assert errors == ["HTTP 403 Forbidden", *["the connection failed or timed out"] * 2]
    assert "s3cret" not in "".join(capfd.readouterr())
