"""Writing and reading released snapshots."""
