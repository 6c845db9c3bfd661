"""moto, in this process."""

import os
from urllib.parse import urlencode
from xml.etree.ElementTree import Element

from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.test import Client
from werkzeug.wrappers import Response

from .messages import Call, parse

REGION = "us-east-1"


class Backend:
    def __init__(self) -> None:
        # Loading moto's catalogue of images costs seconds.
        os.environ["MOTO_EC2_LOAD_DEFAULT_AMIS"] = "false"
        self._clients: dict[str, Client] = {}
        self._answers: dict[str, Response] = {}

    def forward(self, call: Call) -> Response:
        """moto is slow, so its answers to reads are kept until the next write."""
        if call.service == "s3":
            return self._ask(call)
        if call.writes:
            self._answers.clear()
            return self._ask(call)
        question = repr((call.service, call.action, call.path, call.params))
        if question not in self._answers:
            self._answers[question] = self._ask(call)
        answer = self._answers[question]
        return Response(answer.get_data(), answer.status_code, answer.headers.copy())

    def _ask(self, call: Call) -> Response:
        if call.service not in self._clients:
            app = create_backend_app(call.service)  # type: ignore[arg-type]
            self._clients[call.service] = Client(app, use_cookies=False)
        # moto reads the region from the signature, and checks nothing else of it.
        scope = f"Credential=LAB/20000101/{REGION}/{call.service}/aws4_request"
        headers = {
            **call.headers,
            "Authorization": f"AWS4-HMAC-SHA256 {scope}, SignedHeaders=host, Signature=0",
        }
        query, body = urlencode(call.params), call.body
        if call.service == "ec2":
            form = {**call.params, "Action": call.action, "Version": "2016-11-15"}
            query, body = "", urlencode(form).encode()
            headers["Content-Type"] = "application/x-www-form-urlencoded"
        reply = self._clients[call.service].open(
            call.path, method=call.method, query_string=query, headers=headers, data=body
        )
        return Response(reply.get_data(), reply.status_code, reply.headers)

    def ec2(self, action: str, params: dict[str, str]) -> Element:
        return parse(self.forward(Call("ec2", action, params=params)))
