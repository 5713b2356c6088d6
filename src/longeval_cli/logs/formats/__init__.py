"""The built-in parsers."""
