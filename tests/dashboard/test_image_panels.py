"""The latest frame, the region editor and the image check, and the images that `learn: off` removes."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.dashboard.page_helpers import (
    capture_pixels,
    drag_mouse,
    encode_png_file,
    get_button,
    get_event_rows,
    get_heading,
    get_page_point,
    open_stream,
    refresh_page,
    wait_for_image,
)
from tests.processes import wait_until


@pytest.fixture
def camera(page, client, send_scenes):
    """The client of a displayed stream that stores images, after a day, a night and another day."""
    client.configure(learn="approved", image_size=8)
    send_scenes(client, "day", "night", "day")
    open_stream(page, client)
    return client


def get_ignored_regions(server, client):
    return server.http.get(f"/streams/{client.stream}").json()["options"]["ignore"] or []


def check_image(page, image):
    page.locator("#image-check input").set_input_files(encode_png_file(image))


def get_verdict(page):
    return page.locator("#image-check [role=status]")


def measure_heat(page):
    return capture_pixels(wait_for_image(page.get_by_alt_text("Heat map"))).mean()


def test_regions_are_drawn_saved_and_removed(page, server, camera):
    get_button(page, "Ignore regions…").click()
    picture = wait_for_image(page.get_by_alt_text("The latest frame"))
    drag_mouse(picture, (0.4, 0.2), (-0.05, -0.02))  # ends outside the image
    for corner in ((0.5, 0.9), (0.9, 0.9), (0.9, 0.5), (0.5, 0.9)):
        page.mouse.click(*get_page_point(picture, *corner))
    for key in ("Space", *["ArrowUp"] * 10, "Space", *["ArrowRight"] * 10, "Space", "Enter"):
        page.keyboard.press(key)
    refresh_page(page)
    get_button(page, "Save").click()
    expect(page.locator("#frame")).to_contain_text("3 regions ignored")
    drawn = ([(0.4, 0.2), (0, 0.2), (0, 0), (0.4, 0)], [(0.5, 0.9), (0.9, 0.9), (0.9, 0.5)])
    for saved, polygon in zip(
        get_ignored_regions(server, camera), (*drawn, [(0.5, 0.5), (0.5, 0.3), (0.7, 0.3)]), strict=True
    ):
        np.testing.assert_allclose(saved, polygon, atol=0.01)

    for action, expected_count in (("Cancel", 3), ("Save", 0)):
        get_button(page, "Ignore regions…").click()
        for _ in range(3):
            get_button(page, "Remove region 1").click()
        get_button(page, action).click()
        expect(get_button(page, "Ignore regions…")).to_be_focused()
        expect(page.locator("#frame .ignored polygon")).to_have_count(expected_count)
        assert len(get_ignored_regions(server, camera)) == expected_count


def test_a_rectangle_is_kept_after_stray_clicks_or_an_unclosed_polygon(page, server, client, frames):
    client.send(frames["day"][:8])
    open_stream(page, client)
    get_button(page, "Ignore regions…").click()
    drawing_area = page.get_by_role("application")
    vertices = [(0.6, 0.6), (0.9, 0.6), (0.9, 0.9)]
    for click_count in (1, 2, 3):
        for vertex in vertices[:click_count]:
            page.mouse.click(*get_page_point(drawing_area, *vertex))
        drag_mouse(drawing_area, (0.2 * click_count, 0.1), (0.2 * click_count + 0.1, 0.3))
    get_button(page, "Save").click()
    expect(page.locator("#frame")).to_contain_text("4 regions ignored")
    first, second, third = ([(x, 0.1), (x + 0.1, 0.1), (x + 0.1, 0.3), (x, 0.3)] for x in (0.2, 0.4, 0.6))
    for saved, expected in zip(get_ignored_regions(server, client), (first, second, vertices, third), strict=True):
        np.testing.assert_allclose(saved, expected, atol=0.01)


def test_concurrent_region_edits_are_merged(page, server, client, frames):
    def create_triangle(x):
        return [[x, 0.8], [x + 0.125, 0.8], [x, 0.9]]

    def edit_before_forwarding(route):
        """Another edit commits between the page's read and its write."""
        client.configure(ignore=[*get_ignored_regions(server, client), create_triangle(0.75)])
        route.continue_()

    client.send(frames["day"][:8])
    client.configure(ignore=[create_triangle(0.25)])
    tabs = (page, page.context.new_page())
    for tab, x in zip(tabs, (0.1, 0.5), strict=True):
        open_stream(tab, client)
        get_button(tab, "Ignore regions…").click()
        drag_mouse(tab.get_by_role("application"), (x, 0.1), (x + 0.3, 0.4))
    get_button(page, "Remove region 1").click()
    tabs[1].route(re.compile(r"\?revision="), edit_before_forwarding, times=1)
    for tab in tabs:
        get_button(tab, "Save").click()
        expect(get_button(tab, "Save")).to_be_hidden()
    first_vertices = [polygon[0] for polygon in get_ignored_regions(server, client)]
    np.testing.assert_allclose(first_vertices, [(0.1, 0.1), (0.75, 0.8), (0.5, 0.1)], atol=0.01)


def test_a_highlighted_heat_map_never_has_a_typical_verdict(page, client, send_scenes, frames):
    send_scenes(client, "day")
    open_stream(page, client)
    image = frames["day"][0]
    small_object, large_object = image.copy(), image.copy()
    small_object[:32, :32] = large_object[:, :60] = frames["night"][0][-1, -1]
    verdicts = []
    for changed_image in (small_object, large_object, np.roll(image, 16, axis=1)):
        check_image(page, changed_image)
        heat = capture_pixels(wait_for_image(page.get_by_alt_text("Heat map")))
        assert (heat[..., 0] > 100).mean() > 0.02
        expect(get_verdict(page)).to_have_attribute("data-tone", "warning")
        verdicts.append(get_verdict(page).inner_text().split()[0])
    assert set(verdicts) == {"Differs", "Atypical."}

    check_image(page, image)
    expect(get_verdict(page)).to_contain_text("Typical of Environment 0 (normal)")
    expect(get_verdict(page)).to_have_attribute("data-tone", "success")


def test_a_drawing_does_not_outlive_its_stream(page, server, client, frames):
    client.send(frames["day"][:8])
    open_stream(page, client)
    get_button(page, "Ignore regions…").click()
    page.locator("#frame input").set_input_files(encode_png_file(frames["day"][0]))  # `learn: off` keeps no frame
    drag_mouse(wait_for_image(page.get_by_alt_text("The latest frame")), (0.1, 0.1), (0.5, 0.5))
    expect(get_button(page, "Remove region 1")).to_be_visible()
    server.http.delete(f"/streams/{client.stream}")
    expect(get_heading(page)).to_contain_text("There is no stream")
    client.send(frames["day"][:8])
    expect(get_button(page, "Ignore regions…")).to_be_visible()
    expect(page.locator("#frame .ignored polygon")).to_have_count(0)


def test_the_frame_is_updated_and_learn_off_removes_every_image(page, camera, send_scenes):
    frame = page.get_by_alt_text("The latest frame")
    page.locator("#frame").scroll_into_view_if_needed()
    assert capture_pixels(wait_for_image(frame)).mean() > 100
    send_scenes(camera, "night")
    wait_until(lambda: capture_pixels(wait_for_image(frame)).mean() < 80)
    expect(get_event_rows(page).first.locator("img")).to_be_visible()
    camera.configure(learn="off")
    expect(page.locator("#frame")).to_contain_text("No frame is kept while pictures are off")
    expect(page.locator("#frame img[src], #events img[src]")).to_have_count(0)


def test_a_verdict_agrees_with_its_map_and_follows_the_comparison_and_a_merge(page, camera, frames):
    check_image(page, frames["night"][0])
    expect(get_verdict(page)).to_contain_text("Typical of Environment 1 (unreviewed)")
    expect(get_verdict(page)).to_have_attribute("data-tone", "warning")
    baseline_heat = measure_heat(page)
    assert baseline_heat < 50

    page.get_by_label("Compare with").select_option("0")
    expect(get_verdict(page)).to_contain_text("Atypical of Environment 0")
    assert measure_heat(page) > baseline_heat + 30
    page.get_by_label("Compare with").select_option("1")
    expect(get_verdict(page)).to_contain_text("Typical of Environment 1")

    camera.merge(1, 0)
    expect(get_verdict(page)).to_contain_text("Typical of Environment 0 (normal)")
    assert measure_heat(page) < 50
    page.get_by_label("Compare with").select_option("0")
    expect(get_verdict(page)).to_contain_text("Typical of Environment 0 (normal)")
    assert measure_heat(page) < 50


def test_a_dropped_image_is_judged_and_not_ingested(page, client, send_scenes, frames):
    send_scenes(client, "day")
    open_stream(page, client)
    covered = frames["day"][0].copy()
    covered[:, 64:] = 20
    dropped = page.evaluate_handle(
        """bytes => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(bytes)], "covered.png"));
            return transfer;
        }""",
        list(encode_png_file(covered)["buffer"]),
    )
    page.locator(".drop-zone").dispatch_event("drop", {"dataTransfer": dropped})
    expect(get_verdict(page)).to_have_text(re.compile(r"Atypical\. Closest to Environment 0"))
    left, right = np.array_split(capture_pixels(wait_for_image(page.get_by_alt_text("Heat map"))).mean(axis=(0, 2)), 2)
    assert right.mean() > left.mean() + 30

    page.locator("#image-check input").set_input_files({"name": "a.png", "mimeType": "image/png", "buffer": b"text"})
    expect(get_verdict(page)).to_contain_text("not an image")
    expect(page.get_by_alt_text("Heat map")).to_be_hidden()
    assert client.status().image_count == 256
