"""The one endpoint of every AWS API. It names and counts each call, and applies the faults."""

import logging
import re
import socket
import threading
import time
from collections.abc import Iterable
from typing import Any

from clouds.faults import Faults
from clouds.harness import node_of
from werkzeug.wrappers import Request, Response

from .backend import Backend
from .ec2 import Ec2
from .faults import refuse
from .messages import AwsError, Call
from .route53 import Route53

# The first pattern that matches "METHOD path?query" names the action.
ACTIONS = {
    "route53": [
        (r"GET .*/hostedzonesbyname", "ListHostedZonesByName"),
        (r"GET .*/rrset", "ListResourceRecordSets"),
        (r"POST .*/rrset", "ChangeResourceRecordSets"),
        (r"GET .*/change/", "GetChange"),
        (r"GET .*/hostedzone/\w", "GetHostedZone"),
        (r"GET .*/hostedzone", "ListHostedZones"),
    ],
    "s3": [
        (r"POST .*[?&]uploads", "CreateMultipartUpload"),
        (r"PUT .*[?&]uploadId", "UploadPart"),
        (r"POST .*[?&]uploadId", "CompleteMultipartUpload"),
        (r"DELETE .*[?&]uploadId", "AbortMultipartUpload"),
        (r"POST .*[?&]delete", "DeleteObjects"),
        (r"GET .*[?&]location", "GetBucketLocation"),
        (r"GET /[^/]*/?\?", "ListObjectsV2"),
        (r"HEAD /[^/]*/?\?", "HeadBucket"),
        (r"GET ", "GetObject"),
        (r"HEAD ", "HeadObject"),
        (r"PUT ", "PutObject"),
        (r"DELETE ", "DeleteObject"),
    ],
}
CONNECTION_HEADERS = {"host", "content-length", "transfer-encoding", "expect"}


def call_of(request: Request) -> Call:
    scope = re.search(r"/(\w+)/aws4_request", request.headers.get("Authorization", ""))
    service, node = scope[1] if scope else "s3", node_of(request)
    if service == "ec2":
        params = request.values.to_dict()
        return Call(service, params.pop("Action"), node, params=params)
    line = f"{request.method} {request.path}?{request.query_string.decode()}"
    action = next((name for pattern, name in ACTIONS.get(service, []) if re.match(pattern, line)), line)
    headers = {key: value for key, value in request.headers if key.lower() not in CONNECTION_HEADERS}
    params, body = request.args.to_dict(), request.get_data()
    return Call(service, action, node, request.method, request.path, params, headers, body)


class Proxy:
    def __init__(
        self, lock: threading.Lock, backend: Backend, ec2: Ec2, route53: Route53, faults: Faults
    ) -> None:
        self._lock, self._faults = lock, faults
        self._handlers = {"ec2": ec2.handle, "route53": route53.handle, "s3": backend.forward}
        self._last_answers: dict[str, Response] = {}
        self.calls: list[dict[str, object]] = []

    def serve(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        call = call_of(Request(environ))
        while self._hangs(call):
            time.sleep(0.1)
        with self._lock:
            try:
                response = self._answer(call)
            except AwsError as error:
                response = error.response(call.service)
            status = response.status_code
            lost = status < 300 and self._faults.strikes("lost-reply", call)
            entry = {"node": call.node, "action": call.action, "path": call.path, "params": call.params}
            self.calls.append({**entry, "writes": call.writes, "status": status})
        logging.info("%s %s %s", status, "(reply lost)" if lost else "", entry)
        if lost:
            environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        return response(environ, start_response)

    def _hangs(self, call: Call) -> bool:
        with self._lock:
            return self._faults.strikes("hang", call)

    def _answer(self, call: Call) -> Response:
        refuse(self._faults, call)
        if not call.action.startswith("Describe"):
            response = self._handlers[call.service](call)
            if call.service == "route53" and self._faults.strikes("spreading", call):
                response.set_data(response.get_data().replace(b"INSYNC", b"PENDING"))
            return response
        question = repr((call.node, call.action, call.params))
        if question not in self._last_answers or not self._faults.strikes("stale", call):
            self._last_answers[question] = self._handlers[call.service](call)
        return self._last_answers[question]
