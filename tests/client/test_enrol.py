"""`typica enrol`: resuming, and waiting for training."""

import functools
import logging
from types import SimpleNamespace

import pytest

from tests.client.media import forward_request, save_images, send_response, serve_http
from tests.feeds import draw_images
from typica_client import Client, TypicaError, polling
from typica_client.commands import enrol, training_progress


@pytest.mark.parametrize("lost_index", [0, 1])
@pytest.mark.parametrize("changes_files", [False, True])
def test_interrupted_enrolment_resumes_and_counts_each_image_once(
    run_typica, client, server, tmp_path, monkeypatch, lost_index, changes_files
):
    monkeypatch.setattr(enrol, "BATCH_SIZE", 16)
    monkeypatch.setattr(enrol, "Client", functools.partial(Client, retry_for=0))
    images, post_count = draw_images(0, 41), 0

    def drop_one_reply(request):
        nonlocal post_count
        response = forward_request(request, server.http)
        post_count += request.command == "POST"
        if post_count <= lost_index:
            send_response(request, response.status_code, response.content)

    arguments = ("enrol", save_images(tmp_path, images[:40]), "--name", "set", "--no-inspect")
    with serve_http(drop_one_reply) as address:
        assert "again to resume" in run_typica(*arguments, "--url", address, status=1)
    assert client.environments()[0].image_count == 16 * (lost_index + 1)
    if changes_files:  # the new file sorts first, which shifts every batch
        save_images(tmp_path, images[40:], ["0-new.png"])
        (tmp_path / "0.png").rename(tmp_path / "renamed.png")
    assert f"Enrolled {40 + changes_files} images in environment 0" in run_typica(*arguments)
    assert "--into" in run_typica(*arguments, status=1)
    assert [environment.image_count for environment in client.environments()] == [40 + changes_files]


@pytest.fixture
def create_trainer(monkeypatch):
    """Returns a fake client whose status reports each of `progress_values` in turn, 400 s apart, and then is idle."""
    now = 0

    def advance_clock(_):
        nonlocal now
        now += 400

    clock = SimpleNamespace(monotonic=lambda: now, sleep=advance_clock)
    for module in ("tenacity", "tenacity.nap", training_progress.__name__):
        monkeypatch.setattr(f"{module}.time", clock)
    monkeypatch.setattr(polling, "POLL_INTERVAL_SECONDS", 400)

    def create_client(*progress_values):
        def get_status():
            is_idle = now // 400 >= len(progress_values)
            progress = None if is_idle else progress_values[now // 400]
            return SimpleNamespace(training=SimpleNamespace(idle=is_idle, progress=progress, error=None))

        return SimpleNamespace(status=get_status)

    return create_client


def test_wait_continues_while_training_makes_progress(create_trainer, caplog):
    caplog.set_level(logging.INFO, "typica_client")
    assert training_progress.wait_for_training(create_trainer(None, 0.1, 0.5, 0.5, 0.9, 0.2)).training.idle
    assert caplog.messages == [f"training: {text}" for text in ("queued", "10%", "50%", "90%", "20%")]


def test_wait_ends_when_training_stalls(create_trainer):
    with pytest.raises(TypicaError, match="no progress for 600 s"):
        training_progress.wait_for_training(create_trainer(0.1, *[0.5] * 5))
