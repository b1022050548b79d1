"""GET /report, its client method and `typica report`."""

import html
import re
import time
from datetime import UTC, datetime

import numpy as np
import pytest
from typer.testing import CliRunner

from tests.feeds import Feed, draw_images
from tests.models.detection.streams import draw_background, render_frames
from tests.parts import add_crack, add_stain, draw_parts
from tests.processes import wait_until
from typica_client import Client
from typica_client.cli import app

START_TIME = datetime(2024, 6, 1, tzinfo=UTC).timestamp()
INTERVAL, HOUR = 600, 3600


def extract_text(page):
    return " ".join(html.unescape(re.sub(r"<style>.*?</style>|<[^>]*>", " ", page, flags=re.DOTALL)).split())


def read_report(feed, **params):
    return extract_text(feed.request("GET", "/report", params).raise_for_status().text)


def send_archive(feed, indices, blank_indices=(), start_time=START_TIME):
    frames = render_frames(draw_background(0), len(indices), np.random.default_rng(indices[0]), has_people=False)
    frames[np.isin(indices, blank_indices)] = 0
    feed.configure(learn="off").raise_for_status()
    feed.send(frames, 1 if blank_indices else 64, times=start_time + INTERVAL * np.array(indices, float))


def test_a_gap_in_an_archive_is_downtime(feed):
    send_archive(feed, [*range(60), *range(96, 145)])  # 24 hours, without those from 10:00 to 16:00

    text = read_report(feed)
    assert "1 Jun 2024, 00:00 to 2 Jun 2024, 00:00 (UTC)" in text
    assert "75.00% uptime 6 h downtime 1 incident 109 images" in text
    assert "1 Jun 2024, 10:00 No images were received 6 h" in text
    assert "1 Jun 2024, 12:00 No images were received 6 h" in read_report(feed, timezone="Europe/Paris")

    def read_hours(start_hour, end_hour):
        return read_report(feed, start=START_TIME + start_hour * HOUR, end=START_TIME + end_hour * HOUR)

    assert "100% uptime" in read_hours(-5, 10)
    assert "50.00% uptime 2 h downtime" in read_hours(8, 12)
    assert " 0% uptime 2 h downtime 1 incident 0 images" in read_hours(12, 14)
    assert "uptime 3 h 50 min downtime" in read_hours(20, 28)  # past the archive's end
    assert "No images are on record for this period" in read_hours(-5, -1)


def test_a_critical_alert_is_downtime(feed):
    send_archive(feed, range(73), blank_indices=range(48, 60))

    (alert,) = feed.get("/alerts")["alerts"]
    seconds = (datetime.fromisoformat(alert["ended"]) - datetime.fromisoformat(alert["started"])).total_seconds()
    assert seconds == pytest.approx(2 * HOUR, abs=INTERVAL)
    text = read_report(feed)
    assert f"{1 - seconds / (12 * HOUR):.2%} uptime" in text
    assert "1 Jun 2024, 08:00 The feed shows nothing" in text
    assert "needs attention" not in text
    assert "needs attention" in read_report(feed, end=START_TIME + 9 * HOUR)


def test_a_complete_archive_that_goes_stale_has_no_downtime(feed):
    feed.configure(stale_after=1).raise_for_status()
    for indices in (range(40), range(40, 50)):
        send_archive(feed, indices)
        wait_until(lambda: feed.get("/alerts", state="firing")["alerts"])

    assert "The camera worked throughout 100% uptime 0 s downtime 0 incidents" in read_report(feed)


def test_a_live_cameras_report_runs_until_now(feed):
    send_archive(feed, range(40), start_time=time.time() - 40 * INTERVAL + 300)

    assert "100% uptime" in read_report(feed)
    assert "100% uptime" in read_report(feed, end=time.time() + 100 * HOUR)


def test_a_population_is_compared_with_its_reference(feed):
    feed.send(draw_images(0, 128))
    assert "Not compared with a reference" in read_report(feed)

    feed.request("DELETE", f"/streams/{feed.name}")
    reference = feed.post("/environments", draw_images(0, 256)).raise_for_status().json()
    feed.configure(expect=reference["id"]).raise_for_status()
    feed.send(draw_images(0, 128, 1), times=START_TIME + np.arange(128.0))
    feed.send(draw_images(0, 128, 2) // 2, times=START_TIME + HOUR + np.arange(128.0))

    assert "No change detected" in read_report(feed, end=START_TIME + HOUR)
    page = feed.request("GET", "/report", {"start": START_TIME + HOUR}).text
    assert "The images have changed Some of the images are darker" in extract_text(page)
    assert 'src="data:image/jpeg;base64,' in page


def test_a_fleet_has_only_the_keys_streams_and_escapes_their_names(start_server):
    server = start_server("--no-worker", env={"TYPICA_API_KEY": "k" * 32})
    assert server.http.get("/report").status_code == 404
    name = "acme-<script>{{7*7}}"
    send_archive(Feed(server.http, "acme-gate"), [*range(60), *range(96, 145)])
    send_archive(Feed(server.http, name), range(145))
    send_archive(Feed(server.http, "other-yard"), range(40))
    key = server.http.post("/keys", json={"name": "acme", "role": "read", "streams": ["acme-*"]}).json()["key"]

    with Client(server.url, api_key=key) as client:
        page = client.get_report(streams="*")
    text = extract_text(page)
    assert "2 streams 87.50% camera uptime 1 incident" in text
    assert f"acme-gate 75.00% 6 h 1 {name} 100% 0 s 0" in text
    assert "other-yard" not in page
    assert not re.search(r"<script|<link|https?:|url\(", page)

    headers = {"Authorization": f"Bearer {key}"}
    assert server.http.get("/report?stream=other-yard", headers=headers).status_code == 403
    assert server.http.get("/report?streams=other-*", headers=headers).status_code == 404
    assert "other-yard" not in server.http.get("/report", headers=headers).text
    assert "other-yard" in server.http.get("/report").text


@pytest.mark.parametrize(
    "params", [{"timezone": "Europe"}, {"timezone": "../x"}, {"start": 5, "end": 5}, {"streams": "*"}]
)
def test_invalid_parameters_are_refused(feed, params):
    feed.configure(learn="off").raise_for_status()
    assert feed.request("GET", "/report", params).status_code == 422


def test_the_command_writes_a_file_and_reads_times_in_the_reports_zone(server, feed, tmp_path):
    send_archive(feed, range(40))
    path = tmp_path / "june.html"
    arguments = ["--stream", feed.name, "--timezone", "Asia/Tokyo", "--start", "2024-06-01T10:00", "-o", str(path)]

    result = CliRunner().invoke(app, ["report", "--url", server.url, *arguments])

    assert result.exit_code == 0, result.output
    assert "1 Jun 2024, 10:00 to 1 Jun 2024, 15:30 (Asia/Tokyo)" in extract_text(path.read_text("utf-8"))


def test_a_line_has_its_yield_and_its_worst_rejects(feed):
    feed.configure(inspect=True, resolution=168).raise_for_status()
    feed.post("/environments", draw_parts("bracket", 24)).raise_for_status()
    feed.wait_until_trained()
    images = draw_parts("bracket", 8, seed=1)
    images[2], images[5] = add_crack(images[2]), add_stain(images[5])
    ids = np.array([f"<b>SN-{index}" for index in range(8)])
    (reply,) = feed.send(images, ids=ids, times=START_TIME + INTERVAL * np.arange(8.0))
    failed = sorted(
        (item for item in reply["predictions"] if item["verdict"] == "fail"), key=lambda item: -item["score"]
    )
    assert {"<b>SN-2", "<b>SN-5"} <= {item["id"] for item in failed}

    page = feed.request("GET", "/report").raise_for_status().text

    text = extract_text(page)
    assert f"{1 - len(failed) / 8:.1%} of the judged parts passed" in text
    assert f"8 parts {8 - len(failed)} passed {len(failed)} failed 0 not judged" in text
    assert re.findall(r"<b>SN-\d", text) == [item["id"] for item in failed]
    assert page.count('src="data:image/jpeg;base64,') == len(failed)
