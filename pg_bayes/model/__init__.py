"""A table's Bayesian network: column encodings, families of cells, and the stored format."""
