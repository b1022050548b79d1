import re
import shutil
import time
from contextlib import ExitStack, contextmanager
from urllib.parse import quote

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.dashboard.page_helpers import PHONE_VIEWPORT
from tests.processes import Server, Worker
from typica_client import Client, scenes

expect.set_options(timeout=90_000)

SCRIPT_ERROR = re.compile(r"Content Security Policy|(Type|Range|Reference|Syntax)Error(?!: Failed to fetch)")

# Polls three times as often, and not at all while `pause_polling` is active. Other timers keep their delays.
POLL_CONTROL_SCRIPT = """{
    const nativeSetTimeout = setTimeout;
    window.setTimeout = (callback, delay, ...args) => {
        if (callback.name !== "refreshPage") return nativeSetTimeout(callback, delay, ...args);
        return nativeSetTimeout(() => window.isPollingPaused || callback(), delay / 3);
    };
    addEventListener("refresh", (event) => window.isPollingPaused && event.stopImmediatePropagation());
}"""


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """A server with no worker and no other package's streams, since the page shows all streams and their training."""
    with Server(tmp_path_factory.mktemp("data"), "--no-worker") as process:
        yield process
        assert "Traceback" not in process.output


@pytest.fixture
def worker(server, enter_context):
    return enter_context(Worker(server.redis_url))


@pytest.fixture(scope="package")
def browser():
    """Playwright runs an event loop in this thread, so it must stop before another package's tests run."""
    executables = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    if not (executable := next(executables, None)):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=executable) as browser:
        yield browser


@contextmanager
def open_page(browser, **context_options):
    """Fails the test if a script throws, violates the content security policy, or sends a request to another host."""
    errors = []
    with browser.new_context(locale="en-GB", timezone_id="Europe/Berlin", **context_options) as context:
        context.add_init_script(POLL_CONTROL_SCRIPT)
        context.on("weberror", lambda web_error: errors.append(web_error.error))
        context.on("console", lambda message: SCRIPT_ERROR.search(message.text) and errors.append(message.text))
        context.on("request", lambda request: "//127.0.0.1:" in request.url or errors.append(request.url))
        yield context.new_page()
    assert not errors


@pytest.fixture
def page(browser):
    with open_page(browser) as page:
        yield page


@pytest.fixture
def touch_page(browser):
    with open_page(browser, viewport=PHONE_VIEWPORT, has_touch=True, is_mobile=True) as page:
        yield page


@pytest.fixture(scope="session")
def frames():
    return {scene: scenes.draw(scene, 256) for scene in ("day", "night")}


@pytest.fixture
def send_scenes(frames):
    """Sends 256 frames of each scene, dated 0.1 s apart so that the chart does not depend on the test's speed."""
    batch_times = iter(time.time() - 300 + np.arange(40 * 64).reshape(40, 64) / 10)

    def send_scenes(client, *scene_names):
        for scene in scene_names:
            for start in range(0, 256, 64):
                ids = [f"<i>{start + offset}</i>" for offset in range(64)]
                client.send(frames[scene][start : start + 64], ids=ids, times=next(batch_times).tolist())

    return send_scenes


@pytest.fixture
def client(server, stream):
    with Client(server.url, stream) as client:
        client.configure(learn="off")
        yield client


@pytest.fixture
def create_stream(server):
    """Creates a stream with the given name and returns its client. The stream is erased after the test."""
    with ExitStack() as stack:

        def create_stream(name):
            client = stack.enter_context(Client(server.url, name))
            client.configure(learn="off")
            stack.callback(server.http.delete, f"/streams/{quote(name, safe='')}")
            return client

        yield create_stream
