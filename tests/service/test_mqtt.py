"""TYPICA_MQTT_URL, against a real mosquitto."""

import getpass
import json
import re
import signal
import subprocess
from contextlib import contextmanager
from urllib.parse import quote

import pytest
import redis
from hypothesis import given, settings
from hypothesis import strategies as st
from paho.mqtt.client import Client, topic_matches_sub
from paho.mqtt.enums import CallbackAPIVersion

from tests.feeds import Feed, draw_images
from tests.processes import Process, find_free_port, wait_until
from typica_service.domain.mqtt_url import parse_mqtt_url
from typica_service.features.mqtt.topics import Topics

PASSWORD = "s3cret/#@"
# From Home Assistant's components/mqtt/discovery.py, which ignores any other topic.
DISCOVERY_TOPIC = re.compile(r"homeassistant/(binary_sensor|sensor)/[a-zA-Z0-9_-]+/[a-zA-Z0-9_-]+/config")


class Broker:
    """Keeps its retained messages across a restart. The user `typica` has the rights that the docs ask for."""

    def __init__(self, directory, program, running):
        self.port, self.tls_port = find_free_port(), find_free_port()
        self.url = f"mqtt://typica:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}"
        self.tls_url = self.url.replace("mqtt:", "mqtts:").replace(str(self.port), str(self.tls_port))
        self.tls_url += f"/site/a?ca_file={directory}/cert.pem"
        certificate = "-subj /CN=broker -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
        for name, arguments in [
            ("mosquitto_passwd", f"-b -c passwords typica {PASSWORD}"),
            ("mosquitto_passwd", "-b passwords observer observer"),
            ("openssl", f"req -x509 -newkey ed25519 -nodes {certificate}"),
        ]:
            subprocess.run([program(name), *arguments.split()], cwd=directory, check=True, capture_output=True)
        (directory / "acl").write_text(
            "user observer\ntopic readwrite #\n"
            "user typica\ntopic readwrite typica/#\ntopic readwrite site/#\ntopic write homeassistant/#\n"
        )
        (directory / "mosquitto.conf").write_text(
            f"user {getpass.getuser()}\npassword_file {directory}/passwords\nacl_file {directory}/acl\n"
            f"persistence true\npersistence_location {directory}/\n"
            f"listener {self.port} 127.0.0.1\nlistener {self.tls_port} 127.0.0.1\n"
            f"certfile {directory}/cert.pem\nkeyfile {directory}/key.pem\n"
        )
        self.process = running(Process([program("mosquitto"), "-c", directory / "mosquitto.conf"]))
        self.process.wait_for_output("running")

    def start(self):
        self.process.start()
        self.process.wait_for_output("running")

    @contextmanager
    def subscribe_to_all(self):
        subscriber = Subscriber(self.port)
        try:
            yield subscriber
        finally:
            subscriber.client.disconnect()
            subscriber.client.loop_stop()


class Subscriber:
    """Has a persistent session, so it also gets what is published before it has reconnected to a restarted broker."""

    def __init__(self, port):
        self.messages, acknowledgements = [], []
        self.client = Client(CallbackAPIVersion.VERSION2, f"observer-{id(self)}", clean_session=False)
        self.client.username_pw_set("observer", "observer")
        self.client.reconnect_delay_set(1, 1)
        self.client.on_message = lambda _client, _userdata, message: self.messages.append(message)
        self.client.on_subscribe = lambda *_: acknowledgements.append(True)
        self.client.connect("127.0.0.1", port)
        self.client.subscribe("#", qos=1)
        self.client.loop_start()
        wait_until(lambda: acknowledgements)

    def list_payloads(self, topic):
        return [message.payload for message in list(self.messages) if message.topic == topic]

    def get_latest(self, topic_filter):
        """Returns each topic's latest payload, unless that is empty."""
        latest = {message.topic: message.payload for message in list(self.messages)}
        return {
            topic: payload for topic, payload in latest.items() if payload and topic_matches_sub(topic_filter, topic)
        }

    def wait_for_status(self, status, prefix="typica"):
        wait_until(lambda: self.list_payloads(f"{prefix}/status")[-1:] == [status])

    def wait_for_state(self, topic, **expected):
        def find_state():
            state = json.loads(self.get_latest(topic).get(topic, "{}"))
            return state if state and all(state[name] == value for name, value in expected.items()) else None

        return wait_until(find_state)


@pytest.fixture
def broker(tmp_path, find_program, enter_context):
    return Broker(tmp_path, find_program, enter_context)


def test_state_and_discovery_follow_a_stream_until_its_erasure(broker, start_server, enter_context):
    server = start_server("--no-worker", env={"TYPICA_MQTT_URL": broker.tls_url})
    name, topic = "hall/2 #+{{ é }}%", "site/a/streams/hall%2F2 %23%2B{{ é }}%25/state"
    feed, subscriber = Feed(server.http, name), enter_context(broker.subscribe_to_all())
    feed.send(draw_images(0, 128))
    feed.patch(0, name="Day", status="normal").raise_for_status()
    state = subscriber.wait_for_state(topic, name="Day")
    assert state == {
        "environment": 0,
        "name": "Day",
        "status": "normal",
        "health": "ok",
        "alerts": [],
        "severity": None,
    }
    subscriber.wait_for_status(b"online", "site/a")
    message_count = len(subscriber.list_payloads(topic))
    feed.send(draw_images(0, 128, seed=1))
    server.http.put(f"/streams/{quote(name, safe='')}", json={"stale_after": 1}).raise_for_status()
    subscriber.wait_for_state(topic, health="stale", alerts=["stale"], severity="critical")
    assert all(b'"stale"' in payload for payload in subscriber.list_payloads(topic)[message_count:])

    with broker.subscribe_to_all() as late_subscriber:
        late_subscriber.wait_for_state(topic, alerts=["stale"])
        wait_until(lambda: len(late_subscriber.get_latest("homeassistant/#")) == 5)
        entities = {key: json.loads(value) for key, value in late_subscriber.get_latest("homeassistant/#").items()}
    assert len({entity["unique_id"] for entity in entities.values()}) == 5
    for discovery_topic, entity in entities.items():
        assert DISCOVERY_TOPIC.fullmatch(discovery_topic)
        assert (entity["state_topic"], entity["availability_topic"]) == (topic, "site/a/status")
        assert entity["device"]["name"] == name and "hall" not in entity["value_template"]

    server.http.delete(f"/streams/{quote(name, safe='')}").raise_for_status()
    wait_until(lambda: list(subscriber.get_latest("#")) == ["site/a/status"])

    (redis_process,) = server.list_children("redis")
    redis_process.suspend()
    try:
        subscriber.wait_for_status(b"offline", "site/a")
    finally:
        redis_process.resume()
    subscriber.wait_for_status(b"online", "site/a")
    server.stop()
    subscriber.wait_for_status(b"offline", "site/a")
    assert "s3cret" not in server.output and "Traceback" not in server.output


def test_an_outage_delays_no_batch_and_loses_no_result_or_erasure(broker, start_server, enter_context):
    server = start_server("--no-worker", env={"TYPICA_MQTT_URL": broker.url})
    subscriber, foreign_topic = enter_context(broker.subscribe_to_all()), "typica/streams/another-installation/state"
    subscriber.client.publish(foreign_topic, "{}", qos=1, retain=True).wait_for_publish()
    line, camera = Feed(server.http, "line", inspect=True, resolution=112), Feed(server.http, "camera", learn="off")
    wait_until(lambda: len(subscriber.get_latest("homeassistant/#")) == 6 + 5)

    def send_parts(*ids):
        return line.send(draw_images(0, len(ids), seed=len(ids)), ids=list(ids))[0]["predictions"]

    broker.process.process.send_signal(signal.SIGSTOP)  # connected, but it acknowledges nothing
    predictions = send_parts("a", "b")
    camera.send(draw_images(0, 8))
    broker.process.stop()
    server.wait_for_output("TYPICA_MQTT_URL: the connection failed")
    predictions += send_parts("c", "d", "e")
    server.http.delete("/streams/camera").raise_for_status()
    broker.start()

    def read_results():
        results = map(json.loads, subscriber.list_payloads("typica/streams/line/result"))
        return {result["position"]: result for result in results}

    wait_until(lambda: len(read_results()) == 5)
    assert list(read_results()) == [0, 1, 2, 3, 4]
    for result, prediction in zip(read_results().values(), predictions, strict=True):
        assert result.items() >= prediction.items() and result["verdict"] and result["stream"] == "line"
    wait_until(
        lambda: set(subscriber.get_latest("typica/streams/+/state")) == {foreign_topic, "typica/streams/line/state"}
    )
    assert len(subscriber.get_latest("homeassistant/#")) == 6
    with redis.Redis.from_url(server.redis_url) as client:
        (key,) = client.keys("*:mqtt")
        wait_until(lambda: client.xlen(key) == 0)
        server.http.delete("/streams/line").raise_for_status()
        assert not client.exists(key)
    assert "Traceback" not in server.output


def test_one_process_publishes_and_another_takes_over(broker, start_server, enter_context):
    variables = {"TYPICA_MQTT_URL": broker.url, "TYPICA_LEASE_SECONDS": 5}
    subscriber, topic = enter_context(broker.subscribe_to_all()), "typica/streams/gate/state"
    first = start_server("--no-worker", env=variables)
    subscriber.wait_for_status(b"online")
    second = start_server("--no-worker", "--redis-url", first.redis_url, env=variables)
    feed = Feed(second.http, "gate")
    feed.send(draw_images(0, 128))
    feed.patch(0, name="Before").raise_for_status()
    subscriber.wait_for_state(topic, name="Before")

    (api_process,) = first.list_children("api")
    api_process.suspend()  # its connection stays open
    try:
        feed.patch(0, name="After").raise_for_status()
        subscriber.wait_for_state(topic, name="After")
    finally:
        api_process.kill()
    feed.patch(0, name="Last").raise_for_status()
    subscriber.wait_for_state(topic, name="Last")
    subscriber.wait_for_status(b"online")
    client_ids = re.findall(r"New client connected .* as (typica\w+)", broker.process.output)
    assert len(client_ids) >= 2 and len(set(client_ids)) == 1


@settings(derandomize=True, database=None, deadline=None)
@given(st.text(st.sampled_from("/+#%2F$ \x85\ufdd0\ufffe\U0010ffff") | st.characters(codec="utf-8"), min_size=1))
def test_any_stream_name_is_one_valid_topic_level(name):
    topics = Topics("site/a")
    topic = topics.get_state_topic(name)
    assert topic_matches_sub(topics.state_filter, topic) and topics.parse_stream_name(topic) == name
    assert not re.search("[+#\x00-\x1f\x7f-\x9f\ufdd0-\ufdef]", topic)
    assert all(ord(character) & 0xFFFF < 0xFFFE for character in topic)
    assert DISCOVERY_TOPIC.fullmatch(topics.get_discovery_topic(name, "sensor", "alerts"))


@pytest.mark.parametrize(
    "url",
    [
        "http://user:s3cret@broker:1883",
        "user:s3cret@broker",
        "mqtt://user:s3cret/x@broker",
        "mqtt://user:s3cret#x@broker",
        "mqtt://user:s3cret@",
        "mqtt://user:s3cret@broker:70000",
        "mqtt://user:s3cret@broker/a/+",
        "mqtt://user:s3cret@broker?ca_file=ca.pem",
        "mqtts://user:s3cret@broker?ca_file=missing.pem",
        "mqtts://user:s3cret@broker?verify=no",
    ],
)
def test_an_invalid_url_is_refused_without_quoting_it(url):
    with pytest.raises(ValueError, match="URL") as error:
        parse_mqtt_url(url)
    assert "s3cret" not in str(error.value)
