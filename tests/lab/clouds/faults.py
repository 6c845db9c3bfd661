"""Failures that a test has asked for, on any cloud."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Protocol

# Every cloud has these.
COMMON_KINDS = {
    "throttle",
    "deny",
    "unavailable",
    "read-only",
    "lost-reply",
    "hang",
    "stale",
    "stuck-attaching",
    "no-device",
}


class Target(Protocol):
    """A call, as far as faults tell one from another."""

    service: str
    action: str
    node: int

    @property
    def is_later_page(self) -> bool: ...


@dataclass
class Fault:
    """None stands for any service, any action, any node and every time."""

    kind: str
    service: str | None = None
    action: str | None = None
    node: int | None = None
    times: int | None = None
    later_pages_only: bool = False
    has_struck: bool = field(default=False, compare=False)

    def reaches(self, call: Target) -> bool:
        return (
            self.service in (None, call.service)
            and self.action in (None, call.action)
            and self.node in (None, call.node)
            and (call.is_later_page or not self.later_pages_only)
        )


class Faults:
    def __init__(self, own_kinds: Collection[str]) -> None:
        self._kinds = COMMON_KINDS.union(own_kinds)
        self._faults: list[Fault] = []

    def add(self, fault: Fault) -> None:
        if fault.kind not in self._kinds:
            raise ValueError(f"unknown fault {fault.kind}")
        self._faults.append(fault)

    def has_struck(self, fault: Fault) -> bool:
        return self._faults[self._faults.index(fault)].has_struck

    def remove(self, fault: Fault) -> None:
        self._faults.remove(fault)

    def clear(self) -> None:
        self._faults.clear()

    def strikes(self, kind: str, call: Target) -> bool:
        for fault in self._faults:
            if fault.kind == kind and fault.reaches(call) and fault.times != 0:
                fault.has_struck = True
                if fault.times is not None:
                    fault.times -= 1
                return True
        return False
