"""Terminal output. Names come from users and servers, so none is interpreted as markup or as an escape sequence."""

import functools
import logging
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime

import msgspec
import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from typica_client.connection import has_status
from typica_client.errors import TypicaError, Unreachable
from typica_client.replies import Region

STATE_STYLES = {
    "fault": "bold red",
    **dict.fromkeys(("stale", "frozen", "blank", "training_failed", "fail"), "red"),
    **dict.fromkeys(("unreviewed", "atypical", "opened", "unknown"), "yellow"),
    **dict.fromkeys(("normal", "typical", "returned", "recovered", "ok", "pass"), "green"),
}
PIPE_WIDTH = 10_000  # columns; a table that is written to a pipe must not wrap

stdout = Console()
stderr = Console(stderr=True)


def format_value(value: object, style: str = "") -> Text:
    """Returns `value` as literal text, with unprintable characters escaped."""
    if isinstance(value, Text):
        return value
    if value is None:
        return Text("-", "dim")
    if isinstance(value, datetime):
        value = f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
    text = f"{value:.2f}" if isinstance(value, float) else str(value)
    return Text("".join(char if char.isprintable() else repr(char)[1:-1] for char in text), style)


def format_state(state: str | None) -> Text:
    return format_value(state, STATE_STYLES.get(state or "", ""))


def format_count(count: int, noun: str = "image") -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_regions(regions: Sequence[Region]) -> str:
    return "; ".join(" ".join(f"{edge:.3f}" for edge in region.box) for region in regions)


def print_line(*values: object, console: Console = stdout) -> None:
    console.print(Text.assemble(*map(format_value, values)), soft_wrap=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*map(format_value, row))
    (stdout if stdout.is_terminal else Console(width=PIPE_WIDTH)).print(table)


def print_json(value: object) -> None:
    typer.echo(msgspec.json.format(msgspec.json.encode(value)).decode())


class _ConsoleLogHandler(logging.Handler):
    has_prefix = False

    def emit(self, record: logging.LogRecord) -> None:
        prefix = (datetime.fromtimestamp(record.created), f" {record.threadName}: ") if self.has_prefix else ()
        style = "yellow" if record.levelno > logging.INFO else "dim"
        print_line(*prefix, format_value(record.getMessage(), style), console=stderr)


def enable_log_prefix() -> None:
    """Starts each log line with the time and the thread's name, which `typica watch` sets to the camera's."""
    for handler in logging.getLogger("typica_client").handlers:
        if isinstance(handler, _ConsoleLogHandler):
            handler.has_prefix = True


def report_errors(command: Callable[..., None]) -> Callable[..., None]:
    """Wraps `command` so that log messages go to stderr, and an error prints one line and exits with status 1."""

    @functools.wraps(command)
    def run_command(*args: object, **kwargs: object) -> None:
        log, handler = logging.getLogger("typica_client"), _ConsoleLogHandler()
        log.setLevel(logging.INFO)
        log.addHandler(handler)
        try:
            command(*args, **kwargs)
        except BrokenPipeError:
            raise  # as after `| head`: typer exits without a message
        except (TypicaError, OSError) as error:
            print_line(format_value("error: ", "bold red"), _format_error(error), console=stderr)
            raise typer.Exit(1) from None
        finally:
            log.removeHandler(handler)

    return run_command


def _format_error(error: Exception) -> str:
    if isinstance(error, Unreachable):
        return f"{error}. Start a server with `typica serve`, or name one with --url"
    if has_status(error, 401):
        return f"{error}. Set TYPICA_API_KEY or pass --api-key"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error).replace("?layout=", "--layout ")
