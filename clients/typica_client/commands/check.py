"""`typica check`."""

import csv
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Annotated, NamedTuple

import typer
from rich.text import Text

from typica_client.client import DEFAULT_URL, Client
from typica_client.commands.batch_runner import BatchRunner
from typica_client.commands.options import (
    ApiKey,
    AsJson,
    Fps,
    Sources,
    Stream,
    Url,
    create_option,
    resolve_environment_id,
)
from typica_client.commands.spreadsheets import escape_cell
from typica_client.commands.terminal import (
    format_count,
    format_regions,
    format_state,
    format_value,
    print_json,
    print_line,
    print_table,
    stderr,
    stdout,
)
from typica_client.commands.verdicts import SetResult, VerdictJudge
from typica_client.errors import TypicaError
from typica_client.replies import PartVerdict, Region
from typica_client.sources import SourceOptions

BATCH_SIZE = 16  # a backbone may take a second for each image
REQUEST_TIMEOUT_SECONDS = 600
FAILED_EXIT_STATUS = 3  # 1 is an error, and 2 a usage error
VERDICT_ORDER: tuple[PartVerdict, ...] = ("fail", "unknown", "pass")


class ImageResult(NamedTuple):
    """A row of the CSV and JSON output."""

    file: str
    environment: int
    name: str | None
    score: float
    flagged: bool
    regions: list[Region]
    verdict: PartVerdict
    defect_type: str | None


def check_images(
    sources: Sources,
    url: Url = DEFAULT_URL,
    stream: Stream = "default",
    api_key: ApiKey = None,
    expect: Annotated[
        str | None, create_option("expect", "Score against this environment only: its id or its name.")
    ] = None,
    csv_file: Annotated[Path | None, create_option("csv", "Write every image's result to this file.")] = None,
    overlay_directory: Annotated[
        Path | None, create_option("overlays", "Write each flagged image here, with its heat map.")
    ] = None,
    limit: Annotated[int, create_option("limit", "How many of the worst to show.", ge=0)] = 20,
    fail: Annotated[
        bool, create_option("fail", f"Exit with status {FAILED_EXIT_STATUS} unless every image and the set pass.")
    ] = False,
    fps: Fps = None,
    as_json: AsJson = False,
) -> None:
    """Score images without changing the stream, list them worst first, and give a verdict on the whole set."""
    results: list[ImageResult] = []
    overlay_paths: set[Path] = set()
    with Client(url, stream, api_key=api_key, timeout=REQUEST_TIMEOUT_SECONDS) as client:
        runner = BatchRunner(client, sources, SourceOptions(BATCH_SIZE, fps=fps, times="none"))
        expected_id = resolve_environment_id(client, expect)
        judge = VerdictJudge(client, expected_id)
        names = {index: environment.name for index, environment in judge.environments.items()}
        if csv_file:
            _write_csv(csv_file, [])  # fails early if the path is not writable
        for batch, reply in runner.send_batches(judge.send_request):
            if overlay_directory and batch.embeddings is not None:
                raise TypicaError("--overlays needs heat maps, which a stream with `embeddings` does not have")
            for row_index, (image_id, prediction) in enumerate(zip(batch.ids, reply.predictions, strict=True)):
                verdict = judge.judge_image(batch.slice_rows(row_index, row_index + 1), prediction)
                index, regions, is_flagged = prediction.environment, prediction.regions or [], verdict != "pass"
                results.append(
                    ImageResult(
                        image_id,
                        index,
                        names.get(index),
                        prediction.score,
                        is_flagged,
                        regions,
                        verdict,
                        prediction.defect_type,
                    )
                )
                if overlay_directory and is_flagged:
                    path = _choose_overlay_path(overlay_directory, image_id, overlay_paths)
                    path.parent.mkdir(parents=True, exist_ok=True)
                    image = batch.images[row_index]
                    client.explain(image, expect=expected_id, overlay=True, layout=batch.layout).save(path, "PNG")
        set_results = judge.judge_set()
    results.sort(key=lambda result: (VERDICT_ORDER.index(result.verdict), -result.score))
    if csv_file:
        _write_csv(csv_file, results)
    if as_json:
        print_json([result._asdict() for result in results])
    else:
        _print_results(results, limit, judge.threshold, runner.format_skipped_count())
    for set_result in set_results:
        print_line(_format_set_result(set_result, names), console=stderr if as_json else stdout)
    verdicts = {result.verdict for result in results} | {result.verdict for result in set_results}
    if fail and verdicts != {"pass"}:
        raise typer.Exit(FAILED_EXIT_STATUS)


def _print_results(results: list[ImageResult], limit: int, threshold: float, skipped_suffix: str) -> None:
    rows = (
        (
            result.file,
            format_state(result.verdict),
            result.score,
            result.name or result.environment,
            format_regions(result.regions[:1]),
            result.defect_type,
        )
        for result in results[:limit]
    )
    print_table(("Image", "Verdict", "Score", "Environment", "Worst region", "Defect"), rows)
    flagged_count = sum(result.flagged for result in results)
    unknown_count = sum(result.verdict == "unknown" for result in results)
    unknown_suffix = f" ({unknown_count:,} unknown: no `normal` environment applies)" if unknown_count else ""
    print_line(
        f"Flagged {flagged_count:,} of {format_count(len(results))}{unknown_suffix}{skipped_suffix}. ",
        f"A score of {threshold:g} is the threshold.",
    )


def _format_set_result(result: SetResult, names: dict[int, str | None]) -> Text:
    index = result.environment
    match = "fit no environment" if index is None else f"fit environment {names.get(index) or index}"
    atypicality = "" if result.atypicality is None else f", with atypicality {result.atypicality:.2f}"
    details = f". Together, {format_count(result.image_count)} {match}{atypicality}."
    return Text.assemble("Verdict on the set: ", format_state(result.verdict), format_value(details))


def _write_csv(path: Path, results: Sequence[ImageResult]) -> None:
    with path.open("w", encoding="utf-8-sig", newline="") as file:  # Excel detects UTF-8 only by the byte order mark
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(ImageResult._fields)
        writer.writerows(
            (
                escape_cell(result.file),
                result.environment,
                escape_cell(result.name or ""),
                round(result.score, 4),
                int(result.flagged),
                format_regions(result.regions),
                result.verdict,
                escape_cell(result.defect_type or ""),
            )
            for result in results
        )


def _choose_overlay_path(directory: Path, image_id: str, used_paths: set[Path]) -> Path:
    """Returns a path inside `directory` for any `image_id`, which replaces neither another overlay nor the image."""
    relative_path = "/".join(part for part in PurePosixPath(image_id).parts if part.strip("/."))
    path, copy_number = directory / f"{relative_path}.overlay.png", 1
    while path in used_paths:
        copy_number += 1
        path = directory / f"{relative_path}.{copy_number}.overlay.png"
    used_paths.add(path)
    return path
