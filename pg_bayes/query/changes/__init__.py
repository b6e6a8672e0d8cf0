"""What rows written since training do to an answer."""
