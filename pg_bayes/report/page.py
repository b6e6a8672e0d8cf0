"""A report as one HTML page."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from pg_bayes import __version__
from pg_bayes.report import plans_wording, wording
from pg_bayes.report.drawing import drawing
from pg_bayes.report.plans import PlansReport
from pg_bayes.report.plots import plots, run_times
from pg_bayes.report.results import Report


def render(report: Report) -> str:
    return _fill(
        report=report,
        title=report.model.relation,
        subtitle="estimates against the truth",
        description=wording.describe(report),
        headlines=wording.headlines(report.summary),
        plots=plots(report),
        network=drawing(report.network),
        figures=wording.figures(report.summary),
        listings=wording.listings(report),
        answers=wording.every_answer(report),
    )


def render_plans(report: PlansReport) -> str:
    return _fill(
        report=report,
        title="Plans",
        subtitle="with pg_bayes.planner off and on",
        description=report.verdict,
        headlines=plans_wording.headlines(report),
        plots=run_times(report.queries),
        network=None,
        figures=[],
        listings=plans_wording.listings(report),
        answers=None,
    )


def _fill(**parts: object) -> str:
    """Fill the template, which escapes all that it is given."""
    templates = Environment(
        loader=PackageLoader("pg_bayes.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("page.html").render(version=__version__, **parts)
