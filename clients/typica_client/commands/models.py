"""`typica models`, `typica pin` and `typica unpin`."""

from typing import Annotated

import typer

from typica_client.client import DEFAULT_URL, Client
from typica_client.commands.options import ApiKey, AsJson, Stream, Url
from typica_client.commands.terminal import print_json, print_line, print_table

Version = Annotated[int, typer.Argument(help="A model version, as `typica models` lists them.")]


def list_models(
    url: Url = DEFAULT_URL, stream: Stream = "default", api_key: ApiKey = None, as_json: AsJson = False
) -> None:
    """List the model versions that a stream stores."""
    with Client(url, stream, api_key=api_key, retry_for=0) as client:
        versions = client.models()
    if as_json:
        print_json(versions)
    else:
        rows = ((model.version, model.published, "yes" if model.pinned else "no") for model in versions)
        print_table(("Version", "Published", "Pinned"), rows)


def pin_model(version: Version, url: Url = DEFAULT_URL, stream: Stream = "default", api_key: ApiKey = None) -> None:
    """Keep a model version, so that a vector index built on it stays valid."""
    with Client(url, stream, api_key=api_key, retry_for=0) as client:
        client.pin(version)
    print_line(f"Pinned version {version} of stream {stream}.")


def unpin_model(version: Version, url: Url = DEFAULT_URL, stream: Stream = "default", api_key: ApiKey = None) -> None:
    """Unpin a model version, so that it can be deleted."""
    with Client(url, stream, api_key=api_key, retry_for=0) as client:
        client.unpin(version)
    print_line(f"Unpinned version {version} of stream {stream}.")
