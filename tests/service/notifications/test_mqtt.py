"""`mqtt://` and `mqtts://` receivers against a real mosquitto."""

import getpass
import socket
import subprocess

import pytest

from tests.processes import Process, find_free_port
from typica_service.features.alerts.notifications.messages import Message
from typica_service.features.alerts.notifications.receivers import Receiver

MESSAGE = Message("gate: blocked", "Stream gate: blocked.", link="http://typica/#stream=gate&event=1")
PAYLOAD = f"{MESSAGE.title}\r\n{MESSAGE.body}"


class Broker:
    """Has a plain and a TLS listener. Its one user, `typica`, may use the topics under `cameras/`."""

    def __init__(self, directory, program, running):
        self.port, self.tls_port = find_free_port(), find_free_port()
        self._directory, self._program, self._running = directory, program, running
        self._run("mosquitto_passwd", "-b -c passwords typica s3cret")
        self._run("openssl", "req -x509 -newkey ed25519 -nodes -subj /CN=broker -keyout key.pem -out cert.pem")
        (directory / "acl").write_text("user typica\ntopic readwrite cameras/#\n")
        (directory / "mosquitto.conf").write_text(
            f"user {getpass.getuser()}\npassword_file {directory}/passwords\nacl_file {directory}/acl\n"
            f"listener {self.port} 127.0.0.1\nlistener {self.tls_port} 127.0.0.1\n"
            f"certfile {directory}/cert.pem\nkeyfile {directory}/key.pem\n"
        )

    def start(self):
        process = self._running(Process([self._program("mosquitto"), "-c", self._directory / "mosquitto.conf"]))
        process.wait_for_output(r"mosquitto version \S+ running")
        return process

    def read_retained(self, topic):
        return self._run("mosquitto_sub", f"-h 127.0.0.1 -p {self.port} -u typica -P s3cret -t {topic} -C 1 -W 60 -N")

    def _run(self, name, arguments):
        command = [self._program(name), *arguments.split()]
        return subprocess.run(command, cwd=self._directory, check=True, capture_output=True).stdout.decode()


@pytest.fixture
def broker(tmp_path, find_program, enter_context):
    return Broker(tmp_path, find_program, enter_context)


def test_tls_recovers_from_a_failed_first_connection_and_from_a_restart(broker):
    receiver = Receiver(1, f"mqtts://typica:s3cret@127.0.0.1:{broker.tls_port}/cameras/gate?verify=no&retain=yes&qos=2")
    for _ in range(2):
        assert receiver.send_message(MESSAGE).error == "the connection failed or timed out"
        process = broker.start()
        assert receiver.send_message(MESSAGE).error is None
        assert broker.read_retained("cameras/gate") == PAYLOAD
        process.stop()


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # paho leaves that socket to the garbage collector
def test_an_untrusted_certificate_is_a_failure(broker):
    broker.start()
    receiver = Receiver(1, f"mqtts://typica:s3cret@127.0.0.1:{broker.tls_port}/cameras/gate")
    assert receiver.send_message(MESSAGE).error == "the TLS handshake failed"


@pytest.mark.parametrize("version", ["v3.1.1", "v5.0"])
def test_a_wrong_password_is_a_failure(broker, version):
    broker.start()
    receiver = Receiver(1, f"mqtt://typica:wrong@127.0.0.1:{broker.port}/cameras/gate?version={version}")
    assert receiver.send_message(MESSAGE).error == "the broker refused the connection: Not authorized"


def test_a_forbidden_topic_does_not_block_the_others(broker):
    broker.start()
    url = f"mqtt://typica:s3cret@127.0.0.1:{broker.port}/a/forbidden,cameras/gate?version=v5.0&retain=yes"
    result = Receiver(1, url).send_message(MESSAGE)
    assert result.error == "the broker refused the message: Not authorized"
    assert len(result.accepted_targets) == len(result.failed_targets) == 1
    assert broker.read_retained("cameras/gate") == PAYLOAD


def test_a_silent_broker_times_out():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        receiver = Receiver(1, f"mqtt://127.0.0.1:{listener.getsockname()[1]}/cameras?rto=0.1")
        assert receiver.send_message(MESSAGE).error == "the broker did not answer within 0.1 seconds"
