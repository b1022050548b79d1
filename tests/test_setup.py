"""Which Python and which build of torch scripts/setup uses. A stub of pip keeps it from downloading."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()
CPU_INDEX = "https://download.pytorch.org/whl/cpu"


def create_checkout(directory, scripts):
    """Copies the setup files to `directory`, with shell `scripts` by name in `.venv/bin`, and returns the latter."""
    shutil.copytree(ROOT / "scripts", directory / "scripts")
    for name in ("pyproject.toml", "constraints.txt", ".python-version"):
        shutil.copy(ROOT / name, directory)
    bin_directory = directory / ".venv/bin"
    bin_directory.mkdir(parents=True)
    for name, script in ({"pip": ""} | scripts).items():
        (bin_directory / name).write_text(f"#!/bin/sh\n{script}\n")
        (bin_directory / name).chmod(0o755)
    return bin_directory


def test_an_environment_of_an_older_python_is_replaced_once_there_is_a_newer_one(tmp_path):
    old_python = create_checkout(tmp_path, {"python": "exit 1"}) / "python"

    def run_setup(python):
        env = {"PATH": os.defpath, "PYTHON": str(python), "TORCH_INDEX_URL": "", "PIP_NO_INDEX": "1"}
        return subprocess.run([tmp_path / "scripts/setup"], env=env, capture_output=True, text=True)

    assert f"needs Python {PYTHON_VERSION}," in run_setup(old_python).stderr
    assert old_python.read_text().endswith("exit 1\n")
    run_setup(sys.executable)  # stops after creating the environment, since pip has no index
    assert old_python.resolve() == Path(sys.executable).resolve()


def test_a_user_with_only_a_later_python_is_told_what_to_install(tmp_path):
    bin_directory = create_checkout(tmp_path, {"python3": f'exec "{sys.executable}" "$@"'})
    (tmp_path / ".python-version").write_text("3.0\n")
    env = {"PATH": f"{bin_directory}{os.pathsep}{os.defpath}"}
    result = subprocess.run([tmp_path / "scripts/setup"], env=env, capture_output=True, text=True)
    assert result.returncode == 1
    assert f"Found: Python {platform.python_version()}" in result.stderr
    assert "uv python install 3.0\n    PYTHON=$(uv python find --system 3.0) scripts/setup" in result.stderr


@pytest.mark.parametrize(
    ("system", "has_gpu", "index_url", "failing_argument", "expected_indexes"),
    [
        ("Linux", False, None, "nothing", ["--no-index"]),
        ("Linux", False, None, "--no-index", ["--no-index", CPU_INDEX]),
        ("Linux", False, None, "torch", ["--no-index", CPU_INDEX]),
        ("Linux", False, "", "nothing", []),
        ("Linux", True, None, "nothing", []),
        ("Linux", True, "older-cards", "nothing", ["older-cards"]),
        ("Darwin", False, None, "nothing", []),
    ],
)
def test_cuda_is_never_downloaded_without_a_gpu_or_a_warning(
    tmp_path, system, has_gpu, index_url, failing_argument, expected_indexes
):
    python = f'[ "$1" = -c ] || echo "$*" >> calls; case "$*" in *{failing_argument}*) exit 1;; esac'
    bin_directory = create_checkout(
        tmp_path, {"python": python, "uname": f"echo {system}", "nvidia-smi": str(has_gpu).lower()}
    )
    env = {"PATH": f"{bin_directory}{os.pathsep}{os.defpath}", "PYTHON": "python"}
    env |= {} if index_url is None else {"TORCH_INDEX_URL": index_url}
    results = [
        subprocess.run([tmp_path / "scripts/setup"], env=env, capture_output=True, text=True, check=True)
        for _ in range(2)
    ]
    *torch_calls, typica_call = (call.split() for call in (tmp_path / "calls").read_text().splitlines())
    assert [call[-2] for call in torch_calls] == expected_indexes
    assert typica_call[-4:] == ["--constraint", "constraints.txt", "--editable", "."]
    assert ("2.7 GB" in results[0].stderr) == (failing_argument == "torch")
