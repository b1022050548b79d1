"""The clusters behind a drift."""

import csv
import re

from playwright.sync_api import expect

from tests.dashboard.page_helpers import download_file, get_button, get_condition_badges, open_stream, wait_for_image
from tests.feeds import draw_images


def test_a_drift_alert_shows_the_clusters_behind_it(page, client):
    client.configure(learn="approved")
    open_stream(page, client)
    panel = page.locator("#drift")
    expect(panel).to_be_hidden()
    client.enrol(draw_images(0, 128), "reference")
    client.configure(expect=0)
    client.send(draw_images(0, 32, seed=1), ids=[f"usual-{index}" for index in range(32)])
    get_button(panel, "Compare now").click()
    expect(panel).to_contain_text("No drift was found: 32 images")

    client.send(draw_images(1, 64), ids=[f"=novel-{index}" for index in range(64)])
    expect(get_condition_badges(page)).to_have_text(["drift"])
    expect(panel).to_contain_text("Drifted")
    cluster = panel.get_by_role("listitem").first
    cluster.scroll_into_view_if_needed()
    wait_for_image(cluster.locator("img").first)
    with download_file(get_button(cluster, "Export its ids")).open(encoding="utf-8-sig", newline="") as file:
        ids = [row["id"] for row in csv.DictReader(file)]
    assert ids
    assert all(image_id.startswith("'=novel-") for image_id in ids)
    cluster.locator(".tiles button").first.click()
    expect(page.get_by_role("dialog").get_by_role("heading")).to_have_text(re.compile(r"=novel-\d+"))
