"""The part that runs inside PostgreSQL, under PL/Python."""
