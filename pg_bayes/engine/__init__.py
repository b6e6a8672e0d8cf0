"""Tensor contraction over dense and sparse factors. Imports nothing else of pg_bayes but its errors."""
