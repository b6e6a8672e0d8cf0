"""A small database interface, the system catalog, and the tables in schema bayes."""
