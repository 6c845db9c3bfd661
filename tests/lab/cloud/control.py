"""What tests ask of the cloud, uncounted and free of faults."""

import base64
from dataclasses import asdict, dataclass

from clouds.faults import Faults
from clouds.harness import FaultControl

from .backend import REGION, Backend
from .ec2 import Ec2
from .machines import Machines
from .messages import Call, parse, text
from .proxy import Proxy
from .route53 import Record, Route53


@dataclass
class Control(FaultControl):
    backend: Backend
    machines: Machines
    ec2: Ec2
    route53: Route53
    proxy: Proxy
    faults: Faults

    def launch(
        self, node: int, tags: dict[str, str], zone: str = "a", nvme: bool = True, ipv6_only: bool = False
    ) -> str:
        return self.tag(self.machines.launch(node, REGION + zone, nvme, ipv6_only).id, tags)

    def terminate(self, node: int) -> None:
        self.machines.terminate(node)

    def take_devices(self, node: int, devices: list[str]) -> None:
        self.machines.instances[node].taken_devices = devices

    def create_volume(
        self,
        disk: str,
        tags: dict[str, str],
        zone: str = "a",
        from_snapshot: bool = False,
        multi_attach: bool = False,
        root_of: int | None = None,
    ) -> str:
        if root_of is not None:
            return self.tag(self.machines.root_volume(disk, root_of).id, tags)
        return self.tag(
            self.machines.create_volume(disk, REGION + zone, from_snapshot, multi_attach).id, tags
        )

    def delete_volume(self, volume: str) -> None:
        self.backend.ec2("DeleteVolume", {"VolumeId": volume})
        del self.machines.volumes[volume]

    def attach(self, volume: str, node: int, device: str) -> None:
        params = {"VolumeId": volume, "InstanceId": self.machines.instances[node].id, "Device": device}
        self.machines.finish_attaching(self.machines.attach(Call("ec2", "", params=params)))

    def detach(self, volume: str) -> None:
        self.machines.detach(self.machines.volume(volume))

    def attached_to(self, volume: str) -> tuple[int, str] | None:
        attachment = self.machines.volume(volume).attachment
        return (attachment.instance.node, attachment.device) if attachment else None

    def tag(self, resource: str, tags: dict[str, str]) -> str:
        for key, value in tags.items():
            self.backend.ec2("CreateTags", {"ResourceId.1": resource, "Tag.1.Key": key, "Tag.1.Value": value})
        return resource

    def untag(self, resource: str, key: str) -> None:
        self.backend.ec2("DeleteTags", {"ResourceId.1": resource, "Tag.1.Key": key})

    def tags(self, resource: str) -> dict[str, str]:
        reply = self.backend.ec2(
            "DescribeTags", {"Filter.1.Name": "resource-id", "Filter.1.Value.1": resource}
        )
        return {text(item, "key"): text(item, "value") for item in reply.findall("tagSet/item")}

    def create_zone(self, name: str, private: bool) -> str:
        return self.route53.create_zone(name, private)

    def put_record(self, zone: str, name: str, kind: str, values: list[str]) -> None:
        self.route53.upsert(zone, Record(name, kind, 10, values))

    def records(self, zone: str) -> list[dict[str, object]]:
        return [asdict(record) for record in self.route53.records(zone)]

    def s3(self, method: str, path: str, body: str = "") -> str | None:
        """Bodies are in base64. None stands for 404."""
        reply = self.backend.forward(Call("s3", "", method=method, path=path, body=base64.b64decode(body)))
        if reply.status_code == 404 and method == "GET":
            return None
        if reply.status_code >= 300:
            parse(reply)
        return base64.b64encode(reply.get_data()).decode()

    def list_objects(self, bucket: str) -> list[str]:
        call = Call("s3", "", method="GET", path=f"/{bucket}", params={"max-keys": "100000"})
        return [text(item, "Key") for item in parse(self.backend.forward(call)).iter("Contents")]

    def set_page_size(self, size: int) -> None:
        self.ec2.page_size = self.route53.page_size = size

    def clear_faults(self) -> None:
        self.faults.clear()
        for volume in self.machines.volumes.values():
            if volume.attachment and volume.attachment.stuck:
                volume.attachment.stuck = False
                self.machines.finish_attaching(volume)

    def mistakes(self) -> list[str]:
        """Nothing here checks the form of a request: the AWS SDK makes them."""
        return []

    def calls(self) -> list[dict[str, object]]:
        return self.proxy.calls
