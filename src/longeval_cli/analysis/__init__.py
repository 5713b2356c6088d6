"""Which system is better, whether that lasts, and how far labels agree. Reads files only."""
