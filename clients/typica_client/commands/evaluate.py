"""`typica evaluate`."""

import heapq
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from typica_client.client import DEFAULT_URL, Client
from typica_client.commands.batch_runner import BatchRunner
from typica_client.commands.check import BATCH_SIZE, REQUEST_TIMEOUT_SECONDS
from typica_client.commands.options import ApiKey, AsJson, Stream, Url, create_option, resolve_environment_id
from typica_client.commands.terminal import format_count, print_json, print_line, print_table, stderr
from typica_client.errors import TypicaError
from typica_client.evaluation import Evaluation, OperatingPoint, ScoredFile, evaluate_scores
from typica_client.reports import render_report
from typica_client.request_bodies import Layout
from typica_client.sources import SourceOptions
from typica_client.sources.base import SourceImage

THUMBNAIL_SIDE = 360  # in pixels
HISTOGRAM_BIN_COUNT = 40
TABLE_HEADINGS = ("Threshold", "Escapes", "False rejects", "")


class Mistake(NamedTuple):
    error: float  # distance of the score from the threshold
    position: int  # in its set; breaks ties
    scored: ScoredFile
    image: SourceImage
    layout: Layout | None


class ScoredSet(NamedTuple):
    files: list[ScoredFile]
    worst_mistakes: list[Mistake]  # largest error first


def evaluate_stream(
    good: Annotated[list[str], create_option("good", "Good parts that were not trained on. May be repeated.")],
    bad: Annotated[list[str], create_option("bad", "Defective parts that were not taught. May be repeated.")],
    url: Url = DEFAULT_URL,
    stream: Stream = "default",
    api_key: ApiKey = None,
    expect: Annotated[
        str | None, create_option("expect", "Score against this environment only: its id or its name.")
    ] = None,
    report: Annotated[Path | None, create_option("report", "Write a self-contained HTML report here.")] = None,
    escape_cost: Annotated[
        float, create_option("escape-cost", "The weight of the escape rate against the false reject rate.")
    ] = 1.0,
    limit: Annotated[int, create_option("limit", "How many of the worst mistakes of each kind to show.", min=0)] = 6,
    as_json: AsJson = False,
) -> None:
    """Measure escapes and false rejects on labelled images, and recommend a threshold. The stream does not change."""
    if not 0 < escape_cost < float("inf"):
        raise TypicaError(f"--escape-cost must be a positive number, not {escape_cost}")
    with Client(url, stream, api_key=api_key, timeout=REQUEST_TIMEOUT_SECONDS) as client:
        options = SourceOptions(BATCH_SIZE, times="none")
        good_runner, bad_runner = BatchRunner(client, good, options), BatchRunner(client, bad, options)
        if any(source.expected_count is None for source in (*good_runner.sources, *bad_runner.sources)):
            raise TypicaError("a camera never ends: evaluate directories of its images, or recordings")
        threshold, expected_id = client.summary().options.threshold, resolve_environment_id(client, expect)
        if report:
            report.touch()  # fails early if the path is not writable
        good_set = _score_set(client, good_runner, expected_id, threshold, limit, is_defective=False)
        bad_set = _score_set(client, bad_runner, expected_id, threshold, limit, is_defective=True)
        evaluation = evaluate_scores(good_set.files, bad_set.files, threshold, escape_cost)
        if report:
            report.write_text(_render_report(client, evaluation, good_set, bad_set, expected_id), "utf-8")
    if as_json:
        print_json(evaluation)
    else:
        _print_evaluation(evaluation, limit)
    for option_name, runner in (("--good", good_runner), ("--bad", bad_runner)):
        if skipped_suffix := runner.format_skipped_count():
            print_line(f"{option_name}: scored {format_count(runner.sent_count)}{skipped_suffix}.", console=stderr)


def _score_set(
    client: Client, runner: BatchRunner, expected_id: int | None, threshold: float, limit: int, *, is_defective: bool
) -> ScoredSet:
    """Keeps only the images of the `limit` worst mistakes in memory."""
    files: list[ScoredFile] = []
    mistakes: list[Mistake] = []
    for batch, reply in runner.send_batches(
        lambda batch: client.judge(batch.images, expect=expected_id, layout=batch.layout)
    ):
        for image_id, image, prediction in zip(batch.ids, batch.images, reply.predictions, strict=True):
            files.append(ScoredFile(image_id, prediction.score, prediction.regions or [], prediction.defect_type))
            if (prediction.score >= threshold) != is_defective:
                mistakes.append(Mistake(abs(prediction.score - threshold), len(files), files[-1], image, batch.layout))
        mistakes = heapq.nlargest(limit, mistakes)
    return ScoredSet(files, mistakes)


def _format_table_rows(evaluation: Evaluation) -> list[tuple[str, str, str, str]]:
    named_points = {"current": evaluation.current, "recommended": evaluation.recommended}
    return [
        (
            f"{point.threshold:.12g}",
            f"{point.escape_count:,} ({point.escape_rate:.1%})",
            f"{point.false_reject_count:,} ({point.false_reject_rate:.1%})",
            ", ".join(name for name, named_point in named_points.items() if named_point == point),
        )
        for point in evaluation.operating_points
    ]


def _format_recommendation(point: OperatingPoint) -> str:
    return (
        f"Recommended threshold: {point.threshold:.12g}. On new parts, expect up to {point.max_escape_rate:.0%} "
        f"escapes and {point.max_false_reject_rate:.0%} false rejects (95% bounds for sets of this size)."
    )


def _print_evaluation(evaluation: Evaluation, limit: int) -> None:
    print_line(
        f"AUROC {evaluation.auroc:.3f}, on {evaluation.good_count:,} good and {evaluation.bad_count:,} defective parts."
    )
    print_table(TABLE_HEADINGS, _format_table_rows(evaluation))
    rows = [
        (kind, item.file, item.score)
        for kind, items in (("escape", evaluation.escapes), ("false reject", evaluation.false_rejects))
        for item in items[:limit]
    ]
    if rows:
        print_line("")
        print_table(("Worst mistakes", "Image", "Score"), rows)
    print_line("")
    print_line(_format_recommendation(evaluation.recommended))
    if evaluation.recommended != evaluation.current:
        print_line(f"To apply it: typica stream options --threshold {evaluation.recommended.threshold:.12g}")


def _render_report(
    client: Client, evaluation: Evaluation, good_set: ScoredSet, bad_set: ScoredSet, expected_id: int | None
) -> str:
    def render_thumbnails(mistakes: Sequence[Mistake]) -> list[tuple[ScoredFile, bytes]]:
        return [(mistake.scored, _render_thumbnail(client, mistake, expected_id)) for mistake in mistakes]

    # Scores have a long upper tail, so the histogram ends where most defects lie beyond the thresholds.
    max_score = 3 * max(evaluation.current.threshold, evaluation.recommended.threshold)
    histograms = {
        name: np.histogram([min(item.score, max_score) for item in files], HISTOGRAM_BIN_COUNT, (0, max_score))[0]
        for name, files in (("good", good_set.files), ("bad", bad_set.files))
    }
    return render_report(
        "typica_client",
        "evaluation.html",
        **msgspec.structs.asdict(evaluation),
        stream=client.stream,
        recommendation=_format_recommendation(evaluation.recommended),
        headings=TABLE_HEADINGS,
        rows=_format_table_rows(evaluation),
        max_score=max_score,
        bar_heights={name: (counts / counts.max()).tolist() for name, counts in histograms.items()},
        galleries={
            "Escapes": (evaluation.current.escape_count, render_thumbnails(bad_set.worst_mistakes)),
            "False rejects": (evaluation.current.false_reject_count, render_thumbnails(good_set.worst_mistakes)),
        },
    )


def _render_thumbnail(client: Client, mistake: Mistake, expected_id: int | None) -> bytes:
    """Returns the image with its heat map, as a JPEG."""
    overlay, file = client.explain(mistake.image, expect=expected_id, overlay=True, layout=mistake.layout), io.BytesIO()
    overlay.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    overlay.convert("RGB").save(file, "JPEG", quality=85)
    return file.getvalue()
