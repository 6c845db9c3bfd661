"""A cloud's endpoints. They route, check and count each call, and apply the faults."""

import logging
import re
import socket
import time
from collections.abc import Iterable
from typing import Any

from werkzeug.wrappers import Request, Response

from .harness import node_of
from .messages import ELSEWHERE, Call, Json, Malformed, Mistake, Refusal, Route
from .vendor import Vendor


class Front:
    def __init__(self, vendor: Vendor) -> None:
        self._vendor, self._faults, self._lock = vendor, vendor.faults, vendor.world.lock
        self._routes = vendor.routes()
        self._last_answers: dict[tuple[int, str], Response] = {}
        self.calls: list[Json] = []
        self.exchanges: list[Json] = []
        self.mistakes: list[str] = []

    def serve_metadata(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        request = Request(environ)
        with self._lock:
            instance = self._vendor.world.instances.get(node_of(request))
            if instance is None or request.method != "GET":
                response = Response(status=403)
            else:
                response = self._vendor.metadata(request, instance)
        if response.status_code != 200:
            logging.info("%s metadata %s", response.status_code, request.full_path)
        return response(environ, start_response)

    def serve_elsewhere(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        request = Request(environ)
        with self._lock:
            self.mistakes.append(f"node {node_of(request)} called {request.url}, at another origin")
        return Response(status=404)(environ, start_response)

    def serve_api(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        request = Request(environ)
        request.get_data()
        call = Call(request, node_of(request), params=request.args.to_dict())
        route, arguments = self._route(request)
        if route:
            call.action, call.permission = route.action, route.permission
        while self._hangs(call):
            time.sleep(0.1)
        with self._lock:
            response = self._answer_or_error(call, route, arguments)
            lost = response.status_code < 300 and self._faults.strikes("lost-reply", call)
            self._record(call, response, lost)
        if lost:
            environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        return response(environ, start_response)

    def _route(self, request: Request) -> tuple[Route | None, tuple[str, ...]]:
        flags = re.IGNORECASE if self._vendor.PATHS_IGNORE_CASE else 0
        for route in self._routes:
            if route.method == request.method and (match := re.fullmatch(route.path, request.path, flags)):
                return route, match.groups()
        return None, ()

    def _hangs(self, call: Call) -> bool:
        with self._lock:
            return self._faults.strikes("hang", call)

    def _answer_or_error(self, call: Call, route: Route | None, arguments: tuple[str, ...]) -> Response:
        try:
            if route is None:
                missing = self._vendor.refusal("missing", call)
                raise Mistake(missing.status, missing.code, missing.message)
            response = self._answer(call, route, arguments)
        except (Refusal, Malformed) as error:
            refusal = error if isinstance(error, Refusal) else self._vendor.mistake(str(error))
            if isinstance(refusal, Mistake):
                self.mistakes.append(f"{call.request.method} {call.request.url}: {refusal}")
            response = self._vendor.error(refusal, call)
            response.headers.update(refusal.headers)
        for name, value in self._vendor.headers().items():
            response.headers.setdefault(name, value)
        return response

    def _answer(self, call: Call, route: Route, arguments: tuple[str, ...]) -> Response:
        if self._faults.strikes("redirect", call):
            return Response(status=307, headers={"Location": ELSEWHERE + call.request.full_path})
        self._vendor.authenticate(call)
        for kind in ("throttle", "unavailable", "deny"):
            if self._faults.strikes(kind, call):
                raise self._vendor.refusal(kind, call)
        if call.writes and self._faults.strikes("read-only", call):
            raise self._vendor.refusal("deny", call)
        if unknown := call.params.keys() - f"{route.params} {self._vendor.COMMON_PARAMS}".split():
            raise Malformed(f"unknown parameters: {sorted(unknown)}")
        if not call.action.startswith("Describe"):
            return route.handler(call, *arguments)
        question = (call.node, call.request.full_path)
        if question not in self._last_answers or not self._faults.strikes("stale", call):
            self._last_answers[question] = route.handler(call, *arguments)
        return self._last_answers[question]

    def _record(self, call: Call, response: Response, lost: bool) -> None:
        request, status = call.request, response.status_code
        entry = {"node": call.node, "action": call.action, "path": request.path, "params": call.params}
        self.calls.append({**entry, "writes": call.writes, "status": status})
        bodies = {"body": request.get_data(as_text=True), "reply": response.get_data(as_text=True)}
        self.exchanges.append({**entry, **bodies, "method": request.method, "status": status})
        note = "(reply lost)" if lost else bodies["reply"] if status >= 400 else ""
        logging.info("%s node %s %s %s %s", status, call.node, request.method, request.full_path, note)
