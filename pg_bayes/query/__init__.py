"""From SQL to contractions, and back to rows."""
