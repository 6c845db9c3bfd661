"""Ties instances to the lab's nodes, and volumes to its disks."""

import itertools
from dataclasses import dataclass, field
from datetime import datetime, timezone

from clouds.faults import Faults
from clouds.harness import lab

from .backend import Backend
from .messages import AwsError, Call, text


@dataclass
class Instance:
    id: str
    node: int
    zone: str
    nvme: bool
    ipv6_only: bool
    # In use, though no Describe call shows them.
    taken_devices: list[str] = field(default_factory=list)

    @property
    def hostname(self) -> str:
        return f"{self.id}.ec2.internal" if self.ipv6_only else f"ip-10-77-0-{self.node}.ec2.internal"


@dataclass
class Attachment:
    instance: Instance
    device: str
    attached: bool = False
    stuck: bool = False
    has_device: bool = True
    since: datetime = field(default_factory=lambda: datetime.now(timezone.utc))


@dataclass
class Volume:
    id: str
    disk: str
    zone: str
    multi_attach: bool = False
    attachment: Attachment | None = None


class Machines:
    def __init__(self, backend: Backend, faults: Faults) -> None:
        self._backend, self._faults = backend, faults
        # As on Nitro, the number says nothing of the device name that was asked for.
        self._nvme_numbers = itertools.count(1)
        self.instances: dict[int, Instance] = {}
        self.volumes: dict[str, Volume] = {}

    def launch(self, node: int, zone: str, nvme: bool, ipv6_only: bool) -> Instance:
        if node in self.instances:
            raise ValueError(f"node {node} is already an instance")
        request = {"ImageId": "ami-00000000", "MinCount": "1", "MaxCount": "1"}
        reply = self._backend.ec2("RunInstances", {**request, "Placement.AvailabilityZone": zone})
        self.instances[node] = Instance(
            text(reply, "instancesSet/item/instanceId"), node, zone, nvme, ipv6_only
        )
        return self.instances[node]

    def terminate(self, node: int) -> None:
        instance = self.instances.pop(node)
        lab("power-off", node)
        for volume in self._attached_to(instance):
            self.detach(volume)
        lab("destroy", node)
        self._backend.ec2("TerminateInstances", {"InstanceId.1": instance.id})

    def create_volume(self, disk: str, zone: str, from_snapshot: bool, multi_attach: bool) -> Volume:
        request = {"Size": "1", "AvailabilityZone": zone}
        if from_snapshot:
            source = text(self._backend.ec2("CreateVolume", request), "volumeId")
            snapshot = text(self._backend.ec2("CreateSnapshot", {"VolumeId": source}), "snapshotId")
            self._backend.ec2("DeleteVolume", {"VolumeId": source})
            request["SnapshotId"] = snapshot
        volume = Volume(
            text(self._backend.ec2("CreateVolume", request), "volumeId"), disk, zone, multi_attach
        )
        self.volumes[volume.id] = volume
        return volume

    def root_volume(self, disk: str, node: int) -> Volume:
        """Puts a disk behind the root volume that moto gave the instance."""
        instance = self.instances[node]
        reply = self._backend.ec2("DescribeInstances", {"InstanceId.1": instance.id})
        volume = Volume(text(reply, ".//blockDeviceMapping/item/ebs/volumeId"), disk, instance.zone)
        volume.attachment = Attachment(instance, text(reply, ".//rootDeviceName"))
        self.volumes[volume.id] = volume
        self.finish_attaching(volume)
        return volume

    def volume(self, volume_id: str) -> Volume:
        if volume_id not in self.volumes:
            raise AwsError(400, "InvalidVolume.NotFound", f"The volume '{volume_id}' does not exist.")
        return self.volumes[volume_id]

    def attach(self, call: Call) -> Volume:
        """Leaves the volume `attaching`."""
        volume, device = self.volume(call.params["VolumeId"]), call.params["Device"]
        instance = self.instance(call.params["InstanceId"])
        if instance is None:
            raise AwsError(400, "InvalidInstanceID.NotFound", "The instance does not exist.")
        if volume.zone != instance.zone:
            message = f"The volume '{volume.id}' is not in the same availability zone as '{instance.id}'"
            raise AwsError(400, "InvalidVolume.ZoneMismatch", message)
        if volume.attachment:
            raise AwsError(400, "VolumeInUse", f"{volume.id} is already attached to an instance")
        in_use = [other.attachment.device for other in self._attached_to(instance) if other.attachment]
        if xen_name(device) in map(xen_name, in_use + instance.taken_devices):
            message = f"Invalid value '{device}' for unixDevice. Attachment point {device} is already in use"
            raise AwsError(400, "InvalidParameterValue", message)
        self._backend.ec2("AttachVolume", call.params)
        stuck, missing = (self._faults.strikes(kind, call) for kind in ("stuck-attaching", "no-device"))
        volume.attachment = Attachment(instance, device, stuck=stuck, has_device=not missing)
        return volume

    def finish_attaching(self, volume: Volume) -> None:
        attachment = volume.attachment
        if attachment is None or attachment.attached or attachment.stuck:
            return
        device = [xen_name(attachment.device)]
        if attachment.instance.nvme:
            device = [f"/dev/nvme{next(self._nvme_numbers)}n1", volume.id.replace("-", "")]
        if attachment.has_device:
            lab("plug", volume.disk, attachment.instance.node, *device)
        attachment.attached = True

    def detach(self, volume: Volume) -> None:
        attachment = volume.attachment
        if attachment is None:
            raise AwsError(400, "IncorrectState", f"Volume '{volume.id}' is in the 'available' state.")
        lab("unplug", volume.disk)
        request = {"VolumeId": volume.id, "InstanceId": attachment.instance.id, "Device": attachment.device}
        self._backend.ec2("DetachVolume", request)
        volume.attachment = None

    def instance(self, instance_id: str) -> Instance | None:
        return next((one for one in self.instances.values() if one.id == instance_id), None)

    def _attached_to(self, instance: Instance) -> list[Volume]:
        return [
            one for one in self.volumes.values() if one.attachment and one.attachment.instance is instance
        ]


def xen_name(device: str) -> str:
    return "/dev/xvda" if device == "/dev/sda1" else device.replace("/dev/sd", "/dev/xvd")
