"""Flagged parts and part verdicts, with the real backbone."""

import re

import numpy as np
from playwright.sync_api import expect

from tests.dashboard.page_helpers import (
    download_file,
    encode_png_file,
    get_button,
    get_click_point,
    get_condition_badges,
    get_environment_card,
    get_gallery_names,
    open_stream,
    pause_polling,
    refresh_page,
    wait_for_image,
)
from tests.feeds import Feed
from tests.parts import add_crack, add_stain, contains_point, draw_parts


def get_outline_box(image_box):
    """Returns the box of the first outline in `image_box`, in 0..1 of the image."""
    image, box = (
        wait_for_image(image_box.locator("img")).bounding_box(),
        image_box.locator("polygon").first.bounding_box(),
    )
    size = np.array([image["width"], image["height"]])
    corner = np.array([box["x"] - image["x"], box["y"] - image["y"]]) / size
    return [*corner, *corner + np.array([box["width"], box["height"]]) / size]


def enrol_brackets(client):
    client.configure(learn="auto", inspect=True, resolution=168)
    client.enrol(draw_parts("bracket", 24), "bracket")
    client.wait_until_learned()


def test_a_flagged_part_is_outlined_and_only_the_clicked_one_is_accepted(page, client, worker):
    enrol_brackets(client)
    open_stream(page, client)
    expect(page.locator("#flagged")).to_contain_text("No part has been flagged")

    images = draw_parts("bracket", 11, seed=1)
    images[8:] = add_crack(images[8]), add_stain(images[9]), add_crack(images[10], at=(0.7, 0.58))
    client.send(images[:10], ids=[*"abcdefgh", "<b>crack</b>", "stain"])
    names, cards = page.locator("#flagged strong"), page.locator("#flagged li")
    expect(names.first).to_have_text("stain")
    crack, heights = cards.filter(has_text="<b>crack</b>"), []
    for _ in range(2):
        assert contains_point(get_outline_box(crack))
        get_button(crack, "Enlarge").click()
        heights.append(crack.locator("img").bounding_box()["height"])
    assert heights[0] > 2 * heights[1]

    point = get_click_point(get_button(cards.first, "This one is good"))
    page.mouse.move(*point)
    client.send(images[10:], ids=["later"])
    expect(get_button(page, "Show newer parts")).to_be_visible()
    for _ in range(2):
        page.mouse.click(*point)
        expect(cards.first).to_contain_text("Added as good")
        refresh_page(page)
    remaining_ids = [part.image_id for part in client.flagged()]
    assert remaining_ids[:2] == ["later", "<b>crack</b>"]
    page.mouse.move(0, 0)
    expect(names).to_have_text(remaining_ids)

    page.locator("#image-check input").set_input_files(encode_png_file(images[8]))
    expect(page.locator("#image-check [role=status]")).to_contain_text("Fail, against 0 · bracket")
    assert contains_point(get_outline_box(page.locator("#image-check figure").first))

    expect(get_condition_badges(page)).to_have_text(["normal"])
    client.send([add_crack(image) for image in draw_parts("bracket", 6, seed=2)])
    expect(get_condition_badges(page).first).to_have_text("defects")

    client.configure(learn="off")
    expect(page.locator("#flagged")).to_contain_text("while learning is off")
    expect(cards).to_have_count(0)


def test_on_a_touch_screen_flagged_parts_keep_their_positions_and_end_with_their_stream(
    touch_page, server, client, worker
):
    enrol_brackets(client)
    images = [add_crack(image) for image in draw_parts("bracket", 3, seed=1)]
    client.send(images[:2], ids=["first", "second"])
    open_stream(touch_page, client)
    names, cards = touch_page.locator("#flagged strong"), touch_page.locator("#flagged li")
    expect(names).to_have_text(["second", "first"])
    accept_button = get_button(cards.first, "This one is good")
    accept_button.scroll_into_view_if_needed()
    client.send(images[2:], ids=["third"])
    expect(get_button(touch_page, "Show newer parts")).to_be_attached()
    expect(names).to_have_text(["second", "first"])
    touch_page.touchscreen.tap(*get_click_point(accept_button))
    expect(cards.first).to_contain_text("Added as good")
    assert [part.image_id for part in client.flagged()] == ["third", "first"]

    with pause_polling(touch_page):
        server.http.delete(f"/streams/{client.stream}")
        client.configure(learn="auto", inspect=True, resolution=168)
    expect(touch_page.locator("#flagged")).to_contain_text("No part has been flagged")
    expect(cards).to_have_count(0)


def test_an_unknown_verdict_is_never_shown_as_good_and_a_product_can_be_approved(page, server, client, worker):
    client.configure(learn="auto", inspect=True, resolution=168)
    (reply,) = Feed(server.http, client.stream).send(draw_parts("washer", 2))
    assert reply["predictions"][0]["verdict"] == "unknown"
    open_stream(page, client)
    expect(get_condition_badges(page)).to_have_text(["uninspected"])
    expect(page.locator("#flagged")).to_contain_text("the current product's parts do not pass")

    client.send(draw_parts("washer", 22, seed=1))
    client.wait_until_learned()
    expect(get_condition_badges(page)).to_have_text(["normal"])
    verdict = page.locator("#image-check [role=status]")
    page.locator("#image-check input").set_input_files(encode_png_file(draw_parts("washer", 1, seed=1)[0]))
    expect(verdict).to_contain_text("Pass, as Environment 0")
    expect(verdict).to_have_attribute("data-tone", "success")

    page.get_by_label("Compare with").select_option("0")
    for approve_label in ("Approve this product", "Approve Environment 0 as a product"):
        get_button(get_environment_card(page, 0), "Unreviewed").click()
        expect(page.locator("#summary")).to_contain_text("None of these parts passes until you approve")
        expect(verdict).to_contain_text("Unknown: this part has not passed")
        expect(verdict).to_have_attribute("data-tone", "warning")
        get_button(page, approve_label).click()
        expect(get_condition_badges(page)).to_have_text(["normal"])
        expect(verdict).to_contain_text("Pass, as Environment 0")


def test_the_yield_leads_to_a_failed_part_with_its_worst_region_marked(page, client, worker):
    enrol_brackets(client)
    images = draw_parts("bracket", 24)[:8]  # enrolled parts, which cause no false positive
    images[7] = add_stain(add_crack(images[7]))
    start_time = 1_687_000_000
    times = [start_time + 3600 * (index // 4) + index for index in range(8)]
    predictions = client.send(images, ids=list("abcdefgh"), times=times).predictions
    assert [prediction.verdict for prediction in predictions] == ["pass"] * 7 + ["fail"]
    open_stream(page, client)
    expect(page.locator("#yield h2")).to_have_text("Yield 87.5%: 7 passed, 1 failed")
    expect(page.locator("#yield button:enabled")).to_have_count(2)
    page.get_by_role("button", name="75%: 3 passed, 1 failed").click()
    expect(get_gallery_names(page)).to_have_count(4)
    expect(get_gallery_names(page).first).to_have_text("h")
    page.get_by_label("Verdict").select_option("fail")
    expect(get_gallery_names(page)).to_have_text(["h"])

    get_gallery_names(page).click()
    dialog = page.get_by_role("dialog")
    worst_region = max(predictions[7].regions, key=lambda region: region.score)
    assert np.allclose(get_outline_box(dialog), worst_region.box, atol=0.02)
    dash_patterns = dialog.locator("polygon").evaluate_all(
        "polygons => polygons.map((polygon) => getComputedStyle(polygon).strokeDasharray)"
    )
    assert [pattern == "none" for pattern in dash_patterns] == [True] + [False] * (len(predictions[7].regions) - 1)
    expect(dialog).to_contain_text(re.compile(r"region.* scores \d"))


def test_an_operator_teaches_undoes_sets_the_threshold_and_moves_a_product(page, client, worker, create_stream):
    enrol_brackets(client)
    images = draw_parts("bracket", 2, seed=1)
    client.send([add_crack(images[0]), add_stain(images[1])], ids=["first", "second"])
    open_stream(page, client)
    cracked_card, stained_card = (page.locator("#flagged li").filter(has_text=name) for name in ("first", "second"))
    get_button(cracked_card, "Name the defect…").click()
    page.keyboard.type("<b>crack</b>\n")
    expect(cracked_card).to_contain_text("<b>crack</b>")
    get_button(stained_card, "This one is good").click()
    rows = page.locator("#feedback li")
    expect(rows).to_have_text([re.compile(r"good\s+second"), re.compile(r"defect\s+<b>crack</b> · first")])
    get_button(rows.first, "Undo").click()
    expect(get_button(rows.first, "Undone")).to_be_disabled()
    expect(get_button(stained_card, "This one is good")).to_be_enabled()
    assert [(entry.kind, entry.label) for entry in client.list_feedback()] == [("defect", "<b>crack</b>")]

    verdict = page.locator("#image-check [role=status]")
    page.locator("#image-check input").set_input_files(encode_png_file(add_crack(images[0])))
    expect(verdict).to_contain_text("Fail (<b>crack</b>), against 0 · bracket")
    get_button(page, "Change the threshold").click()
    page.keyboard.type("900.5\n")
    expect(verdict).to_contain_text(re.compile(r"Pass, .* threshold 900\.5\."))
    assert client.summary().options.threshold == 900.5

    product_file = download_file(get_button(page, "Export this product"))
    other_client = create_stream("second line")
    other_client.configure(learn="auto", inspect=True, resolution=168)
    open_stream(page, other_client)
    for file in (encode_png_file(images[0]), product_file):
        with page.expect_file_chooser() as chooser:
            page.get_by_text("Import a product…").click()
        chooser.value.set_files(file)
        if file is not product_file:
            expect(page.locator("#toast")).to_contain_text("Not changed")
    expect(page.get_by_label("Name of environment 0")).to_have_value("bracket")
    assert other_client.summary().options.threshold == 900.5
    other_client.configure(threshold=1)
    predictions = other_client.send([images[1], add_crack(images[0])]).predictions
    assert [prediction.verdict for prediction in predictions] == ["pass", "fail"]
