"""Find a table's joins, and measure what its model cannot tell of them."""
