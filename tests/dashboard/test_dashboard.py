"""The page as a whole, in Chromium, on a real server."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.dashboard.page_helpers import (
    PHONE_VIEWPORT,
    capture_pixels,
    get_button,
    get_condition_badges,
    get_environment_card,
    get_event_rows,
    get_heading,
    measure_overflow,
    open_stream,
)
from tests.processes import build_environment

MARKUP = '<img src=x onerror="alert(1)">&amp;'


def test_a_change_appears_live_and_is_marked_a_fault(page, client, send_scenes):
    send_scenes(client, "day")
    open_stream(page, client)
    expect(get_condition_badges(page)).to_have_text(["normal"])
    send_scenes(client, "night")
    expect(get_condition_badges(page)).to_have_text(["conditions"])
    expect(get_event_rows(page).first).to_contain_text("darker")

    get_button(page, "Mark as a fault").click()
    expect(get_condition_badges(page)).to_have_text(["fault"])
    assert client.environment().status == "fault"
    page.mouse.move(0, 0)
    send_scenes(client, "day", "night")
    return_badges = get_event_rows(page).filter(has_text="returned").locator(".badge")
    expect(return_badges).to_have_count(2)
    assert [badge.get_attribute("data-tone") for badge in return_badges.all()] == ["critical", "success"]

    client.configure(stale_after=0.1)
    expect(get_condition_badges(page)).to_have_text(["fault", "stale"])
    expect(page.locator("#summary")).to_contain_text("No images are arriving")
    expect(page).to_have_title(re.compile("fault, stale"))


def test_an_atypical_stream_shows_its_reason(page, client, send_scenes, frames):
    send_scenes(client, "day")
    reply = client.send(frames["night"][:2])
    assert reply.state == "atypical"
    open_stream(page, client)
    expect(get_condition_badges(page)).to_have_text(["atypical"])
    expect(page.locator("#summary [role=status]")).to_contain_text("darker")


def test_markup_in_names_is_rendered_as_text(page, create_stream, send_scenes):
    client = create_stream(f"a/b?c#d %20{MARKUP}")
    send_scenes(client, "day", "night")
    client.name(1, MARKUP)
    open_stream(page, client)
    expect(page.get_by_label("Name of environment 1")).to_have_value(MARKUP)
    expect(page.locator(".legend")).to_contain_text(MARKUP)
    expect(get_event_rows(page).first).to_contain_text(MARKUP)
    expect(get_event_rows(page).first).to_contain_text(re.compile(r"<i>\d+</i> scores"))
    assert page.locator("img[src=x], i").count() == 0


def test_a_card_shows_thumbnails_while_they_are_stored_and_then_generated_samples(page, server, client, frames, worker):
    client.configure(learn="auto", image_size=8)
    open_stream(page, client)
    expect(get_condition_badges(page)).to_have_text(["waiting"])
    client.send(frames["day"][:64], ids=["frame"] * 64)
    card = get_environment_card(page, 0)
    card.scroll_into_view_if_needed()
    expect(card).to_contain_text(re.compile(r"began \d"))
    expect(card.get_by_alt_text("An image of this environment").first).to_have_js_property("naturalWidth", 128)
    expect(page.locator("[data-ref=model]")).to_have_text(re.compile(r"v\d+"))
    expect(card.get_by_text("generated", exact=True)).to_be_hidden()

    server.http.delete("/images", params={"stream": client.stream, "id": "frame"}).raise_for_status()
    page.reload()
    card.scroll_into_view_if_needed()
    expect(page.get_by_alt_text("Generated samples of environment 0")).to_have_js_property("naturalWidth", 24)
    expect(card.get_by_text("generated", exact=True)).to_be_visible()


def test_nothing_overflows_and_no_name_is_truncated(page, create_stream, send_scenes):
    client, _ = create_stream("W" * 127 + "1"), create_stream("W" * 127 + "2")
    send_scenes(client, "day", "night")
    client.name(1, "W" * 200)

    def report_training_progress(route):
        stream = route.fetch().json()
        stream["training"] |= {"idle": False, "progress": 0.5, "device": "cuda:0"}
        route.fulfill(json=stream)

    page.route("**/streams/*", report_training_progress)
    open_stream(page, client, event=2)
    expect(page.get_by_role("progressbar")).to_be_visible()
    page.locator(".date-range").click()
    is_truncated = "node => node.scrollWidth > node.clientWidth + 1 || node.scrollHeight > node.clientHeight + 1"
    for width in (340, 720, 1024, 1440):
        page.set_viewport_size({"width": width, "height": 800})
        assert measure_overflow(page) == 0
        names = page.locator(".name:visible, textarea")
        assert [name.inner_html() for name in names.all() if name.evaluate(is_truncated)] == []
    page.unroute_all(behavior="ignoreErrors")


@pytest.mark.parametrize(("scheme", "is_dark"), [("light", False), ("dark", True)])
def test_the_page_follows_the_color_scheme(page, client, frames, scheme, is_dark):
    client.send(frames["day"][:32])
    page.set_viewport_size(PHONE_VIEWPORT)
    open_stream(page, client)
    page.emulate_media(color_scheme=scheme)
    assert (capture_pixels(page.locator("#timeline")).mean() < 128) == is_dark


@pytest.fixture
def prefix(page, server):
    """The base URL of a simulated proxy that adds a path prefix. Fails the test on any request outside it."""
    prefix, unprefixed_urls = f"{server.url}/site/typica/", []

    def forward_request(route):
        if not route.request.url.startswith(prefix):
            return unprefixed_urls.append(route.request.url)
        return route.fulfill(response=route.fetch(url=route.request.url.replace(prefix, f"{server.url}/")))

    page.route("http://**/*", forward_request)
    yield prefix
    page.unroute_all(behavior="ignoreErrors")
    assert unprefixed_urls == []


def test_the_api_docs_load_and_send_requests_under_a_path_prefix(page, client, prefix):
    page.goto(f"{prefix}docs")
    page.locator(".opblock-get .opblock-summary-control", has=page.locator("[data-path='/streams']")).click()
    get_button(page, "Try it out").click()
    get_button(page, "Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text(client.stream)
    expect(page.locator(".request-url")).to_contain_text(f"{prefix}streams")


def test_the_dashboard_works_under_a_path_prefix(page, client, send_scenes, prefix):
    client.configure(learn="approved")
    send_scenes(client, "day", "night")
    page.goto(f"{prefix}#stream={client.stream}&event=2")
    expect(page.locator("#events .open img")).to_be_visible()
    get_button(page, "It is a fault").click()
    expect(get_condition_badges(page)).to_have_text(["fault"])
    page.get_by_role("link", name="Typica", exact=True).click()
    expect(page.locator("#streams")).to_contain_text(client.stream)
    assert page.url.startswith(prefix)


def test_the_key_form_unlocks_the_page_and_the_setup_commands_work(page, start_server, tmp_path, frames):
    server = start_server("--no-worker", env={"TYPICA_API_KEY": "open-sesame"})
    page.goto(server.url)
    expect(page.get_by_label("API key")).to_be_focused()
    page.keyboard.type("wrong\n")
    expect(page.locator("#key-error")).to_contain_text("refused")
    page.keyboard.type("open-sesame\n")
    expect(get_heading(page)).to_have_text("No images yet")

    setup_command, _, send_command, _ = page.locator("#empty pre").all_inner_texts()
    (tmp_path / ".venv").symlink_to(Path(sys.prefix))
    script = re.sub("'.*'", "open-sesame", setup_command) + "\n" + send_command.replace("video.mp4", "frames.npy")
    np.save(tmp_path / "frames.npy", frames["day"][:8])
    subprocess.run(["sh", "-e", "-c", script], cwd=tmp_path, env=build_environment({"PATH": os.defpath}), check=True)
    expect(get_heading(page)).to_have_text("default")
    expect(page.get_by_alt_text("The latest frame")).to_be_visible()
    page.reload()
    expect(get_heading(page)).to_have_text("default")
    assert "sesame" not in page.url + page.content()
