"""Validates the `url` of a camera in a camera file. An error never quotes it, since it may contain a password."""

import difflib
import os
import re
from pathlib import Path
from urllib.parse import quote, urlsplit

from typica_client.errors import TypicaError
from typica_client.sources.locations import is_device

CAMERA_SCHEMES = ("rtsp", "rtsps", "http", "https", "rtmp", "rtmps")
OTHER_SCHEMES = ("rtmpt", "rtmpts", "rtp", "srtp", "udp", "tcp", "tls", "mmsh", "mmst", "unix")  # FFmpeg reads these
VARIABLE_PATTERN = re.compile(r"\$\{(\w+)\}")
SCHEMELESS_URL_PATTERN = re.compile(r"[@:?]|^\d+(\.\d+){3}")
WINDOWS_PATH_PATTERN = re.compile(r"[A-Za-z]:[\\/]|\\")
BACKSLASH_HINT = r"a backslash in double quotes starts an escape, so put a Windows path in single quotes: 'C:\images'"


def is_camera_location(location: str) -> bool:
    """Whether `location` is a URL or a device, and not a directory."""
    return "://" in location or is_device(Path(location))


def resolve_location(url: str, key_name: str, base_directory: Path) -> str:
    """Returns `url` with its variables expanded. A relative path is resolved against `base_directory`."""
    if re.search(r"[\x00-\x1f]", url):
        raise TypicaError(f"{key_name} contains a control character: {BACKSLASH_HINT}")
    location = _expand_variables(url, key_name)
    if location != location.strip():
        raise TypicaError(f"{key_name} starts or ends with a space")
    if "://" in location:
        _validate_url(location, key_name)
    if is_camera_location(location):
        return location
    path = base_directory / Path(location).expanduser()
    if path.is_file():
        raise TypicaError(f"{key_name} is a file, which is for `typica send`")
    if WINDOWS_PATH_PATTERN.match(location):
        if os.name != "nt":
            raise TypicaError(f"{key_name} is a Windows path: mount it on this machine, and give the mount point")
    elif SCHEMELESS_URL_PATTERN.search(location) and not path.is_dir():
        raise TypicaError(f"{key_name} is neither a directory nor a URL such as rtsp://HOST/PATH")
    return str(path)


def _validate_url(url: str, key_name: str) -> None:
    scheme = url.partition("://")[0]
    if scheme in OTHER_SCHEMES:
        return
    if scheme not in CAMERA_SCHEMES:
        matches = difflib.get_close_matches(scheme.lower(), CAMERA_SCHEMES, 1)
        hint = f"did you mean {matches[0]}://?" if matches else f"use one of {', '.join(CAMERA_SCHEMES)}"
        raise TypicaError(f"{key_name} has an unknown scheme: {hint}")
    try:
        parts = urlsplit(url)
        is_valid = bool(parts.hostname) and " " not in str(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise TypicaError(f"{key_name} has no valid host and port: percent-encode any / ? or # in its password")


def _expand_variables(url: str, key_name: str) -> str:
    """Substitutes each ${VARIABLE}. In credentials or a query it is percent-encoded, so it may contain anything."""

    def get_replacement(match: re.Match[str]) -> str:
        if not (value := os.environ.get(match[1])):
            raise TypicaError(f"{key_name} needs the variable {match[1]}, which is not set")
        prefix, suffix = url[: match.start()], url[match.end() :]
        needs_encoding = "://" in prefix and ("@" in suffix.partition("/")[0] or "?" in prefix)
        return quote(value, safe="") if needs_encoding else value

    return VARIABLE_PATTERN.sub(get_replacement, url)
