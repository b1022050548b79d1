"""The directory source of `typica watch`."""

import io
import math
import os
import time
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from tests.client.media import create_flat_frame, encode_jpeg
from typica_client.journal import Journal
from typica_client.sources import SourceOptions, StreamInfo, directory_watcher
from typica_client.sources.directory_watcher import DirectoryWatcher

JPEG = encode_jpeg(create_flat_frame(90))


class ScanFinishedError(Exception):
    pass


@pytest.fixture
def scan_once(monkeypatch):
    """Advances a fake clock by `seconds`, and returns the ids and contents that one scan yields."""
    now = 0.0

    def end_scan(_):
        raise ScanFinishedError

    monkeypatch.setattr(
        directory_watcher, "time", SimpleNamespace(sleep=end_scan, monotonic=lambda: now, time=time.time)
    )

    def run_scan(watcher, seconds=1):
        nonlocal now
        now += seconds
        files = []
        with pytest.raises(ScanFinishedError):
            for batch in watcher.read_batches():
                files += zip(batch.ids, batch.images, strict=True)
        return files

    return run_scan


@pytest.fixture
def start_watcher():
    """Creates a watcher as a new process would: the previous one's journal is closed, and opened again."""
    journals = []

    def create_watcher(directory, last_received=-math.inf):
        if journals:
            journals.pop().close()
        journals.append(Journal(None, "test"))
        return DirectoryWatcher(
            directory, SourceOptions(stream_info=StreamInfo(last_received=last_received)), *journals
        )

    yield create_watcher
    journals.pop().close()


def write_file(path, modified_time=1e9):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(JPEG)
    os.utime(path, (0, modified_time))


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "BMP"])
@pytest.mark.parametrize("is_preallocated", [False, True])
def test_partly_written_file_is_not_read(scan_once, start_watcher, tmp_path, image_format, is_preallocated):
    buffer, path, watcher = io.BytesIO(), tmp_path / f"a.{image_format}", start_watcher(tmp_path)
    pixels = np.random.default_rng(0).integers(256, size=(128, 128, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(buffer, image_format)
    content = buffer.getvalue()
    for byte_count in (0, 100, len(content) // 2):
        path.write_bytes(content[:byte_count].ljust(len(content) if is_preallocated else 0, b"\0"))
        os.utime(path, (0, 1e9 + byte_count))  # two writes can fall within one tick of the file system's clock
        assert scan_once(watcher) + scan_once(watcher, 30) == []
    path.write_bytes(content)
    assert scan_once(watcher) + scan_once(watcher, 3) + scan_once(watcher, 100) == [(path.name, content)]


def test_each_version_of_a_file_is_sent_once(scan_once, start_watcher, tmp_path):
    watcher = start_watcher(tmp_path / "later")
    assert scan_once(watcher) == []
    for name in ("day/latest.jpg", ".hidden.jpg", "next.jpg.part"):
        write_file(tmp_path / "later" / name, 2e9)
    assert scan_once(watcher) == [("day/latest.jpg", JPEG)]
    os.utime(tmp_path / "later/day/latest.jpg", (0, 1e9))
    assert scan_once(watcher) == []
    (tmp_path / "later/day/latest.jpg").write_bytes(content := encode_jpeg(create_flat_frame(10)))
    assert scan_once(watcher) + scan_once(watcher) == [("day/latest.jpg", content)]


@pytest.mark.parametrize("name", ["@eaDir/a.jpg", "#recycle", "@Recently-Snapshot", ".@__thumb", "$RECYCLE.BIN"])
def test_system_directories_are_ignored(scan_once, start_watcher, tmp_path, name):
    write_file(tmp_path / "day" / name / "thumbnail.jpg")
    write_file(tmp_path / "@gate/a.jpg")
    assert scan_once(start_watcher(tmp_path)) == [("@gate/a.jpg", JPEG)]


@pytest.mark.parametrize("seed", range(5))
def test_restarts_neither_skip_nor_repeat_files_of_any_modification_time(scan_once, start_watcher, tmp_path, seed):
    rng = np.random.default_rng(seed)
    assert scan_once(start_watcher(tmp_path)) == []
    for run_index in range(4):
        names = [os.fsdecode(b"%d-%d-\xe9.jpg" % (run_index, index)) for index in range(rng.integers(4))]
        for name in names:
            write_file(tmp_path / name, 1e9 + rng.integers(3))
        files = scan_once(start_watcher(tmp_path, rng.choice([None, time.time()])))
        assert sorted(image_id for image_id, _ in files) == [name.replace("\udce9", "\ufffd") for name in names]


@pytest.mark.parametrize(("arrived_count", "expected"), [(0, "cba"), (2, "a"), (None, "")])
def test_first_start_sends_the_files_that_arrived_after_the_latest_batch(
    scan_once, start_watcher, tmp_path, arrived_count, expected
):
    last_received = None if arrived_count is None else -math.inf
    for index, name in enumerate("cba"):
        write_file(path := tmp_path / f"{name}.jpg", 1e9 + index)
        if index + 1 == arrived_count:
            last_received = path.stat().st_ctime
        while path.stat().st_ctime == last_received and index + 1 > arrived_count:
            write_file(path, 1e9 + index)  # until the file system's clock has ticked
    assert "".join(image_id[0] for image_id, _ in scan_once(start_watcher(tmp_path, last_received))) == expected
