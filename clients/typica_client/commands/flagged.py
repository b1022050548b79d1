"""`typica flagged`."""

from typing import Annotated

import typer

from typica_client.client import DEFAULT_URL, Client
from typica_client.commands.feedback import Label
from typica_client.commands.options import ApiKey, AsJson, Stream, Url
from typica_client.commands.terminal import format_regions, print_json, print_line, print_table

PartId = Annotated[str, typer.Argument(help="The part's id, as `typica flagged list` shows it.")]


def list_flagged_parts(
    url: Url = DEFAULT_URL, stream: Stream = "default", api_key: ApiKey = None, as_json: AsJson = False
) -> None:
    """List the latest flagged parts, newest first."""
    with Client(url, stream, api_key=api_key, retry_for=0) as client:
        parts = client.flagged()
    if as_json:
        print_json(parts)
    else:
        rows = (
            (
                part.id,
                part.time,
                part.image_id,
                part.environment,
                part.score,
                part.defect_type,
                format_regions(part.regions[:1]),
            )
            for part in parts
        )
        print_table(("Id", "Time", "Image", "Environment", "Score", "Defect", "Worst region"), rows)


def accept_part(
    part: PartId,
    url: Url = DEFAULT_URL,
    stream: Stream = "default",
    api_key: ApiKey = None,
) -> None:
    """Accept a flagged part as good, so that similar parts are not flagged."""
    with Client(url, stream, api_key=api_key, retry_for=0) as client:
        client.mark_good(part)
    print_line(f"Part {part} now counts as good.")


def teach_part(
    part: PartId, label: Label, url: Url = DEFAULT_URL, stream: Stream = "default", api_key: ApiKey = None
) -> None:
    """Teach a flagged part as a type of defect."""
    with Client(url, stream, api_key=api_key, retry_for=0) as client:
        client.mark_defective(part, label)
    print_line(f"Part {part} is now taught as {label}.")
