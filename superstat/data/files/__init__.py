"""Reading columns from the files that people really save. DuckDB does the parsing."""
