"""`typica enrol`."""

import functools
import logging
from typing import Annotated

import tenacity
import typer

from typica_client.client import DEFAULT_URL, Client
from typica_client.commands.batch_runner import BatchRunner
from typica_client.commands.options import (
    ApiKey,
    Fps,
    Resolution,
    Sources,
    StateDirectory,
    Stream,
    Url,
    create_option,
    resolve_environment_id,
)
from typica_client.commands.terminal import format_count, print_line
from typica_client.commands.training_progress import wait_for_training
from typica_client.connection import has_status
from typica_client.errors import Refused, TypicaError
from typica_client.journal import Journal
from typica_client.replies import Environment, StreamSummary
from typica_client.sources import Batch, SourceOptions
from typica_client.sources.arrays import ArrayFile

MIN_IMAGE_COUNT = 8  # the server's minimum for a new environment, which the first request must therefore contain
BATCH_SIZE, BATCH_BYTES = 512, 120 << 20  # large, since each request makes the server refit the environment
REQUEST_TIMEOUT_SECONDS = 600

log = logging.getLogger("typica_client")


def enrol_images(
    sources: Sources,
    name: Annotated[str | None, create_option("name", "The name of the new environment.")] = None,
    into: Annotated[str | None, create_option("into", "Add to this environment instead: its id or its name.")] = None,
    url: Url = DEFAULT_URL,
    stream: Stream = "default",
    api_key: ApiKey = None,
    inspect: Annotated[
        bool | None,
        typer.Option(
            "--inspect/--no-inspect",
            envvar="TYPICA_INSPECT",
            help="Score each patch, to find defects. Default: yes, if this creates the stream from images alone.",
        ),
    ] = None,
    resolution: Resolution = None,
    expect: Annotated[
        bool, create_option("expect", "Score the stream against this environment only.", envvar="TYPICA_ENROL_EXPECT")
    ] = False,
    vouch: Annotated[
        bool,
        typer.Option(
            "--vouch/--no-vouch",
            envvar="TYPICA_VOUCH",
            help="With --into: accept each image as good, or else screen the images and train on them.",
        ),
    ] = True,
    fps: Fps = None,
    state_directory: StateDirectory = None,
) -> None:
    """Teach a stream what is normal from 8 or more good images. After an interruption, run it again to resume."""
    if (name is None) == (into is None):
        raise TypicaError("pass --name for a new environment, or --into to add to one")
    with Client(url, stream, api_key=api_key, timeout=REQUEST_TIMEOUT_SECONDS) as client:
        options = SourceOptions(SourceOptions.batch_size if into else BATCH_SIZE, BATCH_BYTES, fps=fps, times="none")
        runner = BatchRunner(client, sources, options)
        if any(source.expected_count is None for source in runner.sources):
            raise TypicaError("a camera never ends: enrol a directory of its images, or a recording")
        target_id = resolve_environment_id(client, into)
        summary = _configure_stream(client, runner, inspect, resolution)
        with Journal(state_directory, "enrol", summary.uid, repr((name, target_id))) as journal:
            environment_id = Enrolment(client, journal, name, target_id, vouch=vouch).send_images(runner)
            if expect:
                client.configure(expect=environment_id)
            if summary.options.inspect:
                _wait_for_memory_bank(client)
            journal.clear()
    image_count = format_count(runner.sent_count + runner.already_sent_count)
    resumed = f", {runner.already_sent_count:,} of them by an earlier run" if runner.already_sent_count else ""
    print_line(
        f"Enrolled {image_count} in environment {environment_id} of stream {stream}",
        f"{resumed}{runner.format_skipped_count()}.",
    )


class Enrolment:
    """Creates the environment `name`, or adds to `environment_id`. Resumes from `journal` if that is not empty."""

    def __init__(
        self, client: Client, journal: Journal, name: str | None, environment_id: int | None, *, vouch: bool = True
    ) -> None:
        self._vouch = vouch and name is None
        self._client = client
        self._journal = journal
        self._name = name
        self._environment_id = environment_id
        if name:
            is_name_taken = any(environment.name == name for environment in client.environments())
            if is_name_taken and journal.is_empty:
                raise TypicaError(f"an environment is named {name!r} already: add to it with --into, or change --name")
            if journal.entries and not is_name_taken:  # the partly enrolled environment has been renamed
                journal.clear()

    def send_images(self, runner: BatchRunner) -> int | None:
        """Returns the environment's id."""
        expected_count = sum(source.expected_count or 0 for source in runner.sources)
        send_request = tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda error: has_status(error, 429)),  # the trainer's queue is full
            before_sleep=lambda _: _wait_for_memory_bank(self._client),
            wait=tenacity.wait_fixed(1),
        ).wraps(self._send_request)
        try:
            for _, environment in runner.send_batches(send_request, self._journal):
                self._environment_id = environment.id
                log.info("sent %d of %d images", runner.sent_count + runner.already_sent_count, expected_count)
        except TypicaError as error:
            if self._journal.is_empty:
                raise
            raise TypicaError(f"{error}. Run the same command again to resume") from None
        return self._find_environment_id()

    def _find_environment_id(self) -> int | None:
        """Returns None until the first request has been accepted, in this run or an earlier one."""
        if self._environment_id is None and self._journal.entries:
            self._environment_id = resolve_environment_id(self._client, self._name)
        return self._environment_id

    def _send_request(self, batch: Batch) -> Environment:
        if (environment_id := self._find_environment_id()) is None:
            send_images = functools.partial(self._client.enrol, name=self._name or "")
        else:
            send_images = functools.partial(self._client.add_images, environment_id, vouch=self._vouch)
        try:
            return send_images(
                **batch.get_inputs(),
                probabilities=batch.probabilities,
                labels=None if batch.probabilities is None else batch.labels,  # they only index its columns
                ids=batch.ids,
                idempotency_key=batch.idempotency_key,
            )
        except Refused as error:
            is_too_large = error.status == 413 and error.image is None
            if is_too_large and environment_id is None and len(batch.ids) < 2 * MIN_IMAGE_COUNT:
                detail = f"the first {MIN_IMAGE_COUNT} images must fit in one request: {error.detail}"
                raise Refused(422, detail) from None  # not 413, which would halve the batch
            raise


def _configure_stream(
    client: Client, runner: BatchRunner, inspect: bool | None, resolution: int | None
) -> StreamSummary:
    has_model_outputs = any(isinstance(source, ArrayFile) and source.has_model_outputs for source in runner.sources)
    if (
        inspect is None
        and not has_model_outputs
        and client.stream not in (summary.stream for summary in client.streams())
    ):
        inspect = True
    options: dict[str, object] = {} if inspect is None else {"inspect": inspect}
    if resolution is not None:
        options["resolution"] = resolution
    return client.configure(**options)


def _wait_for_memory_bank(client: Client) -> None:
    if error := wait_for_training(client).training.error:
        raise TypicaError(f"the images are stored, but training on them failed: {error}")
