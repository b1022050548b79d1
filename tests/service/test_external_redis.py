"""The configuration and permissions that `--redis-url` requires."""

import pytest

from tests.feeds import Feed, draw_images
from tests.processes import Redis
from tests.service.helpers import run_failing_server


@pytest.mark.parametrize(
    ("setting", "unsafe_value", "safe_value"),
    [
        ("appendonly", "no", "yes"),
        ("appendfsync", "everysec", "always"),
        ("maxmemory-policy", "allkeys-lru", "noeviction"),
    ],
)
def test_a_lossy_redis_is_rejected_without_any_write(enter_context, tmp_path, setting, unsafe_value, safe_value):
    store = enter_context(Redis(tmp_path, f"--{setting}", unsafe_value))
    assert f"set `{setting} {safe_value}` in" in run_failing_server("--redis-url", store.url)
    assert store.client.keys() == []


def test_allow_lossy_redis_accepts_a_redis_without_persistence(start_server, enter_context, tmp_path):
    store = enter_context(Redis(tmp_path, "--appendonly", "no"))
    server = start_server("--redis-url", store.url, "--no-worker", env={"TYPICA_ALLOW_LOSSY_REDIS": "true"})
    assert Feed(server.http).send(draw_images(0, 64))
    assert server.http.delete("/streams/default").status_code == 204


def test_a_user_without_channel_or_rewrite_permissions_works_with_warnings(start_server, enter_context, tmp_path):
    store = enter_context(Redis(tmp_path))
    permissions = "~typica:*", "resetchannels", "+@all", "-config", "-bgrewriteaof"
    store.client.execute_command("ACL", "SETUSER", "typica", "on", ">secret", *permissions)
    server = start_server("--redis-url", store.url.replace("//", "//typica:secret@"))
    feed = Feed(server.http)
    assert [reply["batch_id"] for reply in feed.send(draw_images(0, 256))] == ["1", "2", "3", "4"]
    assert feed.wait_until_trained()["model_version"]
    assert "may not use channels" in server.output
    assert server.http.delete("/streams/default").status_code == 202
    server.wait_for_output("still on disk.*bgrewriteaof")
