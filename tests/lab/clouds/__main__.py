"""Serves the API and the metadata of the cloud that is named, on the lab's network."""

import importlib
import ssl
import sys
from socketserver import BaseServer
from typing import Any

from werkzeug.serving import make_server

from .control import Control
from .front import Front
from .harness import ADDRESS, METADATA_PORT, lab_file, serve
from .messages import API_PORT, ELSEWHERE_PORT
from .vendor import Vendor


def https_server(port: int, application: Any) -> BaseServer:
    certificate = (str(lab_file("server.crt")), str(lab_file("server.key")))
    server = make_server(ADDRESS, port, application, threaded=True, ssl_context=certificate)
    assert isinstance(server.socket, ssl.SSLSocket)
    # Otherwise a node that stops in a handshake holds up every other.
    server.socket.do_handshake_on_connect = False  # type: ignore[attr-defined]
    return server


def main() -> None:
    vendor: Vendor = importlib.import_module(f"clouds.{sys.argv[1]}.api").Api()
    front = Front(vendor)
    servers = [
        https_server(API_PORT, front.serve_api),
        https_server(ELSEWHERE_PORT, front.serve_elsewhere),
        make_server(ADDRESS, METADATA_PORT, front.serve_metadata, threaded=True),
    ]
    serve(servers, vendor.world.lock, Control(vendor, front))


main()
