"""The page with an issued key."""

import re

from playwright.sync_api import expect

from tests.dashboard.page_helpers import get_alert_rows, get_button, get_heading
from typica_client import Client

MUTATION_LABEL = re.compile(r"^(Mark as|It is|Accept|Normal|Unreviewed|Fault)|…")


def test_a_read_key_shows_only_its_streams_and_no_control_that_changes_them(page, start_server, frames, send_scenes):
    server = start_server("--no-worker", env={"TYPICA_API_KEY": "open-sesame"})
    for name in ("acme-gate", "acme-yard", "globex-gate"):
        with Client(server.url, name, api_key="open-sesame") as client:
            client.send(frames["day"][:8])
            client.mark(0, "fault")
    with Client(server.url, "acme-gate", api_key="open-sesame") as client:
        send_scenes(client, "day", "night")
        client.create_silence(["acme-yard"], 3600)
        client.create_silence(["globex-*"], 3600)
        issued = client.create_key("Acme", "read", ["acme-*"])

    page.goto(f"{server.url}/#stream=globex-gate")  # a link to another customer's stream must not lock the page
    page.get_by_label("API key").fill(issued.key)
    page.keyboard.press("Enter")
    expect(get_heading(page)).to_have_text("There is no stream globex-gate")
    page.get_by_role("link", name="acme-gate").click()
    expect(get_heading(page)).to_have_text("acme-gate")
    expect(page.get_by_alt_text("The latest frame")).to_be_visible()
    expect(page.get_by_role("link", name="acme-yard")).to_be_visible()
    expect(page.locator("body")).not_to_contain_text("globex", use_inner_text=True)

    page.locator("#events a").first.click()
    expect(page.locator("#events .open")).to_be_visible()
    expect(get_alert_rows(page)).to_have_count(1)
    expect(page.get_by_role("button", name=MUTATION_LABEL, disabled=False)).to_have_count(0)
    expect(page.get_by_label("Name of environment 1")).not_to_be_editable()
    get_button(page, "Silences (1)").click()
    expect(page.get_by_role("dialog").get_by_role("listitem")).to_contain_text("acme-yard")
    expect(page.get_by_role("dialog").get_by_role("button")).to_have_text(["Close"])

    server.http.delete(f"/keys/{issued.id}").raise_for_status()
    expect(page.locator("#key-error")).to_contain_text("revoked")
    page.get_by_label("API key").fill("open-sesame")
    page.keyboard.press("Enter")
    expect(get_button(page, "Mark as a fault")).to_be_visible()
