"""`typica teach` and `typica feedback`."""

from typing import Annotated

import typer

from typica_client.client import DEFAULT_URL, Client
from typica_client.commands.batch_runner import BatchRunner
from typica_client.commands.check import BATCH_SIZE, REQUEST_TIMEOUT_SECONDS
from typica_client.commands.options import ApiKey, AsJson, Sources, Stream, Url, create_option, resolve_environment_id
from typica_client.commands.terminal import format_count, print_json, print_line, print_table
from typica_client.errors import TypicaError
from typica_client.sources import SourceOptions

Label = Annotated[str, create_option("label", "The type of defect, which results then report.")]


def teach_defects(
    sources: Sources,
    label: Label,
    into: Annotated[str, create_option("into", "The product that has the defect: its id or its name.")],
    url: Url = DEFAULT_URL,
    stream: Stream = "default",
    api_key: ApiKey = None,
) -> None:
    """Teach a type of defect from a few images of defective parts. They need no masks."""
    with Client(url, stream, api_key=api_key, timeout=REQUEST_TIMEOUT_SECONDS) as client:
        runner = BatchRunner(client, sources, SourceOptions(BATCH_SIZE, times="none"))
        if any(source.expected_count is None for source in runner.sources):
            raise TypicaError("a camera never ends: teach from image files")
        environment_id = resolve_environment_id(client, into)
        assert environment_id is not None
        replies = runner.send_batches(
            lambda batch: client.teach_defects(environment_id, batch.images, label, ids=batch.ids, layout=batch.layout)
        )
        ids = sorted({entry.id for _, entries in replies for entry in entries})
    print_line(
        f"Taught {format_count(runner.sent_count)} as {label}{runner.format_skipped_count()}. ",
        f"To undo it: typica feedback undo {' '.join(map(str, ids))}",
    )


def list_feedback(
    url: Url = DEFAULT_URL, stream: Stream = "default", api_key: ApiKey = None, as_json: AsJson = False
) -> None:
    """List the parts that were accepted as good, and the taught defects, oldest first."""
    with Client(url, stream, api_key=api_key, retry_for=0) as client:
        entries = client.list_feedback()
    if as_json:
        print_json(entries)
    else:
        rows = ((item.id, item.time, item.environment, item.kind, item.label, item.image_id) for item in entries)
        print_table(("Id", "Time", "Environment", "Kind", "Label", "Image"), rows)


def undo_feedback(
    ids: Annotated[list[int], typer.Argument(metavar="ID", help="As `typica feedback list` shows them.")],
    url: Url = DEFAULT_URL,
    stream: Stream = "default",
    api_key: ApiKey = None,
) -> None:
    """Delete feedback, so that parts score as if it had never been given."""
    with Client(url, stream, api_key=api_key, retry_for=0) as client:
        for id in dict.fromkeys(ids):
            client.delete_feedback(id)
            print_line(f"Feedback {id} is undone.")
