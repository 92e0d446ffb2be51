"""The report as one HTML file, which has no script and asks for nothing else."""

from collections.abc import Sequence
from importlib.resources import files

import jinja2

from headrace.bench import tables
from headrace.bench.charts import charts
from headrace.bench.report import Report
from headrace.bench.run import Run


def as_html(report: Report, runs: Sequence[Sequence[Run]]) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.render(report=report, tables=tables, charts=charts(report, runs))
