"""Installed outside the checkout, Typica does its three jobs. Its dependencies come from the tests' environment."""

import json
import math
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from PIL import Image

from tests.feeds import draw_images
from tests.parts import add_stain, draw_parts
from tests.processes import Process, Server, build_environment
from typica_client import Client, scenes

ROOT = Path(__file__).parents[1]
PACKAGES = ("clients/typica_client", "models/typica_models", "service/typica_service")
PACKAGED_SUFFIXES = {".py", ".typed", ".lua", ".html", ".css", ".js", ".svg", ".LICENSE"}


def build_wheel(project, output_directory):
    """Builds the wheel from the source distribution, which checks that the latter is complete too."""
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", output_directory, project], check=True)
    (wheel,) = output_directory.glob("*.whl")
    return wheel


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build_wheel(ROOT, tmp_path_factory.mktemp("dist"))


def list_wheel_files(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name for name in archive.namelist() if ".dist-info/" not in name}


def test_the_wheels_contain_exactly_the_package_files(wheel, tmp_path):
    sources = {
        path.relative_to((ROOT / package).parent).as_posix()
        for package in PACKAGES
        for path in (ROOT / package).rglob("*")
        if path.suffix in PACKAGED_SUFFIXES
    }
    assert list_wheel_files(wheel) == sources
    assert list_wheel_files(build_wheel(ROOT / "clients", tmp_path)) == {
        name for name in sources if name.startswith("typica_client/")
    }


def save_images(directory, images):
    directory.mkdir()
    for index, pixels in enumerate(images):
        Image.fromarray(pixels).save(directory / f"{index}.png")
    return directory


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_watches_inspects_and_monitors(enter_context, wheel, tmp_path, monkeypatch, source):
    if source == "git" and not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("needs a git checkout")
    site, requirement = tmp_path / "site", wheel if source == "wheel" else f"git+{ROOT.as_uri()}"
    pip = [sys.executable, "-m", "pip", "--quiet", "install", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", site, requirement], check=True)
    monkeypatch.chdir(tmp_path)
    program, env = site / "bin/typica", {"PYTHONPATH": site}
    server = enter_context(Server(tmp_path / "data", env=env, program=[program]))
    env["TYPICA_URL"] = server.url

    def run_typica(*arguments):
        result = subprocess.run([program, *arguments], env=build_environment(env), capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    script_path = site / "typica_service/dashboard/scripts/main.js"
    script_path.write_text("// the installed copy")
    assert server.http.get("/static/scripts/main.js").text == script_path.read_text()

    save_images(tmp_path / "gate", [*scenes.draw("day", 24), *scenes.draw("night", 24)])
    for index in range(48):
        (tmp_path / f"gate/{index}.png").rename(tmp_path / f"gate/20240620T21{index:02}00Z.png")
    (tmp_path / "cameras.toml").write_text('[cameras.gate]\nurl = "gate"\ntimes = "name"\nlearn = "off"')
    with Process([program, "watch", "cameras.toml"], env) as watch:
        watch.wait_for_output(r"gate: environment 1, opened .*darker")

    good_directory, new_parts = (
        save_images(tmp_path / "good", draw_parts("bracket", 16)),
        draw_parts("bracket", 2, seed=1),
    )
    run_typica("enrol", good_directory, "--name", "bracket", "--stream", "line", "--resolution", "168")
    save_images(tmp_path / "new", [new_parts[0], add_stain(new_parts[1])])
    top_row, _ = json.loads(run_typica("check", "new", "--stream", "line", "--json"))
    assert (top_row["file"], top_row["flagged"], bool(top_row["regions"])) == ("1.png", True, True)

    with Client(server.url, "model", retry_for=math.inf) as client:
        client.configure(image_size=8)
        client.send(draw_images(0, 128))
        assert client.embed(draw_images(0, 2)).embeddings.shape[0] == 2
        assert client.judge(draw_images(1, 64)).environment is None
