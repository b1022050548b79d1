"""Erasure under concurrent reads, and when Redis is out of memory."""

from concurrent.futures import ThreadPoolExecutor

import redis

from tests.feeds import Feed, draw_images, get_stream_keys
from typica_service.storage.repositories.recent_batches import REPLIES

READ_ROUTES = ("/history?start=0", "/history", "/events?start=0", "/environment", "/environments", "/status", "/frame")


def get_status_code(feed, route):
    path, _, query = route.partition("?")
    return feed.request("GET", path, dict([query.split("=")] if query else [])).status_code


def test_a_read_that_races_with_an_erasure_is_not_a_server_error(server, feed):
    """An erasure can be committed after a request has read the stream's state, and before it reads any other key."""
    feed.configure(learn="off")
    feed.send(draw_images(0, 128))
    with redis.Redis.from_url(server.redis_url) as client:
        keys = get_stream_keys(client, feed.name)
        reply_keys = [keys.get_generation_key(REPLIES.name, generation) for generation in (0, 1)]
        for deleted_keys in ([keys.points], [keys.events, keys.visits], reply_keys):
            client.delete(*deleted_keys)
            with ThreadPoolExecutor() as pool:
                assert 500 not in set(pool.map(lambda route: get_status_code(feed, route), READ_ROUTES))


def test_a_stream_can_be_erased_when_redis_is_out_of_memory(server_without_worker):
    server = server_without_worker
    for learn in ("auto", "approved"):
        Feed(server.http, learn, learn=learn).send(draw_images(0, 64))
    with redis.Redis.from_url(server.redis_url) as client:
        client.config_set("maxmemory", 1)
        try:
            assert Feed(server.http, "auto").post("/batches", draw_images(0, 1)).status_code == 503
            assert [server.http.delete(f"/streams/{name}").status_code for name in ("auto", "approved")] == [204, 204]
        finally:
            client.config_set("maxmemory", 0)
