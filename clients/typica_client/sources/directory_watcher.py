"""Watches a directory to which files are added, as by a camera's FTP upload or a line scanner."""

import logging
import os
import struct
import time
import zlib
from collections.abc import Generator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from natsort import natsorted
from PIL import Image

from typica_client.errors import TypicaError
from typica_client.journal import Journal, JournalEntry
from typica_client.request_bodies import decode_path
from typica_client.sources.base import Batch, SourceOptions
from typica_client.sources.capture_times import find_capture_times
from typica_client.sources.frames import JPEG_SIGNATURE, PNG_SIGNATURE, FrameSampler
from typica_client.sources.image_files import IMAGE_SUFFIXES, is_ignored_name

MIN_SCAN_INTERVAL_SECONDS = 0.5
SCAN_INTERVAL_FACTOR = 10  # the interval is at least this multiple of the time that a scan takes
STABLE_SECONDS = 2  # a file whose format has no end marker is complete if it decodes after being unchanged this long
INCOMPLETE_TIMEOUT_SECONDS = 60  # any file unchanged this long is sent: some cameras write data after the end marker
END_MARKERS = {JPEG_SIGNATURE: b"\xff\xd9", PNG_SIGNATURE: b"IEND\xaeB`\x82"}
FORMATS_WITHOUT_END_MARKER = ("TIFF", "BMP", "WEBP", "GIF", "AVIF", "HEIF", "JPEG2000", "PPM", "TGA")
TAIL_BYTES = 4096
JOURNAL_VALUE = struct.Struct("<qqI")  # a file's size, modification time in ns, and CRC-32
INITIALIZED_ENTRY = (b"", b"")  # distinguishes the journal of an empty directory from a new one

log = logging.getLogger("typica_client")


class FileVersion(NamedTuple):
    size: int
    modified_ns: int


class NewFile(NamedTuple):
    data: bytes
    id: str
    capture_time: float | None
    journal_entry: JournalEntry


class DirectoryWatcher:
    """Yields each version of each image file once. `journal` records them by relative path, across restarts."""

    expected_count: int | None = None

    def __init__(self, directory: Path, options: SourceOptions, journal: Journal) -> None:
        self.name = decode_path(directory)
        self.skipped_count = 0
        self._directory = directory
        # A name without a time zone could date a new file hours in the past, which suppresses its notifications.
        self._options = replace(options, times="modified") if options.times == "auto" else options
        self._journal = journal
        self._sampler = FrameSampler(options.fps)
        self._start_time = time.time()
        self._unsent_files: dict[str, tuple[FileVersion, float]] = {}  # with the time since which it is unchanged
        self._logged_messages: set[str] = set()

    def read_batches(self) -> Generator[Batch]:
        outage_message = None
        while True:
            interval = MIN_SCAN_INTERVAL_SECONDS
            try:
                scan_start = time.monotonic()
                files = self._scan_directory()
                interval = max(interval, SCAN_INTERVAL_FACTOR * (time.monotonic() - scan_start))
                if INITIALIZED_ENTRY not in self._journal:
                    self._initialize_journal(files)
                self._log_once(f"watching {self.name}")
                if outage_message:
                    log.info("%s is readable again", self.name)
                outage_message = None
                yield from self._read_files(self._select_complete_files(files))
            except OSError as error:
                if error.strerror != outage_message:
                    log.info("cannot read %s: %s; retrying", self.name, outage_message := error.strerror)
            except TypicaError as error:
                self._log_once(str(error))
            time.sleep(interval)

    def _scan_directory(self) -> dict[str, FileVersion]:
        """Returns the image files by relative path, and removes deleted files from the journal."""
        files, is_exhaustive = {}, True
        stack = [(entry.name, entry) for entry in os.scandir(self._directory)]
        while stack:
            path, entry = stack.pop()
            if is_ignored_name(entry.name):
                continue
            try:
                if entry.is_dir(follow_symlinks=False):
                    stack += [(f"{path}/{child.name}", child) for child in os.scandir(entry)]
                elif entry.name[entry.name.rfind(".") :].lower() in IMAGE_SUFFIXES and entry.is_file():
                    files[path] = FileVersion(entry.stat().st_size, entry.stat().st_mtime_ns)
            except FileNotFoundError:  # removed or renamed during the scan
                pass
            except OSError:
                is_exhaustive = False
        if files and is_exhaustive:  # an empty directory may be a network share that is not mounted
            self._journal.remove_entries(
                self._journal.entries.keys() - {INITIALIZED_ENTRY[0], *map(os.fsencode, files)}
            )
        return files

    def _initialize_journal(self, files: dict[str, FileVersion]) -> None:
        """Without a journal, assumes that the files that were here before the stream's latest batch have been sent.

        It compares ctime, which is a file's arrival: a copy may preserve any modification time.
        """
        last_received = self._options.stream_info.last_received
        cutoff = self._start_time if last_received is None else last_received
        entries = [
            (os.fsencode(path), JOURNAL_VALUE.pack(*version, 0))
            for path, version in files.items()
            if (self._directory / path).stat().st_ctime <= cutoff
        ]
        self._journal.record_entries([*entries, INITIALIZED_ENTRY])
        if entries:
            log.info("%s has no journal yet, so %d earlier files are assumed to be sent", self.name, len(entries))

    def _get_sent_version(self, path: str) -> tuple[FileVersion | None, int | None]:
        """Returns the version and the checksum with which `path` was last sent."""
        if (value := self._journal.entries.get(os.fsencode(path))) is None:
            return None, None
        size, modified_ns, checksum = JOURNAL_VALUE.unpack(value)
        return FileVersion(size, modified_ns), checksum

    def _select_complete_files(self, files: dict[str, FileVersion]) -> dict[str, FileVersion]:
        """Returns those of `files` that are unsent and no longer being written."""
        now, previous = time.monotonic(), self._unsent_files
        self._unsent_files = {
            path: previous[path] if path in previous and previous[path][0] == version else (version, now)
            for path, version in files.items()
            if version.size and self._get_sent_version(path)[0] != version
        }
        return {
            path: version
            for path, (version, unchanged_since) in self._unsent_files.items()
            if _is_complete(self._directory / path, now - unchanged_since)
        }

    def _sort_by_capture_time(self, paths: list[str]) -> list[tuple[str, float | None]]:
        paths = natsorted(paths)
        capture_times = find_capture_times([self._directory / path for path in paths], self._options, self._directory)
        self._log_once(f"{self.name} is dated by {capture_times.description}")
        if capture_times.times is None:
            return [(path, None) for path in paths]
        return sorted(zip(paths, capture_times.times, strict=True), key=lambda pair: pair[1] or 0)

    def _read_files(self, files: dict[str, FileVersion]) -> Generator[Batch]:
        new_files: list[NewFile] = []
        handled_entries: list[JournalEntry] = []  # of `new_files`, and of the files that need not be sent
        sorted_paths = self._sort_by_capture_time(list(files)) if files else []
        for count, (path, capture_time) in enumerate(sorted_paths, 1):
            if data := self._read_version(path, files[path]):
                checksum = zlib.crc32(data)
                handled_entries.append(entry := (os.fsencode(path), JOURNAL_VALUE.pack(*files[path], checksum)))
                is_changed = checksum != self._get_sent_version(path)[1]  # a copy ends by changing only the time
                if is_changed and self._sampler.should_sample(capture_time or time.time()):
                    new_files.append(NewFile(data, decode_path(path), capture_time, entry))
            if count == len(sorted_paths) or self._is_batch_full(new_files):
                if new_files:
                    yield _create_batch(new_files)
                self._journal.record_entries(handled_entries)  # includes files that the server refused as invalid
                new_files, handled_entries = [], []

    def _is_batch_full(self, files: list[NewFile]) -> bool:
        byte_count = sum(len(file.data) for file in files)
        return len(files) == self._options.batch_size or byte_count >= self._options.batch_bytes

    def _read_version(self, path: str, version: FileVersion) -> bytes | None:
        """Returns the file's content, or None if it is unreadable or is no longer `version`."""
        try:
            data, stat = (self._directory / path).read_bytes(), (self._directory / path).stat()
        except OSError as error:
            self._log_once(f"cannot read a file in {self.name}: {error.strerror}")
            return None
        return data if FileVersion(stat.st_size, stat.st_mtime_ns) == version else None

    def _log_once(self, message: str) -> None:
        if message not in self._logged_messages:
            self._logged_messages.add(message)
            log.info("%s", message)


def _create_batch(files: list[NewFile]) -> Batch:
    return Batch(
        [file.data for file in files],
        [file.id for file in files],
        times=[file.capture_time for file in files if file.capture_time is not None] or None,
        journal_entries=[file.journal_entry for file in files],
    )


def _is_complete(path: Path, unchanged_seconds: float) -> bool:
    with suppress(Exception), path.open("rb") as file:  # each codec raises its own exceptions
        head = file.read(8)
        file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
        tail = file.read()
        for signature, marker in END_MARKERS.items():
            if head.startswith(signature):
                return tail.rstrip(b"\0\xff\r\n").endswith(marker) or unchanged_seconds >= INCOMPLETE_TIMEOUT_SECONDS
        if unchanged_seconds >= STABLE_SECONDS and any(tail):  # some writers preallocate the file with zeros
            with Image.open(file, formats=FORMATS_WITHOUT_END_MARKER) as image:
                image.load()
            return True
    return unchanged_seconds >= INCOMPLETE_TIMEOUT_SECONDS  # the read, or the server, then reports the error
