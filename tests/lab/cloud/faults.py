"""Failures that a test has asked for."""

from dataclasses import dataclass, field

from .messages import AwsError, Call

# Status and code, by service.
REFUSALS = {
    "throttle": {
        "ec2": (503, "RequestLimitExceeded"),
        "route53": (400, "Throttling"),
        "s3": (503, "SlowDown"),
    },
    "deny": {
        "ec2": (403, "UnauthorizedOperation"),
        "route53": (403, "AccessDenied"),
        "s3": (403, "AccessDenied"),
    },
    "unavailable": {
        "ec2": (503, "Unavailable"),
        "route53": (503, "ServiceUnavailable"),
        "s3": (503, "ServiceUnavailable"),
    },
    "not-running": {"ec2": (400, "IncorrectState")},
    "conflict": {"route53": (400, "PriorRequestNotComplete"), "s3": (409, "ConditionalRequestConflict")},
}
OTHER_KINDS = {
    "read-only",
    "lost-reply",
    "hang",
    "stale",
    "stuck-attaching",
    "no-device",
    "silent-resolver",
    "spreading",
}


@dataclass
class Fault:
    """None stands for any service, any action, any node and every time."""

    kind: str
    service: str | None = None
    action: str | None = None
    node: int | None = None
    times: int | None = None
    has_struck: bool = field(default=False, compare=False)


class Faults:
    def __init__(self) -> None:
        self._faults: list[Fault] = []

    def add(self, fault: Fault) -> None:
        if fault.kind not in REFUSALS.keys() | OTHER_KINDS:
            raise ValueError(f"unknown fault {fault.kind}")
        self._faults.append(fault)

    def has_struck(self, fault: Fault) -> bool:
        return self._faults[self._faults.index(fault)].has_struck

    def remove(self, fault: Fault) -> None:
        self._faults.remove(fault)

    def clear(self) -> None:
        self._faults.clear()

    def strikes(self, kind: str, call: Call) -> bool:
        for fault in self._faults:
            applies = fault.kind == kind and fault.action in (None, call.action)
            reaches = fault.service in (None, call.service) and fault.node in (None, call.node)
            if applies and reaches and fault.times != 0:
                fault.has_struck = True
                if fault.times is not None:
                    fault.times -= 1
                return True
        return False

    def refuse(self, call: Call) -> None:
        for kind, by_service in REFUSALS.items():
            if call.service not in by_service:
                continue
            if self.strikes(kind, call) or (
                kind == "deny" and call.writes and self.strikes("read-only", call)
            ):
                raise AwsError(*by_service[call.service], f"the lab refuses {call.service}:{call.action}")
