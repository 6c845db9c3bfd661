"""Azure's Instance Metadata Service, and the tokens of a managed identity."""

import base64
import json
import secrets
import time
from collections.abc import Callable
from typing import Any

from werkzeug.wrappers import Request, Response

from ..messages import Json, descend, reply
from ..world import Instance, World
from . import documents
from .documents import GROUP, LOCATION, SUBSCRIPTION, TENANT

INSTANCE = "/metadata/instance"
INSTANCE_VERSIONS = {"2020-06-01", "2020-09-01", "2021-02-01", "2021-12-13", "2023-07-01", "2025-04-07"}
TOKEN_VERSIONS = {"2018-02-01", "2019-08-01", "2021-02-01"}
TOKEN_SECONDS = 86400


def answer(request: Request, instance: Instance, world: World, issue: Callable[[str], str]) -> Response:
    if request.headers.get("Metadata") != "true" or "X-Forwarded-For" in request.headers:
        return reply({"error": "Bad request. Required metadata header not specified"}, 400)
    is_for_token = request.path == "/metadata/identity/oauth2/token"
    if request.args.get("api-version") not in (TOKEN_VERSIONS if is_for_token else INSTANCE_VERSIONS):
        return reply(
            {"error": "Bad request. api-version is invalid or was not specified in the request."}, 400
        )
    if is_for_token:
        return token(request.args.get("resource", ""), instance, issue)
    value = descend(tree(instance, world), request.path.removeprefix(INSTANCE))
    if value is None or not request.path.startswith(INSTANCE):
        return reply({"error": "Not found"}, 404)
    if isinstance(value, str) != (request.args.get("format") == "text"):
        return reply({"error": "Bad request. A leaf needs format=text, and only a leaf."}, 400)
    return Response(value) if isinstance(value, str) else reply(value)


def token(resource: str, instance: Instance, issue: Callable[[str], str]) -> Response:
    """An unsigned JWT. Its times come as strings beside it."""
    if not resource.startswith("https://"):
        return reply(
            {"error": "invalid_request", "error_description": "Required audience not specified"}, 400
        )
    now = int(time.time())
    times = {"iat": now - 300, "nbf": now - 300, "exp": now + TOKEN_SECONDS}
    claims = {"aud": resource, "iss": f"https://sts.windows.net/{TENANT}/", "oid": instance.uuid, **times}
    parts = [{"typ": "JWT", "alg": "none"}, {**claims, "tid": TENANT, "uti": secrets.token_hex(8)}]
    encoded = [base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts]
    fields = {
        "access_token": issue(".".join(encoded) + "."),
        "client_id": instance.uuid,
        "expires_in": TOKEN_SECONDS,
        "expires_on": times["exp"],
        "not_before": times["nbf"],
        "resource": resource,
        "token_type": "Bearer",
    }
    return reply(as_strings(fields))


def audience(jwt: str) -> str:
    claims = jwt.split(".")[1] if "." in jwt else "e30"
    return str(json.loads(base64.urlsafe_b64decode(claims + "==")).get("aud"))


def tree(instance: Instance, world: World) -> Json:
    compute = {
        "azEnvironment": "AzurePublicCloud",
        "location": LOCATION,
        "name": documents.machine_name(instance),
        "osProfile": {"computerName": instance.name.upper(), "adminUsername": "admin-user"},
        "osType": "Linux",
        "provider": "Microsoft.Compute",
        "resourceGroupName": GROUP,
        "resourceId": documents.machine_id(instance),
        "storageProfile": as_strings(documents.storage_profile(instance, world)),
        "subscriptionId": SUBSCRIPTION,
        "tags": ";".join(f"{key}:{value}" for key, value in instance.tags.items()),
        "tagsList": [{"name": key, "value": value} for key, value in instance.tags.items()],
        "vmId": instance.uuid,
        "vmScaleSetName": documents.scale_set(instance),
        "vmSize": "Standard_B2s",
        "zone": documents.zone(instance),
    }
    addresses = [{"privateIpAddress": instance.address, "publicIpAddress": instance.public_address}]
    ipv4 = {"ipAddress": addresses, "subnet": [{"address": "10.77.0.0", "prefix": "24"}]}
    return {"compute": compute, "network": {"interface": [{"ipv4": ipv4, "ipv6": {"ipAddress": []}}]}}


def as_strings(value: Any) -> Any:
    """The service has no numbers and no booleans."""
    if isinstance(value, dict):
        return {key: as_strings(part) for key, part in value.items()}
    if isinstance(value, list):
        return [as_strings(item) for item in value]
    return value if isinstance(value, str) else json.dumps(value)
