"""Stands between `channels` and the node's API server or its /srv, to misbehave as told.

It prints one line of JSON for each request.
"""

import argparse
import contextlib
import http.client
import json
import ssl
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("port", type=int)
parser.add_argument("--version", help="what the API server claims to be")
parser.add_argument("--throttle", type=int, default=0, help="answer so many applies with 429")
parser.add_argument("--delay", type=float, default=0, help="seconds before each file")
parser.add_argument("--drop", help="hang up half way through files whose path holds this")
parser.add_argument("--endless", action="store_true", help="never end .yaml files or the namespace list")
parser.add_argument("--hide", help="leave this API group out of discovery")
parser.add_argument("--hold", type=Path, help="hold applies back while this file exists")
options = parser.parse_args()
throttled = threading.Semaphore(options.throttle)
trust = ssl.create_default_context(cafile="/share/kube/ca.crt")


class Relay(BaseHTTPRequestHandler):
    def handle_any(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = {"at": time.monotonic(), "path": self.path, "accept": self.headers.get("Accept")}
        sys.stdout.write(json.dumps(request) + "\n")
        sys.stdout.flush()
        while options.hold and "force=true" in self.path and options.hold.exists():
            time.sleep(0.05)
        if options.endless and self.path.split("?")[0].endswith((".yaml", "/namespaces")):
            self.answer_without_end()
        elif self.path.startswith("/srv/"):
            self.serve_file(Path(self.path.split("?")[0]))
        elif self.path == "/version" and options.version:
            self.answer(200, json.dumps({"gitVersion": options.version}).encode())
        elif "force=true" in self.path and throttled.acquire(blocking=False):
            self.answer(429, b"Too many requests")
        else:
            with contextlib.suppress(OSError):
                self.forward(body)

    do_GET = do_POST = do_PATCH = do_DELETE = handle_any

    def serve_file(self, file: Path) -> None:
        time.sleep(options.delay)
        if not file.is_file():
            self.answer(404, b"")
        elif options.drop and options.drop in file.name:
            self.answer(200, file.read_bytes(), share=0.5)
        else:
            self.answer(200, file.read_bytes())

    def answer(self, status: int, body: bytes, share: float = 1) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if status == 429:
            self.send_header("Retry-After", "2")
        self.end_headers()
        self.wfile.write(body[: int(len(body) * share)])

    def answer_without_end(self) -> None:
        self.send_response(200)
        self.end_headers()
        with contextlib.suppress(OSError):
            while True:
                self.wfile.write(b" " * 65536)

    def forward(self, body: bytes) -> None:
        upstream = http.client.HTTPSConnection("127.0.0.1", 6443, context=trust)
        upstream.request(self.command, self.path, body, dict(self.headers))
        response = upstream.getresponse()
        self.send_response(response.status)
        self.send_header("Content-Type", response.getheader("Content-Type", ""))
        self.end_headers()
        if options.hide and self.path == "/apis":
            groups = json.load(response)["items"]
            groups = [group for group in groups if group["metadata"]["name"] != options.hide]
            self.wfile.write(json.dumps({"items": groups}).encode())
        while chunk := response.read1():
            self.wfile.write(chunk)

    def log_message(self, format: str, *args: object) -> None:
        pass


ThreadingHTTPServer.request_queue_size = 128
server = ThreadingHTTPServer(("127.0.0.1", options.port), Relay)
print("listening", flush=True)
server.serve_forever()
