"""`typica images`, `typica similar`, `typica duplicates` and `typica stream erase-images`."""

import csv
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from typica_client.client import DEFAULT_URL, Client
from typica_client.commands.batch_runner import BatchRunner
from typica_client.commands.options import (
    ApiKey,
    AsJson,
    Fps,
    Stream,
    Url,
    create_option,
    parse_time_option,
    resolve_environment_id,
)
from typica_client.commands.spreadsheets import escape_cell
from typica_client.commands.terminal import (
    format_count,
    format_regions,
    format_state,
    print_json,
    print_line,
    print_table,
)
from typica_client.errors import TypicaError
from typica_client.record_replies import ImageRecord, ImageRecords, RecordOrder, SimilarImage
from typica_client.replies import PartVerdict
from typica_client.sources import Batch, SourceOptions

PAGE_SIZE = 1000
DEFAULT_ROW_COUNT = 20
CSV_COLUMNS = (
    "record_id",
    "id",
    "time",
    "batch_id",
    "environment",
    "score",
    "flagged",
    "verdict",
    "defect_type",
    "regions",
)

Start = Annotated[str | None, create_option("start", "From this time on, such as 2024-06-20T18:00.")]
End = Annotated[str | None, create_option("end", "Before this time.")]


def list_images(
    url: Url = DEFAULT_URL,
    stream: Stream = "default",
    api_key: ApiKey = None,
    start: Start = None,
    end: End = None,
    image_id: Annotated[str | None, create_option("id", "Only images with exactly this id.")] = None,
    flagged: Annotated[bool, create_option("flagged", "Only flagged images.")] = False,
    verdict: Annotated[PartVerdict | None, create_option("verdict", "Only parts with this verdict.")] = None,
    environment: Annotated[str | None, create_option("environment", "Only this environment, by name or index.")] = None,
    order: Annotated[RecordOrder, create_option("order", "Newest first, or highest score first.")] = "newest",
    limit: Annotated[
        int | None, create_option("limit", "How many to list. Default: 20, or all with --csv.", ge=1)
    ] = None,
    csv_file: Annotated[Path | None, create_option("csv", "Write the records to this file instead.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the records of images: by time, id, verdict or score."""
    limit = limit or (None if csv_file else DEFAULT_ROW_COUNT)
    with Client(url, stream, api_key=api_key, retry_for=0) as client:
        fetch_page = partial(
            client.list_images,
            start=parse_time_option(start, "--start"),
            end=parse_time_option(end, "--end"),
            id=image_id,
            flagged=flagged or None,
            environment=resolve_environment_id(client, environment),
            verdict=verdict,
            order=order,
            limit=min(limit or PAGE_SIZE, PAGE_SIZE),
        )
        # The first page is fetched now, so that a rejected request does not overwrite `csv_file`.
        records = islice(_iterate_records(fetch_page(), lambda cursor: fetch_page(cursor=cursor)), limit)
        if csv_file:
            print_line(f"Wrote {format_count(_write_csv(csv_file, records), 'record')} to {csv_file}.")
        elif as_json:
            print_json(list(records))
        else:
            rows = (
                (record.record_id, record.time, record.id, record.environment, record.score, _format_result(record))
                for record in records
            )
            print_table(("Record", "Time", "Image", "Environment", "Score", "Result"), rows)


def find_similar_images(
    sources: Annotated[
        list[str] | None, typer.Argument(metavar="SOURCE", help="Directories, image files, videos, .npy or .npz.")
    ] = None,
    url: Url = DEFAULT_URL,
    stream: Stream = "default",
    api_key: ApiKey = None,
    record_id: Annotated[str | None, create_option("record", "Search with this record's vector instead.")] = None,
    limit: Annotated[int, create_option("limit", "How many records to give for each image.", ge=1)] = 5,
    fps: Fps = None,
    as_json: AsJson = False,
) -> None:
    """Find the recorded images that are nearest to each image."""
    if bool(sources) == (record_id is not None):
        raise TypicaError("give either SOURCE or --record")
    with Client(url, stream, api_key=api_key) as client:

        def send_request(batch: Batch) -> list[list[SimilarImage]]:
            return client.find_similar(**batch.get_inputs(), limit=limit).results

        if record_id is not None:
            results = [(record_id, client.find_similar_to_record(record_id, limit=limit).results[0])]
        else:
            runner = BatchRunner(client, sources or [], SourceOptions(fps=fps, times="none"))
            results = [
                pair
                for batch, reply in runner.send_batches(send_request)
                for pair in zip(batch.ids, reply, strict=True)
            ]
    if as_json:
        print_json([{"id": query_id, "similar": images} for query_id, images in results])
        return
    rows = (
        (None if rank else query_id, image.record_id, image.id, image.time, f"{image.distance:.4f}")
        for query_id, images in results
        for rank, image in enumerate(images)
    )
    print_table(("Query", "Record", "Image", "Time", "Distance"), rows)


def list_duplicates(
    url: Url = DEFAULT_URL,
    stream: Stream = "default",
    api_key: ApiKey = None,
    start: Start = None,
    end: End = None,
    limit: Annotated[int | None, create_option("limit", "How many of the latest images to compare.", ge=1)] = None,
    as_json: AsJson = False,
) -> None:
    """List the groups of recorded images that are near copies of each other."""
    with Client(url, stream, api_key=api_key, retry_for=0) as client:
        start_time, end_time = parse_time_option(start, "--start"), parse_time_option(end, "--end")
        reply = client.find_duplicates(start=start_time, end=end_time, limit=limit)
    if as_json:
        print_json(reply)
        return
    rows = (
        (number, *image)
        for number, group in enumerate(zip(reply.record_ids, reply.groups, strict=True), 1)
        for image in zip(*group, strict=True)
    )
    print_table(("Group", "Record", "Image"), rows)
    print_line(f"{format_count(len(reply.groups), 'group')} among {format_count(reply.image_count)}.")


def erase_images(
    image_ids: Annotated[list[str], typer.Argument(metavar="ID", help="The ids that the images were sent with.")],
    url: Url = DEFAULT_URL,
    stream: Stream = "default",
    api_key: ApiKey = None,
) -> None:
    """Erase the records of images, with their vectors and pictures."""
    with Client(url, stream, api_key=api_key, retry_for=0) as client:
        for image_id in image_ids:
            has_record = bool(client.list_images(id=image_id, limit=1).images)
            note = client.erase_images(image_id)
            print_line(image_id, ": ", (note or "erased") if has_record else "no record has this id")


def _iterate_records(page: ImageRecords, fetch_page: Callable[[str], ImageRecords]) -> Iterator[ImageRecord]:
    yield from page.images
    while page.next is not None:
        yield from (page := fetch_page(page.next)).images


def _format_result(record: ImageRecord) -> object:
    return format_state(record.verdict) if record.verdict else "flagged" if record.flagged else None


def _write_csv(path: Path, records: Iterable[ImageRecord]) -> int:
    """Returns the number of records."""
    row_count = 0
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(CSV_COLUMNS)
        for record in records:
            writer.writerow(
                (
                    int(record.record_id),
                    escape_cell(record.id or ""),
                    record.time.isoformat(),
                    int(record.batch_id),
                    record.environment,
                    record.score,
                    int(record.flagged),
                    record.verdict or "",
                    escape_cell(record.defect_type or ""),
                    format_regions(record.regions or ()),
                )
            )
            row_count += 1
    return row_count
