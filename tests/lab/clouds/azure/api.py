"""The Resource Manager: disks, their tags, and the machines of scale sets."""

import re

from werkzeug.wrappers import Request, Response

from ..messages import ORIGIN, Call, Malformed, Mistake, Refusal, Route, reply, without_empty
from ..vendor import Vendor
from ..world import Instance, Operation, Volume
from . import documents, metadata, shapes
from .documents import COMPUTE, LOCATION, SUBSCRIPTION

AUDIENCES = {"https://management.azure.com", "https://management.core.windows.net"}
OPERATIONS = f"/subscriptions/{SUBSCRIPTION}/providers/Microsoft.Compute/locations/{LOCATION}/operations"
# As on a Standard_B2s.
MOST_DATA_DISKS = 4


class Api(Vendor):
    PATHS_IGNORE_CASE = True
    COMMON_PARAMS = "api-version"

    def routes(self) -> list[Route]:
        disk = f"{COMPUTE}/disks/([^/]+)"
        tags = f"/?{disk}/providers/Microsoft.Resources/tags/default"
        machine = f"{COMPUTE}/virtualMachineScaleSets/([^/]+)/virtualMachines/([^/]+)"
        disks, sets = "Microsoft.Compute/disks", "Microsoft.Compute/virtualMachineScaleSets/virtualMachines"
        additive = f"{sets}/attachDetachDataDisks/action"
        return [
            Route("GET", f"{COMPUTE}/disks", "DescribeVolumes", self._disks, f"{disks}/read", "$skiptoken"),
            Route("GET", disk, "DescribeVolume", self._disk, f"{disks}/read"),
            Route("PATCH", tags, "CreateTags", self._patch_tags, "Microsoft.Resources/tags/write"),
            Route("GET", machine, "DescribeInstances", self._machine, f"{sets}/read"),
            Route("PUT", machine, "AttachVolume", self._put_machine, f"{sets}/write"),
            Route("POST", f"{machine}/attachDetachDataDisks", "AttachVolume", self._attach_detach, additive),
            Route(
                "GET",
                f"{machine}/networkInterfaces",
                "DescribeInstances",
                self._interfaces,
                f"{sets}/networkInterfaces/read",
            ),
            Route(
                "GET",
                rf"{OPERATIONS}/(\d+)",
                "DescribeOperation",
                self._operation,
                "Microsoft.Compute/locations/operations/read",
                "monitor p",
            ),
        ]

    def metadata(self, request: Request, instance: Instance) -> Response:
        return metadata.answer(request, instance, self.world, self.issue)

    def authenticate(self, call: Call) -> None:
        if call.bearer not in self.secrets:
            raise Refusal(401, "AuthenticationFailed", "Authentication failed.")
        if call.bearer not in self.tokens:
            raise Refusal(401, "ExpiredAuthenticationToken", "The access token has expired.")
        if metadata.audience(call.bearer).rstrip("/") not in AUDIENCES:
            raise Mistake(401, "InvalidAuthenticationTokenAudience", "The token is for another audience.")

    def refusal(self, kind: str, call: Call) -> Refusal:
        denial = f"The client does not have authorization to perform action '{call.permission}'."
        return {
            "throttle": Refusal(
                429, "TooManyRequests", "The request is being throttled.", {"Retry-After": "1"}
            ),
            "unavailable": Refusal(503, "ServiceUnavailable", "The service is unavailable."),
            "deny": Refusal(403, "AuthorizationFailed", denial),
            "missing": Refusal(404, "ResourceNotFound", f"The Resource '{call.request.path}' was not found."),
        }[kind]

    def mistake(self, message: str) -> Mistake:
        return Mistake(400, "BadRequest", message)

    def error(self, refusal: Refusal, call: Call) -> Response:
        return reply({"error": {"code": refusal.code, "message": refusal.message}}, refusal.status)

    def volume_id(self, volume: Volume) -> str:
        return volume.name

    def links(self, volume: Volume, slot: str) -> list[str]:
        return [f"/dev/disk/azure/scsi1/lun{slot}"]

    def free_slot(self, instance: Instance) -> str:
        taken = [attachment.slot for _, attachment in self.world.attached_to(instance)]
        return next(lun for lun in map(str, range(64)) if lun not in taken)

    def _volume_at(self, disk_id: str, call: Call) -> Volume:
        volumes = self.world.volumes
        return self.one((one for one in volumes if documents.disk_id(one).lower() == disk_id.lower()), call)

    def _instance(self, call: Call, scale_set: str, number: str) -> Instance:
        if not number.isdigit():
            raise Mistake(400, "InvalidParameter", f"The instanceId {number} is not an active instanceId.")
        name, instances = f"{scale_set}_{number}".lower(), self.world.instances.values()
        return self.one((one for one in instances if documents.machine_name(one).lower() == name), call)

    def _disks(self, call: Call) -> Response:
        require_version(call, shapes.DISK_VERSIONS)
        volumes = sorted(self.world.volumes, key=lambda one: one.name)
        page, following = self.page(volumes, call.number("$skiptoken", 1) - 1, len(volumes))
        link = self.page_url(call, {"$skiptoken": following + 1}) if following else None
        return reply({"value": [documents.disk(one) for one in page], **without_empty({"nextLink": link})})

    def _disk(self, call: Call, name: str) -> Response:
        require_version(call, shapes.DISK_VERSIONS)
        return reply(documents.disk(self._volume_at(f"{COMPUTE}/disks/{name}", call)))

    def _patch_tags(self, call: Call, name: str) -> Response:
        require_version(call, shapes.TAG_VERSIONS)
        volume, body = self._volume_at(f"{COMPUTE}/disks/{name}", call), call.body(shapes.TAGS_PATCH)
        tags = body["properties"]["tags"]
        if any(re.search(r"[<>%&\\?/]", key) for key in tags):
            raise Mistake(400, "InvalidTagNameCharacters", "The tag names have reserved characters.")
        volume.tags = volume.tags | tags if body["operation"] == "Merge" else tags
        names = {"id": call.request.path, "name": "default", "type": "Microsoft.Resources/tags"}
        return reply({**names, "properties": {"tags": volume.tags}})

    def _machine(self, call: Call, scale_set: str, number: str) -> Response:
        require_version(call, shapes.MACHINE_VERSIONS)
        instance = self._instance(call, scale_set, number)
        return reply(documents.machine(instance, self.world), headers={"ETag": documents.etag(instance)})

    def _interfaces(self, call: Call, scale_set: str, number: str) -> Response:
        require_version(call, shapes.INTERFACE_VERSIONS)
        return reply({"value": [documents.interface(self._instance(call, scale_set, number))]})

    def _put_machine(self, call: Call, scale_set: str, number: str) -> Response:
        """The list is the whole truth: a disk that it leaves out is detached."""
        require_version(call, shapes.MACHINE_VERSIONS)
        instance, body = self._instance(call, scale_set, number), call.body(shapes.MACHINE)
        if call.request.headers.get("If-Match", "*") not in ("*", documents.etag(instance)):
            raise Refusal(412, "PreconditionFailed", "The etag in If-Match is not that of the resource.")
        wanted = [
            (self._volume_at(disk["managedDisk"]["id"], call), str(disk["lun"]))
            for disk in body["properties"]["storageProfile"]["dataDisks"]
            if not disk.get("toBeDetached")
        ]
        headers = self._set_disks(call, instance, wanted)
        return reply(documents.machine(instance, self.world), headers=headers)

    def _attach_detach(self, call: Call, scale_set: str, number: str) -> Response:
        require_version(call, shapes.MACHINE_VERSIONS)
        instance, body = self._instance(call, scale_set, number), call.body(shapes.ATTACH_DETACH)
        if not any(body.values()):
            raise Malformed("At least one disk must be attached or detached.")
        leaving = [self._volume_at(disk["diskId"], call) for disk in body.get("dataDisksToDetach", [])]
        wanted = [(one, held.slot) for one, held in self.world.attached_to(instance) if one not in leaving]
        for disk in body.get("dataDisksToAttach", []):
            free = next(lun for lun in range(64) if str(lun) not in dict(wanted).values())
            wanted.append((self._volume_at(disk["diskId"], call), str(disk.get("lun", free))))
        headers = self._set_disks(call, instance, wanted)
        location = headers["Azure-AsyncOperation"] + "&monitor=true"
        return Response(status=202, headers={**headers, "Location": location})

    def _set_disks(self, call: Call, instance: Instance, wanted: list[tuple[Volume, str]]) -> dict[str, str]:
        """Gives the machine just these disks at these LUNs. Returns the headers that name the operation."""
        held = [(volume, attachment.slot) for volume, attachment in self.world.attached_to(instance)]
        new = [pair for pair in wanted if pair not in held]
        if self.world.is_busy(instance):
            raise Refusal(409, "Conflict", "Another update of the machine is in progress.")
        if len({lun for _, lun in wanted}) < len(wanted) or len(dict(wanted)) < len(wanted):
            raise Refusal(400, "InvalidParameter", "A disk at that LUN, or that disk, is already attached.")
        if len(wanted) > MOST_DATA_DISKS:
            raise Refusal(409, "OperationNotAllowed", "A VM of this size takes at most 4 data disks.")
        for volume, _ in new:
            if volume.zone != instance.zone:
                raise Malformed(f"Disk {volume.name} is not in the same zone as the VM.")
            if volume.attachment:
                holder = documents.machine_id(volume.attachment.instance)
                message = (
                    f"Disk '{volume.name}' cannot be attached as the disk is already owned by VM '{holder}'."
                )
                raise Refusal(409, "ConflictingUserInput", message)
        for volume, _ in set(held) - set(wanted):
            self.world.detach(volume)
        attachments = [self.world.attach(volume, instance, lun, call) for volume, lun in new]
        operation = self.world.begin(Operation("update", instance, attachments))
        url = f"{ORIGIN}{OPERATIONS}/{operation.number}?p=lab&api-version={call.params['api-version']}"
        return {"Azure-AsyncOperation": url, "Retry-After": "1"}

    def _operation(self, call: Call, number: str) -> Response:
        require_version(call, shapes.MACHINE_VERSIONS)
        operation = self.operation(number, call)
        again = {} if operation.is_done else {"Retry-After": "1"}
        if "monitor" not in call.params:
            status = "Succeeded" if operation.is_done else "InProgress"
            return reply({"name": number, "status": status}, headers=again)
        if not operation.is_done:
            return Response(status=202, headers={**again, "Location": call.request.url})
        assert isinstance(operation.target, Instance)
        return reply(documents.storage_profile(operation.target, self.world))


def require_version(call: Call, versions: set[str]) -> None:
    if "api-version" not in call.params:
        raise Mistake(400, "MissingApiVersionParameter", "The api-version query parameter is required.")
    if call.params["api-version"] not in versions:
        raise Mistake(400, "NoRegisteredProviderFound", f"The supported api-versions are {sorted(versions)}.")
