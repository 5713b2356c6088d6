"""Plumbing that any stage may use."""
