"""OpenStack: as much of Keystone, Cinder and Nova as a master meets."""
