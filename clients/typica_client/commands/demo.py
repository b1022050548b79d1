"""`typica demo`. The scenes are synthetic; every result that it prints comes from the server."""

import secrets
import signal
from contextlib import ExitStack, suppress
from typing import Annotated
from urllib.parse import urlencode

from typica_client import scenes
from typica_client.client import DEFAULT_URL, Client
from typica_client.commands.options import ApiKey, create_option
from typica_client.commands.temporary_server import run_temporary_server
from typica_client.commands.terminal import format_state, format_value, print_line, print_table, stdout
from typica_client.errors import TypicaError
from typica_client.polling import poll_until

STAGES: tuple[tuple[scenes.Scene, str], ...] = (
    ("day", "A street by day"),
    ("night", "Night falls"),
    ("fog", "Fog rolls in"),
    ("day", "Day again"),
)
BATCHES_PER_STAGE, BATCH_SIZE = 16, 32
MODEL_TIMEOUT_SECONDS = 60  # after which the demo continues without embeddings


def run_demo(
    url: Annotated[
        str | None, create_option("url", "The server. Default: the local one, or else a temporary one.")
    ] = None,
    api_key: ApiKey = None,
    keep: Annotated[bool, create_option("keep", "Keep a temporary server and its dashboard until Ctrl-C.")] = False,
) -> None:
    """Run a demo on drawn scenes: day, night, fog and day again. Needs no download."""
    with ExitStack() as stack:
        is_temporary = url is None and not _is_server_ready(DEFAULT_URL)
        if is_temporary:
            print_line("No server is running, so the demo starts a temporary one.")
            # SIGTERM must unwind the stack as Ctrl-C does, or the server would outlive the demo.
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
            url = stack.enter_context(run_temporary_server())
        client = stack.enter_context(Client(url or DEFAULT_URL, f"demo-{secrets.token_hex(2)}", api_key=api_key))
        client.wait_until_ready(0)
        dashboard_url = f"{client.url}/#{urlencode({'stream': client.stream})}"
        print_line("These scenes are drawn, not photographed. The server sees only pixels, and gives every result.")
        print_line(f"Watch at {dashboard_url}")
        _send_stages(client)
        _score_unseen_frames(client)
        _show_embedding(client)
        print_line()
        if not is_temporary:
            print_line(f"The stream stays at {dashboard_url} until `typica stream erase {client.stream}`.")
        elif keep:
            print_line(f"The dashboard is at {dashboard_url} until you press Ctrl-C.")
            with suppress(KeyboardInterrupt):
                signal.pause()
        else:
            print_line(
                "Next: `typica demo --keep` to explore the dashboard, or `typica serve` and `typica send YOUR_VIDEO`."
            )


def _is_server_ready(url: str) -> bool:
    try:
        with Client(url, timeout=2) as client:
            client.wait_until_ready(0)
    except TypicaError:
        return False
    return True


def _print_heading(text: str) -> None:
    print_line()
    print_line(format_value(text, "bold"))


def _send_stages(client: Client) -> None:
    for stage_index, (scene, title) in enumerate(STAGES):
        _print_heading(title)
        previous_state = None
        for batch_index in range(BATCHES_PER_STAGE):
            start, seed = batch_index * BATCH_SIZE, stage_index * BATCHES_PER_STAGE + batch_index
            ids = [f"{scene}-{stage_index}-{frame_index:03}" for frame_index in range(start, start + BATCH_SIZE)]
            reply = client.send(scenes.draw(scene, BATCH_SIZE, seed), ids=ids)
            if reply.state != previous_state:
                prefix = f"  frame {start + BATCH_SIZE:>3}: environment {reply.environment}, "
                atypicality = "" if reply.atypicality is None else f", atypicality {reply.atypicality:.1f}"
                print_line(prefix, format_state(reply.state), atypicality, f" ({reply.reason})" if reply.reason else "")
            previous_state = reply.state
            if reply.state == "opened":
                client.name(reply.environment, scene)


def _score_unseen_frames(client: Client) -> None:
    _print_heading("Single frames that it has never seen (a score over 1 is an alarm)")
    frames = {scene: scenes.draw(scene, 1, seed=len(STAGES) * BATCHES_PER_STAGE)[0] for scene in scenes.LIGHTING}
    names, images = [*frames, "day, upside down"], [*frames.values(), frames["day"][::-1]]
    predictions = client.judge(images).predictions
    rows = ((name, item.environment, item.score) for name, item in zip(names, predictions, strict=True))
    print_table(("Frame", "Closest environment", "Score"), rows)


def _show_embedding(client: Client) -> None:
    _print_heading("Meanwhile, a model trains in the background")
    with stdout.status("Waiting for its first version"):
        status = poll_until(
            client.status,
            lambda status: status.model_version is not None or status.training.idle,
            MODEL_TIMEOUT_SECONDS,
        )
    if status.model_version is None:
        print_line("  None has been published yet. Is a worker running?")
        return
    reply = client.embed(scenes.draw("day", 1))
    print_line(f"  Version {reply.model_version} embeds each frame as {reply.embeddings.shape[1]} numbers.")
