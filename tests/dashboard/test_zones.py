"""Drawing zones, and accepting the objects in them."""

import time

import numpy as np
from playwright.sync_api import expect

from tests.dashboard.page_helpers import drag_mouse, encode_png_file, get_button, get_event_rows, open_stream
from tests.models.detection.streams import draw_background, render_frames
from tests.models.objects.scenes import FULL_FRAME, add_object

EMPTY = draw_background(0)


def send_views(client, *backgrounds):
    """Sends two minutes of each of `backgrounds`, ending now, and returns the last frame."""
    rng = np.random.default_rng(0)
    frames = np.concatenate([render_frames(background, 20, rng, has_people=False) for background in backgrounds])
    times = time.time() + 6 * np.arange(-len(frames), 0)
    for start in range(0, len(frames), 5):
        client.send(frames[start : start + 5], times=times[start : start + 5].tolist())
    return frames[-1]


def test_zones_are_drawn_named_and_merged_with_those_of_another_tab(page, client):
    send_views(client, EMPTY)
    tabs = (page, page.context.new_page())
    for tab, x in zip(tabs, (0.1, 0.5), strict=True):
        open_stream(tab, client)
        get_button(tab, "Zones…").click()
        tab.get_by_role("application").click()  # a stray click
        drag_mouse(tab.get_by_role("application"), (x, 0.1), (x + 0.3, 0.4))
    drag_mouse(page.get_by_role("application"), (0.1, 0.6), (0.4, 0.9))
    page.locator("#frame").get_by_label("Name").last.fill("<b>exit</b>")
    page.get_by_label("Alert after").last.fill("300")
    for tab in tabs:
        get_button(tab, "Save").click()
        expect(get_button(tab, "Zones…")).to_be_focused()
    zones = client.summary().options.zones
    assert [(zone.name, zone.min_seconds) for zone in zones] == [
        ("Zone 1", 60),
        ("<b>exit</b>", 300),
        ("Zone 1 (2)", 60),
    ]
    np.testing.assert_allclose([zone.polygon[0] for zone in zones], [(0.1, 0.1), (0.1, 0.6), (0.5, 0.1)], atol=0.01)

    expect(page.locator("#frame .zones polygon")).to_have_count(3)
    get_button(page, "Zones…").click()
    get_button(page, "Remove region 1").click()
    get_button(page, "Save").click()
    expect(page.locator("#frame")).to_contain_text("2 zones")
    assert client.summary().options.zones == zones[1:]


def test_a_patrol_shows_and_edits_the_regions_of_its_current_preset(page, client):
    other_region = {"polygon": [[0, 0], [0.25, 0], [0, 0.25]], "view": 1}
    client.configure(patrol=True, ignore=[other_region])
    send_views(client, EMPTY, EMPTY)
    open_stream(page, client)
    get_button(page, "Ignore regions…").click()
    expect(page.locator("#frame .ignored polygon")).to_have_count(0)
    for x in (0.1, 0.5):
        drag_mouse(page.get_by_role("application"), (x, 0.1), (x + 0.3, 0.4))
    page.get_by_label("Only at preset 0").last.uncheck()
    get_button(page, "Save").click()
    expect(page.locator("#frame")).to_contain_text("3 regions ignored")
    assert [getattr(entry, "view", None) for entry in client.summary().options.ignore] == [1, 0, None]


def test_a_region_over_the_whole_frame_is_refused(page, client):
    send_views(client, EMPTY)
    open_stream(page, client)
    get_button(page, "Ignore regions…").click()
    drag_mouse(page.get_by_role("application"), (0.01, 0.01), (1.02, 1.02))
    get_button(page, "Save").click()
    expect(page.locator("#toast")).to_contain_text("must leave at least")
    expect(get_button(page, "Remove region 1")).to_be_visible()


def test_objects_are_shown_and_accepted(page, client):
    client.configure(pictures=True, zones=[{"name": "<i>bay</i>", "polygon": FULL_FRAME}])
    last_frame = send_views(client, EMPTY, add_object(EMPTY), add_object(add_object(EMPTY), 0.8))
    open_stream(page, client)
    expect(page.locator("#object-boxes polygon")).to_have_count(2)
    expect(get_event_rows(page).first).to_contain_text("something appeared in <i>bay</i>")
    page.locator("#image-check input").set_input_files(encode_png_file(last_frame))
    expect(page.locator("#image-check [role=status]")).to_have_attribute("data-tone", "warning")

    get_button(page, "Accept this object").click()
    expect(page.locator("#object-boxes polygon")).to_have_count(1)
    page.wait_for_timeout(1100)  # a button that has just moved ignores clicks
    get_button(page, "Accept as background").click()
    expect(page.locator("#alerts")).to_contain_text("none firing")
    assert client.list_objects() == []
