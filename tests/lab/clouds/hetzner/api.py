"""Hetzner's API and metadata."""

import os
import re
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from werkzeug.wrappers import Request, Response

from ..messages import CREATED, Call, Json, Malformed, Mistake, Refusal, Route, reply
from ..vendor import Vendor
from ..world import Instance, Operation, Resource, Volume

R = TypeVar("R", bound=Resource)
LOCATIONS = {"a": "fsn1", "b": "nbg1", "c": "hel1", "d": "ash", "e": "hil"}
NETWORK = 4711
HOURLY_ALLOWANCE = 3600
PAGING = "label_selector page per_page"
LABEL_WORD = "[a-zA-Z0-9](?:[a-zA-Z0-9._-]{0,61}[a-zA-Z0-9])?"
LABEL_KEY = f"(?:[a-z0-9.-]+/)?{LABEL_WORD}"


class Api(Vendor):
    def __init__(self) -> None:
        super().__init__()
        self.issue(os.environ["HCLOUD_TOKEN"])
        self._full_at = time.time()

    def routes(self) -> list[Route]:
        volume = r"/v1/volumes/(\d+)"
        return [
            Route("GET", "/v1/volumes", "DescribeVolumes", self._volumes, params=PAGING),
            Route("GET", volume, "DescribeVolume", self._volume),
            Route("PUT", volume, "CreateTags", self._update),
            Route("POST", f"{volume}/actions/attach", "AttachVolume", self._attach),
            Route("GET", "/v1/servers", "DescribeInstances", self._servers, params=PAGING),
            Route("GET", r"/v1/servers/(\d+)", "DescribeInstances", self._server),
            Route("GET", r"/v1(?:/volumes)?/actions/(\d+)", "DescribeOperation", self._action),
        ]

    def metadata(self, request: Request, instance: Instance) -> Response:
        network = f"- ip: {instance.address}\n  alias_ips: []\n  interface_num: 1\n  network_id: {NETWORK}\n"
        values = {
            "instance-id": str(instance.number),
            "hostname": instance.name,
            "region": "eu-central",
            "availability-zone": f"{LOCATIONS[instance.zone]}-dc14",
            "public-ipv4": instance.public_address,
            "private-networks": f"{network}  network: 10.77.0.0/16\n  subnet: 10.77.0.0/24\n",
        }
        value = values.get(request.path.removeprefix("/hetzner/v1/metadata/"))
        return Response(status=404) if value is None else Response(value)

    def authenticate(self, call: Call) -> None:
        if call.bearer not in self.tokens:
            raise Refusal(401, "unauthorized", "the token you have provided is invalid")

    def headers(self) -> dict[str, str]:
        """Each request costs a second's allowance. The reset is when all of it is back."""
        self._full_at = max(self._full_at, time.time()) + 1
        return {
            "RateLimit-Limit": str(HOURLY_ALLOWANCE),
            "RateLimit-Remaining": str(max(0, HOURLY_ALLOWANCE - round(self._full_at - time.time()))),
            "RateLimit-Reset": str(int(self._full_at)),
        }

    def refusal(self, kind: str, call: Call) -> Refusal:
        spent = {"RateLimit-Remaining": "0", "RateLimit-Reset": str(int(time.time()) + HOURLY_ALLOWANCE)}
        return {
            "throttle": Refusal(429, "rate_limit_exceeded", "limit of 3600 requests per hour reached", spent),
            "unavailable": Refusal(503, "unavailable", "the service is currently unavailable"),
            "deny": Refusal(
                403, "token_readonly" if call.writes else "forbidden", "insufficient permissions"
            ),
            "missing": Refusal(404, "not_found", "resource not found"),
        }[kind]

    def mistake(self, message: str) -> Mistake:
        return Mistake(422, "invalid_input", message)

    def error(self, refusal: Refusal, call: Call) -> Response:
        error = {"code": refusal.code, "message": refusal.message, "details": None}
        return reply({"error": error}, refusal.status)

    def volume_id(self, volume: Volume) -> str:
        return str(volume.number)

    def links(self, volume: Volume, slot: str) -> list[str]:
        return [linux_device(volume)]

    def _listing(self, call: Call, name: str, items: Iterable[R], show: Callable[[R], Json]) -> Response:
        selected = [one for one in items if selects(call.params.get("label_selector", ""), one.tags)]
        number, size = call.number("page", 1), min(call.number("per_page", 25), 50, self.page_size)
        page, following = self.page(selected, (number - 1) * size, size)
        pagination = {
            "page": number,
            "per_page": size,
            "previous_page": number - 1 or None,
            "next_page": number + 1 if following else None,
            "last_page": max(1, -(-len(selected) // size)),
            "total_entries": len(selected),
        }
        headers = {"Link": f'<{self.page_url(call, {"page": number + 1})}>; rel="next"'} if following else {}
        return reply({name: list(map(show, page)), "meta": {"pagination": pagination}}, headers=headers)

    def _volumes(self, call: Call) -> Response:
        return self._listing(call, "volumes", self.world.volumes, show_volume)

    def _volume(self, call: Call, number: str) -> Response:
        return reply({"volume": show_volume(self.volume(number, call))})

    def _servers(self, call: Call) -> Response:
        return self._listing(call, "servers", self.world.instances.values(), self._show_server)

    def _server(self, call: Call, number: str) -> Response:
        return reply({"server": self._show_server(self.numbered_instance(int(number), call))})

    def _update(self, call: Call, number: str) -> Response:
        """The labels replace all that were there."""
        volume, body = self.volume(number, call), call.body({"name": str, "labels": {"*": str}})
        labels = body.get("labels", volume.tags)
        for key, value in labels.items():
            if not re.fullmatch(f"{LABEL_KEY}=(?:{LABEL_WORD})?", f"{key}={value}"):
                raise Malformed(f"invalid input in field 'labels': {key}")
        volume.name, volume.tags = body.get("name", volume.name), labels
        return reply({"volume": show_volume(volume)})

    def _attach(self, call: Call, number: str) -> Response:
        volume, body = self.volume(number, call), call.body({"server!": int, "automount": {False}})
        instance = self.numbered_instance(body["server"], call)
        if volume.holder:
            raise Refusal(422, "volume_already_attached", "volume is already attached to a server")
        if volume.attachment or self.world.is_busy(instance):
            raise Refusal(423, "locked", "cannot perform operation because server is locked")
        if volume.zone != instance.zone:
            raise Malformed("volume and server are not in the same location")
        attachment = self.world.attach(volume, instance, "", call)
        action = self.world.begin(Operation("attach_volume", volume, [attachment]))
        return reply({"action": show_action(action)}, 201)

    def _action(self, call: Call, number: str) -> Response:
        return reply({"action": show_action(self.operation(number, call))})

    def _show_server(self, instance: Instance) -> Json:
        private = {
            "network": NETWORK,
            "ip": instance.address,
            "alias_ips": [],
            "mac_address": "86:00:00:00:00:01",
        }
        ipv4 = {
            "id": instance.number,
            "ip": instance.public_address,
            "blocked": False,
            "dns_ptr": "lab.invalid",
        }
        return {
            **show_common(instance),
            "status": "running",
            "locked": self.world.is_busy(instance),
            "public_net": {"ipv4": ipv4, "ipv6": None, "floating_ips": [], "firewalls": []},
            "private_net": [private],
            "volumes": [one.number for one in self.world.volumes if one.holder is instance],
        }


def linux_device(volume: Volume) -> str:
    return f"/dev/disk/by-id/scsi-0HC_Volume_{volume.number}"


def show_common(resource: Resource) -> Json:
    location = {"id": ord(resource.zone), "name": LOCATIONS[resource.zone], "network_zone": "eu-central"}
    names = {"id": resource.number, "name": resource.name}
    return {**names, "created": CREATED, "location": location, "labels": resource.tags}


def show_volume(volume: Volume) -> Json:
    return {
        **show_common(volume),
        "server": volume.holder.number if volume.holder else None,
        "status": "available",
        "size": 20,
        # Hetzner has no snapshots of volumes. The nearest thing is one that was made with a filesystem.
        "format": "ext4" if volume.from_snapshot else None,
        "protection": {"delete": False},
        "linux_device": linux_device(volume),
    }


def show_action(action: Operation) -> Json:
    server = action.attachments[0].instance
    return {
        "id": action.number,
        "command": action.kind,
        "status": "success" if action.is_done else "running",
        "progress": 100 if action.is_done else 0,
        "started": CREATED,
        "finished": CREATED if action.is_done else None,
        "resources": [
            {"id": server.number, "type": "server"},
            {"id": action.target.number, "type": "volume"},
        ],
        "error": None,
    }


def selects(selector: str, labels: dict[str, str]) -> bool:
    """Takes `key` and `key=value`, with commas between."""
    terms = [
        re.fullmatch(f"({LABEL_KEY})(?:==?({LABEL_WORD}))?", term) for term in selector.split(",") if term
    ]
    if not all(terms):
        raise Malformed("invalid input in field 'label_selector'")
    return all(term[1] in labels and term[2] in (None, labels[term[1]]) for term in terms if term)
