"""What tests ask of a cloud, uncounted and free of faults. The operations are named as AWS's are."""

from .front import Front
from .harness import FaultControl
from .messages import Json
from .vendor import Vendor
from .world import Instance, Volume


class Control(FaultControl):
    def __init__(self, vendor: Vendor, front: Front) -> None:
        self._vendor, self._front, self._world = vendor, front, vendor.world
        self.faults = vendor.faults

    def launch(
        self, node: int, tags: dict[str, str], zone: str = "a", nvme: bool = True, ipv6_only: bool = False
    ) -> str:
        """`nvme` is for AWS alone."""
        if ipv6_only or node in self._world.instances:
            raise ValueError(f"node {node} is already an instance, or has no IPv4 address")
        self._world.instances[node] = Instance(name=f"n{node}", zone=zone, tags=tags, node=node)
        return f"n{node}"

    def terminate(self, node: int) -> None:
        self._world.terminate(node)

    def create_volume(
        self,
        disk: str,
        tags: dict[str, str],
        name: str | None = None,
        zone: str = "a",
        from_snapshot: bool = False,
        multi_attach: bool = False,
    ) -> str:
        if any(other.name == name for other in self._world.volumes):
            raise ValueError(f"there is a volume {name} already")
        volume = Volume(
            name=name or disk,
            zone=zone,
            tags=tags,
            disk=disk,
            from_snapshot=from_snapshot,
            shareable=multi_attach,
        )
        self._world.volumes.append(volume)
        return self._vendor.volume_id(volume)

    def delete_volume(self, volume: str) -> None:
        if self._volume(volume).attachment:
            raise ValueError(f"{volume} is attached")
        self._world.volumes.remove(self._volume(volume))

    def attach(self, volume: str, node: int, device: str = "") -> None:
        """`device` is GCE's device name or Azure's LUN. Without one, the cloud chooses."""
        instance = self._world.instances[node]
        self._world.attach(self._volume(volume), instance, device or self._vendor.free_slot(instance), None)

    def detach(self, volume: str) -> None:
        self._world.detach(self._volume(volume))

    def attached_to(self, volume: str) -> tuple[int, str] | None:
        attachment = self._volume(volume).attachment
        return (attachment.instance.node, attachment.slot) if attachment else None

    def tag(self, resource: str, tags: dict[str, str]) -> str:
        self._volume(resource).tags.update(tags)
        return resource

    def untag(self, resource: str, key: str) -> None:
        del self._volume(resource).tags[key]

    def tags(self, resource: str) -> dict[str, str]:
        return self._volume(resource).tags

    def set_page_size(self, size: int) -> None:
        self._vendor.page_size = size

    def accepts_token(self, token: str) -> bool:
        return token in self._vendor.tokens

    def expire_tokens(self) -> str:
        """Returns a new one, for the clouds where an operator supplies it."""
        self._vendor.tokens.clear()
        return self._vendor.issue()

    def secrets(self) -> list[str]:
        return self._vendor.secrets

    def clear_faults(self) -> None:
        self.faults.clear()
        for volume in self._world.volumes:
            if volume.attachment and volume.attachment.stuck:
                volume.attachment.stuck = False
                self._world.finish_attaching(volume)

    def calls(self) -> list[Json]:
        return self._front.calls

    def exchanges(self) -> list[Json]:
        """The calls with their methods, bodies and replies."""
        return self._front.exchanges

    def mistakes(self) -> list[str]:
        return self._front.mistakes

    def _volume(self, volume_id: str) -> Volume:
        (volume,) = (one for one in self._world.volumes if self._vendor.volume_id(one) == volume_id)
        return volume
