"""Converting snapshots to the formats of other tools, and their collections to snapshots."""
