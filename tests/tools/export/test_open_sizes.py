"""Exports whose function takes sizes, or whose shapes depend on data."""

import ctypes
import platform

import numpy as np
import pytest

import ulna
from tests import models
from tests.importers.onnx.building import assert_same, fixed, oracle, real, weights, written
from tests.runtime.test_loops import SCAN
from tests.tools.export import native
from tests.tools.export.test_export import printed_by
from ulna.tools.export import export

OK, BAD_SIZES, CANARY = 0, 4, 0xA5
TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
FOR_EACH = ctypes.CFUNCTYPE(None, ctypes.c_void_p, TASK, ctypes.c_void_p, ctypes.c_int64)


class Library:
    """An exported model in this process. Each run checks that nothing past the arena or an output was written."""

    def __init__(self, case, folder, largest=None, threads=1):
        model, self.shares = case.model.SerializeToString(), set()
        self.case, self.exported = case, export(model, folder, largest=largest, threads=threads)
        self._for_each = FOR_EACH(self._backwards)
        pool = np.int64([ctypes.cast(self._for_each, ctypes.c_void_p).value, 0, threads])
        self._pools = [pool] if threads > 1 else []
        library = native.link(platform.machine(), folder / "net.so", "-shared", self.exported.object)
        self._run, self._arena = ctypes.CDLL(str(library)).net_run, self._room(self.exported.arena_bytes)

    def _backwards(self, context, task, work, count):
        self.shares.add(count)
        for number in reversed(range(count)):
            task(work, number)

    @staticmethod
    def _room(nbytes):
        block = np.zeros(nbytes + 4096 + 64, np.uint8)
        block = block[-block.ctypes.data % 64 :][: nbytes + 4096]
        block[nbytes:] = CANARY
        return block

    def run(self, feed, sizes=None):
        exported = self.exported
        if sizes is None:
            sizes = [feed[name].shape[axis] for name, axis in (x.places[0] for x in exported.sizes)]
        outputs = [self._room(x.nbytes) for x in exported.outputs]
        shapes = [np.zeros(x.rank, np.int64) for x in exported.outputs]
        sides = [feed[x.name] for x in exported.inputs], outputs, shapes
        tables = [np.array(sizes, np.int64), *(np.array([x.ctypes.data for x in side]) for side in sides)]
        status = self._run(*(ctypes.c_void_p(x.ctypes.data) for x in (*tables, self._arena, *self._pools)))
        assert all((x[-4096:] == CANARY).all() for x in (*outputs, self._arena)) and status == self._arena[0]
        found = zip(exported.outputs, outputs, shapes, strict=True)
        return status, {x.name: np.ndarray(shape, x.dtype, block) for x, block, shape in found}

    def check(self, **changes):
        feed = self.case.feed | {name: np.asarray(x) for name, x in changes.items()}
        status, outputs = self.run(feed)
        assert status == OK
        assert_same(outputs, oracle(self.case.model, feed))


PROJECTION = written(
    """projection (float[batch,tokens,8] x, float[batch,?] mask) => (y, first) {
    projected = MatMul(x, matrix)
    column = Unsqueeze(mask, last)
    y = Mul(projected, column)
    first = Slice(x, zero, hundred, one)
}""",
    x=real(1, 1, 8),
    mask=real(1, 1),
    matrix=weights(8, 5),
    last=fixed([-1]),
    zero=fixed([0]),
    one=fixed([1]),
    hundred=fixed([100]),
)


def test_every_size_up_to_the_largest_runs_and_no_other(tmp_path):
    library = Library(PROJECTION, tmp_path, {"tokens": 150, "mask": (3, 150)})
    assert [x.name for x in library.exported.sizes] == ["batch", "tokens", "mask[1]"]
    assert [x.shape for x in library.exported.outputs] == [(3, 150, 5), (3, 100, 8)]
    for sizes in ([1, 151, 151], [4, 2, 2], [1, -1, -1], [2, 5, 6], [2**62] * 3):
        assert library.run(PROJECTION.feed, sizes)[0] == BAD_SIZES
    for batch in (1, 2, 3):
        for tokens in (0, 1, 2, 17, 99, 100, 101, 150):
            library.check(x=real(batch, tokens, 8), mask=real(batch, tokens))
    library.check(x=real(3, 7, 8), mask=real(3, 1))


def test_a_size_that_follows_from_others_is_found(tmp_path):
    text = """joined (float[past] old, float[new] x, float[total] mask) => (y) {
        all = Concat<axis = 0>(old, x)
        pair = Unsqueeze(all, zero)
        other = Unsqueeze(mask, zero)
        y = Concat<axis = 0>(pair, other)
    }"""
    case = written(text, old=real(1), x=real(1), mask=real(2), zero=fixed([0]))
    library = Library(case, tmp_path, {"past": 300, "new": 200, "total": 300})
    for past, new in ((0, 200), (299, 1), (123, 177)):
        library.check(old=real(past), x=real(new), mask=real(past + new))


def test_counts_and_branches_that_depend_on_data(tmp_path):
    text = """found (float[n] x, bool twice) => (y) {
        positive = Relu(x)
        at = NonZero(positive)
        y = If(twice) <then_branch = a () => (p) { p = Concat<axis = 1>(at, at) },
                       else_branch = b () => (q) { q = Neg(at) }>
    }"""
    library = Library(written(text, x=real(1), twice=True), tmp_path, {"n": 200})
    for x in (real(200), abs(real(200)), -abs(real(5)), real(1)):
        for twice in (True, False):
            library.check(x=x, twice=twice)


def test_a_loop_over_rows_that_depend_on_data_is_shared_among_threads(tmp_path):
    text = """kept (float[n,128] x, float[n] keep, int64 trips) => (y) {
        positive = Relu(keep)
        at = NonZero(positive)
        found = Squeeze(at, zero)
        rows = Gather(x, found)
        y = Loop(trips, yes, rows) <body = b (int64 i, bool go, v) => (on, w) {
            on = Identity(go)
            w = MatMul(v, matrix)
        }>
    }"""
    constants = {"zero": fixed([0]), "yes": fixed(True), "matrix": weights(128, 128, low=-0.1, high=0.1)}
    case = written(text, x=real(1, 128), keep=real(1), trips=2, **constants)
    library = Library(case, tmp_path, {"n": 300}, threads=3)
    for keep in (abs(real(1)), real(133), abs(real(300))):
        library.check(x=real(len(keep), 128), keep=keep)
    assert max(library.shares) == 3


def test_a_scan_takes_any_length(tmp_path):
    library = Library(SCAN, tmp_path, {"batch": 4, "steps": 100})
    for steps, batch in ((1, 1), (100, 4), (37, 2)):
        library.check(start=real(batch, 3), x=real(steps, batch, 3))


def decoding(most):
    text = """decoding (float[n] x, float stop) => (y, rows) {
        y, rows = Loop(most, yes, x) <body = b (int64 i, bool go, v) => (on, w, top) {
            last = ReduceMax(v)
            next = Add(last, one)
            w = Concat<axis = 0>(v, next)
            top = Squeeze(next)
            on = Less(top, stop)
        }>
    }"""
    return written(
        text, x=real(1), stop=np.float32(0), most=fixed(most), yes=fixed(True), one=fixed(1, np.float32)
    )


def test_a_growing_loop_needs_a_largest_trip_count(tmp_path):
    library = Library(decoding(448), tmp_path, {"x": 20})
    assert [x.shape for x in library.exported.outputs] == [(468,), (448,)]
    for length, stop in ((1, -9), (3, 2.5), (7, 220), (20, 1e9)):
        library.check(x=real(length), stop=np.float32(stop))
    with pytest.raises(ulna.UnsupportedError, match="largest trip count"):
        export(decoding(2**63 - 1).model.SerializeToString(), tmp_path)


def test_the_command_and_the_header(command, tmp_path):
    model = models.write_onnx(tmp_path / "m.onnx", "(float[n, 2] x) => (float[n, 2] y) { y = Relu(x) }")
    assert not command("export", model, "--output", tmp_path, "--largest", "n=9").err
    source = """
        #include "net.h"
        static _Alignas(64) char arena[NET_ARENA_BYTES];
        int main(void) {
            float x[] = {1, -2, 3, -4}, y[NET_OUTPUT_0_ELEMENTS];
            int64_t sizes[NET_SIZES] = {2}, shape[NET_OUTPUT_0_RANK];
            int status = net_run(sizes, (const void *[]){x}, (void *[]){y}, (int64_t *[]){shape}, arena);
            printf("%s %d %d %g %g ", NET_SIZE_0_NAME, status, (int)shape[0], y[2], y[3]);
            sizes[0] = NET_SIZE_0_LARGEST + 1;
            printf("%d", net_run(sizes, (const void *[]){x}, (void *[]){y}, 0, arena) == NET_BAD_SIZES);
        }
    """
    assert printed_by(tmp_path, source, tmp_path / "net.o") == b"n 0 2 3 0 1"
    for flags, message in (
        (["m=3"], "those are ['n', 'x']"),
        (["n"], "like tokens=512"),
        (["n=0"], "from 1 to"),
        (["x=9,3"], "but the input is"),
        (["x=9"], "2 whole numbers"),
        (["n=3", "x=9,2"], "both 3 and 9"),
    ):
        given = (part for flag in flags for part in ("--largest", flag))
        assert message in command("export", model, "--output", tmp_path, *given, status=1).err
