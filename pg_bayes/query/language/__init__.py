"""From SQL text to a question."""
