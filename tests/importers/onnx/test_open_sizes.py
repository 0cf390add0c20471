"""Operators with open axes give ONNX Runtime's answers at many sizes, from a few variants."""

import numpy as np
import pytest

import ulna
from tests.importers.onnx.building import assert_same, fixed, load, oracle, real, weights, whole, written

LENGTHS = 0, 1, 2, 7, 8, 9, 33, 300


def check(case, feeds, variants, same=assert_same):
    """`variants` is the most that all the stages may have together."""
    with load(case, "cpu") as network:
        for feed in feeds:
            same(network.run(feed), oracle(case.model, feed))
        held = network._main.variants.held()
        assert [variant.fixed for variant in held if variant.fixed] == []
        assert len(held) <= variants, [variant.guards.texts for variant in held]


def exactly(outputs, wanted):
    for got, right in zip(outputs.values(), wanted, strict=True):
        np.testing.assert_array_equal(got, right, strict=True)


def test_totals_and_selections():
    case = written(
        """case (float[3, n] x) => (a, b, c, d, e, f) {
            a = CumSum <reverse = 1> (x, one)
            b = Softmax (x)
            c = ReduceSum (x, last)
            d = Tile (x, twice)
            e = Trilu (x)
            grid = Transpose (x)
            f = Einsum <equation = "ij,jk->ik"> (grid, x)
        }""",
        one=fixed(1),
        last=fixed([1]),
        twice=fixed([2, 2]),
    )
    check(case, [{"x": real(3, n)} for n in LENGTHS], 1)


def test_k_from_the_data():
    case = written("case (float[3, n] x, int64[1] k) => (values, places) { values, places = TopK (x, k) }")
    sizes = (1, 1), (5, 0), (64, 64), (65, 3), (700, 130)
    check(case, [{"x": real(3, n), "k": np.array([k])} for n, k in sizes], 2)


def test_masks_share_one_pause_whatever_their_counts():
    case = written(
        """case (float[2, n] x) => (y) {
            inside = Greater (x, zero)
            outside = Not (inside)
            a = NonZero (inside)
            above = Transpose (a)
            taken = GatherND (x, above)
            doubled = Add (taken, taken)
            b = NonZero (outside)
            below = Transpose (b)
            others = GatherND (x, below)
            negated = Neg (others)
            half = ScatterND (x, below, negated)
            shape = Shape (half)
            again = Expand (inside, shape)
            c = NonZero (again)
            places = Transpose (c)
            y = ScatterND (half, places, doubled)
        }""",
        zero=fixed(0, np.float32),
    )
    ranges = (-1, 1), (1, 2), (-2, -1)
    check(case, [{"x": real(2, n, low=low, high=high)} for n in LENGTHS[1:] for low, high in ranges], 2)


def test_an_empty_axis_takes_no_index():
    case = written("case (float[n, 3] x, int64[m] places) => (y) { y = Gather (x, places) }")
    with load(case, "cpu") as network:
        assert network.run({"x": real(0, 3), "places": whole(0)})["y"].shape == (0, 3)
        with pytest.raises(ulna.InputError, match="out of range"):
            network.run({"x": real(0, 3), "places": whole(2, high=1)})


def test_unique_and_compress():
    case = written(
        """case (int64[n] x, bool[n] keep) => (values, firsts, inverse, counts, kept) {
            values, firsts, inverse, counts = Unique <sorted = 0> (x)
            kept = Compress (x, keep)
        }"""
    )
    check(case, [{"x": whole(n, high=9), "keep": whole(n) > 1} for n in LENGTHS[1:]], 2)


def test_suppression_of_any_number_of_boxes():
    case = written(
        """case (float[1, n, 4] boxes, float[1, 2, n] scores) => (y) {
            y = NonMaxSuppression (boxes, scores, most, iou, least)
        }""",
        most=fixed([20]),
        iou=fixed([0.3], np.float32),
        least=fixed([0.5], np.float32),
    )
    check(case, [{"boxes": real(1, n, 4), "scores": real(1, 2, n)} for n in (*LENGTHS, 64, 65)], 2)


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
def test_pad(mode):
    case = written(
        f'case (float[1, h, w] x) => (y) {{ y = Pad <mode = "{mode}"> (x, pads) }}',
        19,
        pads=fixed([0, 1, 2, 0, 2, 1]),
    )
    check(case, [{"x": real(1, h, w)} for h, w in ((3, 3), (4, 9), (20, 33))], 1)


def test_pools():
    case = written(
        """case (float[1, 3, h, w] x) => (a, b, c, places) {
            a = AveragePool <kernel_shape = [3, 2], strides = [2, 2], pads = [1, 0, 1, 0], ceil_mode = 1> (x)
            b = AveragePool <kernel_shape = [3, 3], strides = [2, 2], auto_pad = "SAME_UPPER"> (x)
            c, places = MaxPool <kernel_shape = [2, 3], strides = [2, 2], pads = [0, 1, 0, 1], ceil_mode = 1> (x)
        }"""
    )
    check(case, [{"x": real(1, 3, h, w)} for h, w in ((3, 3), (4, 9), (7, 8), (20, 33))], 1)


def test_pools_whose_windows_are_larger_than_the_image():
    case = written(
        """case (float[1, 3, n] x) => (a, b, c) {
            a = AveragePool <kernel_shape = [9], strides = [9], pads = [1, 0]> (x)
            b = AveragePool <kernel_shape = [9], strides = [9], pads = [1, 0], count_include_pad = 1> (x)
            c = MaxPool <kernel_shape = [9], strides = [9], pads = [1, 0]> (x)
        }"""
    )
    check(case, [{"x": real(1, 3, n)} for n in range(1, 11)], 2)


def resizing(attributes, given="scales", **constants):
    inputs, size = ("scales", "") if given == "scales" else (", size", ", int64[4] size")
    return written(
        f"case (float[1, 2, h, w] x{size}) => (y) {{ y = Resize <{attributes}> (x, , {inputs}) }}",
        **constants,
    )


@pytest.mark.parametrize(
    ("attributes", "scales", "variants"),
    [
        ('mode = "nearest"', (0.7, 3), 1),
        (
            'mode = "nearest", nearest_mode = "floor", coordinate_transformation_mode = "asymmetric"',
            (1.3, 2),
            2,
        ),
        ('mode = "linear"', (0.6, 2), 1),
        ('mode = "cubic", exclude_outside = 1', (1.5, 2), 1),
    ],
)
def test_resize_by_scales(attributes, scales, variants):
    case = resizing(attributes, scales=fixed([1, 1, *scales], np.float32))
    check(case, [{"x": real(1, 2, h, w)} for h, w in ((5, 1), (10, 9), (30, 8), (50, 33))], variants)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize_from_samples_to_frames(mode):
    """As a ratio of integers, 1/300 in float32 has 2^31 below."""
    case = resizing(f'mode = "{mode}"', scales=fixed([1, 1, 1, 1 / 300], np.float32))
    check(case, [{"x": real(1, 2, 1, samples)} for samples in (300, 900, 1000, 30_000)], 1)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialiasing_to_one_size(mode):
    case = written(
        f'case (float[1, 2, h, w] x) => (y) {{ y = Resize <mode = "{mode}", antialias = 1> (x, , , size) }}',
        size=fixed([1, 2, 6, 9]),
    )
    check(case, [{"x": real(1, 2, h, w)} for h, w in ((5, 4), (6, 9), (18, 10), (100, 33))], 1)


@pytest.mark.parametrize(
    ("mode", "coordinates"),
    [("nearest", "half_pixel"), ("linear", "align_corners"), ("linear", "pytorch_half_pixel")],
)
def test_resize_to_sizes_is_as_exact_as_at_fixed_ones(mode, coordinates):
    case = resizing(f'mode = "{mode}", coordinate_transformation_mode = "{coordinates}"', "sizes")
    with load(case, "cpu") as network, load(case) as reference:
        for h, w, *size in (7, 14, 21, 42), (4, 4, 10, 10), (9, 33, 1, 11), (1, 5, 3, 5), (60, 50, 90, 75):
            feed = {"x": whole(1, 2, h, w, high=256, dtype=np.float32), "size": np.array([1, 2, *size])}
            exactly(network.run(feed), list(reference.run(feed).values()))
        assert [variant.fixed for variant in network._main.variants.held()] == [{}, {}]


@pytest.mark.parametrize(
    ("steps", "factor", "stages"),
    [
        ("scaled = Div (real, factor) rounded = Ceil (scaled)", 3, 1),
        ("scaled = Mul (real, factor) rounded = Floor (scaled)", 0.7, 1),
        ("scaled = Mul (real, factor) rounded = Add (scaled, factor)", 1.5, 1),
        ("scaled = Mul (real, factor) rounded = Ceil (scaled)", 0.3, 2),
        ("scaled = Mul (real, factor) rounded = Floor (scaled)", 1.3, 2),
    ],
)
def test_shapes_fold_through_floats_only_where_that_is_exact(steps, factor, stages):
    case = written(
        f"""case (bool[n] x) => (y) {{
            shape = Shape (x)
            real = Cast <to = 1> (shape)
            {steps}
            size = Cast <to = 7> (rounded)
            y = ConstantOfShape (size)
        }}""",
        factor=fixed(factor, np.float32),
    )
    with load(case, "cpu") as network:
        for n in range(400):
            scaled = (
                np.float32(n) / np.float32(factor) if "Div" in steps else np.float32(n) * np.float32(factor)
            )
            size = np.ceil(scaled) if "Ceil" in steps else scaled + factor * ("Add" in steps)
            assert network.run({"x": np.zeros(n, bool)})["y"].shape == (int(size),)
        assert len(network._main.variants.held()) == stages


def test_ranges_of_floats():
    case = written(
        "case (float start, float limit) => (y) { y = Range (start, limit, step) }",
        step=fixed(0.25, np.float32),
    )
    ends = (0, 0), (1, -3), (0.5, 3), (-7, 40.1)
    check(case, [{"start": np.array(a, np.float32), "limit": np.array(b, np.float32)} for a, b in ends], 2)


def test_recurrences_of_any_batch_and_time():
    case = written(
        """case (float[t, b, 3] x, int32[b] lengths) => (y, hidden) {
            y, hidden = GRU <hidden_size = 5, direction = "reverse"> (x, w, r, , lengths)
        }""",
        w=weights(1, 15, 3),
        r=weights(1, 15, 5),
    )
    sizes = (2, 2), (9, 3), (3, 4), (40, 9)
    check(
        case,
        [{"x": real(t, b, 3), "lengths": whole(b, low=1, high=t + 1, dtype=np.int32)} for t, b in sizes],
        1,
    )


def test_spectrogram_of_any_length():
    case = written(
        "case (float[1, n, 1] x) => (y) { y = STFT (x, step, window) }", step=fixed(3), window=weights(8)
    )
    check(case, [{"x": real(1, n, 1)} for n in (8, 9, 11, 20, 300)], 1)


def test_a_cache_of_any_length():
    case = written(
        """case (float[1, t, 32] q, float[1, t, 16] k, float[1, t, 16] v, float[1, 1, p, 16] keys,
                 float[1, 1, p, 16] values, int32[1] last, int32 total) => (y, new_keys, new_values) {
            y, new_keys, new_values = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 1>
                (q, k, v, keys, values, last, total)
        }"""
    )

    def feed(time, past):
        sizes = {"last": np.array([time + past - 1], np.int32), "total": np.array(time + past, np.int32)}
        cache = {name: real(1, 1, past, 16) for name in ("keys", "values")}
        return {"q": real(1, time, 32), "k": real(1, time, 16), "v": real(1, time, 16), **cache, **sizes}

    check(case, [feed(5, 0), feed(1, 5), feed(1, 6), feed(1, 40)], 2)


def test_an_end_from_the_data_may_stand_for_all_the_way_back():
    case = written(
        "case (float[n] x, int64[1] end) => (y) { y = Slice (x, back, end, first, back) }",
        back=fixed([-1]),
        first=fixed([0]),
    )
    check(case, [{"x": real(5), "end": np.array([end])} for end in (1, 2**31 - 1, 7)], 4, exactly)
