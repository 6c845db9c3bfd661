"""A simulated AWS: moto, behind a proxy that adds what a real cloud does and moto does not."""
