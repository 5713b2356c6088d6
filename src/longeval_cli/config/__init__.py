"""Filter and collection files, as frozen records."""
