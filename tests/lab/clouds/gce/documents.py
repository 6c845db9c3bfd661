"""Instances, disks and operations as the Compute API shows them."""

import base64
import hashlib

from ..messages import CREATED, Json, without_empty
from ..world import Instance, Operation, Resource, Volume, World

PROJECT = "lab-project"
PROJECT_NUMBER = 123456789012
REGION = "us-test1"
# Links name this host whichever was asked, so a client must not follow them.
PROJECT_LINK = f"https://www.googleapis.com/compute/v1/projects/{PROJECT}"
# kops has an instance's attribute hold the cluster's true name. Tests give it among the labels.
CLUSTER_ATTRIBUTE = "cluster-name"


def zone_name(resource: Resource) -> str:
    return f"{REGION}-{resource.zone}"


def zone_link(resource: Resource) -> str:
    return f"{PROJECT_LINK}/zones/{zone_name(resource)}"


def link(resource: Resource) -> str:
    kind = "disks" if isinstance(resource, Volume) else "instances"
    return f"{zone_link(resource)}/{kind}/{resource.name}"


def labels(resource: Resource) -> dict[str, str]:
    return {key: value for key, value in resource.tags.items() if key != CLUSTER_ATTRIBUTE}


def attributes(instance: Instance) -> dict[str, str]:
    named = {
        CLUSTER_ATTRIBUTE: instance.tags.get(CLUSTER_ATTRIBUTE),
        "kops-k8s-io-instance-group-name": instance.tags.get("k8s-io-instance-group"),
    }
    return without_empty(named)


def fingerprint(resource: Resource) -> str:
    digest = hashlib.sha256(repr(sorted(resource.tags.items())).encode()).digest()
    return base64.b64encode(digest[:8]).decode()


def common(resource: Resource) -> Json:
    return {
        "id": str(resource.number),
        "creationTimestamp": CREATED,
        "name": resource.name,
        "zone": zone_link(resource),
        "selfLink": link(resource),
        "labels": labels(resource),
        "labelFingerprint": fingerprint(resource),
    }


def disk(volume: Volume) -> Json:
    kind = "hyperdisk-balanced" if volume.shareable else "pd-ssd"
    fields = {
        "kind": "compute#disk",
        "sizeGb": "20",
        "status": "READY",
        "type": f"{zone_link(volume)}/diskTypes/{kind}",
        "physicalBlockSizeBytes": "4096",
        "accessMode": "READ_WRITE_MANY" if volume.shareable else None,
        "users": [link(volume.holder)] if volume.holder else None,
    }
    if volume.from_snapshot:
        fields |= {"sourceSnapshot": f"{PROJECT_LINK}/global/snapshots/nightly", "sourceSnapshotId": "42"}
    return without_empty(common(volume) | fields)


def attached_disks(instance: Instance, world: World) -> list[Json]:
    boot = (f"{zone_link(instance)}/disks/{instance.name}", "persistent-disks-0")
    others = [(link(volume), held.slot) for volume, held in world.attached_to(instance) if held.attached]
    return [
        {
            "kind": "compute#attachedDisk",
            "type": "PERSISTENT",
            "mode": "READ_WRITE",
            "source": source,
            "deviceName": device_name,
            "index": index,
            "boot": index == 0,
            "autoDelete": index == 0,
            "interface": "SCSI",
        }
        for index, (source, device_name) in enumerate([boot, *others])
    ]


def instance(one: Instance, world: World) -> Json:
    access = {"kind": "compute#accessConfig", "type": "ONE_TO_ONE_NAT", "natIP": one.public_address}
    interface = {"name": "nic0", "networkIP": one.address, "accessConfigs": [access]}
    items = [{"key": key, "value": value} for key, value in attributes(one).items()]
    fields = {
        "kind": "compute#instance",
        "status": "RUNNING",
        "machineType": f"{zone_link(one)}/machineTypes/e2-medium",
        "networkInterfaces": [interface],
        "disks": attached_disks(one, world),
        "metadata": without_empty({"kind": "compute#metadata", "items": items}),
    }
    return without_empty(common(one) | fields)


def operation(one: Operation, is_done: bool) -> Json:
    name = f"operation-{one.number}"
    fields: Json = {
        "kind": "compute#operation",
        "id": str(one.number),
        "name": name,
        "zone": zone_link(one.target),
        "operationType": one.kind,
        "targetLink": link(one.target),
        "targetId": str(one.target.number),
        "status": "DONE" if is_done else "RUNNING",
        "progress": 100 if is_done else 0,
        "insertTime": CREATED,
        "selfLink": f"{zone_link(one.target)}/operations/{name}",
    }
    if is_done and one.error:
        errors = [{"code": one.error[0], "message": one.error[1]}]
        fields |= {"error": {"errors": errors}, "httpErrorStatusCode": 400, "httpErrorMessage": "BAD REQUEST"}
    return fields
