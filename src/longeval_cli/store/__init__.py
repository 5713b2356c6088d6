"""The SQL database: its tables, and bulk reading and writing. No other package knows a dialect."""
