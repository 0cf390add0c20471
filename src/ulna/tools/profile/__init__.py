"""Where a model's time goes, and how near each workload comes to the machine's limit.

The peak is measured each time. For `cpu` it is a register tile whose operands stay in cache, and reads of each
cache and of main memory. For any other backend it is a large matrix product and a large copy. A workload's operations
are those of its layers' definitions, and on a device its time includes the wait for its launch.
"""

import os
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from ulna.core import Error, InputError
from ulna.runtime.feed import Feed
from ulna.runtime.network import Network
from ulna.runtime.source import Model, files_read, opened_for_study
from ulna.store.files import FileName, refuse_overwriting
from ulna.tools.files.inputs import feed_or_made_up
from ulna.tools.files.preprocessing import Preprocessing
from ulna.tools.profile.report import Report, Row, measure
from ulna.tools.profile.trace import write_trace
from ulna.tools.progress import Progress, unwatched

__all__ = ["Report", "Row", "profile"]


def profile(
    model: Model,
    feed: Feed | Callable[[Network], Feed] | None = None,
    *,
    trace: FileName | None = None,
    html: FileName | None = None,
    runs: int | None = None,
    progress: Progress = unwatched,
    **options: Any,
) -> Report:
    """Takes the options of `ulna.load`. Without `feed` it makes one up, and without `runs` it takes about a second."""
    if runs is not None and runs < 1:
        raise InputError(f"runs is {runs}; it needs to be 1 or more")
    if trace and html and os.path.realpath(trace) == os.path.realpath(html):
        raise InputError(f"the trace and the page would both be {os.fspath(html)}; give two files")
    if html and not find_spec("plotly"):
        raise Error("the page needs plotly, which is not installed: pip install 'ulna[profile]'")
    source, chosen = opened_for_study(model, options)
    with Network(source, chosen) as network:
        for path in filter(None, [trace, html]):
            refuse_overwriting(path, files_read(source, chosen))
        if feed is None:
            feed = feed_or_made_up(None, network, Preprocessing(), lambda sentence: None)
        name = os.path.basename(source.file.name) if source.file else "the graph"
        report = measure(name, network, chosen, feed(network) if callable(feed) else feed, runs, progress)
    if trace:
        write_trace(report, trace)
    if html:
        from ulna.tools.profile.page import write_page

        write_page(report, html)
    return report
