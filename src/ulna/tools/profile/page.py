"""A report as one HTML file, which needs no other and no network."""

from html import escape
from importlib.resources import files
from string import Template

from plotly.io import to_html
from plotly.offline import get_plotlyjs

from ulna.store.files import FileName, replacing
from ulna.tools.profile import plots
from ulna.tools.profile.report import Report, Row


def write_page(report: Report, path: FileName) -> None:
    figures = {
        draw.__name__: to_html(
            draw(report),
            config={"displayModeBar": False, "responsive": draw is not plots.graph},
            include_plotlyjs=False,
            full_html=False,
            validate=False,
            div_id=draw.__name__,
        )
        for draw in (plots.graph, plots.roofline, plots.arena)
    }
    page = Template(files(__package__).joinpath("page.html").read_text("utf-8")).substitute(
        figures,
        plotly=get_plotlyjs(),
        model=escape(report.model),
        summary=f"A run takes {report.seconds * 1e3:,.3f} ms, and its {len(report.workloads)} workloads "
        f"{report.workload_seconds * 1e3:,.3f} ms. "
        f"Each time is a mean over the faster half of {report.runs} runs on {report.threads} thread(s).",
        backends="".join(
            f'<span class="key" style="border-color: {color}">{escape(backend)}</span>'
            for backend, color in plots.colors(report).items()
        ),
        heat=", ".join(plots.HEAT),
        rows="\n".join(map(_row, range(len(report.workloads)), report.workloads)),
    )
    with replacing(path) as stream:
        stream.write(page.encode(errors="backslashreplace"))


def _row(number: int, row: Row) -> str:
    def amount(value: float | None, form: str) -> str:
        return f'<td data-value="{value or 0}">{"" if value is None else format(value, form)}</td>'

    def text(*lines: str) -> str:
        return "<td>" + "".join(f'<div title="{line}">{line}</div>' for line in map(escape, lines)) + "</td>"

    cells = (
        amount(number, "d"),
        text(*(row.layers or [row.layer])),
        text(row.kind),
        text(row.backend),
        text(row.kernel),
        amount(row.seconds * 1e6, ",.1f"),
        amount(row.share, ".1%"),
        amount(row.operations, ","),
        amount(row.bytes, ","),
        amount(row.of_peak, ".0%"),
        text(row.limit or ""),
    )
    return f"<tr>{''.join(cells)}</tr>"
