"""From the groups' aggregates to the rows of an answer."""
