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
            config={"displayModeBar": False, "responsive": True},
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
        inputs=escape(", ".join(f"{name} {list(shape)}" for name, shape in report.inputs.items()) or "none"),
        count=len(report.workloads),
        graph_width=plots.graph_width(report),
        summary=f"A run takes {report.seconds * 1e3:,.3f} ms, and its {len(report.workloads)} workloads "
        f"{report.workload_seconds * 1e3:,.3f} ms. "
        f"Each time is a mean over the faster half of {report.runs} runs on {report.threads} thread(s).",
        backends="".join(
            f'<span class="key" style="border-color: {color}">{escape(backend)}</span>'
            for backend, color in plots.colors(report).items()
        ),
        heat=", ".join(plots.HEAT),
        rows="\n".join(_row(*x) for x in sorted(enumerate(report.workloads), key=lambda x: -x[1].seconds)),
    )
    with replacing(path) as stream:
        stream.write(page.encode(errors="backslashreplace"))


def _row(number: int, row: Row) -> str:
    def amount(value: float | None, form: str) -> str:
        return f'<td data-value="{value or 0}">{"" if value is None else format(value, form)}</td>'

    def line(content: str) -> str:
        return f'<div title="{escape(content)}"><bdi>{escape(content)}</bdi></div>'

    def text(content: str) -> str:
        return f"<td>{line(content)}</td>"

    def layers(first: str, *others: str) -> str:
        """The name of the first, and on request those of the rest."""
        if not others:
            return text(first)
        return f"<td><details><summary>{line(first)}</summary>{''.join(map(line, others))}</details></td>"

    cells = (
        amount(number, "d"),
        layers(*(row.layers or [row.layer])),
        text(row.kind),
        text(str(list(row.shape))),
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
