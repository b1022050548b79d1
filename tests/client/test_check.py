"""`typica check` and `typica flagged`, after `typica enrol`, against a real server."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest

from tests.client.media import save_images, write_video
from tests.client.street_frames import DAY, NIGHT
from tests.feeds import draw_images
from tests.parts import add_stain
from tests.parts import draw_parts as draw_parts
from typica_client import Client
from typica_client.batch_sender import update_stream_info
from typica_client.commands import check, enrol
from typica_client.commands.spreadsheets import escape_cell
from typica_client.sources import SourceOptions, open_sources


def read_csv_columns(path, *names):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [tuple(row[name] for name in names) for row in csv.DictReader(file)]


def test_training_set_is_enrolled_in_batches_and_files_are_listed_worst_first(
    run_typica, client, tmp_path, monkeypatch
):
    monkeypatch.setattr(enrol, "BATCH_SIZE", 40)
    good = save_images(tmp_path / "good", draw_images(0, 100))
    (good / "damaged.png").write_bytes(b"1234")
    output = run_typica("enrol", good, "--name", "1", "--no-inspect", "--expect")
    assert "Enrolled 100 images in environment 0" in output
    assert "sent 40 of 101 images" in output
    run_typica("enrol", save_images(tmp_path / "other", draw_images(1, 40)), "--name", "=2+2")
    run_typica("enrol", save_images(tmp_path / "more", draw_images(0, 3, seed=1)), "--into", "1")
    assert [(item.name, item.enrolled) for item in client.environments()] == [("1", True), ("=2+2", True)]
    assert (client.summary().options.inspect, client.summary().options.expect) == (False, 0)

    names, report, overlays = ["a é.png", '=HYPERLINK("x"),1.png'], tmp_path / "r.csv", tmp_path / "maps"
    new = save_images(tmp_path / "new", [draw_images(0, 1, seed=2)[0], draw_images(1, 1, seed=2)[0]], names)
    output = run_typica("check", new, "--expect", "1", "--csv", report, "--overlays", overlays, "--fail", status=3)
    assert "Flagged 1 of 2 images" in output
    rows = read_csv_columns(report, "file", "flagged", "verdict")
    assert rows == [(f"'{names[1]}", "1", "fail"), (names[0], "0", "pass")]
    assert [path.name for path in overlays.iterdir()] == [f"{names[1]}.overlay.png"]
    results = json.loads(run_typica("check", new, "--expect", "=2+2", "--json"))
    assert [(result["file"], result["flagged"]) for result in results] == [(names[0], True), (names[1], False)]
    assert "names no environment" in run_typica("check", new, "--expect", "bolt", status=1)
    assert "8" in run_typica("enrol", new, "--name", "too few", status=1)


def draw_population(count, seed, gain=1):
    """Returns smooth random images whose brightness varies widely, sorted by brightness."""
    rng = np.random.default_rng(seed)
    images = rng.uniform(0.4, 1, (count, 4, 4, 3)).repeat(8, 1).repeat(8, 2) + rng.normal(0, 0.03, (count, 32, 32, 3))
    levels = np.sort(np.exp(rng.normal(4.5, 0.3, count)))
    return (gain * images * levels[:, None, None, None]).clip(0, 255).astype(np.uint8)


def test_shifted_set_fails_although_no_image_is_flagged(run_typica, client, tmp_path):
    client.configure(learn="off")
    client.enrol(draw_population(500, seed=0), "reference")
    for name, gain, verdict, status in (("same", 1, "pass", 0), ("darker", 0.7, "fail", 3)):
        images = draw_population(600, seed=1, gain=gain)
        scores = np.array([prediction.score for prediction in client.judge(images).predictions])
        np.save(tmp_path / f"{name}.npy", images[scores < 0.99])
        output = run_typica("check", tmp_path / f"{name}.npy", "--fail", "--limit", 0, status=status)
        assert "Flagged 0 of" in output
        assert re.search(rf"Verdict on the set: {verdict}\. .* atypicality \d", output)


def test_images_pass_only_in_normal_environments(run_typica, client, tmp_path):
    client.configure(learn="off")
    for frames in (DAY, NIGHT):
        for start in range(0, 256, 64):
            client.send(frames[start : start + 64])
    frames = np.concatenate([DAY[-32:], NIGHT[-32:]])
    scores = np.array([prediction.score for prediction in client.judge(frames).predictions])
    np.save(path := tmp_path / "mixed.npy", frames[scores < 0.99])
    for review, verdict, status in (("unreviewed", "unknown", 3), ("fault", "fail", 3), ("normal", "pass", 0)):
        client.mark(1, review)
        run_typica("check", path, "--fail", "--csv", tmp_path / "r.csv", status=status)
        assert set(read_csv_columns(tmp_path / "r.csv", "environment", "verdict")) == {("0", "pass"), ("1", verdict)}


def test_flagged_part_is_listed_and_accepted(run_typica, client, tmp_path):
    good = save_images(tmp_path / "good", draw_parts("bracket", 16))
    assert "training: " in run_typica("enrol", good, "--name", "bracket", "--resolution", 168)
    defective = save_images(tmp_path / "defective", [add_stain(draw_parts("bracket", 1, seed=1)[0])])
    run_typica("send", defective)
    (part,) = client.flagged()
    assert re.search(rf"{part.id} .* 0.png +0 +[\d.]+ +- +0.\d+ 0.\d+", run_typica("flagged", "list"))
    assert client.flagged_picture(part.id).width >= 168
    assert re.search(r"0.png +fail .*Flagged 1 of 1", run_typica("check", defective), re.DOTALL)
    run_typica("flagged", "good", part.id)
    client.wait_until_learned()
    assert "Flagged 0 of 1" in run_typica("check", defective, "--fail")
    client.mark(0, "unreviewed")
    output = run_typica("check", defective, "--expect", "bracket", "--fail", status=3)
    assert re.search(r"0.png +unknown .*Flagged 1 of 1 image \(1 unknown", output, re.DOTALL)


@pytest.mark.parametrize("text", ["=1", "+1", "-1.png", "@a", " =1", "007", "3-4", "1e5", "SEPT2", "TRUE", "'a"])
def test_text_that_a_spreadsheet_would_convert_is_escaped(text):
    assert escape_cell(text) == f"'{text}"


@pytest.mark.parametrize("text", ["007.png", "bracket-2", "/a/b.jpg", "_a.jpg", "北.png", ""])
def test_other_text_is_not_escaped(text):
    assert escape_cell(text) == text


def test_overlay_paths_are_unique_and_inside_their_directory():
    used_paths = set()
    paths = [check._choose_overlay_path(Path("maps"), name, used_paths) for name in ("../a.png", "/a.png", "b/a.png")]
    assert list(map(str, paths)) == ["maps/a.png.overlay.png", "maps/a.png.2.overlay.png", "maps/b/a.png.overlay.png"]


def test_video_is_not_downscaled_below_the_inspection_resolution(keyed_server, enter_context, tmp_path):
    video = write_video(tmp_path / "line.mp4", [np.zeros((160, 2560, 3), np.uint8)])

    def get_frame_shape(api_key):
        options = SourceOptions()
        with Client(keyed_server.url, "wide", api_key=api_key) as client:
            update_stream_info(client, options.stream_info)
        (source,) = open_sources([str(video)], options)
        (batch,) = source.read_batches()
        return batch.images[0].shape[:2]

    assert get_frame_shape("key") == (12, 192)
    enter_context(Client(keyed_server.url, "wide", api_key="key")).configure(inspect=True, resolution=400)
    assert get_frame_shape("key") == (100, 1600)
    assert get_frame_shape("camera-key") == (160, 2560)
