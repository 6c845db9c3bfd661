"""GCE's metadata server."""

import json
import re
from collections.abc import Callable
from typing import Any

from werkzeug.wrappers import Request, Response

from ..messages import Json, descend, reply
from ..world import Instance, World
from .documents import PROJECT, PROJECT_NUMBER, attached_disks, attributes, zone_name

ROOT = "/computeMetadata/v1/"
FLAVOR = {"Metadata-Flavor": "Google"}


def answer(request: Request, instance: Instance, world: World, issue: Callable[[], str]) -> Response:
    if request.headers.get("Metadata-Flavor") != "Google" or "X-Forwarded-For" in request.headers:
        return Response("Missing Metadata-Flavor:Google header.", 403, FLAVOR)
    if request.path == f"{ROOT}instance/service-accounts/default/token":
        return reply({"access_token": issue(), "expires_in": 3599, "token_type": "Bearer"}, headers=FLAVOR)
    path = request.path.removeprefix(ROOT)
    value = descend(tree(instance, world), path) if request.path.startswith(ROOT) else None
    if value is None:
        return Response("Not Found", 404, FLAVOR)
    if not isinstance(value, dict | list):
        text = json.dumps(value) if request.args.get("alt") == "json" else str(value)
        return Response(text, headers=FLAVOR, content_type="application/text")
    if request.args.get("recursive") == "true":
        return reply(value if "attributes" in path else in_camel_case(value), headers=FLAVOR)
    names = value if isinstance(value, dict) else range(len(value))
    return Response("".join(f"{name}\n" for name in names), headers=FLAVOR)


def tree(instance: Instance, world: World) -> Json:
    disks = [
        {"device-name": disk["deviceName"], "index": disk["index"], "mode": disk["mode"]}
        for disk in attached_disks(instance, world)
    ]
    return {
        "project": {"project-id": PROJECT, "numeric-project-id": PROJECT_NUMBER},
        "instance": {
            "id": instance.number,
            "name": instance.name,
            "hostname": f"{instance.name}.{zone_name(instance)}.c.{PROJECT}.internal",
            "zone": f"projects/{PROJECT_NUMBER}/zones/{zone_name(instance)}",
            "attributes": attributes(instance),
            "disks": disks,
            "network-interfaces": [{"ip": instance.address}],
            "service-accounts": {"default": {"email": f"control-plane@{PROJECT}.iam.gserviceaccount.com"}},
        },
    }


def in_camel_case(value: Any) -> Any:
    """A recursive answer renames every key but the user's own."""
    if isinstance(value, list):
        return [in_camel_case(item) for item in value]
    if not isinstance(value, dict):
        return value
    renamed = {re.sub("-(.)", lambda match: match[1].upper(), key): part for key, part in value.items()}
    return {key: part if key == "attributes" else in_camel_case(part) for key, part in renamed.items()}
