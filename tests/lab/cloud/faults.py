"""AWS's own failures."""

from clouds.faults import Faults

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
    "expired": {"ec2": (400, "RequestExpired")},
    "not-running": {"ec2": (400, "IncorrectState")},
    "conflict": {"route53": (400, "PriorRequestNotComplete"), "s3": (409, "ConditionalRequestConflict")},
}
OWN_KINDS = {*REFUSALS, "silent-resolver", "spreading"}


def refuse(faults: Faults, call: Call) -> None:
    for kind, by_service in REFUSALS.items():
        if call.service not in by_service:
            continue
        if faults.strikes(kind, call) or (
            kind == "deny" and call.writes and faults.strikes("read-only", call)
        ):
            raise AwsError(*by_service[call.service], f"the lab refuses {call.service}:{call.action}")
