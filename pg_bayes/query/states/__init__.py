"""A loaded model, and what expressions mean on the states of its columns."""
