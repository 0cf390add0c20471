"""Starts Ray or joins it, and has Ray Data spread the work and redo what a dead worker had."""

import logging
import os
import signal
import socket
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from ipaddress import ip_address
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

import ray
import ray.data
from ray.data.exceptions import ExecutionTimeoutError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ulna.core import DeviceError, InputError
from ulna.tools.batch.attempts import Attempts

_STORE_BYTES, _STORE_BYTES_FOR_A_CORE = 128 << 20, 48 << 20
_MOST_STORE_BYTES = 8 << 30
"""From 10 GB, Ray refuses to start unless shared memory has room for it."""
_PATIENCE_SECONDS = 15
_FAILURES = OSError, RuntimeError, ValueError, ray.exceptions.RayError
_QUIET = {"logging_level": logging.ERROR, "log_to_driver": False}


@contextmanager
def on_loopback() -> Iterator[None]:
    """Ray nodes that start within this listen on loopback alone, and contact no other host.

    Ray's public options do not reach that far. It swaps a loopback address for the machine's own unless it is
    told that there are no clusters, and its API server asks the clouds' metadata hosts where it is running,
    even with the dashboard and the usage reports off. Ray Data does not need that server.
    """
    with ExitStack() as stack:
        try:
            from ray._private import node, ray_constants

            settings = {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_USAGE_STATS_ENABLED": "0"}
            stack.enter_context(mock.patch.dict(os.environ, settings))
            stack.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
            stack.enter_context(mock.patch.object(node.Node, "start_api_server"))
            # Names that are still there are of no use unless Ray still goes by them.
            confined = (
                "start_api_server" in node.Node.start_head_processes.__code__.co_names
                and ip_address(ray.util.get_node_ip_address()).is_loopback
            )
        except (ImportError, AttributeError, ValueError):
            confined = False
        if not confined:
            raise DeviceError(
                f"Ulna cannot keep Ray {ray.__version__} from reaching beyond this machine, so it does not start it. "
                "Install ray[data]==2.61.*, or start a cluster yourself and give its address"
            )
        yield


@contextmanager
def connected(address: str | None, cores: int) -> Iterator[list[float]]:
    """Gives each node's processors. A connection that the caller has made is used, and left open."""
    with ExitStack() as stack:
        if ray.is_initialized() and address:
            raise InputError(f"this process is connected to Ray already, so it cannot join {address}")
        if not ray.is_initialized():
            # Ray's core would tell the user of Ray Data's own ways, as errors.
            level = os.environ.get("RAY_BACKEND_LOG_LEVEL", "fatal")
            stack.enter_context(mock.patch.dict(os.environ, RAY_BACKEND_LOG_LEVEL=level))
            on_main_thread = threading.current_thread() is threading.main_thread()
            if on_main_thread and (handler := signal.getsignal(signal.SIGTERM)) is not None:
                # Ray puts its own there, and leaves it.
                stack.callback(signal.signal, signal.SIGTERM, handler)
            stack.callback(ray.shutdown)
            if address:
                _join(address)
            else:
                stack.enter_context(on_loopback())
                _start(cores)
        yield [node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]]


def _start(cores: int) -> None:
    try:
        ray.init(
            "local",
            num_cpus=cores,
            resources={"TPU": 0},  # Ray would ask a metadata host about any that it found.
            object_store_memory=min(_STORE_BYTES + cores * _STORE_BYTES_FOR_A_CORE, _MOST_STORE_BYTES),
            include_dashboard=False,
            **_QUIET,
        )
    except _FAILURES as error:
        raise DeviceError(f"cannot start Ray on this machine: {error}") from None


def _join(address: str) -> None:
    if address == "auto":  # As Ray itself goes on, but in time for the checks.
        address = os.environ.get("RAY_ADDRESS") or address
    if address == "local":  # Ray's word for a new cluster, which would be open to the network.
        raise InputError("the address is 'local'; leave it out to start Ray on this machine")
    if "://" in address:
        raise InputError(
            f"the address is {address}; Ray Data needs the head's HOST:PORT, or 'auto', on one of the nodes"
        )
    try:
        if (place := urlsplit(f"//{address}")).port:  # Ray would go on trying for many minutes.
            socket.create_connection((place.hostname, place.port), _PATIENCE_SECONDS).close()
        ray.init(address, **_QUIET)
    except _FAILURES as error:
        raise DeviceError(f"cannot join the Ray cluster at {address}: {error}") from None


class _SharedAttempts:
    """`Attempts` in an actor on the driver's node, since the job ends anyway if that node does."""

    def __init__(self) -> None:
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
        self._actor = ray.remote(Attempts).options(num_cpus=0, scheduling_strategy=here).remote()

    def begin_chunk(self, chunk: int) -> tuple[int, int]:
        return ray.get(self._actor.begin_chunk.remote(chunk))

    def begin_step(self, chunk: int, step: str) -> bool:
        return ray.get(self._actor.begin_step.remote(chunk, step))

    def end_step(self, chunk: int, step: str) -> None:
        ray.get(self._actor.end_step.remote(chunk, step))

    def close(self) -> None:
        ray.kill(self._actor)


def results(
    chunks: Sequence[dict[str, Any]], worker: type, arguments: Sequence[Any], workers: int, threads: int
) -> Generator[Any, None, None]:
    """The table that `worker(*arguments, attempts)` gives for each chunk, once each and in any order."""
    # A caller's own pipelines may let Ray drop the blocks that fail, which here would lose rows.
    settings: dict[str, Any] = {
        "enable_progress_bars": False,
        "print_on_execution_start": False,
        "max_errored_blocks": 0,
    }
    context = ray.data.DataContext.get_current()
    logger = logging.getLogger("ray.data")
    with (
        mock.patch.multiple(context, **settings),
        mock.patch.object(logger, "level", logging.CRITICAL),
        closing(_SharedAttempts()) as attempts,
    ):
        dataset = ray.data.from_items(list(chunks), override_num_blocks=len(chunks)).map_batches(
            worker,
            fn_constructor_args=(*arguments, attempts),
            batch_size=None,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=workers, initial_size=workers),
            num_cpus=threads,
        )
        try:
            yield from dataset.iter_batches(batch_size=None, batch_format="pyarrow")
        except (ray.exceptions.RayError, ExecutionTimeoutError) as error:
            reason = str(error).strip().splitlines()[-1]
            raise DeviceError(f"the batch stopped: {reason}\nThe same command resumes it.") from error
