"""A model's answers beside the true ones: measured, summed up and drawn."""
