"""A server that runs for the duration of one command."""

import importlib.util
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from typica_client.errors import TypicaError
from typica_client.polling import poll_until

START_TIMEOUT_SECONDS = 180  # the first import of torch from a cold disk is slow
LISTENING_PATTERN = re.compile(r"listening on (http://[\d.]+:\d+)\D")


@contextmanager
def run_temporary_server() -> Iterator[str]:
    """Yields the URL of a server on a free port, with its data in a directory that is deleted afterwards."""
    if importlib.util.find_spec("typica_service") is None:
        raise TypicaError("only the client is installed here: name a server with --url")
    # The user's settings could point it at a Redis that stores real streams.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TYPICA_")}
    with tempfile.TemporaryDirectory(prefix="typica-") as directory:
        log_path = Path(directory, "log")
        command = [sys.executable, "-m", "typica_service", "serve", "--port", "0", "--data-dir", f"{directory}/data"]
        with log_path.open("wb") as log, subprocess.Popen(command, stdout=log, stderr=log, env=environment) as server:
            try:
                yield _wait_for_url(server, log_path)
            finally:
                server.terminate()


def _wait_for_url(server: subprocess.Popen[bytes], log_path: Path) -> str:
    def read_log() -> str:
        return log_path.read_text(errors="replace")

    poll_until(
        read_log, lambda text: bool(LISTENING_PATTERN.search(text)) or server.poll() is not None, START_TIMEOUT_SECONDS
    )
    if not (match := LISTENING_PATTERN.search(output := read_log())):
        last_line = output.strip().rpartition("\n")[2]
        raise TypicaError(f"the temporary server did not start: {last_line or 'it printed nothing'}")
    return match[1]
