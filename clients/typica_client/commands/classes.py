"""`typica classes`, `typica classify`, `typica relabel` and `typica embed`."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from typica_client.client import DEFAULT_URL, Client
from typica_client.commands.batch_runner import BatchRunner
from typica_client.commands.options import ApiKey, AsJson, Fps, Sources, Stream, Url, create_option
from typica_client.commands.terminal import format_count, format_value, print_json, print_line, print_table
from typica_client.errors import TypicaError
from typica_client.replies import Classes, CorrectionReply, Embeddings, LearnedClass, Space
from typica_client.sources import Batch, SourceOptions


def list_classes(
    url: Url = DEFAULT_URL, stream: Stream = "default", api_key: ApiKey = None, as_json: AsJson = False
) -> None:
    """List the labels that a stream has learned."""
    with Client(url, stream, api_key=api_key, retry_for=0) as client:
        classes = client.classes()
    if as_json:
        print_json(classes)
    else:
        _print_classes(classes)


def rename_class(
    label: Annotated[str, typer.Argument(help="A label, as `typica classes list` shows them.")],
    new: Annotated[str, typer.Argument(help="The new label. If it exists, the two classes merge permanently.")],
    url: Url = DEFAULT_URL,
    stream: Stream = "default",
    api_key: ApiKey = None,
) -> None:
    """Rename a class, or merge it into another."""
    with Client(url, stream, api_key=api_key, retry_for=0) as client:
        _print_classes(client.rename_class(label, new))


def delete_classes(
    labels: Annotated[list[str], typer.Argument(help="Labels, as `typica classes list` shows them.")],
    url: Url = DEFAULT_URL,
    stream: Stream = "default",
    api_key: ApiKey = None,
) -> None:
    """Delete classes."""
    with Client(url, stream, api_key=api_key, retry_for=0) as client:
        if unknown_labels := set(labels) - {learned_class.label for learned_class in client.classes()}:
            raise TypicaError(f"stream {stream!r} has no class {min(unknown_labels)!r}; nothing was deleted")
        _print_classes([client.delete_class(label) for label in dict.fromkeys(labels)][-1])


def _print_classes(classes: list[LearnedClass]) -> None:
    print_table(("Label", "Images"), ((item.label, f"{item.image_count:,}") for item in classes))


def classify_images(
    sources: Sources,
    url: Url = DEFAULT_URL,
    stream: Stream = "default",
    api_key: ApiKey = None,
    top: Annotated[int, create_option("top", "How many labels to give for each image.", ge=1)] = 1,
    fps: Fps = None,
    as_json: AsJson = False,
) -> None:
    """Give each image's most probable labels, and whether it resembles any class that was learned."""
    with Client(url, stream, api_key=api_key) as client:

        def send_request(batch: Batch) -> Classes:
            return client.classify(**batch.get_inputs(), top=top)

        runner = BatchRunner(client, sources, SourceOptions(fps=fps, times="none"))
        results = [
            result
            for batch, reply in runner.send_batches(send_request)
            for result in zip(batch.ids, reply.known, reply.top or [], strict=True)
        ]
    if as_json:
        print_json([{"id": image_id, "known": known, "top": top_labels} for image_id, known, top_labels in results])
        return
    rows = (
        (
            image_id,
            "yes" if known else format_value("no", "yellow"),
            ", ".join(f"{item.label} {item.probability:.0%}" for item in top_labels),
        )
        for image_id, known, top_labels in results
    )
    print_table(("Image", "Known", "Labels"), rows)


def relabel_images(
    sources: Sources,
    old_label: Annotated[str, create_option("from", "The label that the images were sent with.")],
    new_label: Annotated[str, create_option("to", "The correct label.")],
    url: Url = DEFAULT_URL,
    stream: Stream = "default",
    api_key: ApiKey = None,
) -> None:
    """Correct the label of images that were sent before. An image that was already moved is not moved again."""
    moved_count = 0
    with Client(url, stream, api_key=api_key) as client:

        def send_request(batch: Batch) -> CorrectionReply:
            old_labels, labels = [old_label] * len(batch.ids), [new_label] * len(batch.ids)
            return client.send_corrections(**batch.get_inputs(), old_labels=old_labels, labels=labels)

        runner = BatchRunner(client, sources, SourceOptions(times="none"))
        try:
            for _, reply in runner.send_batches(send_request):
                moved_count += reply.moved_count
        finally:
            if runner.sent_count:
                unmoved_count = runner.sent_count - moved_count
                print_line(
                    f"Moved {format_count(moved_count)} from {old_label} to {new_label}",
                    f"; {unmoved_count:,} had been moved already" if unmoved_count else "",
                    f"{runner.format_skipped_count()}.",
                )


def embed_images(
    sources: Sources,
    url: Url = DEFAULT_URL,
    stream: Stream = "default",
    api_key: ApiKey = None,
    space: Annotated[Space, create_option("space", "The VAE's latents, or the backbone's unit vectors.")] = "latent",
    model_version: Annotated[
        int | None, create_option("model-version", "The VAE's version. Default: the latest.")
    ] = None,
    fps: Fps = None,
    output: Annotated[Path, create_option("output", "Where to write the npz.", "-o")] = Path("embeddings.npz"),
) -> None:
    """Write the images' vectors to an npz file, as `embeddings`, `ids`, `space` and `space_version`."""
    ids: list[str] = []
    replies: list[Embeddings] = []
    with Client(url, stream, api_key=api_key) as client:

        def send_request(batch: Batch) -> Embeddings:
            return client.embed(batch.images, space=space, model_version=model_version, layout=batch.layout)

        runner = BatchRunner(client, sources, SourceOptions(fps=fps, times="none"))
        for batch, reply in runner.send_batches(send_request):
            model_version = reply.model_version  # vectors of different versions are not comparable
            ids += batch.ids
            replies.append(reply)
            if reply.space_version != replies[0].space_version:
                raise TypicaError("the stream's `space_version` changed during the run: run the command again")
    with output.open("wb") as file:
        embeddings = np.concatenate([reply.embeddings for reply in replies])
        np.savez(file, embeddings=embeddings, ids=ids, space=replies[0].space, space_version=replies[0].space_version)
    origin = "the backbone" if model_version is None else f"version {model_version}"
    print_line(f"Wrote {format_count(len(ids), 'vector')} from {origin} to {output}{runner.format_skipped_count()}.")
