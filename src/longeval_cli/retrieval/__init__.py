"""Lexical baselines: text analysis, an index on disk, and weighting models."""
