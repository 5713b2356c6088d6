"""Judgments and model grades: getting them, reading them, and estimating what has none."""
