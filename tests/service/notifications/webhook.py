"""A real endpoint for Apprise's `json://`, which can be made to reject messages or to hang."""

import base64
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from PIL import Image

from tests.processes import wait_until


class Webhook:
    def __init__(self):
        self.messages, self.request_count, self.status = [], 0, 200
        self.may_respond = threading.Event()
        self.may_respond.set()
        webhook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                status = webhook.status
                webhook.request_count += 1
                webhook.may_respond.wait()
                if status == 200:
                    webhook.messages.append(message)
                self.send_response(status)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # a killed sender cannot read its response
        self.url = f"json://user:s3cret@127.0.0.1:{self._server.server_port}/hook"
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def wait_for_messages(self, stream, count=0):
        """Returns the messages about `stream`, once there are at least `count`."""

        def list_messages():
            return [item for item in self.messages if any(alert["stream"] == stream for alert in item["alerts"])]

        wait_until(lambda: len(list_messages()) >= count)
        return list_messages()

    def wait_for_alerts(self, stream, count, kind):
        """Returns the alerts of `stream` and `kind` in all messages, once there are at least `count`."""

        def list_alerts():
            alerts = (alert for message in self.messages for alert in message["alerts"])
            return [alert for alert in alerts if (alert["stream"], alert["kind"]) == (stream, kind)]

        wait_until(lambda: len(list_alerts()) >= count)
        return list_alerts()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.may_respond.set()
        self._server.shutdown()
        self._server.server_close()


def decode_picture(message):
    (attachment,) = message["attachments"]
    return Image.open(io.BytesIO(base64.b64decode(attachment["base64"])))
