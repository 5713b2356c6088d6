"""Snapshots in the formats of other tools. A target is one module, and a line in `registry`."""
