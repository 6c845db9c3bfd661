"""Runs Debian's Keystone, Swift and Cinder. Each module works in a copy of the prepared directory."""

# Swift's servers behind its proxy, on the loopback of the lab's network.
SWIFT_PORTS = {"object": 6200, "container": 6201, "account": 6202}
