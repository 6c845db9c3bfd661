"""Azure, with each master in a uniform scale set."""
