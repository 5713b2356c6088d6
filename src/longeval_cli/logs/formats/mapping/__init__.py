"""The parser that a mapping file describes. See docs/logs.md."""
