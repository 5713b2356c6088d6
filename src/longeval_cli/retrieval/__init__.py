"""Baseline runs on a released snapshot."""
