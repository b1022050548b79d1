"""A mutation applies once, to the target that was displayed, and the page reports its outcome accurately."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.dashboard.page_helpers import (
    PHONE_VIEWPORT,
    drag_mouse,
    encode_png_file,
    get_alert_rows,
    get_button,
    get_click_point,
    get_condition_badges,
    get_environment_card,
    get_event_rows,
    get_heading,
    get_page_point,
    get_url_state,
    open_stream,
    pause_polling,
    refresh_page,
    wait_for_click_guards,
    wait_for_paint,
)
from tests.feeds import draw_images
from tests.processes import wait_until

ENVIRONMENT_URL = re.compile(r"/environments/\d+\?")


@pytest.fixture
def night_client(page, client, send_scenes):
    """The client of a displayed stream whose current environment, 1, is unreviewed."""
    send_scenes(client, "day", "night")
    open_stream(page, client)
    return client


def record_mutations(page):
    mutations = []
    page.on("request", lambda request: request.method != "GET" and mutations.append(request.post_data_json))
    return mutations


def test_an_environment_is_named_marked_and_merged_by_keyboard(page, night_client):
    page.get_by_label("Name of environment 1").focus()
    page.keyboard.type("ni")
    night_client.name(0, "day")
    expect(page.get_by_label("Name of environment 0")).to_have_value("day")  # a poll was rendered during typing
    page.keyboard.type("ght\n")
    wait_until(lambda: night_client.environment().name == "night")

    for key in ("Tab", "Space"):
        page.keyboard.press(key)
    expect(get_environment_card(page, 1).get_by_role("button", name="Normal", pressed=True)).to_be_focused()
    for key in ("Tab", "Tab", "Tab", "Enter", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(get_environment_card(page, 1)).to_contain_text("Merged into 0 · day")
    assert night_client.environments()[1].merged_into == 0
    page.keyboard.press("Enter")
    expect(get_environment_card(page, 1)).not_to_contain_text("Merged into")
    assert night_client.environments()[1].merged_into is None


def test_an_erased_or_missing_stream_is_not_replaced_by_another(page, server, night_client, create_stream, send_scenes):
    send_scenes(create_stream("another camera"), "day", "night")
    server.http.delete(f"/streams/{night_client.stream}")
    expect(get_heading(page)).to_have_text(f"There is no stream {night_client.stream}")
    assert get_url_state(page) == {"stream": night_client.stream}
    expect(get_button(page, "Mark as a fault")).to_be_hidden()
    expect(page.locator("#streams")).to_contain_text("another camera")
    for name in ("nowhere", "..", "x" * 200):
        page.goto(f"{server.url}/#stream={name}")
        expect(get_heading(page)).to_have_text(f"There is no stream {name}")


def test_the_previous_stream_ignores_clicks_while_the_next_one_loads(page, night_client, create_stream):
    create_stream("slow")
    page.route("**/streams/slow?", lambda route: None)
    mutations, point = record_mutations(page), get_click_point(get_button(page, "Mark as a fault"))
    with page.expect_request("**/streams/slow?"):
        page.evaluate("location.hash = 'stream=slow'")
    page.mouse.click(*point)
    expect(page.locator("#connection")).to_contain_text("does not answer")
    assert mutations == []


def test_a_click_as_the_environment_changes_marks_nothing(page, night_client, send_scenes):
    night_client.mark(0, "unreviewed")
    mutations = record_mutations(page)
    page.locator("#summary [data-ref=environment]").evaluate(
        """figure => new MutationObserver(() => document.querySelector("#summary [value=fault]").click())
            .observe(figure, {childList: true})"""
    )
    send_scenes(night_client, "day")
    expect(page.locator("#summary [data-ref=environment]")).to_have_text("0")
    get_button(page, "Mark as normal").click()
    expect(get_condition_badges(page)).to_have_text(["normal"])
    assert mutations == [{"status": "normal"}]


@pytest.mark.parametrize("click_options", [{"click_count": 2}, {"click_count": 1}], ids=["double click", "two clicks"])
def test_a_second_click_on_undo_merge_marks_nothing(page, night_client, click_options):
    night_client.mark(1, "fault")
    night_client.merge(1, 0)
    refresh_page(page)
    mutations, point = record_mutations(page), get_click_point(get_button(page, "Undo merge"))
    page.mouse.click(*point)
    expect(get_condition_badges(page)).to_have_text(["fault"])
    wait_for_click_guards(page)
    page.mouse.move(*point)
    page.mouse.down(**click_options)
    page.mouse.up(**click_options)
    refresh_page(page)
    assert mutations == [{"merged_into": None}]
    assert night_client.environment().status == "fault"


def test_the_panels_are_consistent_after_a_merge_is_undone(page, night_client, send_scenes):
    night_client.mark(1, "fault")
    night_client.merge(1, 0)
    send_scenes(night_client, "day")
    last_seen = night_client.environments()[1].last_seen
    send_scenes(night_client, "day")
    assert night_client.environments()[1].last_seen == last_seen
    send_scenes(night_client, "night")
    get_button(page, "Undo merge").click()
    expect(get_condition_badges(page)).to_have_text(["fault"])
    page.mouse.move(*get_page_point(page.locator("#chart .u-over"), 0.99))
    expect(page.locator(".cursor-label")).to_contain_text("Environment 1")
    counts = [int(re.search(r"([\d,]+) images", get_environment_card(page, index).inner_text())[1]) for index in (0, 1)]
    assert counts == [3 * 256, 2 * 256]
    expect(page.locator("#summary")).to_contain_text("1,280")
    expect(get_event_rows(page).filter(has_text="returned").first).to_contain_text("Environment 1 (fault)")


def test_a_lost_response_is_reported_as_unconfirmed_and_can_be_retried(page, night_client):
    page.route(ENVIRONMENT_URL, lambda route: route.fetch() and route.abort(), times=1)
    get_button(page, "Mark as a fault").click()
    expect(page.locator("#toast")).to_contain_text("may or may not have been saved")
    expect(get_condition_badges(page)).to_have_text(["fault"])
    get_button(page, "Try again").click()
    expect(page.locator("#toast")).to_be_hidden()
    assert [event.type for event in night_client.events().events].count("reviewed") == 1


def test_a_rejected_request_shows_the_server_error(page, night_client):
    get_button(get_environment_card(page, 1), "Merge…").click()
    night_client.merge(0, 1)
    get_button(get_environment_card(page, 1), "Merge").click()
    expect(page.locator("#toast")).to_contain_text(re.compile("Not changed: .*own alias"))


def test_a_failed_rename_keeps_its_text_and_can_be_sent_again(page, night_client):
    name = page.get_by_label("Name of environment 1")
    page.route(ENVIRONMENT_URL, lambda route: route.abort(), times=1)
    name.fill("Lamp out")
    name.blur()
    expect(page.locator("#toast")).to_contain_text("No confirmation")
    refresh_page(page)
    expect(name).to_have_value("Lamp out")
    name.press("Enter")
    expect(page.locator("#summary")).to_contain_text("1 · Lamp out")
    expect(page.locator("#toast")).to_be_hidden()


def test_undoing_a_merge_reassigns_its_events_among_three_environments(page, client):
    client.send(np.concatenate([draw_images(index, 512) for index in (0, 1, 2, 0)]))
    client.name(1, "Night")
    client.mark(1, "normal")
    client.mark(2, "fault")
    client.merge(2, 1)
    client.send(draw_images(2, 512, seed=1))
    open_stream(page, client)
    latest_return = get_event_rows(page).filter(has_text="returned").first
    expect(latest_return).to_contain_text("1 · Night")
    expect(latest_return.locator(".badge")).to_have_attribute("data-tone", "success")

    get_button(page, "Undo merge").click()
    expect(page.locator(".legend")).to_contain_text("Environment 2 (fault)")
    expect(latest_return).to_contain_text("Environment 2 (fault)")
    expect(latest_return.locator(".badge")).to_have_attribute("data-tone", "critical")


def test_a_retry_is_offered_only_while_its_stream_is_displayed(page, server, night_client, create_stream, send_scenes):
    other_client = create_stream("other")
    page.route(ENVIRONMENT_URL, lambda route: route.abort(), times=1)
    get_button(page, "Mark as a fault").click()
    retry_button = get_button(page, "Try again")
    expect(retry_button).to_be_visible()

    open_stream(page, other_client)
    expect(page.locator("#toast")).to_contain_text(f"Earlier change to {night_client.stream}")
    expect(retry_button).to_be_hidden()
    open_stream(page, night_client)
    expect(retry_button).to_be_visible()

    with pause_polling(page):
        server.http.delete(f"/streams/{night_client.stream}")
        send_scenes(night_client, "day", "night")
    expect(retry_button).to_be_hidden()


@pytest.mark.parametrize("is_recreated", [False, True])
def test_an_outdated_page_neither_recreates_a_stream_nor_changes_its_successor(
    page, server, night_client, send_scenes, is_recreated
):
    get_button(page, "Ignore regions…").click()
    drag_mouse(page.get_by_role("application"), (0.1, 0.1), (0.5, 0.5))
    path = f"/streams/{night_client.stream}"
    with pause_polling(page):
        server.http.delete(path)
        if is_recreated:
            send_scenes(night_client, "day", "night")
        for label in ("Mark as a fault", "Save"):
            get_button(page, label).click()
            expect(page.locator("#toast")).to_contain_text(re.compile("Not changed: .*(erased|no stream)"))
            get_button(page, "Dismiss").click()
        response = server.http.get(path)
        if is_recreated:
            assert (response.json()["status"], response.json()["options"]["ignore"]) == ("unreviewed", [])
        else:
            assert response.status_code == 404


def test_no_page_state_outlives_a_stream_that_is_replaced_between_polls(
    page, server, night_client, send_scenes, frames
):
    for status in ("fault", "normal"):
        night_client.mark(0, status)
    open_stream(page, night_client, event=2, range="24h")
    expect(get_event_rows(page)).to_have_count(4)
    page.locator("#image-check input").set_input_files(encode_png_file(frames["day"][0]))
    expect(page.get_by_alt_text("Heat map")).to_be_visible()
    get_button(page, "Ignore regions…").click()
    page.get_by_label("Name of environment 1").fill("draft")
    with pause_polling(page):
        server.http.delete(f"/streams/{night_client.stream}")
        send_scenes(night_client, "night", "day")

    expect(get_event_rows(page)).to_have_text([re.compile("brighter"), re.compile("the first images")])
    assert "event" not in get_url_state(page)
    expect(page.get_by_label("Name of environment 1")).to_have_value("")
    expect(page.get_by_alt_text("Heat map")).to_be_hidden()
    expect(get_button(page, "Save")).to_be_hidden()
    assert night_client.environments()[1].name is None


def test_a_button_that_a_poll_has_just_moved_ignores_the_pointer(page, night_client):
    """The more severe alert of a stale stream pushes the first alert's button down."""
    page.set_viewport_size({**PHONE_VIEWPORT, "height": 1200})
    wait_for_paint(page)
    silence_button = get_button(get_alert_rows(page).filter(has_text="info"), "Silence…")
    silence_button.evaluate(
        """button => new MutationObserver(() => {
            const { x, y, width, height } = button.getBoundingClientRect();
            window.wasClickable ??= document.elementFromPoint(x + width / 2, y + height / 2) === button;
        }).observe(button.closest("ol"), { childList: true })"""
    )
    initial_y = silence_button.bounding_box()["y"]
    night_client.configure(stale_after=0.1)
    expect(get_condition_badges(page)).to_have_text(["stale", "conditions"])
    assert silence_button.bounding_box()["y"] > initial_y + 10
    assert page.evaluate("wasClickable") is False
    silence_button.click()
    expect(page.get_by_role("dialog").get_by_label("conditions")).to_be_checked()


def test_the_threshold_is_set_and_applies_to_a_checked_image(page, client, send_scenes, frames):
    send_scenes(client, "day")
    open_stream(page, client)
    verdict = page.locator("#image-check [role=status]")
    page.locator("#image-check input").set_input_files(encode_png_file(frames["day"][0]))
    expect(verdict).to_contain_text(re.compile(r"Typical of .* threshold 1\."))
    get_button(page, "Change the threshold").click()
    page.keyboard.type("0.0001\n")
    expect(verdict).to_contain_text(re.compile(r"Atypical\. .* threshold 0\.0001\."))
    assert client.summary().options.threshold == 0.0001
