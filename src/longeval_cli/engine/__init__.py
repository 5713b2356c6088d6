"""Where the SQL steps run: on DuckDB in this process, or on Spark."""
