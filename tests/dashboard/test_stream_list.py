"""The stream list, with up to 200 streams, on a desktop and on a phone."""

import pytest
from playwright.sync_api import expect

from tests.dashboard.page_helpers import (
    PHONE_VIEWPORT,
    get_button,
    get_heading,
    get_page_point,
    measure_overflow,
    refresh_page,
)
from tests.feeds import Feed, draw_images
from tests.processes import Server

STREAM_NAMES = [f"warehouse-north-loading-dock-camera-{number}" for number in range(1, 201)]
FAULT_STREAM, STALE_STREAM = STREAM_NAMES[149], STREAM_NAMES[99]


@pytest.fixture(scope="module")
def large_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("data"), "--no-worker", env={"TYPICA_MAX_STREAMS": 200}) as server:
        for name in STREAM_NAMES:
            Feed(server.http, name, stale_after=0.1 if name in (FAULT_STREAM, STALE_STREAM) else 1e6).send(
                draw_images(0, 1)
            )
        Feed(server.http, FAULT_STREAM).patch(0, status="fault", name="Écran sale")
        yield server


def get_listed_names(page):
    return page.locator("#streams li:visible strong")


def test_streams_are_counted_filtered_and_searched(page, large_server):
    frame_urls = set()  # a set, since each frame is requested again every minute
    page.on("request", lambda request: "/frame?" in request.url and frame_urls.add(request.url))
    page.goto(large_server.url)
    expect(page.locator(".counts button")).to_have_text(["1 fault", "2 stale", "198 normal"])
    expect(get_listed_names(page)).to_have_text(
        [FAULT_STREAM, STALE_STREAM, *(name for name in STREAM_NAMES if name not in (FAULT_STREAM, STALE_STREAM))]
    )
    expect(page).to_have_title("2 need attention · Typica")
    expect(page.locator("#streams img").first).to_be_visible()
    assert len(frame_urls) < 30  # only the images near the viewport

    get_button(page, "2 stale").click()
    expect(get_listed_names(page)).to_have_text([FAULT_STREAM, STALE_STREAM])
    page.get_by_role("searchbox").press_sequentially("ECRAN dock")
    expect(get_listed_names(page)).to_have_text([FAULT_STREAM])
    page.keyboard.press("Enter")
    expect(get_heading(page)).to_have_text(FAULT_STREAM)
    page.get_by_role("searchbox").fill("nothing")
    expect(page.get_by_text("No stream matches")).to_be_visible()


def test_the_list_scrolls_independently_and_is_one_tab_stop(page, large_server):
    page.goto(f"{large_server.url}/#stream={STREAM_NAMES[179]}")
    selected_link = page.get_by_role("link", name=STREAM_NAMES[179])
    expect(selected_link).to_be_in_viewport()
    expect(get_heading(page)).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollHeight") < 3000
    assert (
        page.locator("#streams").evaluate("list => list.scrollHeight") > len(STREAM_NAMES) * 40
    )  # rows keep their height

    page.get_by_role("searchbox").focus()
    page.keyboard.press("Tab")
    expect(selected_link).to_be_focused()
    page.keyboard.press("Tab")
    expect(page.locator("#detail :focus")).to_have_count(1)
    for key in ("Shift+Tab", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(get_heading(page)).to_have_text(STREAM_NAMES[180])
    expect(get_heading(page)).to_be_focused()


def test_search_matches_badges_and_captions(page, large_server):
    page.goto(large_server.url)
    expect(get_listed_names(page)).to_have_count(len(STREAM_NAMES))
    for text, expected_names in (
        ("stale", [FAULT_STREAM, STALE_STREAM]),
        ("Fault stale", [FAULT_STREAM]),
        ("normal camera-200", STREAM_NAMES[-1:]),
        ("stale environment", [STALE_STREAM]),
    ):
        page.get_by_role("searchbox").fill(text)
        expect(get_listed_names(page)).to_have_text(expected_names)


def test_rows_keep_their_order_under_a_resting_pointer(page, client, create_stream, frames):
    last_client = create_stream("zz last")
    for sender in (client, last_client):
        sender.send(frames["day"][:8])
    page.goto(f"{client.url}/#stream={last_client.stream}")
    expect(get_listed_names(page).last).to_have_text(last_client.stream)
    page.mouse.move(*get_page_point(get_listed_names(page).last))
    last_client.mark(0, "fault")
    expect(page.locator("#streams li").last).to_contain_text("fault")
    refresh_page(page)
    expect(get_listed_names(page).last).to_have_text(last_client.stream)
    page.mouse.move(0, 0)
    expect(get_listed_names(page).first).to_have_text(last_client.stream)


def test_tiles_keep_their_positions_on_a_touch_screen_until_the_list_is_updated(touch_page, server, create_stream):
    clients = {name: create_stream(name) for name in ("b", "c", "d")}
    for client in clients.values():
        client.send(draw_images(0, 8))
    touch_page.goto(server.url)
    expect(get_listed_names(touch_page)).to_have_text(["b", "c", "d"])
    clients["d"].mark(0, "fault")
    server.http.delete("/streams/b")
    create_stream("a").send(draw_images(0, 8))
    expect(touch_page.locator("#streams .badge")).to_have_text(["erased", "normal", "fault", "normal"])
    expect(get_listed_names(touch_page)).to_have_text(["b", "c", "d", "a"])
    get_button(touch_page, "Update the list").tap()
    expect(get_listed_names(touch_page)).to_have_text(["d", "a", "c"])
    expect(get_button(touch_page, "Update the list")).to_be_hidden()


def test_on_a_phone_the_list_and_a_stream_are_separate_screens(page, large_server):
    page.set_viewport_size(PHONE_VIEWPORT)
    page.goto(large_server.url)
    page.get_by_role("link", name=STREAM_NAMES[189]).click()
    expect(get_heading(page)).to_have_text(STREAM_NAMES[189])
    expect(get_heading(page)).to_be_in_viewport()
    expect(page.locator("#streams")).to_be_hidden()
    assert measure_overflow(page) == 0
    page.get_by_role("link", name="All streams 2 need attention").click()
    expect(get_listed_names(page).first).to_be_in_viewport()
    assert measure_overflow(page) == 0
