"""`typica export` and `typica import`."""

from pathlib import Path
from typing import Annotated

import typer

from typica_client.client import DEFAULT_URL, Client
from typica_client.commands.options import ApiKey, Stream, Url, create_option, resolve_environment_id
from typica_client.commands.terminal import print_line


def export_product(
    product: Annotated[str, typer.Argument(help="The product's environment: its id or its name.")],
    file: Annotated[Path, typer.Argument(help="The file to write.")],
    url: Url = DEFAULT_URL,
    stream: Stream = "default",
    api_key: ApiKey = None,
) -> None:
    """Write a product, with its memory bank and its feedback, to one file."""
    with Client(url, stream, api_key=api_key) as client:
        environment_id = resolve_environment_id(client, product)
        assert environment_id is not None
        byte_count = file.write_bytes(client.export_product(environment_id))
    print_line(f"Wrote environment {environment_id} to {file}: {byte_count / 1e6:.1f} MB.")


def import_product(
    file: Annotated[Path, typer.Argument(help="A file from `typica export`.")],
    name: Annotated[str | None, create_option("name", "The product's name. Default: the one in the file.")] = None,
    url: Url = DEFAULT_URL,
    stream: Stream = "default",
    api_key: ApiKey = None,
) -> None:
    """Add an exported product to a stream, which is created if it is new."""
    data = file.read_bytes()
    with Client(url, stream, api_key=api_key) as client:
        environment = client.import_product(data, name)
    print_line(f"Imported {environment.name or file} as environment {environment.id} of stream {stream}.")
