"""The gallery of image records."""

import csv
import re

import pytest
from playwright.sync_api import expect

from tests.dashboard.page_helpers import (
    PHONE_VIEWPORT,
    download_file,
    get_button,
    get_condition_badges,
    get_gallery_names,
    get_page_point,
    measure_overflow,
    open_stream,
    pause_polling,
    refresh_page,
    wait_for_image,
)
from tests.feeds import draw_images

START_TIME = 1_687_000_000  # 13:06:40 on 17 June 2023, in the browser's time zone
IMAGE_COUNT = 1024  # more than one page of the API


@pytest.fixture
def recorded_client(client):
    """Image N has the id `part-N` and is taken N seconds after `START_TIME`. The second half is environment 1."""
    client.configure(learn="approved")
    for index, start in enumerate((0, IMAGE_COUNT // 2)):
        positions = range(start, start + IMAGE_COUNT // 2)
        ids, times = [f"part-{position}" for position in positions], [START_TIME + position for position in positions]
        client.send(draw_images(index, len(ids)), ids=ids, times=times)
    return client


def list_ids(server, client, **filters):
    response = server.http.get("/images", params={"stream": client.stream, "limit": 24, **filters})
    return [record["id"] for record in response.json()["images"]]


def read_exported_rows(page):
    with download_file(get_button(page, "Export as CSV")).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_images_are_filtered_sorted_and_paged(page, server, recorded_client):
    open_stream(page, recorded_client)
    names, filters = get_gallery_names(page), page.get_by_role("search")
    expect(names).to_have_text(list_ids(server, recorded_client, thumbnail=True))
    filters.get_by_label("Environment").select_option("0")
    expect(filters.get_by_label("Only with a picture")).not_to_be_checked()
    expect(names).to_have_text(list_ids(server, recorded_client, environment=0))
    filters.get_by_label("Order").select_option("score")
    expect(names).to_have_text(list_ids(server, recorded_client, environment=0, order="score"))
    get_button(page, "Show more").click()
    expect(names).to_have_text(list_ids(server, recorded_client, environment=0, order="score", limit=72))

    get_button(filters, "Clear").click()
    expect(filters.get_by_label("Only with a picture")).to_be_checked()
    filters.get_by_label("Since").fill("2023-06-17T13:06:42")
    filters.get_by_label("Until").fill("2023-06-17T13:06:45")
    refresh_page(page)
    get_button(filters, "Search").click()
    expect(names).to_have_text(["part-4", "part-3", "part-2"])
    filters.get_by_label("Image id").fill("part-3")
    page.keyboard.press("Enter")
    expect(names).to_have_text(["part-3"])
    page.reload()
    expect(filters.get_by_label("Since")).to_have_value("2023-06-17T13:06:42")
    expect(names).to_have_text(["part-3"])
    filters.get_by_label("Verdict").select_option("flagged")
    expect(page.locator("#gallery")).to_contain_text("No image matches")


def test_the_export_has_every_match_and_no_formula(page, recorded_client):
    ids = ["=1+1", " @SUM(A1)", "-2", 'a,"b"\nc', "<b>é</b>", "'quoted"]
    recorded_client.send(draw_images(1, len(ids), seed=1), ids=ids)
    recorded_client.name(1, "+cmd")
    open_stream(page, recorded_client, pictures="any")
    expect(get_gallery_names(page).nth(1)).to_have_text("<b>é</b>")
    rows = read_exported_rows(page)
    assert [row["id"] for row in reversed(rows)] == [
        *(f"part-{position}" for position in range(IMAGE_COUNT)),
        *("'=1+1", "' @SUM(A1)", "'-2", 'a,"b"\nc', "<b>é</b>", "''quoted"),
    ]
    assert (rows[0]["environment"], rows[0]["environment_name"]) == ("1", "'+cmd")

    open_stream(page, recorded_client, image="part-7")
    expect(get_gallery_names(page)).to_have_text(["part-7"])
    assert [row["time"] for row in read_exported_rows(page)] == ["2023-06-17T11:06:47Z"]


def test_tiles_keep_their_positions_under_the_pointer(page, recorded_client):
    open_stream(page, recorded_client, pictures="any")
    first_name = get_gallery_names(page).first
    page.mouse.move(*get_page_point(first_name))
    recorded_client.send(draw_images(1, 1, seed=1), ids=["later"])
    expect(get_button(page, "Show newer images")).to_be_visible()
    expect(first_name).to_have_text(f"part-{IMAGE_COUNT - 1}")
    get_button(page, "Show newer images").press("Enter")  # without the pointer on them, the tiles reload anyway
    expect(first_name).to_have_text("later")


def test_similar_images_are_found_on_a_phone_and_the_dialog_ends_with_its_stream(page, server, recorded_client):
    page.set_viewport_size(PHONE_VIEWPORT)
    open_stream(page, recorded_client, until="2023-06-17T11:10:00Z", pictures="only")
    get_gallery_names(page).first.click()
    dialog = page.get_by_role("dialog")
    wait_for_image(dialog.locator("img"))
    get_button(dialog, "Find similar images").click()
    similar_names = dialog.locator(".tiles strong")
    expect(similar_names).to_have_count(12)
    assert all(int(name.removeprefix("part-")) < IMAGE_COUNT // 2 for name in similar_names.all_inner_texts())
    assert measure_overflow(page) == dialog.evaluate("dialog => dialog.scrollWidth - dialog.clientWidth") == 0
    nearest_name = similar_names.first.inner_text()
    similar_names.first.click()
    expect(dialog.get_by_role("heading")).to_have_text(nearest_name)
    expect(similar_names).to_have_count(0)

    with pause_polling(page):
        server.http.delete(f"/streams/{recorded_client.stream}")
        recorded_client.configure(learn="approved")
    expect(dialog).to_be_hidden()
    expect(get_gallery_names(page)).to_have_count(0)


def test_a_failing_record_store_affects_only_the_gallery_which_recovers(page, recorded_client):
    images_url = re.compile(r"/images\?")
    page.route(images_url, lambda route: route.fulfill(status=503, json={"detail": "the database is down"}))
    open_stream(page, recorded_client, image="part-3")
    expect(page.locator("#gallery")).to_contain_text("the database is down")
    expect(page.locator("#connection")).to_have_text("Live")
    expect(get_condition_badges(page)).to_have_text(["drift"])
    page.unroute(images_url)
    expect(get_gallery_names(page)).to_have_text(["part-3"])
