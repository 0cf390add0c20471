"""Small ONNX models in which open sizes pass through arithmetic, windows, products and data, in the text form."""

_WEIGHTS = ", ".join(str(number % 5 - 2) for number in range(36))

OPEN_ONNX = [
    """(float[batch, n, 6] x) => (float[batch, n, 6] y)
    <int64[2] heads = {2, 3}, int64[1] zero = {0}, int64[1] two = {2}> {
        shape = Shape(x) leading = Slice(shape, zero, two) split = Concat<axis=0>(leading, heads)
        r = Reshape(x, split) q = Transpose<perm=[0, 2, 1, 3]>(r) k = Transpose<perm=[0, 2, 3, 1]>(r)
        scores = MatMul(q, k) weights = Softmax<axis=-1>(scores) mixed = MatMul(weights, q)
        t = Transpose<perm=[0, 2, 1, 3]>(mixed) y = Reshape(t, shape) }""",
    f"""(float[batch, 2, height, width] x) => (float[batch, 2, h, w] y)
    <float[2, 2, 3, 3] w = {{{_WEIGHTS}}}, float[4] scales = {{1, 1, 2, 2}}> {{
        c = Conv<strides=[2, 2], pads=[1, 1, 1, 1]>(x, w) p = AveragePool<kernel_shape=[2, 2], pads=[0, 0, 1, 1]>(c)
        up = ConvTranspose<strides=[2, 1]>(p, w) y = Resize<mode="linear">(up, "", scales) }}""",
    f"""(int64[batch, n] ids) => (float[batch, n, 6] y)
    <float[6, 6] table = {{{_WEIGHTS}}}, int64 zero = {{0}}, int64 one = {{1}}, int64[1] last = {{1}}> {{
        shape = Shape(ids) length = Gather(shape, one) places = Range(zero, length, one)
        real = Cast<to=1>(places) column = Unsqueeze(real, last) rows = Gather(table, ids)
        sum = Add(rows, column) y = MatMul(sum, table) }}""",
    """(float[1, past] old, float[1, n] new) => (float[1, m] y)
    <int64[4] pads = {0, 2, 0, 1}, int64[1] start = {-9}, int64[1] end = {1000}, int64[1] axis = {1},
    int64[2] repeats = {1, 3}> {
        all = Concat<axis=1>(old, new) padded = Pad<mode="reflect">(all, pads)
        window = Slice(padded, start, end, axis) y = Tile(window, repeats) }""",
    """(float[batch, n] x) => (float[m] y, int64[m] order) <int64[1] flat = {-1}, int64[1] two = {2}> {
        line = Reshape(x, flat) at = NonZero(line) rows = Reshape(at, flat) found = Gather(line, rows)
        count = Shape(found) half = Div(count, two) y, order = TopK(found, half) }""",
    """(float[batch, n] x, int64[2] sizes) => (float[a, b] y) <int64[1] axes = {1}> {
        ones = ConstantOfShape<value=float[1] {1}>(sizes) total = ReduceSum<keepdims=0>(x)
        spread = Expand(total, sizes) sum = Add(ones, spread) y = CumSum(sum, axes) }""",
]
