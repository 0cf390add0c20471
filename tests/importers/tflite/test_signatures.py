"""Signatures, the variables that they share, and random operators with no seed."""

import copy

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import ulna
from tests.importers.tflite.builder import Model, fed, fixed, out, x

EVERY_BACKEND = ["reference", "cpu", "opencl"]
OPEN = {"stored": {"shapeSignature": [-1]}}


def handle(subgraph):
    return subgraph.add("VAR_HANDLE", [], [out("resource")], "VarHandle", container="", sharedName="total")


def read(subgraph):
    return subgraph.add("READ_VARIABLE", [handle(subgraph)])


def assign(subgraph, value):
    subgraph.add("ASSIGN_VARIABLE", [handle(subgraph), value], [])


def sign(subgraph, key, inputs, outputs):
    subgraph.gives(*outputs.values())
    sides = ([schema.TensorMapT(*pair) for pair in side.items()] for side in (inputs, outputs))
    subgraph.model.table.signatureDefs.append(schema.SignatureDefT(*sides, key, subgraph.index))


def counter(first=lambda start: fixed([1, 2], "float32")):
    """`add` gives the variable as it was and as it is, `scale` multiplies it, and `peek` takes no input."""
    model = Model()
    add, scale, peek, start = model.main, model.subgraph(), model.subgraph(), model.subgraph()
    assign(start, first(start))
    for subgraph in add, scale, peek:
        subgraph.add("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=start.index)
    step, before = add.tensor(x(2)), read(add)
    assign(add, after := add.add("ADD", [before, step]))
    sign(add, "add", {"step": step}, {"after": after, "before": before})
    factor = scale.tensor(x(1, **OPEN))
    assign(scale, product := scale.add("MUL", [read(scale), factor]))
    sign(scale, "scale", {"factor": factor}, {"product": product})
    sign(peek, "peek", {}, {"total": read(peek)})
    return bytes(model)


@pytest.mark.parametrize("backend", EVERY_BACKEND)
def test_signatures_share_variables_as_in_litert(backend):
    model, kernels = counter(), OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    theirs = Interpreter(model_content=model, experimental_op_resolver_type=kernels)
    calls = [("peek", {}), ("add", {"step": np.float32([3, 4])}), ("scale", {"factor": np.float32([2])})]
    with ulna.load(model, backends=[backend]) as network:
        for name, feed in [*calls * 3, ("scale", {"factor": np.float32([5, 7])}), *calls]:
            np.testing.assert_equal(
                network.run(feed, signature=name), theirs.get_signature_runner(name)(**feed)
            )


def test_signatures_are_listed_and_named_after_a_warm_start(tmp_path, empty_cache):
    (path := tmp_path / "counter.tflite").write_bytes(counter())
    for _ in range(2):
        with ulna.load(path, backends=["cpu"], signature="scale") as network:
            assert list(network.signatures) == ["add", "scale", "peek"]
            assert list(network.signatures["add"].outputs) == ["after", "before"]
            assert network.signatures["scale"].inputs["factor"].name == network.inputs[0].name
            network.run([10])
            place = np.empty(2, np.float32)
            assert network.run([1, 1], {"after": place}, signature="add")["after"] is place
            assert place.tolist() == network.run({}, signature="peek")["total"].tolist() == [11, 21]


def test_copies_keep_the_variables_and_clones_and_reset_clear_them():
    def total(network):
        return network.run({}, signature="peek")["total"].tolist()

    network = ulna.load(counter(), backends=["cpu"])
    network.run([2], signature="scale")
    copies, clone = [copy.copy(network), copy.deepcopy(network)], network.clone()
    for _ in range(3):
        network.run([2], signature="scale")
    assert [total(each) for each in (network, *copies, clone)] == [[16, 32], [2, 4], [2, 4], [1, 2]]
    network.reset()
    assert total(network) == [1, 2]
    network.close()
    assert total(copies[0]) == [2, 4]
    with pytest.raises(ulna.Error, match="closed"):
        total(network)


@pytest.mark.parametrize(
    ("feed", "signature", "words"),
    [
        ({}, "sum", r"no signature 'sum'; it has \['add', 'scale', 'peek'\]"),
        ({"x": [1, 2]}, "add", r"no input 'x'; the signature's inputs are \['step'\]"),
        ({}, "add", "input 'step' is missing"),
        ({"step": [1, 2, 3]}, "add", r"input 'step' is float32 \[3\]"),
    ],
)
def test_errors_use_the_signatures_names(feed, signature, words):
    with pytest.raises(ulna.InputError, match=words):
        ulna.load(counter(), backends=["reference"]).run(feed, signature=signature)


def memory():
    """Its variable has no first value. `store` assigns it within an IF, and has no output."""
    model = Model()
    store, recall, then, otherwise = model.main, model.subgraph(), model.subgraph(), model.subgraph()
    assign(then, then.tensor(x(1, **OPEN)))
    otherwise.tensor(x(1, **OPEN))
    value, really = store.tensor(x(1, **OPEN)), store.tensor(fed(True, "bool"))
    store.add(
        "IF", [really, value], [], "If", thenSubgraphIndex=then.index, elseSubgraphIndex=otherwise.index
    )
    sign(store, "store", {"value": value, "really": really}, {})
    sign(recall, "recall", {}, {"value": recall.add("NEG", [read(recall)])})
    return bytes(model)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_a_variable_with_no_first_value_has_the_shape_that_it_was_given(backend):
    with ulna.load(memory(), backends=[backend]) as network:
        with pytest.raises(ulna.InputError, match="'total', which has no value yet"):
            network.run({}, signature="recall")
        for value, really, held in ([4, 9], True, [4, 9]), ([1], False, [4, 9]), ([1, 2, 3], True, [1, 2, 3]):
            assert network.run({"value": value, "really": really}, signature="store") == {}
            assert (-network.run({}, signature="recall")["value"]).tolist() == held


@pytest.mark.parametrize("backend", EVERY_BACKEND)
def test_with_no_seed_every_load_run_and_operator_draws_its_own(backend):
    model = Model()
    kinds = ["RANDOM_UNIFORM", "RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"]
    model.main.gives(*(model.main.add(kind, [fixed([6])], None, "Random") for kind in kinds))
    first, second = (ulna.load(bytes(model), backends=[backend]) for _ in range(2))
    runs = [network.run({}) for network in (first, second, first.clone()) for _ in range(2)]
    assert len({y.tobytes() for run in runs for y in run.values()}) == 18


def test_a_variable_that_starts_at_random_is_drawn_once_for_each_load():
    model = counter(lambda start: start.add("RANDOM_UNIFORM", [fixed([2])], None, "Random"))
    starts = []
    for _ in range(2):
        with ulna.load(model, backends=["cpu"]) as network:
            starts.append(start := network.run({}, signature="peek")["total"])
            for factor in 2, 4:
                np.testing.assert_equal(network.run([2], signature="scale")["product"], start * factor)
    assert not np.array_equal(*starts)
