"""Serves the AWS APIs, IMDS and the VPC's resolver on the lab's network, and a control socket."""

import threading
from socketserver import BaseServer

from clouds.faults import Faults
from clouds.harness import ADDRESS, METADATA_PORT, serve
from werkzeug.serving import make_server

from .backend import Backend
from .control import Control
from .ec2 import Ec2
from .faults import OWN_KINDS
from .imds import Imds
from .machines import Machines
from .proxy import Proxy
from .resolver import resolver_server
from .route53 import Route53


def main() -> None:
    # One request at a time, so that each is atomic, as a conditional write must be.
    lock = threading.Lock()
    backend, faults = Backend(), Faults(OWN_KINDS)
    machines = Machines(backend, faults)
    ec2, route53 = Ec2(lock, backend, machines), Route53(backend)
    proxy = Proxy(lock, backend, ec2, route53, faults)
    servers: list[BaseServer] = [
        make_server(ADDRESS, 4566, proxy.serve, threaded=True),
        make_server(ADDRESS, METADATA_PORT, Imds(machines).serve, threaded=True),
        resolver_server(ADDRESS, lock, route53, faults),
    ]
    serve(servers, lock, Control(backend, machines, ec2, route53, proxy, faults))


main()
