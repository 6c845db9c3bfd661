"""What each cloud supplies, and what most do alike."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TypeVar
from urllib.parse import urlencode

from werkzeug.wrappers import Request, Response

from .faults import Faults
from .messages import ELSEWHERE, ORIGIN, Call, Mistake, Refusal, Route
from .world import Instance, Operation, Volume, World

T = TypeVar("T")


class Vendor(ABC):
    DEVICE_STEM = "/dev/sd"
    PATHS_IGNORE_CASE = False
    # The names that any query may hold.
    COMMON_PARAMS = ""

    def __init__(self) -> None:
        self.faults = Faults({"foreign-link", "redirect"})
        self.world = World(self.faults, self.DEVICE_STEM, self.links)
        self.page_size = 500
        # Every secret that was ever good, and the tokens that still are.
        self.secrets: list[str] = []
        self.tokens: set[str] = set()

    @abstractmethod
    def routes(self) -> list[Route]: ...

    @abstractmethod
    def metadata(self, request: Request, instance: Instance) -> Response: ...

    @abstractmethod
    def authenticate(self, call: Call) -> None: ...

    @abstractmethod
    def refusal(self, kind: str, call: Call) -> Refusal:
        """For the faults `throttle`, `unavailable` and `deny`, and for a resource that is `missing`."""

    @abstractmethod
    def mistake(self, message: str) -> Mistake:
        """For a malformed request."""

    @abstractmethod
    def error(self, refusal: Refusal, call: Call) -> Response: ...

    @abstractmethod
    def volume_id(self, volume: Volume) -> str:
        """What the agent knows the volume by."""

    @abstractmethod
    def links(self, volume: Volume, slot: str) -> list[str]: ...

    def free_slot(self, instance: Instance) -> str:
        return ""

    def headers(self) -> dict[str, str]:
        """Those of every reply."""
        return {}

    def issue(self, token: str | None = None) -> str:
        token = token or secrets.token_hex(32)
        self.secrets.append(token)
        self.tokens.add(token)
        return token

    def one(self, found: Iterable[T], call: Call) -> T:
        for item in found:
            return item
        raise self.refusal("missing", call)

    def volume(self, volume_id: str, call: Call) -> Volume:
        return self.one((one for one in self.world.volumes if self.volume_id(one) == volume_id), call)

    def numbered_instance(self, number: int, call: Call) -> Instance:
        return self.one((one for one in self.world.instances.values() if one.number == number), call)

    def operation(self, number: str, call: Call) -> Operation:
        return self.one((one for one in self.world.operations if one.number == int(number)), call)

    def page(self, items: list[T], start: int, size: int) -> tuple[list[T], int | None]:
        """The items from `start`, and where the next page starts if there is one."""
        end = start + min(size, self.page_size)
        return items[start:end], end if end < len(items) else None

    def page_url(self, call: Call, params: dict[str, object]) -> str:
        origin = ELSEWHERE if self.faults.strikes("foreign-link", call) else ORIGIN
        return f"{origin}{call.request.path}?{urlencode({**call.params, **params})}"
