"""The search engine: text analysis, the index on disk, and the weighting models."""
