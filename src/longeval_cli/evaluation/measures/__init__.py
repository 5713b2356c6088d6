"""The measures: what they are computed on, their formulas, and how they are chosen."""
