"""Read a live table's rows in chunks, in one snapshot."""
