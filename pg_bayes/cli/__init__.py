"""The pg-bayes command."""
