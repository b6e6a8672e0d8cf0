"""Approximate answers for PostgreSQL, from Bayesian networks."""

__version__ = "0.1.0"
