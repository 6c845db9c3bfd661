"""Requests to a JSON API, the checks that they must pass, and the replies."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from werkzeug.wrappers import Request, Response

from .harness import ADDRESS

API_PORT = 7443
ORIGIN = f"https://{ADDRESS}:{API_PORT}"
# Another origin, which no client should call.
ELSEWHERE_PORT = 7444
ELSEWHERE = f"https://{ADDRESS}:{ELSEWHERE_PORT}"
CREATED = "2026-01-01T00:00:00Z"

Json = dict[str, Any]


class Refusal(Exception):
    """An error of the vendor's."""

    def __init__(self, status: int, code: str, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(f"{code}: {message}")
        self.status, self.code, self.message, self.headers = status, code, message, headers or {}


class Mistake(Refusal):
    """The refusal of a request that a correct client never sends."""


class Malformed(Exception):
    """A mistake that each vendor has its own general error for."""


@dataclass
class Route:
    """`action` is the name of AWS's nearest call, so that one test can inject a fault on any cloud."""

    method: str
    # A regular expression. Its groups are the handler's arguments, after the call.
    path: str
    action: str
    handler: Callable[..., Response]
    # As the vendor's denial names it.
    permission: str = ""
    # The names that the query may hold, with spaces between.
    params: str = ""


@dataclass
class Call:
    request: Request
    node: int
    action: str = "Unknown"
    permission: str = ""
    service: str = "api"
    params: dict[str, str] = field(default_factory=dict)

    @property
    def writes(self) -> bool:
        return self.action != "Login" and not self.action.startswith("Describe")

    @property
    def is_later_page(self) -> bool:
        tokens = self.params.keys() & {"pageToken", "$skiptoken", "marker"}
        return bool(tokens) or self.params.get("page", "1") != "1"

    @property
    def bearer(self) -> str:
        scheme, _, token = self.request.headers.get("Authorization", "").partition(" ")
        return token if scheme == "Bearer" else ""

    def number(self, param: str, default: int) -> int:
        value = self.params.get(param, str(default))
        if not value.isdigit() or int(value) == 0:
            raise Malformed(f"{param} is not a positive number")
        return int(value)

    def body(self, shape: Json) -> Json:
        if self.request.mimetype != "application/json":
            raise Malformed("the content type is not application/json")
        try:
            body: Json = json.loads(self.request.get_data())
        except ValueError as error:
            raise Malformed(f"the body is not JSON: {error}") from error
        check(body, shape, "body")
        return body


def check(value: Any, shape: Any, where: str) -> None:
    """A shape is a type, a set of values, a list of one shape, or the shapes of an object's fields.

    A field is required if its name ends in `!`, and the name `*` stands for any.
    """
    if isinstance(shape, dict):
        check(value, dict, where)
        for name in shape:
            if name.endswith("!") and name[:-1] not in value:
                raise Malformed(f"{where}.{name[:-1]} is required")
        for name, part in value.items():
            known = next((key for key in (name, f"{name}!", "*") if key in shape), None)
            if known is None:
                raise Malformed(f"{where}.{name} is not a known field")
            check(part, shape[known], f"{where}.{name}")
    elif isinstance(shape, list):
        check(value, list, where)
        for item in value:
            check(item, shape[0], f"{where}[]")
    elif isinstance(shape, set):
        if not any(value == allowed for allowed in shape):
            raise Malformed(f"{where} is none of {sorted(shape)}")
    elif shape is not object and type(value) is not shape:
        raise Malformed(f"{where} is not of type {shape.__name__}")


def reply(body: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(json.dumps(body), status, headers, content_type="application/json")


def without_empty(fields: Json) -> Json:
    """Google and Azure leave out what is not set."""
    return {name: value for name, value in fields.items() if value not in (None, [], {})}


def descend(tree: Any, path: str) -> Any:
    """The part of a metadata document at `a/0/b`, or None."""
    for step in filter(None, path.split("/")):
        if isinstance(tree, list):
            tree = {str(index): item for index, item in enumerate(tree)}
        tree = tree.get(step) if isinstance(tree, dict) else None
    return tree
