"""Topics: a title, a description and a narrative for each released query."""
