"""Times `opencl` against PyTorch, eager and compiled, on one NVIDIA GPU. docs/performance.md has the method.

    python benchmarks/gpu.py

Each network is first loaded, or compiled by torch.compile, in a process of its own, all at the same time. Then
they are timed one after another, with nothing else running. The convolutional ones are tuned, and the transformers
are not. They take separate rounds, since tuning has a time limit and would try less on a crowded host.
"""

import argparse
import json
import multiprocessing
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import product
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import exported
import networks
import numpy as np

import ulna
from ulna.core import UNBOUNDED, Array, Bounds

TOLERANCES = {"float32": 1e-4, "float16": 1e-2}
WARM_UP_SECONDS, TIMED_SECONDS = 0.2, 0.5

Timer = Callable[[], dict[str, float]]


class Case(NamedTuple):
    model: str
    precision: str
    batch: int

    def __str__(self) -> str:
        return f"{self.model} {self.precision} batch {self.batch}"


def milliseconds(run: Callable[[], object]) -> float:
    """The median of single runs by the host's clock. `run` waits for the device."""
    for seconds in (WARM_UP_SECONDS, TIMED_SECONDS):
        times, end = [], time.perf_counter() + seconds
        while (start := time.perf_counter()) < end or len(times) < 10:
            run()
            times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def prepare_ulna(case: Case, tuning: ulna.Tuning, device: str | None) -> tuple[Array, Timer]:
    import pyopencl.array

    options = {
        "backends": ["opencl"],
        "device": device,
        "precision": "float16" if case.precision == "float16" else None,
    }
    if case.model in exported.MODELS:
        network, x = exported.load(case.model, case.batch, **options), exported.sample(case.model, case.batch)
    else:
        graph = networks.graph(case.model, case.batch, quantized=case.precision == "int8")
        network = ulna.load(graph, tuning=tuning, **options)
        x = network.inputs[0].quantize(networks.images(case.batch))
    resident, (result,) = pyopencl.array.to_device(network.queue, x), network.outputs
    out = pyopencl.array.empty(network.queue, result.shape, result.dtype)
    return network.run(resident, out)[result.name].get(), lambda: {
        "ulna_ms": milliseconds(lambda: network.run(resident, out)),
        "ulna_numpy_ms": milliseconds(lambda: network.run(x)),
    }


class Torch:
    """A network as calls to torch.nn.functional, which go to cuDNN."""

    def __init__(self, case: Case, channels_last: bool) -> None:
        import torch

        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
        torch.set_grad_enabled(False)
        self.torch, self.model, self.dtype = (
            torch,
            networks.MODELS[case.model],
            getattr(torch, case.precision),
        )
        self.layout = torch.channels_last if channels_last else torch.contiguous_format
        self.images, self.filters, draw = self._tensor(networks.images(case.batch)), [], networks.Weights()

        def record(*args: Any, **keywords: Any) -> Any:
            own = draw(*args, **keywords)
            tensors = self._tensor(own.weights), torch.from_numpy(own.bias).to("cuda", self.dtype)
            self.filters.append((*tensors, own.stride, own.padding, own.groups, own.bounds))
            return self.filters[-1]

        self.model(self, self.images, record)

    def _tensor(self, array: Array) -> Any:
        channels_first = self.torch.from_numpy(array).permute(0, 3, 1, 2)
        return channels_first.to("cuda", self.dtype).contiguous(memory_format=self.layout)

    def _bounded(self, x: Any, bounds: Bounds) -> Any:
        return x if bounds == UNBOUNDED else x.relu_() if bounds == networks.RELU else x.clamp_(*bounds)

    def convolve(self, x: Any, filters: Any) -> Any:
        weights, bias, stride, padding, groups, bounds = filters
        return self._bounded(
            self.torch.nn.functional.conv2d(x, weights, bias, stride, padding, 1, groups), bounds
        )

    def add(self, x: Any, y: Any, bounds: Bounds) -> Any:
        return self._bounded(x.add_(y), bounds)

    def max_pool(self, x: Any) -> Any:
        return self.torch.nn.functional.max_pool2d(x, 3, 2, 1)

    def classify(self, x: Any, filters: Any) -> Any:
        return self.torch.nn.functional.linear(x.mean((2, 3)), filters[0].flatten(1), filters[1])

    def forward(self, images: Any) -> Any:
        filters = iter(self.filters)
        return self.model(self, images, lambda *_, **__: next(filters))


def captured(forward: Callable[[Any], Any], x: Any) -> tuple[Array, Callable[[], None]]:
    """The answer, and a function that replays a CUDA graph and waits."""
    from torch import cuda

    with cuda.stream(cuda.Stream()):
        for _ in range(3):
            forward(x)
    cuda.synchronize()
    with cuda.graph(graph := cuda.CUDAGraph()):
        answer = forward(x)

    def replay(alive: object = (forward, x)) -> None:
        graph.replay()
        cuda.synchronize()

    replay()
    return answer.float().cpu().numpy(), replay


def in_torch(case: Case) -> list[tuple[Callable[[Any], Any], Any]]:
    """The network and its input on the GPU, in each layout that is worth trying. The last is for compiling."""
    import torch

    if case.model in networks.MODELS:
        return [(own.forward, own.images) for own in (Torch(case, False), Torch(case, True))]
    torch.backends.cudnn.benchmark = True
    x = torch.from_numpy(exported.sample(case.model, case.batch)).cuda()
    return [(exported.module(case.model).cuda().half(), x.half() if x.is_floating_point() else x)]


def prepare_eager(case: Case) -> tuple[Array, Timer]:
    runs = [captured(*layout) for layout in in_torch(case)]
    return runs[0][0], lambda: {"cudnn_ms": min(milliseconds(replay) for _, replay in runs)}


def prepare_compiled(case: Case) -> tuple[Array, Timer]:
    import torch
    import torch._inductor.config as inductor

    warnings.filterwarnings("ignore", "TensorFloat32")
    torch.set_grad_enabled(False)
    inductor.freezing, inductor.compile_threads = True, 2
    forward, x = in_torch(case)[-1]
    answer, replay = captured(torch.compile(forward, dynamic=False), x)
    return answer, lambda: {"compile_ms": milliseconds(replay)}


def _serve(prepare: Callable[[], tuple[Array, Timer]], pipe: Connection) -> None:
    logits, timer = prepare()
    pipe.send(logits)
    pipe.recv()
    pipe.send(timer())


class Worker:
    """Prepares a network in the background, and times it when asked."""

    def __init__(self, prepare: Callable[[], tuple[Array, Timer]], cleanup: ExitStack) -> None:
        processes = multiprocessing.get_context("spawn")
        self.pipe, theirs = processes.Pipe()
        self.process = processes.Process(target=_serve, args=(prepare, theirs))
        self.process.start()
        theirs.close()
        cleanup.callback(self.process.kill)

    def logits(self, seconds: float | None = None) -> Array | None:
        """None if it has failed, or is not ready in time."""
        try:
            if self.pipe.poll(seconds):
                return self.pipe.recv()
        except EOFError:
            pass
        self.process.kill()
        return None

    def times(self) -> dict[str, float]:
        self.pipe.send(None)
        return self.pipe.recv()


def _note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def measure(cases: list[Case], arguments: argparse.Namespace, cleanup: ExitStack) -> Iterator[dict[str, Any]]:
    if not cases:
        return
    start, file = (
        time.monotonic(),
        arguments.tuning or Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "tuning.json"),
    )
    tuning = ulna.Tuning(arguments.level, file, seconds=arguments.seconds)
    own = dict.fromkeys(
        [*cases, *(case._replace(precision="int8") for case in cases if case.model in networks.MODELS)]
    )
    workers = {case: Worker(partial(prepare_ulna, case, tuning, arguments.device), cleanup) for case in own}
    compilers = {
        case: Worker(partial(prepare_compiled, case), cleanup) for case in cases if arguments.compile
    }
    _note(f"Loading {len(workers)} networks, and compiling {len(compilers)} with torch.compile")
    eagers = {case: prepare_eager(case) for case in cases}
    answers = {case: worker.logits() for case, worker in workers.items()}
    if failed := [str(case) for case, logits in answers.items() if logits is None]:
        sys.exit(f"Ulna failed on {', '.join(failed)}")
    _note(f"Loaded after {time.monotonic() - start:.0f} s")
    compiled = {
        case: worker
        for case, worker in compilers.items()
        if worker.logits(max(0, start + arguments.patience - time.monotonic())) is not None
    }
    int8 = {case: worker.times()["ulna_ms"] for case, worker in workers.items() if case.precision == "int8"}
    for case in cases:
        wanted, eager = eagers[case]
        error = float(np.linalg.norm(answers[case] - wanted) / np.linalg.norm(wanted))
        if not error <= TOLERANCES[case.precision]:
            sys.exit(
                f"{case}: the answers differ by {error:.1e}, and may by {TOLERANCES[case.precision]:.0e}"
            )
        row = {**case._asdict(), **workers[case].times(), **eager()}
        row |= compiled[case].times() if case in compiled else {"compile_ms": None}
        row |= {"int8_ms": int8.get(case._replace(precision="int8")), "error": error}
        _note(f"After {time.monotonic() - start:.0f} s: {row}")
        yield row


def lead(row: dict[str, Any]) -> float:
    """Over PyTorch at its best."""
    return min(filter(None, (row["cudnn_ms"], row["compile_ms"]))) / row["ulna_ms"]


def show(rows: list[dict[str, Any]]) -> None:
    names = "ulna_ms", "cudnn_ms", "compile_ms", "int8_ms", "ulna_numpy_ms"
    print(f"{'':32}{''.join(f'{name:>15}' for name in names)}{'lead':>15}")
    for row in rows:
        times = "".join(f"{'-':>15}" if row[name] is None else f"{row[name]:15.3f}" for name in names)
        print(f"{Case(*map(row.get, Case._fields))!s:32}{times}{lead(row):15.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--json", action="store_true", help="print a list of rows")
    parser.add_argument("--device", help="as `ulna devices` lists them; by default the first GPU")
    models = [*networks.MODELS, *exported.MODELS]
    parser.add_argument("--models", nargs="+", choices=models, default=models)
    parser.add_argument("--level", default="normal", help="of tuning: none, rapid, normal or exhaustive")
    parser.add_argument("--seconds", type=float, default=90, help="that tuning may take")
    parser.add_argument(
        "--tuning", type=Path, help="a tuning file to use and update; by default a temporary one"
    )
    parser.add_argument(
        "--compile", action=argparse.BooleanOptionalAction, default=True, help="time torch.compile"
    )
    parser.add_argument(
        "--patience", type=float, default=240, help="seconds after which torch.compile is left out"
    )
    arguments = parser.parse_args()
    cases = [
        Case(model, *rest)
        for model in arguments.models
        for rest in (
            product(TOLERANCES, (1, 32)) if model in networks.MODELS else product(["float16"], (1, 16))
        )
    ]
    rows = []
    for family in networks.MODELS, exported.MODELS:
        with ExitStack() as cleanup:
            rows += measure([case for case in cases if case.model in family], arguments, cleanup)
    ratios = list(map(lead, rows))
    summary = (
        f"Lead over PyTorch: geometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}"
    )
    if arguments.json:
        print(json.dumps(rows, indent=2))
        _note(summary)
    else:
        show(rows)
        print(summary)


if __name__ == "__main__":
    main()
