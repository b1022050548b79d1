"""`typica objects`."""

from typing import Annotated

import typer

from typica_client.client import DEFAULT_URL, Client
from typica_client.commands.options import ApiKey, AsJson, Stream, Url, create_option
from typica_client.commands.terminal import print_json, print_line, print_table
from typica_client.errors import TypicaError


def list_objects(
    url: Url = DEFAULT_URL, stream: Stream = "default", api_key: ApiKey = None, as_json: AsJson = False
) -> None:
    """List the objects that appeared in a zone or left it, and have not been put right or accepted."""
    with Client(url, stream, api_key=api_key, retry_for=0) as client:
        objects = client.list_objects()
    if as_json:
        print_json(objects)
        return
    rows = (
        (item.id, item.since, item.zone, item.change, ", ".join(f"{coordinate:.2f}" for coordinate in item.box))
        for item in objects
    )
    print_table(("Id", "Since", "Zone", "Change", "Left, top, right, bottom"), rows)


def accept_objects(
    ids: Annotated[list[int] | None, typer.Argument(help="As `typica objects list` shows them.")] = None,
    accepts_all: Annotated[bool, create_option("all", "Accept every object of the stream.")] = False,
    url: Url = DEFAULT_URL,
    stream: Stream = "default",
    api_key: ApiKey = None,
) -> None:
    """Accept objects as the new background."""
    if bool(ids) == accepts_all:
        raise TypicaError("give either the ids of objects, or --all")
    with Client(url, stream, api_key=api_key, retry_for=0) as client:
        for object_id in ids or [item.id for item in client.list_objects()]:
            client.accept_object(object_id)
            print_line(f"Object {object_id} is now part of the background.")
