"""Joins: one more contraction, over the values of the keys that two models share."""
