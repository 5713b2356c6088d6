"""Log files become searches and interactions. `formats` has one module per log format."""
