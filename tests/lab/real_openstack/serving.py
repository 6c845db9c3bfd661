"""Serving WSGI applications. Importing this makes the process's sockets cooperative."""

# mypy: disable-error-code="import-not-found"
from typing import Any

import eventlet
import eventlet.wsgi

eventlet.monkey_patch()

ADDRESS = "10.77.0.254"


def serve(application: Any, port: int, **options: Any) -> None:
    """Over TLS, for ever."""
    listener = eventlet.wrap_ssl(
        eventlet.listen((ADDRESS, port)), certfile="../server.crt", keyfile="../server.key", server_side=True
    )
    eventlet.wsgi.server(listener, application, **options)


def serve_plainly(application: Any, address: str, port: int, **options: Any) -> None:
    """Returns at once. It serves while `serve` does."""
    eventlet.spawn(eventlet.wsgi.server, eventlet.listen((address, port)), application, **options)
