"""Open axes, beside LiteRT after `resize_tensor_input`."""

import numpy as np
import pytest

import ulna
from tests.importers.tflite.builder import litert
from tests.importers.tflite.comparison import assert_close
from tests.importers.tflite.open_models import OPEN_MODELS


def check(data, feeds, most_variants, steps):
    with ulna.load(data, backends=["cpu"]) as network:
        for feed in feeds:
            network.reset()
            got, (wanted,) = network.run(feed), litert(data, [feed])
            for name in wanted:
                assert_close(got[name], wanted[name], name, steps)
        variants = network._main.variants.held()
        assert not [x.fixed for x in variants if x.fixed]
        assert len(variants) <= most_variants, [x.guards.texts for x in variants]


@pytest.mark.parametrize("case", OPEN_MODELS, ids=lambda case: f"{case.build.__name__}-{case.type}")
def test_shapes_are_computed_for_each_run(case):
    model = case.built()
    check(bytes(model), case.feeds(model), case.variants, steps=1)


@pytest.mark.parametrize("name", ["tiny_kws_int8", "tiny_anomaly_int8"])
def test_a_quantized_model_gives_each_item_of_any_batch_the_same_bytes(shared, name):
    with ulna.load(shared / f"models/{name}.tflite", backends=["cpu"]) as network:
        items = np.random.default_rng(0).integers(-128, 128, (19, *network.inputs[0].shape[1:]), np.int8)
        alone = np.concatenate([y for item in items for y in network.run(item[None]).values()])
        for count in 2, 7, 19:
            np.testing.assert_array_equal(*network.run(items[:count]).values(), alone[:count])
        assert [x.fixed for x in network._main.variants.held()] == [{}, {}]
