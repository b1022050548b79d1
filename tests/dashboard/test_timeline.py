"""The chart and the events, on an archive from years ago. The browser is in Berlin, two hours ahead of UTC."""

import re
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.dashboard.page_helpers import (
    PHONE_VIEWPORT,
    capture_pixels,
    drag_mouse,
    get_button,
    get_event_rows,
    get_page_point,
    get_url_state,
    open_stream,
    refresh_page,
    wait_for_image,
)
from tests.feeds import Feed
from typica_client import Client

START_TIME = datetime(2023, 6, 18, 4, tzinfo=UTC)
IMAGE_INTERVAL = timedelta(minutes=20)
DAY_IMAGE_COUNT, NIGHT_IMAGE_COUNT = 48, 24  # so each night lasts from 22:00 to 06:00 in Berlin


@pytest.fixture(scope="module")
def archive(server, frames):
    """The client of a stream with four days and nights, and a fifth day."""
    images = np.concatenate(
        [
            frames[scene][n * size :][:size]
            for n in range(5)
            for scene, size in (("day", DAY_IMAGE_COUNT), ("night", NIGHT_IMAGE_COUNT))
        ][:-1]
    )
    times = START_TIME.timestamp() + IMAGE_INTERVAL.total_seconds() * np.arange(len(images))
    Feed(server.http, "archive", learn="approved", image_size=8, stale_after=1e6).send(images, times=times)
    with Client(server.url, "archive") as client:
        client.name(0, "Day")
        client.name(1, "Night")
        yield client
    server.http.delete("/streams/archive")


def get_plot_area(page):
    return page.locator("#chart .u-over")


def get_date_range_button(page):
    return page.locator(".date-range")


def get_url_time_range(page):
    return [datetime.fromisoformat(get_url_state(page)[end]) for end in ("from", "to")]


def find_nightfall_event(archive, day):
    began = datetime(2023, 6, day, 20, tzinfo=UTC)
    (event,) = (event for event in archive.events().events if event.began == began)
    return event


def test_ranges_count_back_from_the_latest_image_and_are_stored_in_the_url(page, archive):
    open_stream(page, archive)
    expect(get_date_range_button(page)).to_have_text(re.compile(r"18\s*–\s*22 Jun 2023"))
    expect(page.locator(".legend li")).to_have_text(["0 · Day", "1 · Night"])
    get_button(page, "6h").click()
    expect(get_date_range_button(page)).to_have_text(re.compile(r"22 Jun 2023, 15:40\s*–\s*21:40"))
    get_button(page, "Brightness").click()
    expect(page.locator("#chart")).to_have_attribute("aria-label", re.compile(r"Brightness, .* latest \d+%"))
    assert get_url_state(page) == {"stream": "archive", "range": "6h", "measure": "brightness"}

    page.reload()
    expect(page.get_by_role("button", pressed=True).filter(has_text=re.compile("6h|Brightness"))).to_have_count(2)
    expect(get_button(page, "Later")).to_be_disabled()
    get_button(page, "Earlier").click()
    expect(get_date_range_button(page)).to_have_text(re.compile(r"12:40\s*–\s*18:40"))
    page.go_back()
    expect(get_date_range_button(page)).to_have_text(re.compile(r"15:40\s*–\s*21:40"))


def test_a_night_is_found_by_its_date_and_its_band_starts_where_it_began(page, archive):
    open_stream(page, archive)
    get_date_range_button(page).click()
    page.locator("form.dates").get_by_label("From", exact=True).fill("2023-06-20T18:00")
    page.locator("form.dates").get_by_label("To", exact=True).fill("2023-06-21T10:00")
    get_button(page, "Show").click()
    expect(get_event_rows(page)).to_have_text([re.compile("0 · Day.*21 Jun 2023, 0?6:00", re.S), re.compile("22:00")])
    assert (get_url_state(page)["from"], get_url_state(page)["to"]) == ("2023-06-20T16:00:00Z", "2023-06-21T08:00:00Z")
    expect(page.locator("#chart")).to_have_attribute("aria-label", re.compile(r"in (4[89]|5[01]) points"))

    top_row = capture_pixels(get_plot_area(page))[2, 2:-2]
    edges = np.flatnonzero(np.abs(np.diff(top_row, axis=0)).sum(axis=1) > 60) / len(top_row)
    assert edges == pytest.approx([0.25, 0.75], abs=0.005)


def test_a_drag_zooms_and_a_tap_zooms_to_a_visit(page, archive):
    open_stream(page, archive, **{"from": "2023-06-19T00:00:00Z", "to": "2023-06-23T00:00:00Z"})
    drag_mouse(get_plot_area(page), (0.75, 0.5), (0.25, 0.5))
    expect(get_date_range_button(page)).not_to_contain_text("19 Jun")
    for end, day in zip(get_url_time_range(page), (20, 22), strict=True):
        assert abs(end - datetime(2023, 6, day, tzinfo=UTC)) < IMAGE_INTERVAL
    page.mouse.click(*get_page_point(get_plot_area(page)))
    expect(get_date_range_button(page)).to_have_text(
        re.compile(r"20 Jun 2023, 18:\d\d\s*–\s*21 Jun 2023, (10|0?9):\d\d")
    )


@pytest.mark.parametrize("viewport", [{"width": 1280, "height": 800}, PHONE_VIEWPORT], ids=["desktop", "phone"])
def test_an_event_link_expands_the_event_and_marks_it_on_the_chart(page, archive, viewport):
    event = find_nightfall_event(archive, 19)
    page.set_viewport_size(viewport)
    open_stream(page, archive, event=event.id)
    open_row = page.locator("#events .open")
    expect(open_row).to_contain_text("19 Jun 2023, 22:00:00")
    expect(open_row.get_by_alt_text("Before and after")).to_be_in_viewport(ratio=1)
    expect(get_plot_area(page)).to_be_in_viewport()
    expect(page.locator("#chart")).to_have_attribute("aria-label", re.compile(f"event {event.id} is marked"))
    start, end = get_url_time_range(page)
    assert event.began - timedelta(days=1) <= start < event.began < end <= event.began + timedelta(days=2)
    before, after = np.array_split(capture_pixels(wait_for_image(open_row.locator("img"))).mean(axis=(0, 2)), 2)
    assert before.mean() > after.mean()


def test_events_are_filtered_and_linked_both_ways_with_the_chart(page, archive):
    open_stream(page, archive, **{"from": "2023-06-18T08:00:00Z", "to": "2023-06-19T08:00:00Z"})
    get_button(page, "Returns").click()
    expect(get_event_rows(page).locator(".badge")).to_have_text(["returned"])
    page.mouse.click(*get_page_point(get_plot_area(page), 0.5, 0.97))  # the marker of the first nightfall
    expect(page.locator("#events .open")).to_contain_text("opened")
    assert get_url_state(page)["event"] == str(find_nightfall_event(archive, 18).id)

    get_event_rows(page).first.get_by_role("link").first.click()
    expect(page.locator("#events .open")).to_contain_text("returned")
    previous_text = get_date_range_button(page).inner_text()
    page.get_by_role("link", name="Zoom the chart to it").click()
    expect(get_date_range_button(page)).not_to_have_text(previous_text)


def test_invalid_url_state_still_shows_the_stream(page, archive):
    invalid_fields = {
        "range": "constructor",
        "from": "soon",
        "to": "+275760-01-01",
        "measure": "x",
        "events": "toString",
    }
    for event in ("999", "-1", "1e3", "9" * 40):
        open_stream(page, archive, event=event, **invalid_fields)
        page.reload()
        expect(page.get_by_text("The event in the address was not found")).to_be_visible()
        expect(get_date_range_button(page)).to_contain_text("22 Jun 2023")
    open_stream(page, archive, **{"from": "2001-01-01", "to": "2001-01-02"})
    expect(page.get_by_text("No images were taken in this time")).to_be_visible()
    page.get_by_role("link", name="Look back 90 days").click()
    expect(get_event_rows(page).filter(has_text="opened")).to_have_count(2)


def test_an_expanded_event_does_not_move_and_older_events_load_on_request(page, client, send_scenes):
    send_scenes(client, "day", "night")
    open_stream(page, client)
    row = get_event_rows(page).filter(has_text="darker")
    row.get_by_role("link").first.click()
    row.get_by_text("Most atypical images").click()
    page.mouse.move(0, 0)
    initial_box = row.bounding_box()
    for status in ("fault", "normal") * 12:
        client.mark(0, status)
    expect(get_button(page, "Show newer events")).to_be_visible()
    refresh_page(page)
    assert row.bounding_box() == initial_box

    get_button(page, "Show newer events").click()
    expect(get_event_rows(page)).to_have_count(21)  # a page, and the one that is open
    get_button(page, "Show older").click()
    expect(get_event_rows(page)).to_have_count(26)
    expect(get_button(page, "Show older")).to_be_hidden()
