"""The VPC's name server: A and AAAA answers from the Route 53 zones, over UDP."""

import ipaddress
import struct
import threading
from socketserver import BaseRequestHandler, ThreadingUDPServer

from clouds.faults import Faults

from .messages import Call
from .route53 import Route53

TYPES = {1: "A", 28: "AAAA"}
HEADER_BYTES = 12
REPLY_FLAGS, NXDOMAIN = 0x8580, 3
POINTER_TO_QUESTION = 0xC000 | HEADER_BYTES


def answer(query: bytes, route53: Route53) -> bytes:
    labels, at = [], HEADER_BYTES
    while length := query[at]:
        labels.append(query[at + 1 : at + 1 + length].decode())
        at += 1 + length
    (kind,) = struct.unpack_from("!H", query, at + 1)
    records = route53.resolve(".".join(labels))
    answers = []
    for record in records:
        if record.type == TYPES.get(kind):
            for value in record.values:
                address = ipaddress.ip_address(value).packed
                answers.append(
                    struct.pack("!HHHIH", POINTER_TO_QUESTION, kind, 1, record.ttl, len(address)) + address
                )
    flags = REPLY_FLAGS if records else REPLY_FLAGS | NXDOMAIN
    header = query[:2] + struct.pack("!5H", flags, 1, len(answers), 0, 0)
    return header + query[HEADER_BYTES : at + 5] + b"".join(answers)


def resolver_server(
    address: str, lock: threading.Lock, route53: Route53, faults: Faults
) -> ThreadingUDPServer:
    class Handler(BaseRequestHandler):
        def handle(self) -> None:
            query, connection = self.request
            with lock:
                if not faults.strikes("silent-resolver", Call("dns", "Query")):
                    connection.sendto(answer(query, route53), self.client_address)

    return ThreadingUDPServer((address, 53), Handler)
