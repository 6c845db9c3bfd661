"""Cinder's and Nova's APIs, and Nova's metadata."""

import ast
import os
import re
from http import HTTPStatus

from werkzeug.wrappers import Request, Response

from ..messages import CREATED, Call, Json, Malformed, Mistake, Refusal, Route, check, reply
from ..vendor import Vendor
from ..world import Instance, Resource, Volume
from . import identity
from .identity import PROJECT, SERVICES

# Nova only guesses the name, and no disk of the lab has this one.
GUESSED_DEVICE = "/dev/vdb"
ATTACHMENT = {"volumeAttachment!": {"volumeId!": str, "device": str}}


class Api(Vendor):
    DEVICE_STEM = "/dev/vd"

    def __init__(self) -> None:
        super().__init__()
        self.secrets.append(os.environ["OS_PASSWORD"])

    def routes(self) -> list[Route]:
        volumes, server = (
            f"{SERVICES['volumev3']}/volumes",
            f"{SERVICES['compute']}/servers/([0-9a-f-]{{36}})",
        )
        volume, attach = f"{volumes}/([0-9a-f-]{{36}})", "os_compute_api:os-volumes-attachments:create"
        paging = "metadata limit marker"
        return [
            Route("GET", r"/(identity|compute|volume)(/v[\d.]+)?/?", "Login", self._versions),
            Route("POST", "/identity/v3/auth/tokens", "Login", self._log_in),
            Route("GET", f"{volumes}/detail", "DescribeVolumes", self._volumes, "volume:get_all", paging),
            Route("GET", volume, "DescribeVolume", self._volume, "volume:get"),
            Route("POST", f"{volume}/metadata", "CreateTags", self._write, "volume:create_volume_metadata"),
            Route("PUT", f"{volume}/metadata", "CreateTags", self._write, "volume:update_volume_metadata"),
            Route("GET", server, "DescribeInstances", self._server, "os_compute_api:servers:show"),
            Route("POST", f"{server}/os-volume_attachments", "AttachVolume", self._attach, attach),
        ]

    def metadata(self, request: Request, instance: Instance) -> Response:
        if request.path != "/openstack/latest/meta_data.json":
            return Response(status=404)
        names = {"uuid": instance.uuid, "name": instance.name, "hostname": f"{instance.name}.novalocal"}
        return reply(
            {**names, "meta": instance.tags, "project_id": PROJECT, "availability_zone": zone(instance)}
        )

    def authenticate(self, call: Call) -> None:
        if call.action != "Login" and call.request.headers.get("X-Auth-Token") not in self.tokens:
            raise Refusal(401, "error", identity.UNAUTHORIZED)

    def refusal(self, kind: str, call: Call) -> Refusal:
        if kind == "deny" and call.action == "Login":
            return Refusal(401, "error", identity.UNAUTHORIZED)
        return {
            "throttle": Refusal(429, "overLimit", "This request was rate-limited.", {"Retry-After": "1"}),
            "unavailable": Refusal(503, "serviceUnavailable", "The server is currently unavailable."),
            "deny": Refusal(403, "forbidden", f"Policy doesn't allow {call.permission} to be performed."),
            "missing": Refusal(404, "itemNotFound", "The resource could not be found."),
        }[kind]

    def mistake(self, message: str) -> Mistake:
        return Mistake(400, "badRequest", message)

    def error(self, refusal: Refusal, call: Call) -> Response:
        error = {"code": refusal.status, "message": refusal.message}
        if refusal.code == "error" or call.request.path.startswith("/identity"):
            return reply({"error": {**error, "title": HTTPStatus(refusal.status).phrase}}, refusal.status)
        return reply({refusal.code: error}, refusal.status)

    def volume_id(self, volume: Volume) -> str:
        return volume.uuid

    def links(self, volume: Volume, slot: str) -> list[str]:
        return [f"/dev/disk/by-id/virtio-{volume.uuid[:20]}"]

    def _versions(self, call: Call, service: str, path: str | None) -> Response:
        version = identity.version(service)
        versions = {"values": [version]} if service == "identity" else [version]
        return reply({"version": version}) if path else reply({"versions": versions}, 300)

    def _log_in(self, call: Call) -> Response:
        return reply({"token": identity.log_in(call)}, 201, {"X-Subject-Token": self.issue()})

    def _volumes(self, call: Call) -> Response:
        """The newest comes first."""
        try:
            wanted = ast.literal_eval(call.params.get("metadata", "{}"))
        except (ValueError, SyntaxError) as error:
            raise Malformed("Invalid filters: metadata") from error
        check(wanted, {"*": str}, "metadata")
        volumes = self.world.volumes[::-1]
        if "marker" in call.params:
            volumes = volumes[volumes.index(self.volume(call.params["marker"], call)) + 1 :]
        matching = [one for one in volumes if wanted.items() <= one.tags.items()]
        size = min(call.number("limit", 1000), self.page_size)
        page = matching[:size]
        listing = {"volumes": list(map(show_volume, page))}
        # A full page has a link even if nothing follows it.
        if len(page) == size:
            listing["volumes_links"] = [
                {"rel": "next", "href": self.page_url(call, {"marker": page[-1].uuid})}
            ]
        return reply(listing)

    def _volume(self, call: Call, volume_id: str) -> Response:
        return reply({"volume": show_volume(self.volume(volume_id, call))})

    def _write(self, call: Call, volume_id: str) -> Response:
        """POST merges, and PUT replaces."""
        volume, tags = self.volume(volume_id, call), call.body({"metadata!": {"*": str}})["metadata"]
        if not all(re.fullmatch(r"[a-zA-Z0-9_:. /-]{1,255}", key) for key in tags):
            raise Malformed("Invalid input for field/attribute metadata.")
        volume.tags = volume.tags | tags if call.request.method == "POST" else tags
        return reply({"metadata": volume.tags})

    def _instance(self, server_id: str, call: Call) -> Instance:
        return self.one((one for one in self.world.instances.values() if one.uuid == server_id), call)

    def _server(self, call: Call, server_id: str) -> Response:
        instance = self._instance(server_id, call)
        kinds = {"floating": instance.public_address, "fixed": instance.address}
        addresses = [
            {"version": 4, "addr": address, "OS-EXT-IPS:type": kind} for kind, address in kinds.items()
        ]
        volumes = [{"id": volume.uuid} for volume, _ in self.world.attached_to(instance)]
        server = {
            "id": instance.uuid,
            "name": instance.name,
            "status": "ACTIVE",
            "tenant_id": PROJECT,
            "created": CREATED,
            "metadata": instance.tags,
            "addresses": {instance.tags.get("KopsNetwork", "private"): addresses},
            "OS-EXT-AZ:availability_zone": zone(instance),
            "os-extended-volumes:volumes_attached": volumes,
        }
        return reply({"server": server})

    def _attach(self, call: Call, server_id: str) -> Response:
        instance = self._instance(server_id, call)
        volume = self.volume(call.body(ATTACHMENT)["volumeAttachment"]["volumeId"], call)
        if volume.zone != instance.zone:
            raise Malformed(
                "Invalid volume: the instance and the volume are not in the same availability_zone."
            )
        if volume.attachment:
            message = (
                f"Invalid volume: Volume {volume.uuid} status must be available or downloading to reserve"
            )
            raise Refusal(400, "badRequest", f"{message}, but the current status is {status(volume)}.")
        self.world.attach(volume, instance, "", call)
        names = {"id": volume.uuid, "volumeId": volume.uuid, "serverId": instance.uuid}
        return reply({"volumeAttachment": {**names, "device": GUESSED_DEVICE}})


def zone(resource: Resource) -> str:
    return f"zone-{resource.zone}"


def status(volume: Volume) -> str:
    return "in-use" if volume.holder else "reserved" if volume.attachment else "available"


def show_volume(volume: Volume) -> Json:
    """It lists no attachment while it is reserved."""
    attachment = {"id": volume.uuid, "volume_id": volume.uuid, "device": GUESSED_DEVICE}
    return {
        "id": volume.uuid,
        "name": volume.name,
        "status": status(volume),
        "size": 20,
        "availability_zone": zone(volume),
        "created_at": CREATED.replace("Z", ".000000"),
        "volume_type": "__DEFAULT__",
        "snapshot_id": "5aa119a8-d25b-45a7-8d1b-88e127885635" if volume.from_snapshot else None,
        "source_volid": None,
        "metadata": volume.tags,
        "bootable": "false",
        "encrypted": False,
        "multiattach": volume.shareable,
        "attachments": [{**attachment, "server_id": volume.holder.uuid}] if volume.holder else [],
    }
