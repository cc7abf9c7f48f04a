"""The parts that the mock servers share: recording requests and injecting faults."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class ReceivedRequest(NamedTuple):
    prompt: str
    body: dict
    authorization: str | None
    time: float


class LoopbackServer(ThreadingHTTPServer):
    """Tests configure a server by setting its attributes.

    Attributes:
        get_fault: Receives the prompt's text, and returns None, the arguments of `send_json`, or the name of a fault:
            "hang", "slow_body", "slow_headers" or "disconnect".
        answered: The requests that got a normal response.
    """

    request_queue_size = 1024

    def __init__(self, handler_class):
        super().__init__(("127.0.0.1", 0), handler_class)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.get_fault = lambda prompt: None
        self.requests = []
        self.answered = []
        self.lock = threading.Lock()
        self.stop_event = threading.Event()

    def handle_error(self, request, client_address):
        """Ignore a client that disconnects."""


@contextmanager
def serve_in_background(server):
    with server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.stop_event.set()
            server.shutdown()


class JsonHandler(BaseHTTPRequestHandler):
    def read_body(self):
        return json.loads(self.rfile.read(int(self.headers["Content-Length"])))

    def respond_or_fail(self, prompt, body, build_response):
        """Record the request, and send either its fault or `build_response()`, which is a status and a body."""
        server = self.server
        request = ReceivedRequest(prompt, body, self.headers["Authorization"], time.monotonic())
        with server.lock:
            server.requests.append(request)
            fault = server.get_fault(prompt)
        match fault:
            case "hang":
                server.stop_event.wait()
            case "slow_body":
                self.send_endless_response(b"HTTP/1.0 200 OK\r\n\r\n")
            case "slow_headers":
                self.send_endless_response(b"HTTP/1.0 200 OK\r\nX-Slow:")
            case "disconnect":
                self.connection.close()
            case tuple():
                self.send_json(*fault)
            case _:
                response = build_response(fault)
                server.answered.append(request)
                self.send_json(*response)

    def send_endless_response(self, prefix):
        """Send `prefix`, then one byte every 50 ms, so that a per-read timeout never expires."""
        with suppress(OSError):
            self.wfile.write(prefix)
            while not self.server.stop_event.wait(0.05):
                self.wfile.write(b" ")

    def send_json(self, status, content, headers=()):
        self.send_response(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content if isinstance(content, bytes) else json.dumps(content).encode())

    def log_message(self, *arguments):
        pass
