"""DigitalOcean's API and metadata."""

import os
import re
import time
import uuid

from werkzeug.wrappers import Request, Response

from ..messages import CREATED, Call, Json, Malformed, Mistake, Refusal, Route, descend, reply
from ..vendor import Vendor
from ..world import Instance, Operation, Resource, Volume

# A cluster has one region, and a region has no zones.
REGION = {"slug": "nyc3", "name": "New York 3", "available": True, "features": ["storage"], "sizes": []}
ATTACH = {"type!": {"attach"}, "droplet_id!": int, "region": {REGION["slug"]}}
RESOURCES = {"resources!": [{"resource_id!": str, "resource_type!": {"volume"}}]}


class Api(Vendor):
    COMMON_PARAMS = "page per_page"

    def __init__(self) -> None:
        super().__init__()
        self.issue(os.environ["DIGITALOCEAN_ACCESS_TOKEN"])
        # By their names in lower case. The first spelling stays.
        self._created_tags: dict[str, str] = {}

    def routes(self) -> list[Route]:
        volume = "/v2/volumes/([0-9a-f-]{36})"
        return [
            Route("GET", "/v2/volumes", "DescribeVolumes", self._volumes, params="region"),
            Route("GET", volume, "DescribeVolume", self._volume),
            Route("POST", f"{volume}/actions", "AttachVolume", self._attach),
            Route("GET", r"(?:/v2/volumes/[0-9a-f-]+|/v2)/actions/(\d+)", "DescribeOperation", self._action),
            Route("GET", "/v2/droplets", "DescribeInstances", self._droplets, params="tag_name"),
            Route("GET", r"/v2/droplets/(\d+)", "DescribeInstances", self._droplet),
            Route("POST", "/v2/tags", "CreateTags", self._create_tag),
            Route("POST", "/v2/tags/([^/]+)/resources", "CreateTags", self._assign_tag),
        ]

    def metadata(self, request: Request, instance: Instance) -> Response:
        addresses = {"public": instance.public_address, "private": instance.address}
        names = {"hostname": instance.name, "region": REGION["slug"]}
        if request.path == "/metadata/v1.json":
            interfaces = {
                kind: [{"ipv4": {"ip_address": ip}, "type": kind}] for kind, ip in addresses.items()
            }
            fields = {"droplet_id": instance.number, "tags": tags(instance), "interfaces": interfaces}
            return reply({**names, **fields})
        interfaces = {kind: [{"ipv4": {"address": ip}, "type": kind}] for kind, ip in addresses.items()}
        tree = {
            **names,
            "id": str(instance.number),
            "tags": "\n".join(tags(instance)),
            "interfaces": interfaces,
        }
        value = descend({"metadata": {"v1": tree}}, request.path)
        return Response(value) if isinstance(value, str) else Response("not found", 404)

    def authenticate(self, call: Call) -> None:
        if call.bearer not in self.tokens:
            raise Refusal(401, "Unauthorized", "Unable to authenticate you")

    def headers(self) -> dict[str, str]:
        reset = str(int(time.time()) + 3600)
        return {"ratelimit-limit": "5000", "ratelimit-remaining": "4999", "ratelimit-reset": reset}

    def refusal(self, kind: str, call: Call) -> Refusal:
        spent = {"ratelimit-remaining": "0", "retry-after": "1"}
        return {
            "throttle": Refusal(429, "too_many_requests", "API Rate limit exceeded.", spent),
            "unavailable": Refusal(503, "service_unavailable", "Service is unavailable"),
            "deny": Refusal(403, "Forbidden", "You are not authorized to perform this operation"),
            "missing": Refusal(404, "not_found", "The resource you requested could not be found."),
        }[kind]

    def mistake(self, message: str) -> Mistake:
        return Mistake(400, "bad_request", message)

    def error(self, refusal: Refusal, call: Call) -> Response:
        error = {"id": refusal.code, "message": refusal.message, "request_id": str(uuid.uuid4())}
        return reply(error, refusal.status)

    def volume_id(self, volume: Volume) -> str:
        return volume.uuid

    def links(self, volume: Volume, slot: str) -> list[str]:
        return [f"/dev/disk/by-id/scsi-0DO_Volume_{volume.name}"]

    def _listing(self, call: Call, name: str, items: list[Json]) -> Response:
        number, size = call.number("page", 1), min(call.number("per_page", 20), 200, self.page_size)
        page, following = self.page(items, (number - 1) * size, size)
        pages = {"first": 1, "prev": number - 1} if number > 1 else {}
        if following:
            pages |= {"next": number + 1, "last": -(-len(items) // size)}
        urls = {key: self.page_url(call, {"page": value, "per_page": size}) for key, value in pages.items()}
        return reply({name: page, "links": {"pages": urls} if urls else {}, "meta": {"total": len(items)}})

    def _volumes(self, call: Call) -> Response:
        volumes = self.world.volumes if call.params.get("region") in (None, REGION["slug"]) else []
        return self._listing(call, "volumes", list(map(show_volume, volumes)))

    def _volume(self, call: Call, volume_id: str) -> Response:
        return reply({"volume": show_volume(self.volume(volume_id, call))})

    def _droplets(self, call: Call) -> Response:
        tagged = (
            one for one in self.world.instances.values() if call.params.get("tag_name") in (None, *tags(one))
        )
        return self._listing(call, "droplets", list(map(self._show_droplet, tagged)))

    def _droplet(self, call: Call, number: str) -> Response:
        return reply({"droplet": self._show_droplet(self.numbered_instance(int(number), call))})

    def _attach(self, call: Call, volume_id: str) -> Response:
        volume, body = self.volume(volume_id, call), call.body(ATTACH)
        instance = self.numbered_instance(body["droplet_id"], call)
        if volume.attachment:
            raise Refusal(422, "unprocessable_entity", "failed to attach volume: volume is already attached")
        if self.world.is_busy(instance):
            raise Refusal(422, "unprocessable_entity", "Droplet already has a pending event.")
        attachment = self.world.attach(volume, instance, "", call)
        action = self.world.begin(Operation("attach_volume", volume, [attachment]))
        return reply({"action": show_action(action)}, 202)

    def _action(self, call: Call, number: str) -> Response:
        return reply({"action": show_action(self.operation(number, call))})

    def _create_tag(self, call: Call) -> Response:
        name = call.body({"name!": str})["name"]
        if not re.fullmatch("[A-Za-z0-9_:-]{1,255}", name):
            raise Malformed("Tags may contain letters, numbers, colons, dashes and underscores.")
        name = self._created_tags.setdefault(name.lower(), name)
        return reply({"tag": {"name": name, "resources": {"count": 0}}}, 201)

    def _assign_tag(self, call: Call, name: str) -> Response:
        self.one((one for one in self._created_tags.values() if one == name), call)
        key, _, value = name.partition(":")
        for resource in call.body(RESOURCES)["resources"]:
            self.volume(resource["resource_id"], call).tags[key] = value
        return Response(status=204)

    def _show_droplet(self, instance: Instance) -> Json:
        addresses = {"public": instance.public_address, "private": instance.address}
        networks = [
            {"ip_address": ip, "netmask": "255.255.255.0", "type": kind} for kind, ip in addresses.items()
        ]
        return {
            **show_common(instance),
            "id": instance.number,
            "status": "active",
            "locked": self.world.is_busy(instance),
            "networks": {"v4": networks, "v6": []},
            "volume_ids": [one.uuid for one in self.world.volumes if one.holder is instance],
        }


def tags(resource: Resource) -> list[str]:
    return [f"{key}:{value}" if value else key for key, value in resource.tags.items()]


def show_common(resource: Resource) -> Json:
    return {"name": resource.name, "created_at": CREATED, "region": REGION, "tags": tags(resource)}


def show_volume(volume: Volume) -> Json:
    """Nothing tells that it was made from a snapshot."""
    return {
        **show_common(volume),
        "id": volume.uuid,
        "description": "",
        "droplet_ids": [volume.holder.number] if volume.holder else None,
        "size_gigabytes": 20,
        "filesystem_type": "",
        "filesystem_label": "",
    }


def show_action(action: Operation) -> Json:
    return {
        "id": action.number,
        "status": "completed" if action.is_done else "in-progress",
        "type": action.kind,
        "started_at": CREATED,
        "completed_at": CREATED if action.is_done else None,
        "resource_id": None,
        "resource_type": "volume",
        "region": REGION,
        "region_slug": REGION["slug"],
    }
