import json
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest


@pytest.fixture
def background(store):
    """Starts a call in a thread. Lifts the test's holds at the end, so a failure cannot hang."""
    with ThreadPoolExecutor() as pool:
        yield lambda *call: pool.submit(copy_context().run, *call)
        for hold in store.home.glob("*.hold"):
            hold.unlink()


@pytest.fixture
def inbox(prefect_server):
    """A notification block's name, and the messages that reach the webhook behind it."""
    from prefect.blocks.notifications import CustomWebhookNotificationBlock

    messages = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as webhook:
        threading.Thread(target=webhook.serve_forever, daemon=True).start()
        name = uuid.uuid4().hex
        CustomWebhookNotificationBlock(
            name=name,
            url=f"http://127.0.0.1:{webhook.server_port}/",
            json_data={"subject": "{{subject}}", "body": "{{body}}"},
        ).save(name)
        yield f"custom-webhook/{name}", messages
        webhook.shutdown()
