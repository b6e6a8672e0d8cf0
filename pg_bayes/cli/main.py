"""The pg-bayes command. Subcommands import their machinery when run, so that --help is quick."""

import io
import logging
import os
import signal
import sys
from typing import Any, NoReturn

import click

from pg_bayes import __version__
from pg_bayes.cli import demo, models, programs, report, retrain, run, server, setup
from pg_bayes.errors import Error


class _Commands(click.Group):
    """Turns every expected failure into one line on standard error."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            result = super().invoke(ctx)
            # A closed pipe must show up here, not as a complaint while Python exits.
            sys.stdout.flush()
            return result
        except KeyboardInterrupt:
            _fail("interrupted", status=128 + signal.SIGINT)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(128 + signal.SIGPIPE)
        except Error as error:
            _fail(error.message, error.hint)
        except OSError as error:
            _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        except Exception as error:
            import psycopg

            if not isinstance(error, psycopg.Error):
                raise
            _fail(error.diag.message_primary or str(error), error.diag.message_hint)


def _fail(message: str, hint: str | None = None, status: int = 1) -> NoReturn:
    text = f"{message.rstrip().rstrip('.')}. {hint}" if hint else message
    click.echo("pg-bayes: " + " ".join(line.strip() for line in text.splitlines()), err=True)
    sys.exit(status)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="pg-bayes")
def main() -> None:
    """Approximate answers for PostgreSQL, from Bayesian networks.

    Commands connect as psql does, by -d or the PG* variables. With neither, they use the embedded
    server if it is running.

    \b
    Examples:
      pg-bayes demo
      pg-bayes train flights -d mydb
      pg-bayes query "SELECT carrier, COUNT(*) FROM flights GROUP BY carrier"
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # values need not fit the locale
    # The client logs its slow steps, such as downloads.
    log = logging.getLogger("pg_bayes")
    log.setLevel(logging.INFO)
    log.handlers = [logging.StreamHandler()]


for command in (
    *(demo.demo, server.server, setup.install, setup.doctor),
    *(models.train, retrain.retrain, models.models, models.drop, models.query, report.report),
    *(run.run, programs.compile_program),
):
    main.add_command(command)
