"""Writes Swift's rings, each of one device."""

# mypy: disable-error-code="import-not-found"
from swift.common.ring import RingBuilder

from . import SWIFT_PORTS

for name, port in SWIFT_PORTS.items():
    builder = RingBuilder(part_power=2, replicas=1, min_part_hours=0)
    builder.add_dev({"region": 1, "zone": 1, "ip": "127.0.0.1", "port": port, "device": "disk", "weight": 1})
    builder.rebalance()
    builder.get_ring().save(f"{name}.ring.gz")
