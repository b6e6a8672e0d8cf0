"""bn_retrain(): the scheduler's pass, inside the server."""

import plpy

from pg_bayes.backend.database import ServerDatabase
from pg_bayes.backend.records import fail
from pg_bayes.errors import Error
from pg_bayes.learn.upkeep.retrain import retrain_due

_CANCELED, _CANNOT_COMMIT = "57014", "2D000"


def retrain() -> None:
    """A table's failure is a warning, so that the others are trained all the same."""
    db = ServerDatabase()
    try:
        with db.transaction():
            pass  # or a caller who cannot commit would learn it only when a table is due
        for run in retrain_due(db, lambda *_: db.poll()):
            if run.failure and run.failure.sqlstate == _CANCELED:
                raise run.failure
            (plpy.warning if run.failure else plpy.notice)(run.summary())
    except Error as error:
        if error.sqlstate == _CANNOT_COMMIT:
            error.message = "bn_retrain() commits, so it cannot run inside a transaction"
            error.hint = "Send CALL bn_retrain() as a statement by itself."
        fail(error)
