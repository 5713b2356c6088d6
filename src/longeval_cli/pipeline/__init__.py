"""`build`: every stage for every snapshot, from one collection file."""
