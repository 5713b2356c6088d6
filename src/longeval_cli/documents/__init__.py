"""Which documents a snapshot holds, and getting them from a source."""
