"""Locators and actions for the dashboard, by role and label where possible."""

import io
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlencode, urlsplit

import numpy as np
from PIL import Image
from playwright.sync_api import expect

PHONE_VIEWPORT = {"width": 340, "height": 700}


def open_stream(page, client, **url_state):
    page.goto(f"{client.url}/#{urlencode({'stream': client.stream, **url_state})}")
    expect(get_heading(page)).to_have_text(client.stream)


def get_url_state(page):
    return dict(parse_qsl(urlsplit(page.url).fragment))


def get_heading(page):
    return page.get_by_role("heading", level=1)


def get_button(parent, name):
    return parent.get_by_role("button", name=name, exact=True)


def get_environment_card(page, index):
    return page.get_by_role("listitem", name=f"Environment {index}", exact=True)


def get_condition_badges(page):
    return page.locator("#summary .title .badge")


def get_alert_rows(page):
    return page.locator("#alerts li")


def get_gallery_names(page):
    return page.locator("#gallery .tiles strong")


def get_event_rows(page):
    return page.locator("#events > li")


def wait_for_image(image):
    """Returns the locator `image` once it has loaded and has its final size."""
    expect(image).to_be_visible()
    expect(image).not_to_have_js_property("naturalWidth", 0)
    wait_for_paint(image.page)
    return image


def wait_for_paint(page):
    """Waits two animation frames, so that the layout after a load or a resize is complete."""
    page.evaluate("new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)))")


def wait_for_click_guards(page):
    """Waits until the controls that a poll moved accept clicks again."""
    expect(page.locator(".click-guarded")).to_have_count(0)


def capture_pixels(locator):
    return np.asarray(Image.open(io.BytesIO(locator.screenshot())).convert("RGB"), float)


def get_page_point(locator, x=0.5, y=0.5):
    """Returns the page coordinates of the point (`x`, `y`), given in 0..1 of the element."""
    locator.scroll_into_view_if_needed()
    box = locator.bounding_box()
    return box["x"] + x * box["width"], box["y"] + y * box["height"]


def get_click_point(locator):
    """Returns the page coordinates of the element's centre, once a click there would reach it."""
    wait_for_click_guards(locator.page)
    return get_page_point(locator)


def drag_mouse(locator, start, end):
    mouse = locator.page.mouse
    mouse.move(*get_page_point(locator, *start))
    mouse.down()
    mouse.move(*get_page_point(locator, *end), steps=3)
    mouse.up()


def refresh_page(page):
    """Polls at once, and waits until the result is rendered."""
    page.evaluate(
        """async () => {
            const { refreshPage } = await import(new URL("static/scripts/main.js", location.href));
            while (!(await refreshPage()));
        }"""
    )


@contextmanager
def pause_polling(page):
    """Blocks polls, so that the page keeps its data during the block, then renders the server's new state."""
    page.evaluate("window.isPollingPaused = true")
    refresh_page(page)
    yield
    page.evaluate("window.isPollingPaused = false")
    refresh_page(page)


def measure_overflow(page):
    """Returns the page's horizontal overflow in pixels."""
    wait_for_paint(page)
    return page.evaluate("document.documentElement.scrollWidth - document.documentElement.clientWidth")


def encode_png_file(image, name="image.png"):
    """Returns `image` as an argument for `set_input_files`."""
    file = io.BytesIO()
    Image.fromarray(image).save(file, "PNG")
    return {"name": name, "mimeType": "image/png", "buffer": file.getvalue()}


def download_file(button):
    """Clicks `button`, and returns the path of the file that the page saves."""
    with button.page.expect_download() as download:
        button.click()
    return download.value.path()
