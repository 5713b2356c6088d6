"""Settings files as frozen records: filters, and the services that we call."""
