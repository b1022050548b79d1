"""The `typica` command. It imports neither torch nor the web server until a command needs them."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from typica_service.domain.errors import FatalError

if TYPE_CHECKING:
    from typica_service.domain.settings import Settings

app = typer.Typer(
    help="Watch streams of images, notice when their world changes, and keep learning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

RedisUrl = Annotated[str | None, typer.Option(envvar="TYPICA_REDIS_URL", help="A Redis, Valkey or Redis Cluster.")]
DataDir = Annotated[
    Path | None,
    typer.Option(envvar="TYPICA_DATA_DIR", help="Where to keep data.", show_default="~/.local/share/typica"),
]
Device = Annotated[str, typer.Option(envvar="TYPICA_DEVICE", help="Where models run: auto, cpu, cuda or cuda:N.")]


def _load_settings(**options: object) -> Settings:
    from pydantic import ValidationError

    from typica_service.domain.settings import Settings

    try:
        return Settings(**{name: value for name, value in options.items() if value is not None})  # type: ignore[arg-type]
    except ValidationError as error:
        first_error = error.errors()[0]
        variable = "".join(f"TYPICA_{str(name).upper()}: " for name in first_error["loc"][:1])
        raise FatalError(variable + first_error["msg"].removeprefix("Value error, ")) from error


@app.command("serve")
def run_server(
    host: Annotated[str, typer.Option(envvar="TYPICA_HOST", help="Address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(envvar="TYPICA_PORT", help="Port to listen on; 0 picks a free one.")] = 8000,
    data_dir: DataDir = None,
    redis_url: RedisUrl = None,
    no_worker: Annotated[
        bool, typer.Option("--no-worker", envvar="TYPICA_NO_WORKER", help="Start no trainer.")
    ] = False,
    workers: Annotated[int, typer.Option(envvar="TYPICA_WORKERS", help="Number of API processes.")] = 1,
    device: Device = "auto",
    allow_open: Annotated[
        bool, typer.Option("--allow-open", envvar="TYPICA_ALLOW_OPEN", help="Listen beyond loopback with no key.")
    ] = False,
) -> None:
    """Run the API, a trainer and, unless --redis-url is given, an embedded Redis."""
    from typica_service.runtime import supervisor

    supervisor.run_server(
        _load_settings(
            host=host,
            port=port,
            data_dir=data_dir,
            redis_url=redis_url,
            no_worker=no_worker,
            workers=workers,
            device=device,
            allow_open=allow_open,
        )
    )


@app.command("worker")
def run_worker(
    redis_url: RedisUrl = None,
    device: Device = "auto",
    check: Annotated[bool, typer.Option("--check", help="Only tell whether this host's worker is connected.")] = False,
) -> None:
    """Run a trainer. It uses CUDA when there is one."""
    import asyncio

    from typica_service.runtime import worker_process
    from typica_service.storage.connection import RedisConnection

    settings = _load_settings(redis_url=redis_url, device=device)
    if not settings.redis_url:
        raise FatalError("a worker needs --redis-url")
    connection = RedisConnection(settings.redis_url)
    try:
        asyncio.run(
            worker_process.check_worker(connection) if check else worker_process.run_worker(settings, connection)
        )
    except FatalError as error:
        if check:  # Docker reads 1 as unhealthy
            sys.exit(f"typica: {error}")
        raise
    os._exit(0)  # unloading torch takes seconds on a busy machine, and there is nothing left to save


@app.command("compare")
def compare_sets(
    reference: Annotated[Path, typer.Argument(help="A directory of images, or an npz or npy file.")],
    current: Annotated[Path, typer.Argument(help="The images to compare with it.")],
    report: Annotated[Path | None, typer.Option(dir_okay=False, help="Write an HTML report to this file.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a summary.")] = False,
    significance: Annotated[float, typer.Option(help="The largest p-value that is drift.")] = 0.01,
    backbone: Annotated[
        str | None, typer.Option(help="The model that compares content, or builtin for none.", show_default="DINOv2")
    ] = None,
    device: Device = "auto",
    cache_dir: Annotated[
        Path | None, typer.Option(help="Where to cache its vectors.", show_default="~/.cache/typica/features")
    ] = None,
    no_cache: Annotated[bool, typer.Option("--no-cache", help="Cache nothing.")] = False,
) -> None:
    """Compare two sets of images, with no server. The exit status is 3 on drift."""
    from rich.progress import MofNCompleteColumn, Progress

    from typica_client.commands.drift import print_drift
    from typica_client.commands.terminal import report_errors, stderr
    from typica_models.backbones import DEFAULT_BACKBONE
    from typica_service.compare import compare_images

    def run_comparison() -> None:
        with Progress(
            *Progress.get_default_columns(), MofNCompleteColumn(), console=stderr, redirect_stdout=False
        ) as progress:
            tasks = {
                role: progress.add_task(f"Reading the {role} set", total=None) for role in ("reference", "current")
            }
            result = compare_images(
                reference,
                current,
                significance=significance,
                backbone=backbone or DEFAULT_BACKBONE,
                device=device,
                cache_directory=None if no_cache else cache_dir or "default",
                report_progress=lambda role, done, total: progress.update(tasks[role], completed=done, total=total),
            )
        if report:
            report.write_text(result.render_report(), encoding="utf-8")
        print_drift(result.drift, as_json=as_json)

    report_errors(run_comparison)()


@app.command("notify")
def check_receivers(
    test: Annotated[bool, typer.Option("--test", help="Send each of them a message with a picture.")] = False,
) -> None:
    """List the receivers in TYPICA_NOTIFY, or try them."""
    from typica_service.features.alerts.notifications.receivers import parse_receivers
    from typica_service.features.alerts.notifications.sample_message import build_test_message

    settings, has_failure = _load_settings(), False
    if not settings.notify:
        raise FatalError("set TYPICA_NOTIFY to one or more Apprise URLs, such as ntfys://ntfy.example.com/cameras")
    for receiver in parse_receivers(settings.notify):
        failure = receiver.send_message(build_test_message(settings.dashboard_url)).error if test else None
        print(f"{receiver.name}: " + (f"failed: {failure}" if failure else "sent" if test else "its URL is valid"))
        has_failure |= bool(failure)
    raise typer.Exit(has_failure)


@app.command("repair")
def repair_data(data_dir: DataDir = None) -> None:
    """Go back to the last commit before the damage in a stopped server's data."""
    from typica_service.storage.embedded.data_directory import repair_directory

    print(repair_directory(_load_settings(data_dir=data_dir).data_dir.expanduser().resolve()))


def main() -> None:
    if sys.argv[1:2] not in (["serve"], ["worker"]):  # the client's imports would slow the start of each process
        from typica_client.cli import app as client_commands

        app.add_typer(client_commands)
    try:
        app()
    except FatalError as error:
        print(f"typica: {error}", file=sys.stderr)
        sys.exit(FatalError.exit_code)
