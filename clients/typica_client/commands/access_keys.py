"""`typica keys`."""

from typing import Annotated, Literal

import typer

from typica_client.client import DEFAULT_URL, Client
from typica_client.commands.options import ApiKey, AsJson, Url, create_option
from typica_client.commands.terminal import print_json, print_line, print_table, stderr


def create_key(
    name: Annotated[str, typer.Argument(help="Who holds the key.")],
    role: Annotated[Literal["read", "ingest", "operator"], create_option("role", "What the key may do.")],
    streams: Annotated[
        list[str], create_option("stream", "A stream's name, in which * matches any text. May be repeated.")
    ],
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    as_json: AsJson = False,
) -> None:
    """Issue a key, and print it. It cannot be shown again."""
    with Client(url, api_key=api_key, retry_for=0) as client:
        issued = client.create_key(name, role, streams)
    if as_json:
        print_json(issued)
    else:
        print_line(f"Issued key {issued.id}. Store it now: it cannot be shown again.", console=stderr)
        print_line(issued.key)


def list_keys(url: Url = DEFAULT_URL, api_key: ApiKey = None, as_json: AsJson = False) -> None:
    """List the keys that have not been revoked."""
    with Client(url, api_key=api_key, retry_for=0) as client:
        keys = client.list_keys()
    if as_json:
        print_json(keys)
    else:
        rows = ((key.id, key.name, key.role, ", ".join(key.streams), key.created) for key in keys)
        print_table(("Id", "Name", "Role", "Streams", "Created"), rows)


def revoke_key(
    key_id: Annotated[str, typer.Argument(metavar="ID", help="The key's id, as `typica keys list` shows it.")],
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
) -> None:
    """Revoke a key."""
    with Client(url, api_key=api_key, retry_for=0) as client:
        client.revoke_key(key_id)
    print_line(f"Revoked key {key_id}.")
