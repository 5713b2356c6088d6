"""The built-in document sources, one module each."""
