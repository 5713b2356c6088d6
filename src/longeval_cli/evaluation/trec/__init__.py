"""Reading TREC files into columns: bytes, then lines, fields, and a checked table."""
