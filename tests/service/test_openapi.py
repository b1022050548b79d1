"""The OpenAPI document: its references, fuzzing from it, and Swagger UI."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests.feeds import Feed, draw_images


def test_every_reference_resolves_to_a_schema(server):
    document = server.http.get("/openapi.json")
    schemas = {f"#/components/schemas/{name}" for name in document.json()["components"]["schemas"]}
    assert {"#/components/schemas/Layout"} <= set(re.findall(r'"\$ref":"(.*?)"', document.text)) <= schemas


def test_schemathesis_finds_no_server_error(start_server, tmp_path):
    """503 is the documented status while there is no model, so the default stream gets one, and is not erased."""
    server = start_server()
    feed = Feed(server.http)
    feed.send(draw_images(0, 256), labels=["a", "b"] * 128)
    feed.wait_until_trained()
    (tmp_path / "schemathesis.toml").write_text(
        '[[operations]]\nexclude-path = "/streams/{name}"\nparameters = { "query.stream" = "default" }\n'
    )
    options = ["--checks", "not_a_server_error", "--seed", "1", "--max-examples", "25"]
    options += ["--suppress-health-check", "all", "--request-timeout", "120"]  # a request may load a backbone
    phases = ["--phases", "examples,coverage,fuzzing"]
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", *options, *phases]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr[-2000:]
    assert "Traceback" not in server.output


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_labelled_files_can_be_uploaded_from_the_docs_with_a_key(start_server, tmp_path):
    server = start_server(env={"TYPICA_API_KEY": "secret"})
    feed, images = Feed(server.http, "docs"), np.concatenate([draw_images(0, 1), draw_images(1, 1)])
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(http_credentials={"username": "me", "password": "secret"})
        assert page.goto(f"{server.url}/docs").status == 200
        page.get_by_role("button", name="Authorize", exact=True).click()
        page.locator(".auth-container input").fill("secret")
        page.get_by_role("button", name="Apply credentials").click()
        page.locator(".auth-btn-wrapper").get_by_role("button", name="Close").click()
        page.locator(".opblock-summary-control", has_text="/batches").click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_placeholder("stream").fill(feed.name)
        files, labels = (page.locator(f"tr[data-property-name={name}]") for name in ("images", "labels"))
        files.get_by_role("button", name="Add").click()
        for index, name in enumerate(["cat", "dog"]):
            Image.fromarray(images[index]).save(tmp_path / f"{name}.png")
            files.locator("input[type=file]").nth(index).set_input_files(tmp_path / f"{name}.png")
            labels.get_by_role("button", name="Add").click()
            labels.locator("input[type=text]").nth(index).fill(name)
            # Swagger UI debounces a field's input, so wait on the page's own timers.
            page.evaluate("new Promise((done) => setTimeout(done, 500))")
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text('"id": "dog.png"', timeout=30_000)
    feed.wait_until_trained()
    assert feed.post("/classify", images).json()["labels"] == ["cat", "dog"]
