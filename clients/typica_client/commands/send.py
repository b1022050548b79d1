"""`typica send`."""

import time
from pathlib import Path
from typing import Annotated

from typica_client.client import DEFAULT_URL, Client
from typica_client.commands.batch_runner import BatchRunner
from typica_client.commands.changes import describe_changes
from typica_client.commands.options import Fps, SenderKey, Sources, Stream, Url, create_option, parse_time_option
from typica_client.commands.terminal import format_count, format_value, print_line, stderr
from typica_client.replies import BatchReply
from typica_client.request_bodies import Layout
from typica_client.sources import Batch, SourceOptions
from typica_client.sources.base import DateOrder, TimeSource
from typica_client.sources.capture_times import parse_timezone


def send_sources(
    sources: Sources,
    url: Url = DEFAULT_URL,
    stream: Stream = "default",
    api_key: SenderKey = None,
    batch_size: Annotated[int, create_option("batch-size", "Images in one request.", ge=1)] = SourceOptions.batch_size,
    folder_labels: Annotated[
        bool, create_option("folder-labels", "Label each image file with its directory's name.")
    ] = False,
    fps: Fps = None,
    max_side: Annotated[
        int | None, create_option("max-side", "Downscale video to this long side. Default: the stream's `side`.", ge=8)
    ] = None,
    flush_after: Annotated[
        float, create_option("flush-after", "Seconds after which a camera's partial batch is sent.", gt=0)
    ] = SourceOptions.flush_after,
    times: Annotated[TimeSource, create_option("times", "The source of capture times; none is arrival.")] = "auto",
    timezone: Annotated[
        str | None, create_option("timezone", "The time zone of dates without one: UTC, Europe/Rome or +02:00.")
    ] = None,
    date_order: Annotated[
        DateOrder | None, create_option("date-order", "How to parse a name such as 01-02-2024.")
    ] = None,
    recorded_at: Annotated[str | None, create_option("recorded-at", "When the first video began, in ISO 8601.")] = None,
    ca_file: Annotated[
        Path | None, create_option("ca-file", "Certificates to trust for a camera.", exists=True)
    ] = None,
    insecure: Annotated[bool, create_option("insecure", "Do not verify a camera's certificate.")] = False,
    layout: Annotated[Layout | None, create_option("layout", "The axes of an array.", case_sensitive=False)] = None,
    images_key: Annotated[
        str, create_option("images-key", "The array of images in an npz.")
    ] = SourceOptions.images_key,
    labels_key: Annotated[
        str | None, create_option("labels-key", "The array of labels in an npz. Default: labels.")
    ] = None,
    stop_after: Annotated[int | None, create_option("stop-after", "Stop after this many images.", ge=1)] = None,
    retry_for: Annotated[float, create_option("retry-for", "Seconds for which to retry a batch.", ge=0)] = 600,
) -> None:
    """Stream images to a server, and print each change of environment."""
    parsed_timezone = parse_timezone(timezone, "--timezone")
    options = SourceOptions(
        batch_size=batch_size,
        folder_labels=folder_labels,
        fps=fps,
        max_side=max_side,
        flush_after=flush_after,
        layout=layout,
        images_key=images_key,
        labels_key=labels_key,
        times=times,
        timezone=parsed_timezone,
        date_order=date_order,
        recorded_at=parse_time_option(recorded_at, "--recorded-at", parsed_timezone),
        ca_file=ca_file,
        insecure=insecure,
    )
    start_time = time.monotonic()
    last_reply: BatchReply | None = None
    with Client(url, stream, api_key=api_key, retry_for=retry_for) as client:

        def send_request(batch: Batch) -> BatchReply:
            return client.send(
                **batch.get_inputs(),
                probabilities=batch.probabilities,
                labels=batch.labels,
                ids=batch.ids,
                times=batch.times,
            )

        runner = BatchRunner(client, sources, options, stop_after)
        try:
            for batch, reply in runner.send_batches(send_request):
                options.stream_info.side = reply.side
                previous_reply, last_reply = last_reply, reply
                for line in describe_changes(client, previous_reply, reply):
                    print_line(format_value(f"{batch.ids[-1]}: ", "dim"), line)
                if reply.label_warning and not (previous_reply and previous_reply.label_warning):
                    warning = f"up to {batch.ids[-1]}: {reply.label_warning}"
                    print_line(format_value("warning: ", "yellow"), warning, console=stderr)
        finally:
            if last_reply:
                elapsed = time.monotonic() - start_time
                print_line(
                    f"Sent {format_count(runner.sent_count)} to stream {stream} in {elapsed:.1f} s",
                    f"{runner.format_skipped_count()}. It is in environment {last_reply.environment}.",
                )
