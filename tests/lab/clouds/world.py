"""Instances and volumes, as every cloud has them. They are the lab's nodes and disks."""

import itertools
import string
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field

from .faults import Faults
from .harness import lab
from .messages import Call

ATTACHING_SECONDS = 0.1
_numbers = itertools.count(100_000_001)


@dataclass(eq=False, kw_only=True)
class Resource:
    """A cloud knows it by its name, its number or its UUID."""

    name: str
    # A letter, which each cloud makes a name of.
    zone: str
    tags: dict[str, str]
    number: int = field(default_factory=lambda: next(_numbers))
    uuid: str = field(default_factory=lambda: str(uuid.uuid4()))


@dataclass(eq=False, kw_only=True)
class Instance(Resource):
    node: int
    # Counts the changes of its list of disks.
    revision: int = 1

    @property
    def address(self) -> str:
        return f"10.77.0.{self.node}"

    @property
    def public_address(self) -> str:
        """In a range for documentation. No node has a route to it."""
        return f"203.0.113.{self.node}"


@dataclass(eq=False)
class Attachment:
    instance: Instance
    # GCE's device name, or Azure's LUN.
    slot: str
    stuck: bool = False
    has_device: bool = True
    attached: bool = False
    device: str | None = None


@dataclass(eq=False, kw_only=True)
class Volume(Resource):
    disk: str
    from_snapshot: bool
    shareable: bool
    attachment: Attachment | None = None

    @property
    def holder(self) -> Instance | None:
        """None until attaching has ended."""
        return self.attachment.instance if self.attachment and self.attachment.attached else None


@dataclass(eq=False)
class Operation:
    """Work that goes on after the reply that began it."""

    kind: str
    target: Resource
    attachments: list[Attachment] = field(default_factory=list)
    # A code and a message.
    error: tuple[str, str] | None = None
    number: int = field(default_factory=lambda: next(_numbers))

    @property
    def is_done(self) -> bool:
        return all(attachment.attached for attachment in self.attachments)


class World:
    def __init__(self, faults: Faults, stem: str, links: Callable[[Volume, str], list[str]]) -> None:
        """Devices are named `stem` and a letter. `links` gives udev's links for a volume in a slot."""
        self._faults, self._stem, self._links = faults, stem, links
        # One request at a time, so that each is atomic, as a conditional write must be.
        self.lock = threading.Lock()
        self.instances: dict[int, Instance] = {}
        self.volumes: list[Volume] = []
        self.operations: list[Operation] = []

    def terminate(self, node: int) -> None:
        instance = self.instances.pop(node)
        lab("power-off", node)
        for volume, _ in self.attached_to(instance):
            self.detach(volume)
        lab("destroy", node)

    def attached_to(self, instance: Instance) -> list[tuple[Volume, Attachment]]:
        """With those that are still attaching."""
        pairs = ((volume, volume.attachment) for volume in self.volumes)
        return [(volume, held) for volume, held in pairs if held and held.instance is instance]

    def is_busy(self, instance: Instance) -> bool:
        return any(not attachment.attached for _, attachment in self.attached_to(instance))

    def begin(self, operation: Operation) -> Operation:
        self.operations.append(operation)
        return operation

    def attach(self, volume: Volume, instance: Instance, slot: str, call: Call | None) -> Attachment:
        """A node's call leaves it attaching for a moment. A test's takes effect at once."""
        if volume.attachment:
            raise ValueError(f"{volume.name} is attached already")
        attachment = volume.attachment = Attachment(instance, slot)
        instance.revision += 1
        if call is None:
            self.finish_attaching(volume)
        else:
            attachment.stuck = self._faults.strikes("stuck-attaching", call)
            attachment.has_device = not self._faults.strikes("no-device", call)
            threading.Timer(ATTACHING_SECONDS, self._finish_later, [volume]).start()
        return attachment

    def _finish_later(self, volume: Volume) -> None:
        with self.lock:
            self.finish_attaching(volume)

    def finish_attaching(self, volume: Volume) -> None:
        attachment = volume.attachment
        if attachment is None or attachment.attached or attachment.stuck:
            return
        if attachment.has_device:
            taken = [other.device for _, other in self.attached_to(attachment.instance)]
            # The first two letters are those of the root disk and a scratch disk.
            names = (self._stem + letter for letter in string.ascii_lowercase[2:])
            attachment.device = next(name for name in names if name not in taken)
            links = self._links(volume, attachment.slot)
            lab("plug", volume.disk, attachment.instance.node, attachment.device, *links)
        attachment.attached = True

    def detach(self, volume: Volume) -> None:
        """A cloud does not ask whether the disk is in use."""
        if volume.attachment is None:
            raise ValueError(f"{volume.name} is not attached")
        if volume.attachment.device:
            is_running = volume.attachment.instance in self.instances.values()
            lab("yank" if is_running else "unplug", volume.disk)
        volume.attachment.instance.revision += 1
        volume.attachment = None
