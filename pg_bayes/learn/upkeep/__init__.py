"""Store a trained model, and keep it up to date."""
