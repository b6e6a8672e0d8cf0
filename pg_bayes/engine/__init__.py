"""Tensor contraction over dense and sparse factors."""
