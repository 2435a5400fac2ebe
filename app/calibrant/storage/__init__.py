"""Where things are kept: rows in a SQL database, arrays in a checksummed blob store."""
