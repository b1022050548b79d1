"""Takes the manual's screenshots of the dashboard, on synthetic scenes: python -m benchmarks.screenshots"""

import io
import shutil
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from playwright.sync_api import Page, sync_playwright

from tests.processes import Server
from typica_client import Client, scenes

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "docs/images"
HOUR, DAY = 3600, 86_400
NOW = datetime.now(UTC).timestamp()
MIDNIGHT = NOW // DAY * DAY
FRAME_SIZE, MARGIN = (384, 288), 24  # frames are cropped from an image wider by MARGIN, so that they can shift
SIGN_SIZE = 128


def render_street(timestamp: float, seed: int, shift_pixels: int = 0, is_occluded: bool = False) -> np.ndarray:
    daylight = np.clip(7.5 - abs(timestamp % DAY / HOUR - 13), 0, 1)
    day, night = (scenes.draw(scene, 1, seed)[0] for scene in ("day", "night"))
    canvas = Image.fromarray((daylight * day + (1 - daylight) * night).astype(np.uint8))
    canvas = canvas.resize((FRAME_SIZE[0] + MARGIN, FRAME_SIZE[1]), Image.Resampling.LANCZOS)
    canvas = canvas.crop((MARGIN - shift_pixels, 0, MARGIN - shift_pixels + FRAME_SIZE[0], FRAME_SIZE[1]))
    if is_occluded:
        occlusion_mask = Image.new("L", FRAME_SIZE)
        ImageDraw.Draw(occlusion_mask).ellipse((170, -60, 520, 340), 255)
        canvas.paste((44, 38, 30), mask=occlusion_mask.filter(ImageFilter.GaussianBlur(6)))
    return np.asarray(canvas)


def send_frames(client: Client, times: np.ndarray, render_frame, batch_size: int) -> None:
    for start in range(0, len(times), batch_size):
        batch_times = times[start : start + batch_size].tolist()
        client.send(
            np.stack([render_frame(timestamp, start + offset) for offset, timestamp in enumerate(batch_times)]),
            times=batch_times,
        )


def populate_camera_streams(url: str) -> int:
    """Returns the id of the event in which the first camera is covered."""
    shift_time, occlusion_time = MIDNIGHT - 3 * DAY + 10 * HOUR, NOW - 5 * HOUR

    def render_frame(timestamp: float, seed: int) -> np.ndarray:
        return render_street(
            timestamp, seed, MARGIN * (shift_time <= timestamp < shift_time + 7 * HOUR), timestamp >= occlusion_time
        )

    with Client(url, "high-street") as client:
        send_frames(client, np.arange(MIDNIGHT - 5 * DAY + 8 * HOUR, NOW, 900), render_frame, 4)
        opened_events = [event for event in client.events().events if event.type == "opened"]
        for event in opened_events:
            if "moved" in event.reason:
                client.name(event.environment, "Knocked")
                client.mark(event.environment, "fault")
            elif "blocked" not in event.reason:
                client.name(event.environment, "Night" if "darker" in event.reason else "Day")
                client.mark(event.environment, "normal")
    for name in ("harbour-gate", "market-square", "station-road", "town-hall", "west-bridge"):
        with Client(url, name) as other_client:
            other_client.configure(learn="off")
            other_client.send(scenes.draw("day", 32))
            other_client.name(0, "Day")
    return opened_events[-1].id


def render_sign(rng: np.random.Generator, haze: float = 0) -> np.ndarray:
    """Return a synthetic road sign, as an example of a classifier's input. `haze` is from 0 to 1."""
    canvas = Image.new(
        "RGB", (2 * SIGN_SIZE, 2 * SIGN_SIZE), tuple(rng.integers((70, 110, 80), (150, 190, 230)).tolist())
    )
    drawer = ImageDraw.Draw(canvas)
    (x, y), radius = rng.normal(SIGN_SIZE, 12, 2).tolist(), rng.uniform(70, 105)
    side_count, fill_color = ((3, "#d32f2f"), (4, "#f9b616"), (8, "#d32f2f"), (48, "#1f5fc4"))[rng.integers(4)]
    rotation = rng.normal(45 * (side_count == 4), 6)
    drawer.rectangle((x - 6, y, x + 6, 2 * SIGN_SIZE), "#8a8f96")
    drawer.regular_polygon((x, y, radius), side_count, rotation, fill_color)
    drawer.regular_polygon((x, y, 0.62 * radius), side_count, rotation, "#f6f6f2")
    drawer.text((x, y), str(rng.integers(1, 10)), "#15171c", anchor="mm", font_size=0.6 * radius)
    canvas = canvas.reduce(2).filter(ImageFilter.GaussianBlur(rng.uniform(0, 0.8) + 2.5 * haze))
    return np.asarray(Image.blend(canvas, Image.new("RGB", canvas.size, "#c6cbd0"), 0.5 * haze))


def populate_drift_stream(url: str) -> None:
    """Send twelve days of signs, with haze that increases from the sixth day."""
    rng, start = np.random.default_rng(0), NOW - 12 * DAY

    def render_frame(timestamp: float, _: int) -> np.ndarray:
        return render_sign(rng, max(0, (timestamp - start) / DAY - 5) / 7)

    with Client(url, "sign-classifier") as client:
        training = client.enrol(np.stack([render_sign(rng) for _ in range(512)]), "Training set")
        client.configure(expect=training.id)
        times = np.add.outer(np.arange(start, NOW, 3 * HOUR), 0.1 * np.arange(32)).ravel()
        send_frames(client, times, render_frame, 32)


def save_screenshot(page: Page, url: str, filename: str, height: int) -> None:
    page.set_viewport_size({"width": 1280, "height": height})
    page.goto(url)
    page.locator("#frame img").wait_for()
    page.evaluate("scrollTo(0, 0)")
    page.wait_for_timeout(2000)  # for the other images to load
    canvas = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
    for image in page.locator("img:visible").all():  # their noise would be most of the file
        x, y, width, height = map(round, image.bounding_box().values())
        canvas.paste(canvas.crop((x, y, x + width, y + height)).quantize(128, Image.Quantize.FASTOCTREE), (x, y))
    canvas.save(OUTPUT_DIRECTORY / filename, optimize=True)


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as directory,
        Server(directory) as server,
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        page = browser.new_page(locale="en-GB", timezone_id="UTC")
        populate_drift_stream(server.url)
        save_screenshot(page, f"{server.url}/#stream=sign-classifier&range=30d", "drift.png", 1026)
        server.http.delete("/streams/sign-classifier")
        event = populate_camera_streams(server.url)
        save_screenshot(page, f"{server.url}/#stream=high-street&range=7d&event={event}", "dashboard.png", 1100)


if __name__ == "__main__":
    main()
