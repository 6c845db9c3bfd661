"""The Compute API, v1."""

import re
import secrets
import uuid
from collections.abc import Callable, Iterable
from typing import TypeVar

from werkzeug.wrappers import Request, Response

from ..messages import Call, Json, Malformed, Mistake, Refusal, Route, descend, reply, without_empty
from ..vendor import Vendor
from ..world import Instance, Operation, Resource, Volume
from . import documents, metadata
from .documents import PROJECT, PROJECT_NUMBER, REGION, zone_name

R = TypeVar("R", bound=Resource)
PROJECTS = f"projects/(?:{PROJECT}|{PROJECT_NUMBER})"
BASE = f"/compute/v1/{PROJECTS}"
ZONE = f"{BASE}/zones/([^/]+)"
SOURCE = (
    rf"(?:https://\w+\.googleapis\.com/compute/v1/|/?(?:compute/v1/)?)(?:{PROJECTS}/)?zones/(.+)/disks/(.+)"
)
PAGING = "filter maxResults pageToken returnPartialSuccess"
ATTACHED_DISK = {
    "source!": str,
    "deviceName": str,
    "mode": {"READ_WRITE", "READ_ONLY"},
    "type": {"PERSISTENT"},
    "interface": {"SCSI", "NVME"},
    "autoDelete": bool,
    "boot": bool,
    "kind": str,
}


class Api(Vendor):
    COMMON_PARAMS = "alt prettyPrint"

    def __init__(self) -> None:
        super().__init__()
        self._requests: dict[str, Operation] = {}

    def routes(self) -> list[Route]:
        disk, instance = f"{ZONE}/disks/([^/]+)", f"{ZONE}/instances/([^/]+)"
        operation = rf"{ZONE}/operations/operation-(\d+)"
        attach, label = f"{instance}/attachDisk", f"{disk}/setLabels"
        return [
            Route(
                "GET", f"{BASE}/aggregated/disks", "DescribeVolumes", self._all_disks, "disks.list", PAGING
            ),
            Route("GET", f"{ZONE}/disks", "DescribeVolumes", self._zone_disks, "disks.list", PAGING),
            Route("GET", disk, "DescribeVolume", self._disk, "disks.get"),
            Route("POST", label, "CreateTags", self._set_labels, "disks.setLabels", "requestId"),
            Route("GET", instance, "DescribeInstances", self._instance, "instances.get"),
            Route("POST", attach, "AttachVolume", self._attach, "instances.attachDisk", "requestId"),
            Route("GET", operation, "DescribeOperation", self._operation, "zoneOperations.get"),
            Route("POST", f"{operation}/wait", "DescribeOperation", self._operation, "zoneOperations.get"),
        ]

    def metadata(self, request: Request, instance: Instance) -> Response:
        return metadata.answer(
            request, instance, self.world, lambda: self.issue(f"ya29.{secrets.token_hex()}")
        )

    def authenticate(self, call: Call) -> None:
        if call.bearer not in self.tokens:
            raise Refusal(401, "authError", "Request had invalid authentication credentials.")

    def refusal(self, kind: str, call: Call) -> Refusal:
        resource = call.request.path.removeprefix("/compute/v1/")
        return {
            "throttle": Refusal(403, "rateLimitExceeded", "Rate Limit Exceeded"),
            "unavailable": Refusal(503, "backendError", "Backend Error"),
            "deny": Refusal(
                403, "forbidden", f"Required 'compute.{call.permission}' permission for '{resource}'"
            ),
            "missing": Refusal(404, "notFound", f"The resource '{resource}' was not found"),
        }[kind]

    def mistake(self, message: str) -> Mistake:
        return Mistake(400, "invalid", message)

    def error(self, refusal: Refusal, call: Call) -> Response:
        domain = "usageLimits" if refusal.code == "rateLimitExceeded" else "global"
        errors = [{"message": refusal.message, "domain": domain, "reason": refusal.code}]
        error = {"code": refusal.status, "message": refusal.message, "errors": errors}
        return reply({"error": error}, refusal.status)

    def volume_id(self, volume: Volume) -> str:
        return volume.name

    def links(self, volume: Volume, slot: str) -> list[str]:
        return [f"/dev/disk/by-id/google-{slot}", f"/dev/disk/by-id/scsi-0Google_PersistentDisk_{slot}"]

    def free_slot(self, instance: Instance) -> str:
        return f"persistent-disk-{instance.revision}"

    def _named(self, resources: Iterable[R], zone: str, name: str, call: Call) -> R:
        return self.one((one for one in resources if (zone_name(one), one.name) == (zone, name)), call)

    def _page_of_disks(self, call: Call, volumes: list[Volume]) -> tuple[list[Json], str | None]:
        size, token = call.number("maxResults", 500), call.params.get("pageToken", "Cg+0==")
        start = re.fullmatch(r"Cg\+(\d+)==", token)
        if size > 500 or not start:
            raise Malformed("Invalid value for field 'maxResults' or 'pageToken'")
        disks = map(documents.disk, sorted(volumes, key=lambda one: (one.zone, one.name)))
        terms = filter_terms(call.params.get("filter", ""))
        matching = [disk for disk in disks if all(matches(disk, *term) for term in terms)]
        page, following = self.page(matching, int(start[1]), size)
        # The token needs escaping, as a real one may.
        return page, f"Cg+{following}==" if following else None

    def _all_disks(self, call: Call) -> Response:
        page, token = self._page_of_disks(call, self.world.volumes)
        nothing = {"warning": {"code": "NO_RESULTS_ON_PAGE", "message": "There are no results on this page."}}
        items: Json = {f"regions/{REGION}": nothing}
        for zone in (f"zones/{REGION}-{letter}" for letter in "abcde"):
            disks = [disk for disk in page if disk["zone"].endswith(zone)]
            items[zone] = {"disks": disks} if disks else nothing
        listing = {"kind": "compute#diskAggregatedList", "items": items, "nextPageToken": token}
        return reply(without_empty(listing))

    def _zone_disks(self, call: Call, zone: str) -> Response:
        page, token = self._page_of_disks(call, [one for one in self.world.volumes if zone_name(one) == zone])
        return reply(without_empty({"kind": "compute#diskList", "items": page, "nextPageToken": token}))

    def _disk(self, call: Call, zone: str, name: str) -> Response:
        return reply(documents.disk(self._named(self.world.volumes, zone, name, call)))

    def _instance(self, call: Call, zone: str, name: str) -> Response:
        instance = self._named(self.world.instances.values(), zone, name, call)
        return reply(documents.instance(instance, self.world))

    def _operation(self, call: Call, zone: str, number: str) -> Response:
        operation = self.operation(number, call)
        if zone_name(operation.target) != zone:
            raise self.refusal("missing", call)
        return reply(documents.operation(operation, operation.is_done))

    def _once(self, call: Call, begin: Callable[[], Operation]) -> Response:
        """A request whose ID was seen before gets the first one's operation, whatever became of that."""
        request_id = call.params.get("requestId", str(uuid.uuid4()))
        if not re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", request_id) or not request_id.strip(
            "0-"
        ):
            raise Malformed("Invalid value for field 'requestId'")
        if earlier := self._requests.get(request_id):
            return reply(documents.operation(earlier, earlier.is_done))
        self._requests[request_id] = self.world.begin(begin())
        return reply(documents.operation(self._requests[request_id], is_done=False))

    def _set_labels(self, call: Call, zone: str, name: str) -> Response:
        volume = self._named(self.world.volumes, zone, name, call)
        body = call.body({"labels": {"*": str}, "labelFingerprint!": str})
        labels = body.get("labels", {})
        for key, value in labels.items():
            if not re.fullmatch("[a-z][a-z0-9_-]{0,62}=[a-z0-9_-]{0,63}", f"{key}={value}"):
                raise Malformed(f"Invalid value for field 'labels': '{key}'")

        def begin() -> Operation:
            if body["labelFingerprint"] != documents.fingerprint(volume):
                message = "Labels fingerprint either invalid or resource labels have changed"
                raise Refusal(412, "conditionNotMet", message)
            volume.tags = labels
            return Operation("setLabels", volume)

        return self._once(call, begin)

    def _attach(self, call: Call, zone: str, name: str) -> Response:
        instance = self._named(self.world.instances.values(), zone, name, call)
        body = call.body(ATTACHED_DISK)
        source = re.fullmatch(SOURCE, body["source"])
        slot = body.get("deviceName") or self.free_slot(instance)
        if not source or source[1] != zone:
            raise Malformed("Invalid value for field 'resource.source': it is no disk of the instance's zone")
        if not re.fullmatch(r"[a-zA-Z0-9][a-zA-Z0-9_.-]{0,62}", slot):
            raise Malformed("Invalid value for field 'resource.deviceName'")
        volume = self._named(self.world.volumes, zone, source[2], call)

        def begin() -> Operation:
            if volume.attachment:
                user = documents.link(volume.attachment.instance)
                message = f"The disk resource '{documents.link(volume)}' is already being used by '{user}'"
                return Operation(
                    "attachDisk", instance, error=("RESOURCE_IN_USE_BY_ANOTHER_RESOURCE", message)
                )
            if any(other.slot == slot for _, other in self.world.attached_to(instance)):
                raise Refusal(
                    400, "invalid", f"Invalid value for field 'resource.deviceName': '{slot}' is in use"
                )
            return Operation("attachDisk", instance, [self.world.attach(volume, instance, slot, call)])

        return self._once(call, begin)


def filter_terms(expression: str) -> list[tuple[str, ...]]:
    """Comparisons by `=` and `:*`, all of which must hold."""
    terms = []
    for text in re.split(r"\)\s*(?:AND\s*)?\(|\s+AND\s+", expression) if expression else []:
        term = re.fullmatch(r'\(?\s*([\w.-]+)\s*(?:=|:(?=\*))\s*"?([\w.*-]+)"?\s*\)?', text)
        if not term:
            raise Malformed(
                f"Invalid value for field 'filter': '{expression}'. Invalid list filter expression."
            )
        terms.append(term.groups())
    return terms


def matches(disk: Json, field: str, wanted: str) -> bool:
    value = descend(disk, field.replace(".", "/"))
    return value is not None and wanted in (value, "*")
