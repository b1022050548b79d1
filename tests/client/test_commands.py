"""The commands against a real server."""

import json
import math
import re
import tempfile
from datetime import UTC, datetime, timedelta

import msgspec
import numpy as np
import psutil
import pytest
from PIL import Image
from typer.testing import CliRunner

from tests.client.media import encode_jpeg, write_video
from tests.client.street_frames import DAY, NIGHT
from tests.processes import wait_until
from typica_client.cli import app
from typica_client.commands import demo
from typica_client.commands.environments import describe_event_cause
from typica_client.replies import Event, Movement

MARKUP = "[bold]dusk[/red]"


@pytest.fixture
def run_typica(run_typica):
    run_typica("stream", "options", "--learn", "off")
    return run_typica


def test_video_is_sent_and_its_change_reviewed(run_typica, client, tmp_path):
    video = write_video(tmp_path / "[red]street.mp4", [*DAY, *NIGHT])
    output = run_typica("send", video)
    assert re.search(r"\[red\]street.mp4@[\d.]+s: environment 1, opened \(.*darker", output)
    assert "Sent 512 images" in output

    assert MARKUP in run_typica("environments", "name", 1, MARKUP)
    run_typica("environments", "mark", 1, "fault")
    assert re.search(rf"{client.stream} +512 +1 {re.escape(MARKUP)} +fault", run_typica("status"))
    assert re.search(r"opened +1 .*darker.*street.mp4@", run_typica("events"))
    assert [event["type"] for event in json.loads(run_typica("events", "--limit", 1, "--json"))] == ["reviewed"]
    assert "merged into 0" in run_typica("environments", "merge", 1, 0)
    run_typica("environments", "unmerge", 1)
    assert [item["merged_into"] for item in json.loads(run_typica("environments", "list", "--json"))] == [None, None]

    (tmp_path / "frame.jpg").write_bytes(encode_jpeg(NIGHT[0]))
    assert "environment 1" in run_typica(
        "explain", tmp_path / "frame.jpg", "--environment", 0, "-o", tmp_path / "heat.png"
    )
    with Image.open(tmp_path / "heat.png") as heat:
        assert heat.size == (128, 96)


def test_send_names_the_opened_environment_when_the_batch_ends_in_another(run_typica, tmp_path):
    np.save(tmp_path / "street.npy", np.concatenate([DAY, NIGHT, DAY[::-1]]))
    output = run_typica("send", tmp_path / "street.npy", "--batch-size", 768)
    changes = re.findall(r"environment (\d), (opened|returned)", output)
    assert changes == [("0", "opened"), ("1", "opened"), ("0", "returned")]


def test_directory_is_sent_without_its_damaged_file(run_typica, client, tmp_path):
    for index in range(12):
        (tmp_path / f"{index}.jpg").write_bytes(encode_jpeg(DAY[index])[: 700 if index == 3 else None])
    (tmp_path / "notes.txt").touch()
    output = run_typica("send", tmp_path)
    assert re.search("skipped 3.jpg: .* is damaged", output)
    assert re.search("Sent 11 images .*, skipped 2", output)
    assert [prediction.id for prediction in client.environment().predictions] == [
        f"{n}.jpg" for n in range(12) if n != 3
    ]
    assert "no image could be read" in run_typica("send", tmp_path / "3.jpg", status=1)


def test_labelled_arrays_train_a_model_that_can_be_pinned(run_typica, client, tmp_path):
    np.savez(tmp_path / "set.npz", x=np.stack([DAY[:40], NIGHT[:40]], 1).reshape(80, 96, 128, 3), y=[0, 1] * 40)
    options = json.loads(run_typica("stream", "options", "--learn", "auto", "--image-size", "6x8", "--json"))
    assert (options["learn"], options["image_size"]) == ("auto", [6, 8])
    run_typica("send", tmp_path / "set.npz", "--images-key", "x", "--labels-key", "y", "--stop-after", 70)
    status = client.wait_until_learned()
    assert status.image_count == 70
    assert client.classify([NIGHT[99], DAY[99]]).labels == ["1", "0"]
    run_typica("pin", status.model_version)
    assert re.search(rf"{status.model_version} .* yes", run_typica("models"))
    run_typica("unpin", status.model_version)
    assert "yes" not in run_typica("models")
    run_typica("samples", 0, "--count", 2, "-o", tmp_path / "samples.png")
    with Image.open(tmp_path / "samples.png") as samples:
        assert samples.size == (16, 6)


def test_archive_keeps_its_capture_times_and_events_are_filtered_by_time(run_typica, client, tmp_path):
    start_time = datetime(2023, 6, 20, 12, tzinfo=UTC)
    for index, frame in enumerate([*DAY[:160], *NIGHT[:160]]):
        (tmp_path / f"{start_time + timedelta(minutes=index):%Y%m%dT%H%M%S}.jpg").write_bytes(encode_jpeg(frame))
    assert "dated by the dates in file names, read as UTC+02:00" in run_typica("send", tmp_path, "--timezone", "+02:00")
    start_time -= timedelta(hours=2)
    assert client.environments()[0].first_seen == start_time
    assert client.summary().last_captured == start_time + timedelta(minutes=319)
    (event,) = json.loads(
        run_typica("events", "--start", "2023-06-20T12:00Z", "--end", "2023-06-22", "--type", "opened", "--json")
    )
    assert event["environment"] == 1
    assert abs(datetime.fromisoformat(event["began"]) - start_time - timedelta(minutes=160)) <= timedelta(minutes=5)
    assert [visit.environment for visit in client.visits(start=start_time, end=start_time + timedelta(days=1))] == [
        0,
        1,
    ]
    assert {
        point.environment for point in client.history(start=start_time, end=start_time + timedelta(minutes=130))
    } == {0}


def test_event_pictures_and_latest_frame_are_downloaded(run_typica, client, tmp_path):
    client.configure(learn="approved", image_size=8)
    for frames in (DAY, NIGHT):
        for start in range(0, 256, 64):
            client.send(frames[start : start + 64])
    run_typica("events", "--type", "opened", "--limit", 1, "--pictures", tmp_path)
    (path,) = tmp_path.iterdir()
    with Image.open(path) as picture:
        before, after = np.array_split(np.asarray(picture), 2, axis=1)
    assert before.mean() > 2 * after.mean()
    last_frame_means = NIGHT[63::64].mean((1, 2, 3))  # the frame is the last of a batch, and may be two seconds old
    assert np.abs(last_frame_means - np.mean(client.frame())).min() < 1


def test_event_cause_includes_movement_and_occlusion_box():
    event = Event(1, "opened", None, None, 1, "1", "moved", [], Movement(-0.08, 0.001, 5.2, 1.0), None, False)
    assert describe_event_cause(event) == "moved (8% left, turned 5°)"
    blocked = msgspec.structs.replace(event, reason="blocked", movement=None, box=(0, 0.25, 0.5, 1))
    assert describe_event_cause(blocked) == "blocked (0% to 50% across, 25% to 100% down)"


def test_ignore_regions_and_levels_are_set_and_cleared(run_typica, client):
    run_typica("stream", "options", "--ignore", "0,0,0.5,0.25", "--ignore", "0,1,1,1,1,0.5", "--levels", "0,4095")
    options = client.summary().options
    assert options.ignore == [[(0, 0), (0.5, 0), (0.5, 0.25), (0, 0.25)], [(0, 1), (1, 1), (1, 0.5)]]
    assert options.levels == (0, 4095)
    run_typica("stream", "options", "--ignore", "none")
    assert client.summary().options.ignore == []


def test_erase_asks_for_confirmation(run_typica, stream):
    run_typica("stream", "erase", stream, input="n\n", status=1)
    assert re.search("learn +off", run_typica("stream", "options"))
    run_typica("stream", "erase", stream, "--yes")
    assert "there is no stream" in run_typica("stream", "options", status=1)


def test_each_error_is_one_line(run_typica, tmp_path, unreachable_url):
    np.save(tmp_path / "one.npy", DAY[0])
    for arguments, reason in {
        ("send", tmp_path / "a\x1b[2Jb"): r"a\x1b[2Jb: no such file",
        ("send", tmp_path / "one.npy"): "--layout HWC",
        ("send", tmp_path / "one.npy", "--url", unreachable_url, "--retry-for", 0): "typica serve",
        ("send", tmp_path, "--timezone", "Mars"): "--timezone is a time zone",
        ("events", "--start", "yesterday"): "--start is a time",
        ("stream", "options", "--ignore", "0,0,1"): "--ignore is a box",
        ("status", "--url", "ftp://x"): "must look like http://",
        ("environments", "mark", 9, "fault"): "no environment 9",
        ("explain", tmp_path / "missing.png"): "No such file",
        ("stream", "options", "--false-alarm-rate", 2): "false_alarm_rate",
    }.items():
        (line,) = [line for line in run_typica(*arguments, status=1).splitlines() if " is dated by " not in line]
        assert line.startswith("error: ")
        assert reason in line


def test_demo_starts_a_temporary_server_and_cleans_up(unreachable_url, monkeypatch, tmp_path_factory):
    temp_directory = tmp_path_factory.mktemp("demo")
    monkeypatch.setattr(demo, "DEFAULT_URL", unreachable_url)
    monkeypatch.setattr(demo, "MODEL_TIMEOUT_SECONDS", math.inf)
    monkeypatch.setattr(tempfile, "tempdir", str(temp_directory))
    children_before = set(psutil.Process().children())
    result = CliRunner().invoke(app, ["demo"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert "drawn" in result.output
    changes = re.findall(r"environment (\d), (opened|returned)", result.output)
    assert changes == [("0", "opened"), ("1", "opened"), ("2", "opened"), ("0", "returned")]
    assert re.search(r"embeds each frame as \d+ numbers", result.output)
    wait_until(lambda: set(psutil.Process().children()) <= children_before)
    assert not list(temp_directory.iterdir())
