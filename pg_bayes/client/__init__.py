"""The part that runs outside PostgreSQL: the Python API, installation, the embedded server."""
