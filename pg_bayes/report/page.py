"""A report as one HTML page."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from pg_bayes import __version__
from pg_bayes.report import wording
from pg_bayes.report.drawing import drawing
from pg_bayes.report.plots import plots
from pg_bayes.report.results import Report


def render(report: Report) -> str:
    """Fill the template, which escapes all that it is given."""
    templates = Environment(
        loader=PackageLoader("pg_bayes.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("page.html").render(
        report=report,
        version=__version__,
        description=wording.describe(report),
        headlines=wording.headlines(report.summary),
        plots=plots(report),
        network=drawing(report.network),
        figures=wording.figures(report.summary),
        listings=wording.listings(report),
        answers=wording.every_answer(report),
    )
