"""Subgraphs, variables, signatures and open shapes."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import ulna
from tests.importers.tflite.builder import Model, fed, fixed, litert, x
from tests.importers.tflite.cases import RECURRENT
from tests.importers.tflite.comparison import assert_as_litert, assert_close
from tests.importers.tflite.subgraphs import (
    INDEX,
    MODELS,
    built,
    streaming_window,
    while_over_rows,
    while_that_draws,
    while_that_fills_a_list,
)

BACKENDS = ["reference", "cpu"]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("build", MODELS)
def test_as_litert(build, backend):
    model = built(build)
    assert_as_litert(model, model.feeds(4), backend, "BUILTIN_WITHOUT_DEFAULT_DELEGATES")


@pytest.mark.parametrize("build", [while_over_rows, while_that_fills_a_list])
def test_a_counter_that_only_indexes_leaves_the_loop_rolled(build):
    graph = ulna.read(bytes(built(build)))
    assert [node.layer.kind for node in graph.nodes] == ["While"]
    assert graph.remainder is None


def test_random_numbers_go_on_from_trip_to_trip():
    """Over one run, since LiteRT seeds a loop's body again for each."""
    model = built(while_that_draws)
    assert_as_litert(model, model.feeds(1))


def test_a_variable_that_is_never_assigned_is_a_constant():
    assert [state.shape for state in ulna.read(bytes(built(streaming_window))).states.values()] == [(3, 5)]


@pytest.mark.parametrize("build", [streaming_window, lambda model: RECURRENT[0].add_to(model.main)])
def test_reset_starts_over(build):
    model = built(build)
    [feed] = model.feeds(1)
    with ulna.load(bytes(model), backends=["reference"]) as network:
        [first], [second] = (network.run(feed).values() for _ in range(2))
        network.reset()
        [again] = network.run(feed).values()
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(first, again)


def test_signatures():
    model = Model()
    for key, subgraph in (("ABS", model.main), ("NEG", model.subgraph())):
        subgraph.gives(subgraph.add(key, [x(2)]))
        model.table.signatureDefs.append(schema.SignatureDefT([], [], key, subgraph.index))
    for signature, wanted in ((None, [1, 2]), ("ABS", [1, 2]), ("NEG", [1, -2])):
        with ulna.load(bytes(model), backends=["reference"], signature=signature) as network:
            assert [y.tolist() for y in network.run(np.float32([-1, 2])).values()] == [wanted]
    with pytest.raises(ulna.InputError, match=r"no signature 'SIN'; it has \['ABS', 'NEG'\]"):
        ulna.load(bytes(model), signature="SIN")


def test_names_and_order_are_the_subgraphs_and_not_the_signatures():
    model = Model()
    main = model.main
    main.gives(main.add("SUB", [main.tensor(x(2), "b"), main.tensor(x(2), "a")]))
    aliases = [schema.TensorMapT(name, at) for name, at in (("first", 1), ("second", 0))]
    model.table.signatureDefs.append(schema.SignatureDefT(aliases, [], "serve", main.index))
    with ulna.load(bytes(model), backends=["reference"], signature="serve") as network:
        assert [info.name for info in network.inputs] == ["b:0", "a:1"]


def test_open_axes_follow_the_input():
    model = Model()
    main = model.main
    image = main.tensor(x(1, 1, 1, 3, stored={"shapeSignature": [1, -1, -1, 3]}), "image")
    size = main.add(
        "SLICE", [main.add("SHAPE", [image], [INDEX], "Shape", outType=2), fixed([1]), fixed([2])], [INDEX]
    )
    doubled = main.add("MUL", [size, fixed(2)], [INDEX])
    main.gives(main.add("RESIZE_BILINEAR", [image, doubled], options="ResizeBilinear"))
    with ulna.load(bytes(model), backends=["reference"]) as network:
        assert network.inputs[0].open_axes == (1, 2)
        for shape in ((1, 3, 5, 3), (1, 4, 2, 3)):
            feed = {"image:0": x(*shape, type="float32").sample(model.rng)}
            [wanted] = litert(bytes(model), [feed])
            for name, got in network.run(feed).items():
                assert_close(got, wanted[name], name)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("index", [-1, 3])
@pytest.mark.parametrize(("kind", "rest"), [("GATHER", []), ("GATHER_ND", []), ("SLICE", [fixed([1])])])
def test_an_index_outside_is_an_input_error(kind, rest, index, backend):
    model = Model()
    model.main.gives(model.main.add(kind, [x(3), fed([index]), *rest]))
    with ulna.load(bytes(model), backends=[backend]) as network, pytest.raises(ulna.InputError):
        network.run(model.feeds(1)[0])
