"""The ways in which a program grows. Each takes the program and a table, and adds lines that read it."""

import numpy as np

from tests.programs.program import ENDLESS, MOST_DEPTH, Program, Table, move

MOST_TRIPS = 6


def height(p, x):
    return p.line("Gather", p.line("Shape", x.name), p.constant(0))


def total(p, x):
    return p.line("ReduceSum<keepdims = 0>", x.name)


def a_count(p):
    """A small whole number: a constant, an input, a trip's index, a size or one from the data."""
    match p.between(0, 4):
        case 0:
            return p.constant(p.between(0, MOST_TRIPS))
        case 1:
            return p.line("Min", height(p, p.table()), p.constant(MOST_TRIPS))
        case 2:
            return p.line("Cast<to = 7>", p.line("Abs", p.reduced(total(p, p.table()))))
    return p.pick(*p.counts)


def a_condition(p):
    match p.between(0, 4):
        case 0:
            return "flag"
        case 1:
            return p.line(p.pick("Less", "Greater"), height(p, p.table()), p.constant(p.between(1, 9)))
        case 2:
            return p.line(p.pick("Less", "Greater", "Equal"), a_count(p), a_count(p))
    return p.line("Less", p.reduced(total(p, p.table())), p.constant(p.between(0, 4), np.float32))


def vector(p, name):
    return p.line("Unsqueeze", name, p.constant([0]))


def sliced(p, x, start, stop, step=1):
    return p.add(p.line("Slice", x.name, start, stop, p.constant([0]), p.constant([step])))


@move(4)
def arithmetic(p, x):
    alike = [y.name for y in p.tables if y.rows in (x.rows, 1)]
    other = p.pick(*alike) if p.between(0, 3) else p.line("Cast<to = 1>", a_count(p))
    return p.add(p.reduced(p.line(p.pick("Add", "Add", "Sub", "Mul", "Max"), x.name, other)), x.rows)


@move(2)
def product(p, x):
    return p.add(p.reduced(p.line("MatMul", x.name, p.constant(p.whole(p.columns), np.float32))), x.rows)


@move(1)
def attention(p, x):
    keys = p.table().name
    scores = p.reduced(p.line("MatMul", x.name, p.line("Transpose", keys)))
    return p.add(p.reduced(p.line("MatMul", scores, keys)), x.rows)


@move(2)
def summary(p, x):
    return p.add(p.reduced(p.line("ReduceSum", x.name, p.constant([0]))), 1)


@move(1)
def positions(p, x):
    numbers = p.line("Range", p.constant(0), height(p, x), p.constant(1))
    column = p.line("Cast<to = 1>", p.line("Unsqueeze", numbers, p.constant([1])))
    return p.add(p.reduced(p.line("Add", x.name, column)), x.rows)


@move(2)
def part(p, x):
    first, last = p.constant([0]), p.constant([ENDLESS])
    match p.between(0, 4):
        case 0:
            return sliced(p, x, p.constant([p.pick(1, -1, -3)]), last)
        case 1:
            return sliced(p, x, first, p.constant([p.pick(-1, 2, 5)]))
        case 2:
            return sliced(p, x, first, last, 2)
        case 3:
            return sliced(p, x, p.constant([-1]), p.constant([-ENDLESS]), -1)
    return sliced(p, x, first, vector(p, a_count(p)))


@move(4)
def append(p, x):
    """Within a loop it adds only a few rows, or they could double in each trip."""
    y = p.table()
    if p.depth and y.rows != 1:
        y = summary(p, y) if p.between(0, 2) else sliced(p, y, p.constant([-2]), p.constant([ENDLESS]))
    return p.add(p.line("Concat<axis = 0>", *p.pick((x.name, y.name), (x.name, y.name), (y.name, x.name))))


@move(1)
def choose_rows(p, x):
    sums = p.line("ReduceSum<keepdims = 0>", x.name, p.constant([1]))
    kept = p.line("Greater", sums, p.constant(p.between(-3, 1), np.float32))
    match p.between(0, 2):
        case 0:
            return p.add(p.line("Compress<axis = 0>", x.name, kept))
        case 1:
            rows = p.line("Squeeze", p.line("NonZero", kept), p.constant([0]))
        case 2:
            rows = p.lines_of(2, "TopK", sums, vector(p, p.line("Min", height(p, x), a_count(p))))[1]
    return p.add(p.line("Gather", x.name, rows))


def successor(p, x):
    """What a subgraph gives for a table that it was given."""
    return p.pick(append, append, arithmetic, product, part, lambda *_: p.table(), lambda *_: x)(p, x)


@move(3)
def branch(p, x):
    if p.depth == MOST_DEPTH:
        return
    condition, given, graphs, results = a_condition(p), [x, p.table()][: p.between(1, 2)], [], []
    for _ in range(2):
        with p.within():
            p.grow(p.between(0, 2))
            results.append([successor(p, y) for y in given])
            graphs.append(p.graph([], [(p.type, y.name) for y in results[-1]]))
    names = p.lines_of(len(given), "If<then_branch = {}, else_branch = {}>".format(*graphs), condition)
    for name, a, b in zip(names, *results, strict=True):
        p.add(name, a.rows if a.rows == b.rows else None)


def a_row(p):
    return f"float[{p.columns}]", p.line("Squeeze", summary(p, p.table()).name, p.constant([0]))


@move(5)
def loop(p, x):
    if p.depth == MOST_DEPTH:
        return
    given, is_counted = [x, p.table()][: p.between(1, 2)], p.between(0, 3)
    trips = a_count(p) if is_counted else p.pick("", p.constant(ENDLESS))
    going = p.constant(True, bool) if p.between(0, 3) else a_condition(p)
    index, goes, carried = p.name(), p.name(), [Table(name := p.name(), name) for _ in given]
    with p.within(carried, [index]):
        p.grow(p.between(0, 2))
        following = [(p.type, successor(p, y).name) for y in carried]
        rows = [a_row(p) for _ in range(p.pick(0, 0, 1))]
        again = p.pick(goes, a_condition(p))
        if not is_counted:
            again = p.line("And", again, p.line("Less", index, p.constant(p.between(0, MOST_TRIPS))))
        inputs = [("int64", index), ("bool", goes), *((p.type, y.name) for y in carried)]
        body = p.graph(inputs, [("bool", again), *following, *rows])
    operands = trips, going, *(y.name for y in given)
    for name in p.lines_of(len(given) + len(rows), f"Loop<body = {body}>", *operands):
        p.add(name)


@move(1)
def scan(p, x):
    if p.depth > 1:
        return
    start, state, row = summary(p, p.table()), Table(p.name(), 1), p.name()
    source = sliced(p, x, p.constant([0]), p.constant([MOST_TRIPS])) if p.depth else x
    with p.within([state]):
        p.add(vector(p, row), 1)
        p.grow(p.between(1, 2))
        one = f"float[1,{p.columns}]"
        outputs = [(one, arithmetic(p, summary(p, p.table())).name), a_row(p)]
        body = p.graph([(one, state.name), (f"float[{p.columns}]", row)], outputs)
    operator = f"Scan<num_scan_inputs = 1, scan_input_directions = [{p.between(0, 1)}], body = {body}>"
    last, rows = p.lines_of(2, operator, start.name, source.name)
    p.add(last, 1)
    p.add(rows, source.rows)


@move(1)
def collect(p, x):
    """A loop that appends to a sequence, as PyTorch exports one that appends to a list."""
    if p.depth == MOST_DEPTH:
        return
    trips, index, goes, parts = a_count(p), p.name(), p.name(), p.name()
    first, type = p.line("SequenceConstruct", x.name), f"seq({p.type})"
    with p.within((), [index]):
        p.grow(p.between(1, 2))
        new = p.pick(summary, lambda _, y: sliced(p, y, p.constant([0]), p.constant([2])))(p, p.table())
        outputs = [("bool", goes), (type, p.line("SequenceInsert", parts, new.name))]
        body = p.graph([("int64", index), ("bool", goes), (type, parts)], outputs)
    whole = p.line(f"Loop<body = {body}>", trips, p.constant(True, bool), first)
    p.add(p.line("ConcatFromSequence<axis = 0>", whole))


def drawn(seed):
    """A program of these moves."""
    return Program(seed)
