"""From a live table to its network: read, choose the structure, count."""
