"""Firing alerts and silences."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.dashboard.page_helpers import (
    PHONE_VIEWPORT,
    get_alert_rows,
    get_button,
    get_condition_badges,
    get_heading,
    get_page_point,
    measure_overflow,
    open_stream,
    refresh_page,
    wait_for_image,
)
from tests.feeds import draw_images
from typica_client.alert_replies import ALERT_KINDS, DailyPeriod


@pytest.fixture
def silence_client(client):
    """Silences outlive their streams, so they are deleted after the test."""
    yield client
    for silence in client.list_silences():
        client.delete_silence(silence.id)


def create_faulty_stream(create_stream, name):
    client = create_stream(name)
    client.send(draw_images(0, 8))
    client.mark(0, "fault")
    return client


def test_a_moved_camera_leads_the_overview_and_its_view_is_accepted(page, client, create_stream, frames):
    create_stream("other").send(draw_images(0, 8))
    client.configure(pictures=True)
    client.send(frames["day"])
    client.send(np.roll(frames["day"], 20, axis=2))
    page.goto(client.url)
    row = get_alert_rows(page)
    expect(row).to_have_text([re.compile(f"critical {client.stream}: the camera has moved")])
    expect(page).to_have_title("1 needs attention · Typica")
    wait_for_image(row.locator("img"))
    assert row.bounding_box()["y"] < page.locator("#streams").bounding_box()["y"]

    row.get_by_role("link").click()
    expect(get_heading(page)).to_have_text(client.stream)
    expect(get_condition_badges(page)).to_have_text(["moved"])
    expect(page.locator("#events .open")).to_contain_text("moved")
    get_button(row, "Accept this view").click()
    expect(get_condition_badges(page)).to_have_text(["normal"])
    page.mouse.move(0, 0)
    expect(row).to_have_count(0)

    client.send(frames["day"])  # the previous home view, whose environment is `normal` already
    expect(row).to_contain_text("The camera has moved")
    get_button(row, "Accept this view").click()
    expect(get_condition_badges(page)).to_have_text(["normal"])
    assert client.list_alerts(state="firing") == []


def test_badges_follow_the_alert_overrides(page, create_stream):
    client = create_faulty_stream(create_stream, "gate")
    open_stream(page, client)
    expect(get_condition_badges(page)).to_have_attribute("data-tone", "critical")
    client.configure(alerts={"fault": "warning"})
    expect(get_condition_badges(page)).to_have_attribute("data-tone", "warning")
    client.configure(alerts={"fault": "off"})
    expect(get_condition_badges(page)).to_have_text(["no alert"])
    expect(get_alert_rows(page)).to_have_count(0)


def test_alerts_and_tiles_keep_their_positions_under_the_pointer(page, server, create_stream):
    first_client = create_faulty_stream(create_stream, "first")
    create_stream("other")
    page.goto(server.url)
    expect(get_alert_rows(page)).to_have_count(1)
    page.mouse.move(*get_page_point(page.locator("#streams a").first))
    tiles_y = page.locator("#streams").bounding_box()["y"]
    first_client.mark(0, "normal")
    for name in ("second", "third"):
        create_faulty_stream(create_stream, name)
    expect(page.locator("#alerts h2")).to_have_text("Alerts 2 firing")
    expect(get_alert_rows(page)).to_have_text([re.compile("ended first")])
    expect(get_button(get_alert_rows(page), "Silence…")).to_be_disabled()
    assert page.locator("#streams").bounding_box()["y"] == tiles_y
    get_button(page, "Update the list").click()
    expect(get_alert_rows(page)).to_have_text([re.compile("third"), re.compile("second")])


def test_silences_are_created_listed_and_deleted_on_a_phone(page, silence_client, create_stream):
    client = create_faulty_stream(create_stream, "<b>gate</b>")
    page.set_viewport_size(PHONE_VIEWPORT)
    open_stream(page, client)
    get_button(page, "Silence…").click()
    dialog = page.get_by_role("dialog")
    checkboxes = dialog.get_by_role("checkbox").all()
    assert {checkbox.get_attribute("value") for checkbox in checkboxes} == set(ALERT_KINDS)
    dialog.get_by_label("Comment").fill("<i>new lens</i>")
    get_button(dialog, "Add the silence").click()
    expect(dialog.get_by_role("listitem")).to_contain_text("<i>new lens</i>")
    expect(get_alert_rows(page)).to_contain_text("silenced")
    (silence,) = client.list_silences()
    assert (silence.streams, silence.kinds) == ([client.stream], ["fault"])
    assert (silence.end - silence.start).total_seconds() == 3600

    dialog.get_by_label("Streams").fill("store-*\ncellar\n")
    dialog.get_by_label("fault").uncheck()
    dialog.get_by_label("Duration").select_option("daily")
    dialog.get_by_label("To", exact=True).fill("22:00")
    get_button(dialog, "Add the silence").click()
    expect(dialog.get_by_role("status")).to_contain_text("Not changed: daily: start and end are both 22:00")
    dialog.get_by_label("To", exact=True).fill("05:30")
    get_button(dialog, "Add the silence").click()
    expect(dialog.get_by_role("listitem").last).to_contain_text(re.compile(r"daily 22:00.05:30 \(Europe/Berlin\)"))
    assert measure_overflow(page) == dialog.evaluate("dialog => dialog.scrollWidth - dialog.clientWidth") == 0

    get_button(dialog.get_by_role("listitem").first, "Delete").click()
    expect(get_alert_rows(page)).to_contain_text("critical")
    (silence,) = client.list_silences()
    assert (silence.streams, silence.kinds, silence.end) == (["store-*", "cellar"], None, None)
    assert silence.daily == DailyPeriod("22:00", "05:30", "Europe/Berlin")
    refresh_page(page)
    expect(page.locator("#open-silences")).to_have_text("Silences (1)")
