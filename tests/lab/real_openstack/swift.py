"""Swift's proxy, and its account, container and object servers, with one replica."""

# mypy: disable-error-code="import-not-found"
import os

from . import SWIFT_PORTS
from .serving import serve, serve_plainly

# isort: split
from swift.common import utils

# The later imports read swift.conf.
utils.set_swift_dir(os.getcwd())

from paste.deploy import loadapp  # noqa: E402
from swift.common import wsgi  # noqa: E402

CONFIG = os.path.abspath("swift-servers.conf")
OPTIONS = {"protocol": wsgi.SwiftHttpProtocol, "capitalize_response_headers": False}

for name, port in SWIFT_PORTS.items():
    serve_plainly(loadapp(f"config:{CONFIG}", name), "127.0.0.1", port, log_output=False, **OPTIONS)
serve(wsgi.loadapp(CONFIG), 8080, **OPTIONS)
