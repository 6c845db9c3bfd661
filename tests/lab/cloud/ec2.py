"""EC2 calls that moto answers too kindly."""

import re
import threading
from datetime import timedelta
from xml.etree.ElementTree import Element

from werkzeug.wrappers import Response

from .backend import Backend
from .machines import Machines, Volume
from .messages import AwsError, Call, child, render, text

ATTACHING_SECONDS = 0.1
# A stuck attachment is backdated, so that no test has to wait for it to grow old.
STUCK_FOR = timedelta(minutes=10)


class Ec2:
    def __init__(self, lock: threading.Lock, backend: Backend, machines: Machines) -> None:
        self._lock, self._backend, self._machines = lock, backend, machines
        self.page_size = 500

    def handle(self, call: Call) -> Response:
        if call.params.get("DryRun") == "true":
            raise AwsError(412, "DryRunOperation", "Request would have succeeded, but DryRun flag is set.")
        match call.action:
            case "DescribeVolumes":
                return render(self._describe_volumes(call.params))
            case "DescribeInstances":
                return render(self._describe_instances(call.params))
            case "AttachVolume":
                volume = self._machines.attach(call)
                threading.Timer(ATTACHING_SECONDS, self._finish_attaching, [volume]).start()
                return attachment_reply(call, "attaching")
            case "DetachVolume":
                self._machines.detach(self._machines.volume(call.params["VolumeId"]))
                return attachment_reply(call, "detaching")
        return self._backend.forward(call)

    def _finish_attaching(self, volume: Volume) -> None:
        with self._lock:
            self._machines.finish_attaching(volume)

    def _describe_volumes(self, params: dict[str, str]) -> Element:
        ids = {key: value for key, value in params.items() if key.startswith("VolumeId.")}
        if ids and "MaxResults" in params:
            message = "The parameter volumeSet cannot be used with the parameter maxResults"
            raise AwsError(400, "InvalidParameterCombination", message)
        reply = self._backend.ec2("DescribeVolumes", ids)
        volumes = child(reply, "volumeSet")
        # moto gets both AND between filters and OR between values wrong, so it sees one value at a time.
        for name, values in filters(params):
            matching = {volume for value in values for volume in self._matching(name, value)}
            volumes[:] = [item for item in volumes if text(item, "volumeId") in matching]

        rest = sorted(volumes, key=lambda item: text(item, "volumeId"))
        rest = [item for item in rest if text(item, "volumeId") >= params.get("NextToken", "")]
        size = len(rest) if ids else min(int(params.get("MaxResults", self.page_size)), self.page_size)
        volumes[:] = rest[:size]
        if rest[size:]:
            child(reply, "nextToken").text = text(rest[size], "volumeId")
        for item in volumes:
            if volume := self._machines.volumes.get(text(item, "volumeId")):
                child(item, "multiAttachEnabled").text = str(volume.multi_attach).lower()
                show_attachment(volume, item.find("attachmentSet/item"))
        return reply

    def _matching(self, name: str, value: str) -> list[str]:
        found = self._backend.ec2("DescribeVolumes", {"Filter.1.Name": name, "Filter.1.Value.1": value})
        return [text(item, "volumeId") for item in found.findall("volumeSet/item")]

    def _describe_instances(self, params: dict[str, str]) -> Element:
        reply = self._backend.ec2("DescribeInstances", params)
        for item in reply.findall("reservationSet/item/instancesSet/item"):
            # moto's addresses are its own invention.
            item[:] = [part for part in item if part.tag not in ("privateIpAddress", "networkInterfaceSet")]
            if instance := self._machines.instance(text(item, "instanceId")):
                child(item, "privateDnsName").text = instance.hostname
                if instance.ipv6_only:
                    child(item, "ipv6Address").text = f"fd77::{instance.node}"
                else:
                    child(item, "privateIpAddress").text = f"10.77.0.{instance.node}"
            for ebs in item.findall("blockDeviceMapping/item/ebs"):
                if volume := self._machines.volumes.get(text(ebs, "volumeId")):
                    show_attachment(volume, ebs)
        return reply


def filters(params: dict[str, str]) -> list[tuple[str, list[str]]]:
    return [
        (name, [value for key, value in params.items() if key.startswith(f"{match[1]}.Value.")])
        for parameter, name in params.items()
        if (match := re.fullmatch(r"(Filter\.\d+)\.Name", parameter))
    ]


def show_attachment(volume: Volume, element: Element | None) -> None:
    if volume.attachment and element is not None:
        child(element, "status").text = "attached" if volume.attachment.attached else "attaching"
        if volume.attachment.stuck:
            child(element, "attachTime").text = f"{volume.attachment.since - STUCK_FOR:%Y-%m-%dT%H:%M:%SZ}"


def attachment_reply(call: Call, status: str) -> Response:
    reply = Element(f"{call.action}Response")
    for tag, param in (("volumeId", "VolumeId"), ("instanceId", "InstanceId"), ("device", "Device")):
        child(reply, tag).text = call.params.get(param)
    child(reply, "status").text = status
    return render(reply)
