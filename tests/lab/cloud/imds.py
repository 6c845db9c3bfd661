"""IMDSv2. A request's source address says which instance asks."""

import json
import secrets
from collections.abc import Iterable
from datetime import datetime, timedelta, timezone
from typing import Any

from clouds.harness import node_of
from werkzeug.wrappers import Request, Response

from .backend import REGION
from .machines import Instance, Machines

LONGEST_TOKEN_SECONDS = 21600
TTL_HEADER = "X-aws-ec2-metadata-token-ttl-seconds"


class Imds:
    def __init__(self, machines: Machines) -> None:
        self._machines = machines
        self._tokens: dict[str, str] = {}

    def serve(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        return self._answer(Request(environ))(environ, start_response)

    def _answer(self, request: Request) -> Response:
        instance = self._machines.instances.get(node_of(request))
        if instance is None:
            return Response(status=403)
        if request.method == "PUT" and request.path == "/latest/api/token":
            ttl = request.headers.get(TTL_HEADER, "")
            if not ttl.isdigit() or not 1 <= int(ttl) <= LONGEST_TOKEN_SECONDS:
                return Response(status=400)
            token = secrets.token_urlsafe()
            self._tokens[token] = instance.id
            return Response(token, headers={TTL_HEADER: ttl})
        if self._tokens.get(request.headers.get("X-aws-ec2-metadata-token", "")) != instance.id:
            return Response(status=401)
        value = metadata(instance).get(request.path.removeprefix("/latest/").rstrip("/"))
        return Response(status=404) if value is None else Response(value)


def metadata(instance: Instance) -> dict[str, str | None]:
    ipv4 = None if instance.ipv6_only else f"10.77.0.{instance.node}"
    now = datetime.now(timezone.utc)
    identity = {
        "instanceId": instance.id,
        "region": REGION,
        "availabilityZone": instance.zone,
        "privateIp": ipv4,
    }
    credentials = {
        "Code": "Success",
        "Type": "AWS-HMAC",
        "AccessKeyId": f"LAB{instance.node}",
        "SecretAccessKey": "lab",
        "Token": "lab",
        "LastUpdated": f"{now:%Y-%m-%dT%H:%M:%SZ}",
        "Expiration": f"{now + timedelta(hours=6):%Y-%m-%dT%H:%M:%SZ}",
    }
    return {
        "dynamic/instance-identity/document": json.dumps(identity),
        "meta-data/instance-id": instance.id,
        "meta-data/placement/availability-zone": instance.zone,
        "meta-data/placement/region": REGION,
        "meta-data/local-ipv4": ipv4,
        "meta-data/ipv6": f"fd77::{instance.node}" if instance.ipv6_only else None,
        "meta-data/hostname": instance.hostname,
        "meta-data/local-hostname": instance.hostname,
        "meta-data/iam/security-credentials": "lab-role",
        "meta-data/iam/security-credentials/lab-role": json.dumps(credentials),
    }
