"""The docs' examples run, and their references are complete."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import av
import pytest

from tests.feeds import Feed
from tests.processes import build_environment
from tests.schemas import assert_matches_schema
from typica_client import replies, scenes
from typica_client.stream_options import StreamOptions
from typica_service.domain.settings import Settings

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def read_page(name):
    return (ROOT / name).read_text()


def extract_examples(name, language):
    return re.findall(rf"```{language}\n(.*?)```", read_page(name), re.DOTALL)


def run_example(server, command, directory):
    """Runs `command` in `directory` against `server`, asserts that it succeeds, and returns its stdout."""
    variables = {"TYPICA_URL": server.url, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run(command, cwd=directory, env=build_environment(variables), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_walkthrough_produces_its_events(empty_server, tmp_path):
    with av.open(str(tmp_path / "room.mp4"), "w") as file:
        video = file.add_stream("h264", rate=25, width=scenes.WIDTH, height=scenes.HEIGHT)
        for frame in scenes.draw("day", 400):
            file.mux(video.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        file.mux(video.encode())
    script = "\n".join(extract_examples("docs/walkthrough.md", "sh")).replace("http://127.0.0.1:8000", empty_server.url)
    assert "moved" in run_example(empty_server, ["sh", "-e", "-c", script], tmp_path)
    events = Feed(empty_server.http, "room").events("opened", "returned")
    transitions = [(event["type"], event["environment"]) for event in events]
    assert transitions == [("opened", 0), ("opened", 1), ("returned", 0), ("returned", 1)]


@pytest.mark.parametrize("name", ["README.md", "docs/vector-index.md"])
def test_python_examples_print_the_values_in_their_comments(empty_server, tmp_path, name):
    (code,) = extract_examples(name, "python")
    output = run_example(empty_server, [sys.executable, "-c", code], tmp_path)
    assert output.splitlines() == re.findall(r"print\(.*\)  # (.*)", code)


def test_the_api_page_has_every_route_option_and_event(server):
    text = read_page("docs/api.md")
    paths = server.http.get("/openapi.json").json()["paths"]
    routes = [f"`{method.upper()} {path}" for path in paths for method in paths[path]]
    names = [
        *StreamOptions.__struct_fields__,
        *replies.Training.__struct_fields__,
        *get_args(replies.EventType.__value__),
    ]
    assert [term for term in (*routes, *(f"`{name}`" for name in names)) if term not in text] == []
    assert_matches_schema(json.loads(extract_examples("docs/api.md", "json")[0]), replies.BatchReply)


def test_every_setting_is_documented():
    documented = set(
        re.findall(r"^\| `TYPICA_(\w+)`", read_page("docs/settings.md") + read_page("docs/inputs.md"), re.MULTILINE)
    )
    assert documented == {name.upper() for name in Settings.model_fields}


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_relative_links_and_anchors_resolve(path):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text()):
        target_path = path.parent / target if target else path
        assert target_path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", target_path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]
