"""Several API processes and workers, on one Redis server or a cluster."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

from tests import chaos
from tests.feeds import Feed, draw_images, read_metric
from tests.processes import Redis, Worker, find_free_port, wait_until
from typica_service.storage import keys

SLOT_COUNT = 16384
GLOBAL_KEYS = (keys.FORMAT_VERSION, keys.INHERITED_LEARN_MODES, keys.PURGE_LOG, keys.REWRITE_COUNT)


def start_cluster(running, directory, *, with_replicas=False):
    """Returns three primaries, followed by one replica of each if `with_replicas`."""
    bus_ports = [find_free_port() for _ in range(6 if with_replicas else 3)]
    options = "--cluster-enabled", "yes", "--repl-diskless-sync-delay", 0
    nodes = [running(Redis(directory / str(port), *options, "--cluster-port", port)) for port in bus_ports]
    for index, node in enumerate(nodes[:3]):
        node.client.execute_command(
            "CLUSTER", "ADDSLOTSRANGE", index * SLOT_COUNT // 3, (index + 1) * SLOT_COUNT // 3 - 1
        )
    for node in nodes:
        for other, bus_port in zip(nodes, bus_ports, strict=True):
            if other is not node:
                node.client.execute_command("CLUSTER", "MEET", "127.0.0.1", other.port, bus_port)
    wait_until(lambda: all("cluster_state:ok" in str(node.client.execute_command("CLUSTER", "INFO")) for node in nodes))
    if with_replicas:
        for primary, replica in zip(nodes[:3], nodes[3:], strict=True):
            replica.client.execute_command("CLUSTER", "REPLICATE", primary.client.execute_command("CLUSTER", "MYID"))
            wait_until(lambda replica=replica: replica.client.info("replication")["master_link_status"] == "up")
            primary.client.flushall()  # a replica is listed only once it has replicated a command
        wait_until(
            lambda: all(len(slots) == 4 for node in nodes for slots in node.client.execute_command("CLUSTER", "SLOTS"))
        )
    return nodes


@pytest.mark.parametrize("clustered", [False, True], ids=["one server", "cluster"])
def test_replicas_give_the_result_of_a_serial_order(start_server, enter_context, tmp_path, clustered):
    nodes = start_cluster(enter_context, tmp_path) if clustered else [enter_context(Redis(tmp_path))]
    workers = [enter_context(Worker(node.url, chaos.SETTINGS)) for node in (nodes[0], nodes[-1])]
    replicas = [start_server("--redis-url", node.url, "--no-worker") for node in (nodes[0], nodes[-1])]
    feeds = [Feed(replica.http, "shared") for replica in replicas]
    batches = [draw_images(number // 20 % 2, 24, number) for number in range(60)]
    times = np.arange(60 * 24).reshape(60, 24) / 10  # without times, the slower run would see longer durations

    with ThreadPoolExecutor(4) as pool:
        results = pool.map(
            lambda i: chaos.send_with_retries(feeds[i % 2], batches[i], key=str(i), times=times[i]), range(60)
        )
        replies = list(results)
    order = np.argsort([int(reply["batch_id"]) for reply in replies])
    serial_feed = Feed(replicas[0].http, "serial", learn="off")
    for number, i in enumerate(order, 1):
        expected = serial_feed.post("/batches", batches[i], times=times[i]).json()
        assert replies[i]["batch_id"] == str(number)
        for field in ("environment", "state", "atypicality", "predictions"):
            assert replies[i][field] == expected[field]
    assert [feed.read_metric("typica_images_total") for feed in feeds] == [1440, 1440]

    wait_until(lambda: read_metric(replicas[0].http, "typica_workers") == 2)
    camera_feeds = [Feed(replicas[i % 2].http, f"camera {i}") for i in range(4)]
    for feed in camera_feeds:
        feed.send(draw_images(0, 128))
    wait_until(lambda: sum(feed.get("/status")["training"]["progress"] is not None for feed in camera_feeds))
    workers[0].kill()
    assert all(feed.wait_until_trained()["model_version"] for feed in (*camera_feeds, *feeds))
    assert np.array_equal(feeds[0].embed(batches[0]), feeds[1].embed(batches[0]))

    for stream in replicas[1].http.get("/streams").json()["streams"]:
        replicas[1].http.delete(f"/streams/{stream['stream']}").raise_for_status()
    assert feeds[0].send(draw_images(0, 4, side=32))[0]["batch_id"] == "1"
    replicas[1].http.delete("/streams/shared").raise_for_status()
    for node in nodes:
        remaining_keys = [key for key in node.client.scan_iter() if key.decode() not in GLOBAL_KEYS]
        assert [key for key in remaining_keys if not key.endswith(b":state")] == []
        assert all(
            node.client.hgetall(key) == {b"version": b"-1"} and node.client.ttl(key) > 0 for key in remaining_keys
        )


def test_a_cluster_survives_the_loss_of_a_replica_and_of_the_node_in_the_url(start_server, enter_context, tmp_path):
    nodes = start_cluster(enter_context, tmp_path, with_replicas=True)
    # The URL names the primary that also holds the worker's subscription.
    index = nodes[0].client.execute_command("CLUSTER", "KEYSLOT", keys.WAKE_CHANNEL) * 3 // SLOT_COUNT
    primary, replica = nodes[index], nodes[3 + index]
    server = start_server("--redis-url", primary.url, env=chaos.SETTINGS)
    wait_until(lambda: read_metric(server.http, "typica_workers") == 1)

    nodes[3 + (index + 1) % 3].kill()
    assert server.http.get("/readyz").status_code == 200
    assert read_metric(server.http, "typica_workers") == 1
    Feed(server.http, "erased").send(draw_images(0, 64))
    rewrite_count = replica.client.info("persistence")["aof_rewrites"]
    assert server.http.delete("/streams/erased").status_code == 204
    assert replica.client.info("persistence")["aof_rewrites"] > rewrite_count

    # A planned failover closes no connection, so the worker must notice that its node has become a replica.
    replica.client.execute_command("CLUSTER", "FAILOVER")
    wait_until(lambda: replica.client.pubsub_numsub(keys.WAKE_CHANNEL)[0][1] == 1)
    assert read_metric(server.http, "typica_workers") == 1
    wait_until(lambda: primary.client.info("replication").get("master_link_status") == "up")
    primary.client.execute_command("CLUSTER", "FAILOVER")
    wait_until(lambda: primary.client.info("replication")["role"] == "master")
    wait_until(lambda: replica.client.info("replication").get("master_link_status") == "up")
    wait_until(lambda: primary.client.pubsub_numsub(keys.WAKE_CHANNEL)[0][1] == 1)
    assert read_metric(server.http, "typica_workers") == 1

    primary.kill()
    assert server.http.get("/readyz").status_code == 503
    replica.client.execute_command("CLUSTER", "FAILOVER", "TAKEOVER")
    wait_until(lambda: server.http.get("/readyz").is_success)
    feed = Feed(server.http)
    chaos.send_with_retries(feed, draw_images(0, 128), key="batch")
    assert feed.wait_until_trained()["model_version"]
    wait_until(lambda: read_metric(server.http, "typica_workers") == 1)
    assert replica.client.pubsub_numsub(keys.WAKE_CHANNEL)[0][1] == 1
    assert server.http.delete("/streams/default").status_code == 204
    assert "Traceback" not in server.output


def test_http_metrics_add_up_across_processes(start_server):
    server = start_server("--workers", 2, "--no-worker")
    first, second = server.list_children("api")
    for suspended_process in (first, second):
        suspended_process.suspend()  # so that the other process must answer
        for _ in range(5):
            httpx.get(f"{server.url}/streams", trust_env=False, timeout=60).raise_for_status()
        suspended_process.resume()
    wait_until(
        lambda: (
            read_metric(server.http, "typica_http_requests_total", method="GET", route="/streams", status="200") == 10
        )
    )
