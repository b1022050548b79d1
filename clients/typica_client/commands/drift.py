"""`typica drift` and `typica select`."""

import csv
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from typica_client.client import DEFAULT_URL, Client
from typica_client.commands.options import (
    ApiKey,
    AsJson,
    Stream,
    Url,
    create_option,
    parse_time_option,
    resolve_environment_id,
)
from typica_client.commands.terminal import format_count, format_value, print_json, print_line, print_table
from typica_client.drift_replies import Drift

DRIFT_EXIT_STATUS = 3
EXAMPLE_ID_COUNT = 3
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n")  # with which a spreadsheet evaluates a cell

Start = Annotated[str | None, create_option("start", "The earliest capture time. Default: the latest 1,000 images.")]
End = Annotated[str | None, create_option("end", "The capture time to stop at.")]
Expect = Annotated[str | None, create_option("expect", "The reference's name or index. Default: the option `expect`.")]


def print_drift(drift: Drift, *, as_json: bool) -> None:
    """Exits with `DRIFT_EXIT_STATUS` if the images have drifted."""
    if as_json:
        print_json(drift)
    else:
        verdict = (
            format_value(f"Drift: {', '.join(drift.causes)}", "bold red")
            if drift.drifted
            else format_value("No drift", "green")
        )
        counts = f"{format_count(drift.image_count)} against {drift.reference_count:,}"
        print_line(verdict, f" ({counts}, p = {drift.p_value:.2g})")
        if drift.estimated_accuracy is not None:
            print_line(
                f"Estimated accuracy: {drift.estimated_accuracy:.0%} ({drift.reference_accuracy:.0%} on the reference)"
            )
        if drift.clusters:
            rows = (
                (cluster.cause, cluster.image_count, ", ".join(filter(None, cluster.ids[:EXAMPLE_ID_COUNT])))
                for cluster in drift.clusters
            )
            print_table(("Cluster", "Images", "Examples"), rows)
        for note in drift.notes:
            print_line(format_value(note, "dim"))
    if drift.drifted:
        raise typer.Exit(DRIFT_EXIT_STATUS)


def show_drift(
    start: Start = None,
    end: End = None,
    expect: Expect = None,
    url: Url = DEFAULT_URL,
    stream: Stream = "default",
    api_key: ApiKey = None,
    as_json: AsJson = False,
) -> None:
    """Compare a stream's images with its reference. The exit status is 3 on drift."""
    start_time, end_time = parse_time_option(start, "--start"), parse_time_option(end, "--end")
    with Client(url, stream, api_key=api_key, retry_for=0) as client:
        drift = client.get_drift(start=start_time, end=end_time, expect=resolve_environment_id(client, expect))
    print_drift(drift, as_json=as_json)


def select_images(
    count: Annotated[int, create_option("count", "How many images to choose.", min=1)] = 100,
    output: Annotated[Path | None, create_option("output", "The CSV file. Default: standard output.", "-o")] = None,
    start: Start = None,
    end: End = None,
    expect: Expect = None,
    url: Url = DEFAULT_URL,
    stream: Stream = "default",
    api_key: ApiKey = None,
) -> None:
    """Write the images most worth labelling, as CSV: novel or uncertain ones, without near copies."""
    start_time, end_time = parse_time_option(start, "--start"), parse_time_option(end, "--end")
    with Client(url, stream, api_key=api_key, retry_for=0) as client:
        selection = client.select_images(
            count, start=start_time, end=end_time, expect=resolve_environment_id(client, expect)
        )
    with output.open("w", encoding="utf-8", newline="") if output else nullcontext(sys.stdout) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(("rank", "id", "record_id"))
        for rank, (image_id, record_id) in enumerate(zip(selection.ids, selection.record_ids, strict=True), 1):
            is_formula = (image_id or "").lstrip(" ").startswith(FORMULA_PREFIXES)
            writer.writerow((rank, f"'{image_id}" if is_formula else image_id, record_id))
