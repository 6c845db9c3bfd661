"""How any cloud meets the lab: its commands, its nodes' addresses, and the control socket.

A request to the socket is one line of JSON: `op` names a method of the cloud's Control, and the other keys
are its arguments. The reply is one line, with `result` or `error`.
"""

import json
import logging
import os
import subprocess
import threading
import traceback
from collections.abc import Iterable
from pathlib import Path
from socketserver import BaseServer, StreamRequestHandler, ThreadingUnixStreamServer
from typing import Any

from werkzeug.wrappers import Request

from .faults import Fault, Faults

ADDRESS = "10.77.0.254"
METADATA_PORT = 8169


def lab(*arguments: object) -> None:
    subprocess.run([Path(__file__).parent.parent / "lab", *map(str, arguments)], check=True)


def lab_file(name: str) -> Path:
    return Path(os.environ["LAB_DIR"], name)


def node_of(request: Request) -> int:
    return int((request.remote_addr or "0").rpartition(".")[2])


class FaultControl:
    """The part of a Control that is the same on every cloud."""

    faults: Faults

    def inject(self, **fault: Any) -> None:
        self.faults.add(Fault(**fault))

    def has_struck(self, **fault: Any) -> bool:
        return self.faults.has_struck(Fault(**fault))

    def lift(self, **fault: Any) -> None:
        self.faults.remove(Fault(**fault))


def serve(servers: Iterable[BaseServer], lock: threading.Lock, control: FaultControl) -> None:
    """The control socket appears last, which tells the lab that the cloud is up."""

    class Handler(StreamRequestHandler):
        def handle(self) -> None:
            try:
                arguments = json.loads(self.rfile.readline())
                with lock:
                    reply = json.dumps({"result": getattr(control, arguments.pop("op"))(**arguments)})
            except Exception:
                reply = json.dumps({"error": traceback.format_exc()})
            self.wfile.write(reply.encode() + b"\n")

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    for server in servers:
        threading.Thread(target=server.serve_forever, daemon=True).start()
    # A socket's file exists before it listens, and a connection is refused until then.
    unpublished = lab_file("cloud.new")
    control_server = ThreadingUnixStreamServer(str(unpublished), Handler)
    unpublished.rename(lab_file("cloud.sock"))
    control_server.serve_forever()
