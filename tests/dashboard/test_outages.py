"""The page must not show a healthy state while the server does not answer."""

import re
import time

from playwright.sync_api import expect

from tests.dashboard.page_helpers import get_condition_badges, open_stream
from typica_client import Client


def test_a_hung_or_stopped_server_makes_every_stream_unknown(page, start_server, frames):
    server = start_server("--no-worker")
    with Client(server.url, "gate") as client, Client(server.url, "yard") as other_client:
        for sender in (other_client, client):
            sender.send(frames["day"][:32])
        open_stream(page, client)

    def expect_connection_state(is_connected):
        expect(page.locator("#connection")).to_have_text("Live" if is_connected else re.compile("does not answer"))
        label = "normal" if is_connected else "unknown"
        expect(get_condition_badges(page)).to_have_text([label])
        expect(page.locator("#streams .badge")).to_have_text([label, label])
        expect(page).to_have_title(f"gate: {label} · Typica")

    expect_connection_state(is_connected=True)
    (api_process,) = server.list_children("api")
    api_process.suspend()
    try:
        expect_connection_state(is_connected=False)
        last_seen = page.locator("#summary [data-ref=lastSeen]")
        expect(last_seen).to_have_text(re.compile(r"latest \d+\w+ ago"))
        expect(last_seen).not_to_have_text(last_seen.inner_text())  # the age keeps increasing
        expect(page.get_by_text("just now")).to_have_count(0)
    finally:
        api_process.resume()
    expect_connection_state(is_connected=True)
    server.stop()
    expect_connection_state(is_connected=False)


def test_relative_times_use_the_server_clock(page, client, frames):
    client.send(frames["day"][:8])
    page.clock.set_system_time(time.time() + 5 * 3600)
    open_stream(page, client)
    expect(page.locator("#summary [data-ref=lastSeen]")).to_have_text(re.compile(r"latest (just now|\d+s ago)"))
