"""Merges the regions in a camera's TOML table with those that were drawn in the dashboard."""

import hashlib
import logging
from collections.abc import Mapping, Sequence, Set
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec
import tenacity

from typica_client.client import Client
from typica_client.connection import has_status
from typica_client.errors import TypicaError
from typica_client.journal import Journal
from typica_client.stream_options import Polygon, PresetRegion, StreamOptions, Zone

type Region = Polygon | PresetRegion | Zone

REGION_OPTIONS = ("ignore", "zones")
MAX_ATTEMPTS = 5  # while other users change the stream

log = logging.getLogger("typica_client")


def configure_stream(client: Client, options: Mapping[str, Any], state_directory: Path | None) -> None:
    """Sets `options`, but keeps each region of the stream that no earlier call has set.

    A journal in `state_directory` records those that were set, so that one which leaves `options` leaves the stream.
    """
    client.configure(**{name: value for name, value in options.items() if name not in REGION_OPTIONS})
    for name in REGION_OPTIONS:
        if name not in options:
            continue
        regions: list[Region] = getattr(StreamOptions().with_changes({name: options[name]}), name)
        keys = {_compute_key(region) for region in regions}
        with ExitStack() as stack:
            try:
                journal = stack.enter_context(Journal(state_directory, "regions", client.url, client.stream, name))
                journal.record_entries((key, b"") for key in keys)  # first, so that a crash cannot lose them
            except TypicaError as error:
                log.warning("%s, so a region that you remove from `%s` will stay in the stream", error, name)
                _replace_regions(client, name, regions, keys)
            else:
                _replace_regions(client, name, regions, journal.entries.keys())
                journal.remove_entries(journal.entries.keys() - keys)


@tenacity.retry(
    retry=tenacity.retry_if_exception(lambda error: has_status(error, 409)),
    stop=tenacity.stop_after_attempt(MAX_ATTEMPTS),
    reraise=True,
)
def _replace_regions(client: Client, option_name: str, regions: Sequence[Region], replaced_keys: Set[bytes]) -> None:
    summary = client.summary()
    kept = [region for region in getattr(summary.options, option_name) if _compute_key(region) not in replaced_keys]
    client.configure_at_revision(summary.revision, **{option_name: msgspec.to_builtins([*regions, *kept])})
    if kept:
        log.info("`%s` keeps %d of the stream's regions that the file does not list", option_name, len(kept))


def _compute_key(region: Region) -> bytes:
    """A zone is identified by its name, and an ignored region by its value."""
    return hashlib.sha256(msgspec.json.encode(region.name if isinstance(region, Zone) else region)).digest()
