"""Ray takes many seconds to start, so most tests run a batch's chunks in their own process."""

from contextlib import nullcontext

import pyarrow as pa

from ulna.tools.batch import cluster


def stand_in_for_ray(monkeypatch):
    def results(chunks, worker, arguments, workers, threads):
        run = worker(*arguments)
        return (run(pa.Table.from_pylist([chunk])) for chunk in chunks)

    monkeypatch.setattr(cluster, "connected", lambda address, cores: nullcontext([1]))
    monkeypatch.setattr(cluster, "results", results)
