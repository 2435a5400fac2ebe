"""Table files: CSV, Excel, Parquet and Arrow."""
