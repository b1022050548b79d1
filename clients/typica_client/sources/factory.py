"""Creates the right kind of source for each command-line argument."""

from collections.abc import Sequence
from datetime import datetime
from itertools import groupby
from pathlib import Path

from typica_client.errors import TypicaError
from typica_client.request_bodies import decode_path
from typica_client.sources.arrays import ArrayFile
from typica_client.sources.base import Source, SourceOptions
from typica_client.sources.cameras import Camera, detect_recording_type
from typica_client.sources.date_parsing import parse_name_dates
from typica_client.sources.image_files import ImageFiles, is_image_file
from typica_client.sources.locations import is_device, open_video
from typica_client.sources.videos import Playlist, Video

ARRAY_SUFFIXES = (".npy", ".npz")


def open_sources(locations: Sequence[str], options: SourceOptions) -> list[Source]:
    """Validates every location before any is sent. Consecutive image files, as from `*.jpg`, are one source."""
    sources: list[Source] = []
    playlist = Playlist()
    for are_images, items in groupby(locations, lambda item: is_image_file(Path(item)) and "://" not in item):
        group = list(items)
        if are_images:
            sources.append(ImageFiles([Path(location) for location in group], options))
        else:
            name_dates = _parse_video_name_dates(group, options)
            sources.extend(_open_source(location, options, playlist, name_dates.get(location)) for location in group)
    return sources


def _parse_video_name_dates(locations: list[str], options: SourceOptions) -> dict[str, datetime | None]:
    if options.times not in ("auto", "name") or options.recorded_at is not None:
        return {}
    files = [location for location in locations if "://" not in location and Path(location).is_file()]
    videos = [file for file in files if not file.lower().endswith(ARRAY_SUFFIXES)]
    return dict(zip(videos, parse_name_dates(list(map(decode_path, videos)), options.date_order, 1), strict=True))


def _open_source(location: str, options: SourceOptions, playlist: Playlist, name_date: datetime | None) -> Source:
    if "://" in location:
        feed_type = detect_recording_type(location, options)
        return Video(location, options, playlist, None, feed_type) if feed_type else Camera(location, options)
    path = Path(location)
    if not path.exists():
        if "@" in location:  # it may be a camera's address with a password, which must not be printed
            raise TypicaError("a source is neither a file, a directory nor a URL such as rtsp://HOST/PATH")
        raise TypicaError(f"{path}: no such file or directory")
    if path.is_dir():
        return ImageFiles.from_directory(path, options)
    if is_device(path):
        open_video(path, options).close()
        return Camera(path, options)
    if path.suffix.lower() in ARRAY_SUFFIXES:
        return ArrayFile(path, options)
    return Video(path, options, playlist, name_date)
