"""Measures pg_bayes beside its peers. Run it with `make benchmark SHARED=<folder>`."""
