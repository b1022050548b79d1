"""Partial writes, corrupt append-only files and a full disk, under a real server."""

import os
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.feeds import Feed, draw_images
from tests.processes import TYPICA, Server, wait_until
from tests.service.helpers import is_on_disk, run_typica
from typica_service.domain.errors import FatalError
from typica_service.storage.embedded import aof_repair

MULTI_COMMAND = b"*1\r\n$5\r\nMULTI\r\n"
SET_COMMAND = b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$6\r\npixels\r\n"
COMMIT = MULTI_COMMAND + SET_COMMAND + aof_repair.END_OF_COMMIT


def find_last_aof(directory):
    return max(directory.glob("redis/appendonlydir/*.incr.aof"), key=lambda file: int(file.name.split(".")[2]))


def write_aof_files(tmp_path, *contents):
    aof_directory = tmp_path / "redis" / "appendonlydir"
    aof_directory.mkdir(parents=True, exist_ok=True)
    files = [aof_directory / f"appendonly.aof.{number}.incr.aof" for number in range(1, len(contents) + 1)]
    lines = [f"file {file.name} seq {number} type i\n" for number, file in enumerate(files, 1)]
    (aof_directory / "appendonly.aof.manifest").write_text("".join(lines))
    for file, content in zip(files, contents, strict=True):
        file.write_bytes(content)
    return files


@pytest.mark.parametrize("padding", [bytes(4096), np.random.default_rng(0).bytes(64)], ids=["zeros", "garbage"])
def test_a_partial_write_of_any_length_is_truncated_and_copied(tmp_path, padding):
    for partial_write in [COMMIT[:length] for length in range(0, len(COMMIT), 3)] + [SET_COMMAND[:-4]]:
        (file,) = write_aof_files(tmp_path, COMMIT * 2 + partial_write + padding)
        aof_repair.truncate_partial_write(tmp_path, full_check=False)
        assert file.read_bytes() == COMMIT * 2
        assert max(tmp_path.glob("redis/torn-*")).read_bytes() == partial_write + padding


def test_corruption_before_a_later_file_requires_a_repair(tmp_path):
    files = write_aof_files(tmp_path, COMMIT + bytes(9), COMMIT)
    with pytest.raises(FatalError, match="typica repair"):
        aof_repair.truncate_partial_write(tmp_path, full_check=False)
    aof_repair.truncate_at_corruption(tmp_path)
    assert [file.read_bytes() for file in files] == [COMMIT, b""]


def test_a_partial_write_loses_nothing_and_the_printed_command_repairs_corruption(start_server, tmp_path):
    server = start_server("--no-worker", data_dir=tmp_path / "my data")
    feed = Feed(server.http)
    feed.send(draw_images(0, 64))
    server.stop()
    file = find_last_aof(server.data_dir)
    with file.open("ab") as data:
        data.write(MULTI_COMMAND + SET_COMMAND[:-5] + bytes(4096))
    valid_size = file.stat().st_size - len(MULTI_COMMAND + SET_COMMAND[:-5]) - 4096

    server.start()
    assert feed.get("/status")["image_count"] == 64
    (copy_path,) = server.data_dir.glob("redis/torn-*")
    assert str(copy_path) in server.output
    feed.send(draw_images(0, 128))
    server.stop()

    with file.open("r+b") as data:
        data.seek(valid_size)
        data.write(bytes(64))
    corrupt_content = file.read_bytes()
    result = run_typica("serve", "--no-worker", "--port", 0, "--data-dir", server.data_dir)
    assert result.returncode == FatalError.exit_code
    assert file.read_bytes() == corrupt_content
    _, *repair_arguments = shlex.split(result.stderr.rpartition("with: ")[2])
    assert "Discarded" in run_typica(*repair_arguments).stdout

    os.utime(copy_path, (0, 0))
    server.start()
    assert feed.get("/status")["image_count"] == 64
    assert feed.send(draw_images(0, 4))[0]["count"] == 4
    assert not copy_path.exists()
    assert "in use" in run_typica(*repair_arguments).stderr


def test_erasure_and_learn_off_delete_the_copies_of_damaged_files(start_server):
    server = start_server("--no-worker")
    pixels = draw_images(0, 256)
    Feed(server.http, "erased").send(pixels)
    server.stop()
    with find_last_aof(server.data_dir).open("ab") as file:
        file.write(MULTI_COMMAND + b"*3\r\n$5\r\nRPUSH\r\n$1\r\nk\r\n$999999\r\n" + pixels.tobytes() + bytes(64))
    server.start()
    assert list(server.data_dir.glob("redis/torn-*"))
    assert server.http.delete("/streams/erased").status_code == 204
    assert not is_on_disk(server, pixels)

    pixels = draw_images(1, 256)
    Feed(server.http, "private").send(pixels)
    server.stop()
    aof_file = find_last_aof(server.data_dir)
    content = aof_file.read_bytes()
    offset = content.rindex(MULTI_COMMAND, 0, content.index(pixels[-1].tobytes()[:64]))  # the last batch's commit
    aof_file.write_bytes(content[:offset] + bytes(8) + content[offset + 8 :])
    assert "Discarded" in run_typica("repair", "--data-dir", server.data_dir).stdout
    server.start()
    assert any(pixels[-1].tobytes()[:64] in file.read_bytes() for file in server.data_dir.glob("redis/damaged-*/*"))
    Feed(server.http, "private", learn="off")
    assert not is_on_disk(server, pixels)


def test_a_full_disk_is_reported_and_the_server_recovers(enter_context, tmp_path):
    tmpfs_wrapper = ["unshare", "-Urm", "sh", "-c", 'mount -t tmpfs -o size=16m disk "$0" && exec "$@"', str(tmp_path)]
    if subprocess.run(["env", *tmpfs_wrapper, "true"], capture_output=True).returncode:
        pytest.skip("this system does not allow an unprivileged tmpfs mount")
    server = enter_context(Server(tmp_path / "data", "--no-worker", program=[*tmpfs_wrapper, *TYPICA]))
    feed = Feed(server.http)
    feed.send(draw_images(0, 8))
    filler = Path(f"/proc/{server.process.pid}/root{tmp_path}/filler")
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(17 << 20))

    result = feed.post("/batches", draw_images(0, 64))
    assert result.status_code == 503
    assert "disk that holds the data directory is full" in result.json()["detail"]
    server.wait_for_output("disk that holds the data directory is full")

    filler.unlink()
    wait_until(lambda: feed.post("/batches", draw_images(0, 64), key="k").is_success)
    assert feed.get("/status")["image_count"] == 72
