"""Assertions, requests and commands that several modules of service tests use."""

import subprocess

from tests.processes import TYPICA, build_environment


def assert_rejected(response, status_code, cause):
    """Asserts that `response` has `status_code`, and that its `detail` contains the text `cause`."""
    assert response.status_code == status_code, response.text
    assert cause in response.json()["detail"]


def get_class_counts(response):
    """Returns the image count by label, from a reply of `/classes` or `/corrections`."""
    return {row["label"]: row["image_count"] for row in response.raise_for_status().json()["classes"]}


def read_data_files(server):
    """Returns the contents of every file in the server's data directory."""
    while True:
        try:
            return [file.read_bytes() for file in server.data_dir.rglob("*") if file.is_file()]
        except FileNotFoundError:  # an AOF rewrite has just ended
            continue


def is_on_disk(server, images):
    """Returns whether any file in the data directory contains the pixels of a sample of `images`."""
    contents = read_data_files(server)
    return any(image.tobytes()[:64] in content for image in images[::16] for content in contents)


def run_typica(*arguments, env=None):
    """Runs a `typica` command until it exits, and returns its CompletedProcess. `env` holds extra variables."""
    command = [*TYPICA, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, env=build_environment(env))


def run_failing_server(*arguments):
    """Asserts that `typica serve` with `arguments` exits with an error, and returns its stderr."""
    result = run_typica("serve", "--port", 0, "--no-worker", *arguments)
    assert result.returncode
    return result.stderr
