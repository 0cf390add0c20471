"""The page's figures, as Plotly describes them. It reads tags in its text, so every name is escaped."""

from collections.abc import Sequence
from html import escape
from itertools import product
from typing import Any

import numpy as np
from plotly.colors import sample_colorscale

from ulna.tools.profile.report import Report, Row

Figure = dict[str, Any]

_BACKEND_COLORS = {"cpu": "#2a6fb0", "opencl": "#2e9160", "reference": "#9350b5"}
_OTHER_COLORS = ("#00939c", "#8c6d31", "#c9408c", "#555555")
HEAT = ("rgb(255, 253, 242)", "rgb(253, 200, 113)", "rgb(240, 101, 63)")
_TICKS = [digit * 10.0**power for power in range(-3, 7) for digit in (1, 3)]
_LANE_PIXELS, _LEVEL_PIXELS = 230, 32
_MARGIN = 0.7
"""In lanes, from the middle of the outermost to the edge."""


def colors(report: Report) -> dict[str, str]:
    return {
        x: _BACKEND_COLORS.get(x, _OTHER_COLORS[at % len(_OTHER_COLORS)]) for at, x in enumerate(report.peaks)
    }


def _text(name: str) -> str:
    return escape(name, quote=False)


def _hover(number: int, row: Row) -> str:
    layer = row.layer if len(row.layer) <= 56 else f"{row.layer[:56]}…"
    peak = f"<br>{row.of_peak:.0%} of the {row.limit} peak" if row.of_peak is not None else ""
    return (
        f"<b>{number} {_text(layer)}</b><br>{_text(f'{row.kind} {list(row.shape)}')}<br>"
        f"{_text(f'{row.kernel} on {row.backend}')}<br>{row.seconds * 1e6:,.1f} µs, {row.share:.1%} of the run{peak}"
    )


def _figure(traces: Sequence[Figure], x: Figure, y: Figure, **layout: Any) -> Figure:
    axis = {"gridcolor": "#ececec", "zeroline": False, "automargin": True}
    common = {
        "margin": {"l": 8, "r": 8, "t": 8, "b": 8},
        "font": {"family": "system-ui, sans-serif", "size": 12},
        "legend": {"orientation": "h", "y": 1, "yanchor": "bottom"},
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": "white", "font": {"color": "#222"}},
    }
    return {"data": list(traces), "layout": common | {"xaxis": axis | x, "yaxis": axis | y} | layout}


def _places(rows: Sequence[Row]) -> list[tuple[int, int]]:
    """A lane and a level for each. It goes below all that it reads, and as near to their lane as is free."""
    places: list[tuple[int, int]] = []
    taken = set()
    for row in rows:
        lane, level = max((places[at] for at in row.after), key=lambda x: (x[1], -x[0]), default=(0, -1))
        if places and not row.after:  # It reads only the model's inputs, or what passed through a branch.
            level = places[-1][1]
        while (lane, level + 1) in taken:
            lane += 1
        places.append((lane, level + 1))
        taken.add(places[-1])
    return places


def graph_width(report: Report) -> int:
    """In pixels. On a narrower page the graph shrinks to fit."""
    return round(
        _LANE_PIXELS * (max((lane for lane, _ in _places(report.workloads)), default=0) + 2 * _MARGIN)
    )


def graph(report: Report) -> Figure:
    rows, places, color = report.workloads, _places(report.workloads), colors(report)
    edges: list[tuple[float | None, float | None]] = []
    for row, (lane, level) in zip(rows, places, strict=True):
        for from_lane, from_level in (places[at] for at in row.after):
            edges.append((from_lane, from_level + 0.3))
            if level - from_level > 1:  # It passes beside the boxes between.
                side = from_lane + 0.45 + 0.1 * (1 - 2 / (level - from_level))
                edges += [(side, from_level + 0.5), (side, level - 0.5)]
            edges += [(lane, level - 0.3), (None, None)]
    lanes, levels = ([place[axis] for place in places] for axis in (0, 1))
    slowest = max((row.seconds for row in rows), default=0) or 1
    lines = {
        "type": "scatter",
        "mode": "lines",
        "x": [x for x, _ in edges],
        "y": [y for _, y in edges],
        "line": {"color": "#9a9a9a", "width": 1},
        "hoverinfo": "skip",
        "zorder": -1,
    }
    boxes = {
        "type": "bar",
        "orientation": "h",
        "base": [lane - 0.42 for lane in lanes],
        "x": [0.84] * len(rows),
        "y": levels,
        "width": 0.66,
        "text": [f"{at} {_text(row.kind)} {row.share:.1%}" for at, row in enumerate(rows)],
        "textposition": "inside",
        "insidetextanchor": "middle",
        "textfont": {"color": "#222"},
        "hovertext": list(map(_hover, range(len(rows)), rows)),
        "hoverinfo": "text",
        "marker": {
            "color": sample_colorscale(list(HEAT), [row.seconds / slowest for row in rows]),
            "line": {"color": [color[row.backend] for row in rows], "width": 2},
        },
    }
    hidden = {"visible": False, "fixedrange": True}
    deep = max(levels, default=0) + 1
    return _figure(
        [lines, boxes],
        hidden | {"range": [-_MARGIN, max(lanes, default=0) + _MARGIN]},
        hidden | {"range": [deep + 1, -1]},
        height=_LEVEL_PIXELS * (deep + 2) + 16,
        showlegend=False,
        barmode="overlay",
    )


def roofline(report: Report) -> Figure:
    shown = [(at, x) for at, x in enumerate(report.workloads) if x.operations and x.bytes and x.seconds]
    intensities = [x.operations / x.bytes for _, x in shown] or [1]
    traces: list[Figure] = []
    for backend, color in colors(report).items():
        own, peak = [(at, x) for at, x in shown if x.backend == backend], report.peaks[backend]
        traces.append(
            {
                "type": "scatter",
                "mode": "markers",
                "name": _text(backend),
                "hoverinfo": "text",
                "x": [x.operations / x.bytes for _, x in own],
                "y": [x.operations / x.seconds / 1e9 for _, x in own],
                "hovertext": [_hover(at, x) for at, x in own],
                "marker": {"color": color, "opacity": 0.6, "size": [5 + 40 * x.share**0.5 for _, x in own]},
            }
        )
        slopes = {"memory": peak.bandwidth, "cache": max(peak.cache_bandwidth.values(), default=None)}
        roofs = product(zip(("solid", "dash", "dot"), peak.operations.items(), strict=False), slopes.items())
        for (dash, (type, rate)), (source, bandwidth) in roofs:
            if bandwidth:
                ridge = rate / bandwidth
                corners = np.array([min(*intensities, ridge) / 2, ridge, max(*intensities, ridge) * 2])
                roof = {
                    "x": corners.tolist(),
                    "y": (np.minimum(corners, ridge) * bandwidth / 1e9).tolist(),
                }
                style = {
                    "type": "scatter",
                    "mode": "lines",
                    "line": {"color": color, "dash": dash},
                    "opacity": 1 if source == "memory" else 0.4,
                    "hoverinfo": "skip",
                }
                traces.append(roof | style | {"name": _text(f"{type} peak of {backend}, from {source}")})
    x, y = (
        {"type": "log", "tickvals": _TICKS, "title": {"text": title}}
        for title in ("operations a byte", "billion operations a second")
    )
    return _figure(traces, x, y, height=340)


def arena(report: Report) -> Figure:
    """Each backend has an arena of its own, drawn above the one before."""
    traces, floor = [], 0
    for backend, color in colors(report).items():
        if blocks := [x for x in report.arena if x.backend == backend]:
            size = max(x.offset + x.bytes for x in blocks)
            traces.append(
                {
                    "type": "bar",
                    "name": _text(f"{backend}, {size / 1024:,.1f} KiB"),
                    "hoverinfo": "text",
                    "x": [(x.start + x.end) / 2 * 1e3 for x in blocks],
                    "width": [(x.end - x.start) * 1e3 for x in blocks],
                    "base": [(floor + x.offset) / 1024 for x in blocks],
                    "y": [x.bytes / 1024 for x in blocks],
                    "hovertext": [
                        f"{x.bytes:,} bytes from<br>{_hover(x.row, report.workloads[x.row])}" for x in blocks
                    ],
                    "marker": {"color": color, "opacity": 0.55, "line": {"color": "white", "width": 1}},
                }
            )
            floor += size
    empty = [] if traces else [{"text": "No tensor lies in an arena.", "showarrow": False}]
    x, y = ({"title": {"text": title}, "rangemode": "tozero"} for title in ("milliseconds", "offset in KiB"))
    return _figure(traces, x, y, height=340, barmode="overlay", showlegend=True, annotations=empty)
