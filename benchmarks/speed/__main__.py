"""Prints the speed table: python -m benchmarks.speed --video FILE --peer PYTHON [--data DIRECTORY] [GROUP ...]"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import datasets
from benchmarks.speed import commands, ingest, queries
from benchmarks.speed.context import BenchmarkContext, Row
from tests.processes import Server

# In this order, no group leaves background work that would slow the next.
DEFAULT_GROUPS = {
    "settled": ingest.measure_trained_stream,
    "bodies": ingest.measure_body_formats,
    "embed": queries.measure_embedding,
    "jpegs": ingest.measure_jpeg_ingest,
    "training": ingest.measure_during_training,
    "streams": ingest.measure_many_streams,
    "environments": ingest.measure_many_environments,
    "send": commands.measure_send_command,
    "dashboard": queries.measure_dashboard,
    "start": commands.measure_startup,
}
GROUPS = DEFAULT_GROUPS | {"learning": commands.measure_training}
REQUIRED_OPTIONS = {"settled": "peer", "jpegs": "video", "send": "video"}


def print_row(row: Row) -> None:
    measured, baseline = (
        f"{value:,.{0 if value > 100 else 1}f} {row.unit}" for value in (row.value, row.baseline_value)
    )
    print(
        f"| {row.workload} | {measured} | {row.baseline} | {baseline} | {row.value / row.baseline_value:.2f}× |",
        flush=True,
    )


def format_peak_memory(server: Server) -> str:
    def read_peak_mib(role: str) -> int:
        status = Path(f"/proc/{server.list_children(role)[0].pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) // 1024

    return " | ".join(f"{read_peak_mib(role)} MiB" for role in ("api", "worker", "redis"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"{', '.join(GROUPS)}; default: all but the last")
    parser.add_argument("--video", type=Path, help="a fixed camera's footage")
    parser.add_argument("--peer", help="the Python of an environment that has Alibi Detect")
    parser.add_argument("--seconds", type=float, default=5, help="of each measurement")
    datasets.add_data_option(parser)
    arguments = parser.parse_args()
    selected_groups = arguments.groups or list(DEFAULT_GROUPS)
    for name in selected_groups:
        if name not in GROUPS:
            parser.error(f"there is no group {name!r}")
        if name in REQUIRED_OPTIONS and not getattr(arguments, REQUIRED_OPTIONS[name]):
            parser.error(f"{name} needs --{REQUIRED_OPTIONS[name]}")

    print("| Work | Typica | Baseline | Its figure | Ratio |\n|---|--:|---|--:|--:|")
    with tempfile.TemporaryDirectory() as directory, Server(Path(directory, "data")) as server:
        context = BenchmarkContext(
            server, Path(directory), arguments.data, arguments.video, arguments.peer, arguments.seconds
        )
        peaks = []
        for name in filter(selected_groups.__contains__, GROUPS):
            start_time = time.perf_counter()
            for row in GROUPS[name](context):
                print_row(row)
            peaks.append(format_peak_memory(server))
            print(f"({name} took {time.perf_counter() - start_time:.0f} s)", file=sys.stderr)
    print("\n| Peak memory | API | Worker | Redis |\n|---|--:|--:|--:|")
    print(f"| After one stream has settled | {peaks[0]} |\n| After every row, with over 40 streams | {peaks[-1]} |")


if __name__ == "__main__":
    main()
