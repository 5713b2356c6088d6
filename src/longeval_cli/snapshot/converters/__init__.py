"""Snapshots in the formats of other tools. A target is a function, and a line in `conversion`."""
