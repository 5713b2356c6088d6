"""From counts of clicks to scores, and from scores to relevance labels."""
