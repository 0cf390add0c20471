"""Loops that run in native code, and those whose shapes change from trip to trip."""

import logging
import signal

import numpy as np
import pytest

import ulna
from tests.importers.onnx.building import assert_same, fixed, load, oracle, real, weights, written
from tests.importers.tflite import subgraphs
from tests.importers.tflite.builder import constant, litert, out, x
from tests.importers.tflite.builder import fixed as number
from ulna.runtime.repeating import Loops

YES, ONE, ZERO, FLOAT = fixed(True), fixed([1]), fixed([0]), np.float32
ENDLESS = fixed(2**63 - 1)

DECODER = written(
    """decoder (float[1,8] x, float[2,past,4] first, int64 trips) => (y, cache, rows) {
    y, cache, rows = Loop(trips, yes, x, first) <body = b (int64 i, bool go, v, old) => (on, w, new, row) {
        on = Identity(go)
        projected = MatMul(v, matrix)
        key = Reshape(projected, heads)
        new = Concat<axis = 1>(old, key)
        turned = Transpose<perm = [0, 2, 1]>(new)
        scores = MatMul(key, turned)
        shares = Softmax(scores)
        mixed = MatMul(shares, new)
        flat = Reshape(mixed, line)
        w = Sin(flat)
        row = ReduceMax<keepdims = 0>(w)
    }>
}""",
    x=real(1, 8),
    first=real(2, 0, 4),
    trips=1,
    yes=YES,
    matrix=weights(8, 8, low=-0.3, high=0.3),
    heads=fixed([2, 1, 4]),
    line=fixed([1, 8]),
)
PREFIXES = written(
    """prefixes (float[40] x, int64 trips) => (y) {
    y = Loop(trips, yes) <body = b (int64 i, bool go) => (on, total) {
        on = Identity(go)
        end = Unsqueeze(i, zero)
        start = Slice(x, zero, end)
        total = ReduceSum<keepdims = 0>(start)
    }>
}""",
    x=real(40),
    trips=1,
    yes=YES,
    zero=ZERO,
)
LISTED = written(
    """listed (float[2] x, int64 trips) => (y, z) {
    none = SequenceEmpty()
    last, all, each = Loop(trips, yes, x, none, none) <body = b (
        int64 i, bool go, v, seq(float[2]) s, seq(float[2]) p
    ) => (on, w, seq(float[2]) t, seq(float[2]) q) {
        on = Identity(go)
        w = Cos(v)
        t = SequenceInsert(s, w)
        q = SequenceInsert(p, v)
    }>
    y = ConcatFromSequence<axis = -1, new_axis = 1>(all)
    z = ConcatFromSequence<axis = 0>(each)
}""",
    x=real(2),
    trips=1,
    yes=YES,
)
NESTED = written(
    """nested (float[1] x, int64 trips) => (y) {
    y = Loop(trips, yes, x) <body = outer (int64 i, bool go, v) => (on, w) {
        on = Identity(go)
        twice = Mod(i, three)
        w = Loop(twice, yes, v) <body = inner (int64 j, bool still, p) => (more, q) {
            more = Identity(still)
            step = Cast<to = 1>(j)
            item = Add(x, step)
            q = Concat<axis = 0>(p, item)
        }>
    }>
}""",
    x=real(1),
    trips=1,
    yes=YES,
    three=fixed(3),
)
COUNTING_WITHIN = written(
    """counting_within (float[1] x, int64 trips) => (y) {
    y = Loop(trips, yes, x) <body = outer (int64 i, bool go, v) => (on, w) {
        on = Identity(go)
        item = Loop(i, yes, x) <body = inner (int64 j, bool still, p) => (more, q) {
            more = Identity(still)
            q = Cos(p)
        }>
        w = Concat<axis = 0>(v, item)
    }>
}""",
    x=real(1),
    trips=1,
    yes=YES,
)
FILTERED = written(
    """filtered (float[5] x, int64 trips) => (y) {
    y = Loop(trips, yes, x) <body = b (int64 i, bool go, v) => (on, w) {
        on = Identity(go)
        step = Cast<to = 1>(i)
        moved = Add(x, step)
        wave = Sin(moved)
        high = Greater(wave, half)
        kept = Compress(wave, high)
        w = Concat<axis = 0>(v, kept)
    }>
}""",
    x=real(5),
    trips=1,
    yes=YES,
    half=fixed(0.5, FLOAT),
)
BRANCHING = written(
    """branching (float[3] x, int64 trips) => (y) {
    y = Loop(trips, yes, x) <body = b (int64 i, bool go, v) => (on, w) {
        on = Identity(go)
        phase = Mod(i, three)
        drops = Equal(phase, two)
        w = If(drops) <
            then_branch = shorter () => (p) { p = Slice(v, one, last) },
            else_branch = longer () => (q) {
                wave = Sin(v)
                back = Sub(phase, three)
                start = Unsqueeze(back, zero)
                end = Slice(wave, start, last)
                q = Concat<axis = 0>(v, end)
            }
        >
    }>
}""",
    x=real(3),
    trips=1,
    yes=YES,
    zero=ZERO,
    one=ONE,
    two=fixed(2),
    three=fixed(3),
    last=fixed([2**63 - 1]),
)
REPEATED = written(
    """repeated (float[2,length] x, int64[length] counts) => (y, last) {
    length = Shape(counts)
    ones = ConstantOfShape<value = int64[1] {1}>(length)
    each = SplitToSequence(counts, ones)
    columns = SplitToSequence<axis = -1>(x, ones)
    trips = SequenceLength(columns)
    none = SequenceEmpty()
    all = Loop(trips, yes, none) <body = b (int64 i, bool go, seq(float[2,?]) s) => (on, seq(float[2,?]) t) {
        on = Identity(go)
        count = SequenceAt(each, i)
        column = SequenceAt(columns, i)
        shape = Concat<axis = 0>(one, count)
        copies = Expand(column, shape)
        t = SequenceInsert(s, copies)
    }>
    y = ConcatFromSequence<axis = 1>(all)
    plain = SplitToSequence<axis = 1, keepdims = 0>(x)
    last = SequenceAt(plain, end)
}""",
    x=real(2, 3),
    counts=np.array([2, 0, 3]),
    yes=YES,
    one=ONE,
    end=fixed(-1),
)
SCAN = written(
    """scan (float[batch,3] start, float[steps,batch,3] x) => (y, rows) {
    shape = Shape(start)
    y, rows = Scan(start, x) <num_scan_inputs = 1, body = b (s, r) => (t, u) {
        m = Add(s, r)
        flat = Flatten<axis = 0>(m)
        same = Reshape(flat, shape)
        t = Tanh(same)
        u = Mul(t, start)
    }>
}""",
    start=real(2, 3),
    x=real(4, 2, 3),
)


def compiles(caplog):
    return sum(record.getMessage().startswith("compiled") for record in caplog.records)


@pytest.fixture
def turns(monkeypatch):
    """Has an entry for each time that Python starts a repeated stage."""
    taken, take = [], Loops.take
    monkeypatch.setattr(Loops, "take", lambda *args: taken.append(None) or take(*args))
    return taken


def check(network, case, **changes):
    feed = case.feed | {name: np.asarray(x) for name, x in changes.items()}
    assert_same(network.run(feed), oracle(case.model, feed))


@pytest.mark.parametrize(
    "case", [DECODER, PREFIXES, LISTED, COUNTING_WITHIN, NESTED, FILTERED, BRANCHING], ids=str
)
def test_more_trips_compile_nothing_more(case, caplog, turns):
    caplog.set_level(logging.INFO, "ulna")
    with load(case, "cpu") as network:
        for trips in (1, 2, 50):
            check(network, case, trips=trips)
        before = compiles(caplog)
        turns.clear()
        check(network, case, trips=700)
        assert compiles(caplog) == before <= 10
        assert len(turns) < 25


@pytest.mark.parametrize("case", [DECODER, PREFIXES, LISTED, NESTED, FILTERED, BRANCHING], ids=str)
def test_the_reference_takes_them_trip_by_trip(case, monkeypatch):
    monkeypatch.setattr(ulna.limits, "stages", 8)
    with load(case) as network:
        check(network, case, trips=12)


@pytest.mark.parametrize("case", [NESTED, FILTERED, BRANCHING], ids=str)
def test_native_trips_report_the_placement_that_the_first_run_did(case):
    with load(case, "cpu") as network:
        check(network, case, trips=40)
        first = network.placement
        check(network, case, trips=40)
        assert network.placement == first


@pytest.mark.parametrize("case", [NESTED, FILTERED], ids=str)
def test_trips_of_several_stages_keep_to_the_limits(case, monkeypatch):
    with load(case, "cpu") as network:
        check(network, case, trips=300)
        for limit, value, message in ("loop_trips", 200, "trips"), ("tensor_bytes", 600, "ask for too much"):
            with monkeypatch.context() as patch, pytest.raises(ulna.Error, match=message):
                patch.setattr(ulna.limits, limit, value)
                network.run(case.feed | {"trips": np.array(300)})
        check(network, case, trips=300)


def test_routes_outlast_neither_a_variant_nor_the_arena():
    pool, model = ulna.MemoryPool(), FILTERED.model.SerializeToString()
    with ulna.load(model, backends=["cpu"], pool=pool) as network, network.clone() as twin:
        check(network, FILTERED, trips=30)
        pool.release()
        check(network, FILTERED, trips=60)
        variants = network._main.variants
        variants._evict(next(x for x in variants.held() if x.trip))
        check(network, FILTERED, trips=90)
        network.close()
        check(twin, FILTERED, trips=90)


def test_columns_are_repeated_at_any_length_as_pytorch_spells_it(caplog):
    caplog.set_level(logging.INFO, "ulna")
    with load(REPEATED, "cpu") as network:
        counts = []
        for length in (3, 1, 9, 250):
            check(network, REPEATED, x=real(2, length), counts=(np.arange(length) + 2) % 4)
            counts.append(compiles(caplog))
        assert counts[-1] == counts[-2] <= 12


def test_a_cache_starts_at_any_length_and_there_may_be_no_trip():
    with load(DECODER, "cpu") as network:
        check(network, DECODER, first=real(2, 9, 4), trips=5)
        results = network.run(DECODER.feed | {"first": real(2, 3, 4), "trips": np.array(0)})
        assert [y.shape for y in results.values()] == [(1, 8), (2, 3, 4), (0,)]
        profile = network.profile(DECODER.feed | {"trips": np.array(7)})
        assert sum("Sin" in str(row.layers) + row.kind for row in profile) == 7


def test_a_scan_over_an_open_length_is_one_stage():
    with load(SCAN, "cpu") as network:
        for steps in (1, 2, 300):
            check(network, SCAN, x=real(steps, 2, 3))
        assert network.run({"start": real(2, 3), "x": real(0, 2, 3)})["rows"].shape == (0, 2, 3)
        assert all(not variant.deciders and not variant.fixed for variant in network._main.variants.held())


def test_a_trip_that_the_model_does_not_take_is_an_input_error(monkeypatch):
    case = written(
        """limited (float[1] x, int64 trips) => (y) {
        y = Loop(trips, yes, x) <body = b (int64 i, bool go, v) => (on, w) {
            on = Identity(go)
            length = Shape(v)
            places = Slice(table, zero, length)
            placed = Add(v, places)
            w = Concat<axis = 0>(placed, x)
        }>
    }""",
        x=real(1),
        trips=20,
        yes=YES,
        zero=ZERO,
        table=weights(20),
    )
    with load(case, "cpu") as network:
        with pytest.raises(ulna.InputError, match=r"\[21\].*\[20\]"):
            network.run(case.feed | {"trips": np.array(30)})
        check(network, case)
        monkeypatch.setattr(ulna.limits, "tensor_bytes", 60)
        with pytest.raises(ulna.InputError, match="ask for too much"):
            network.run(case.feed)


def rows_until(text):
    return written(
        f"""until (int64 stop) => (last, y) {{
        last, y = Loop(most, yes, stop) <body = b (int64 i, bool go, v) => (on, w, row) {{
            on = Less(i, stop)
            w = Identity(v)
            {text}
        }}>
    }}""",
        stop=300,
        most=ENDLESS,
        yes=YES,
        table=weights(400),
    )


def test_each_repeated_trip_draws_anew():
    with load(
        case := rows_until("row = RandomUniform<shape = [2], dtype = 11, seed = 1.0>()"), "cpu"
    ) as network:
        assert np.unique([network.run(case.feed)["y"] for _ in range(2)]).size == 2 * 301 * 2


WAITING = """value = Gather(table, i)
            high = Greater(table, value)
            above = Compress(table, high)
            row = ReduceSum<keepdims = 0>(above)"""


@pytest.mark.parametrize("trip", ["row = Gather(table, i)", WAITING], ids=["one stage", "two stages"])
def test_a_bad_index_ends_a_loop(trip):
    with load(case := rows_until(trip), "cpu") as network:
        with pytest.raises(ulna.InputError, match="index is out of range"):
            network.run({"stop": np.array(10**15)})
        check(network, case)


def spinning(rows):
    return written(
        f"""spinning (float[2] x, int64 trips) => (y{", rows" * rows}) {{
        y{", rows" * rows} = Loop(trips, yes, x) <body = b (int64 i, bool go, v) => (on, w{", row" * rows}) {{
            on = Identity(go)
            w = Cos(v)
            row = Less(i, trips)
        }}>
    }}""",
        x=real(2),
        trips=600,
        yes=YES,
    )


@pytest.mark.parametrize("rows", [False, True])
def test_a_signal_stops_a_long_loop(rows, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(ulna.limits, "loop_trips", 10**30)
    monkeypatch.setattr(ulna.limits, "work", 10**30)
    with load(case := spinning(rows), "cpu") as network:
        network.run(case.feed)
        usual = signal.signal(signal.SIGVTALRM, interrupt)
        try:
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
                network.run(case.feed | {"trips": np.array(2**62)})
        finally:
            signal.signal(signal.SIGVTALRM, usual)
        np.testing.assert_allclose(network.run(case.feed)["y"], 0.7390851, rtol=1e-6)


def test_a_long_loop_is_profiled_whole():
    with load(case := spinning(False), "cpu") as network:
        assert sum("Cos" in str(row.layers) + row.kind for row in network.profile(case.feed)) == 600


@pytest.mark.parametrize("rows", [False, True])
def test_stored_code_has_the_loop(rows, tmp_path, monkeypatch):
    with load(case := spinning(rows), "cpu") as network:
        network.save(tmp_path / "m.ulna", code=True)
        wanted = network.run(case.feed)
    monkeypatch.setattr("ulna.optimizer.make_plan", None)
    with ulna.load(tmp_path / "m.ulna", backends=["cpu"], threads=1, trust_code=True, cache=False) as network:
        assert_same(network.run(case.feed), list(wanted.values()))


def appending(model):
    """It also adds to a variable, and takes as many of a table's values as it has made trips."""

    def step(body, counter, following, tokens):
        length = body.add("RESHAPE", [following, number([1])], [subgraphs.INDEX])
        some = body.add("SLICE", [constant(300), number([0]), length])
        mean = body.add("MEAN", [some, number(0)], None, "Reducer", keepDims=True)
        item = body.add("SIN", [subgraphs.accumulate(body, mean)])
        return [body.add("CONCATENATION", [tokens, item], [out("float32")], "Concatenation")]

    subgraphs.initialize(model, held=constant(1))
    model.main.gives(subgraphs.loop(model, [x(1)], 250, step)(x(type="int32", low=0, high=3), x(1))[1])


def growing(model):
    def step(body, counter, following, tokens):
        top = body.add("REDUCE_MAX", [tokens, number(1)], None, "Reducer", keepDims=True)
        return [body.add("CONCATENATION", [tokens, body.add("COS", [top])], None, "Concatenation", axis=1)]

    model.main.gives(subgraphs.loop(model, [x(2, 1)], 250, step)(number(0), x(2, 1))[1])


def swinging(model):
    """Its second counter is 0 and -1 by turns, so it is a size in only half of the trips."""

    def step(body, counter, following, swing, tokens):
        index = [subgraphs.INDEX]
        change = body.add("SUB", [number(-1), body.add("MUL", [swing, number(2)], index)], index)
        length = body.add("ADD", [swing, number([2])], index)
        item = body.add("SLICE", [constant(2), number([0]), length])
        longer = body.add("CONCATENATION", [tokens, item], [out("float32")], "Concatenation")
        return [body.add("ADD", [swing, change], index), longer]

    repeat = subgraphs.loop(model, [subgraphs.COUNTER, x(1)], 250, step)
    model.main.gives(repeat(x(type="int32", low=0, high=3), number(0), x(1))[2])


@pytest.mark.parametrize("build", [appending, growing, swinging])
def test_tflite_loops_grow_too(build, caplog):
    caplog.set_level(logging.INFO, "ulna")
    model = subgraphs.built(build)
    feeds = model.feeds(2)
    with ulna.load(bytes(model), backends=["cpu"]) as network:
        for feed, wanted in zip(
            feeds, litert(bytes(model), feeds, "BUILTIN_WITHOUT_DEFAULT_DELEGATES"), strict=True
        ):
            for name, y in network.run(feed).items():
                np.testing.assert_allclose(y, wanted[name], atol=1e-4)
    assert compiles(caplog) <= 8
