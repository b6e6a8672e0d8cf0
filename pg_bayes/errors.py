"""The errors that pg_bayes raises. Each has a SQLSTATE and a hint that names the next step."""


class Error(Exception):
    """The base of all errors. One that PostgreSQL raised keeps PostgreSQL's own SQLSTATE."""

    sqlstate = "XX000"

    def __init__(self, message: str, hint: str | None = None, sqlstate: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.sqlstate = sqlstate or self.sqlstate


class InvalidInput(Error):
    """An argument or option is wrong."""

    sqlstate = "22023"


class NotAllowed(Error):
    """The role lacks a privilege."""

    sqlstate = "42501"


class SetupError(Error):
    """The server, the extension or a dependency is missing or broken."""

    sqlstate = "55000"


class DamagedModel(Error):
    """A stored model fails its checksum or its validation."""

    sqlstate = "XX001"


class Unanswerable(Error):
    """No model can answer. The exact query can, so this is the signal to fall back."""

    sqlstate = "0A000"

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint or "Run the exact query, as bn_aqp() does by default.")


class Forbidden(Unanswerable):
    """The role may not read all that the model would tell it."""

    sqlstate = "42501"


class NoModel(Unanswerable):
    """The table has no model, or none that still describes it."""

    sqlstate = "55000"


class TooLarge(Unanswerable):
    """The work would pass a stated limit."""

    sqlstate = "54000"
