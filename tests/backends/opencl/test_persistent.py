"""Products by persistent work-groups. Only a Hopper runs their signals; any other device checks the rest."""

from dataclasses import replace

import numpy as np
import pytest

import ulna
from tests.backends.opencl.emulation import WIDELY_EMULATED
from tests.models import uniform
from ulna import layers
from ulna.backends.opencl.device import Device
from ulna.backends.opencl.isa import hopper, nvidia
from ulna.backends.opencl.product.choices import tiles
from ulna.backends.opencl.product.tiles import Problem, TileSchedule
from ulna.backends.opencl.target import Limits, Target
from ulna.backends.opencl.tuner import Tuner
from ulna.loops import F16

H100 = Target(
    replace(nvidia.AMPERE, wide_multiplier=hopper.WIDE),
    Limits(1024, hopper.LOCAL_BYTES, 4096, 1 << 32, 1 << 34),
    132,
    is_gpu=True,
    has_local_memory=True,
)
LARGE = Problem(1, 4096, 4096, 4096, F16, 2, stored=True)


@pytest.mark.parametrize("open_axes", [(), (0,)])
@pytest.mark.parametrize("consumers", [1, 2])
def test_each_work_group_computes_several_blocks(device, monkeypatch, consumers, open_axes):
    target = replace(device.target(), units=2)
    is_real = target.isa.wide_multiplier is not None
    target = target if is_real else replace(target, isa=WIDELY_EMULATED)
    tile = TileSchedule(1, 8, 8 // consumers, 1, 1, 2, 4 if is_real else 3 + 3 * consumers, consumers)
    monkeypatch.setattr(Device, "target", lambda *_: target)
    monkeypatch.setattr(Tuner, "choose", lambda *_: tile)
    graph, feed = ulna.Graph(), {"x": uniform(1, 9, 15, 16), "residual": uniform(1, 9, 15, 72)}
    x, residual = (
        graph.input(name, own.shape, np.float16, open_axes=open_axes) for name, own in feed.items()
    )
    weights = uniform(72, 3, 3, 16).astype(np.float16) / 8
    y = graph.add(layers.Convolution(1, "same"), x, weights, uniform(72))
    graph.output(graph.add(layers.Binary("add"), y, residual), "y")
    feed = {name: own.astype(np.float16) for name, own in feed.items()}
    found, wanted = (
        ulna.load(graph, backends=[own], cache=False).run(feed) for own in ("opencl", "reference")
    )
    np.testing.assert_allclose(found["y"], wanted["y"], atol=4e-3)


def test_a_large_product_is_persistent():
    assert tiles(LARGE, H100)[0].consumers


@pytest.mark.parametrize(
    ("problem", "target"),
    [
        (LARGE._replace(stored=False), H100),
        (LARGE, H100.in_chain()),
        (LARGE, replace(H100, sliced=True)),
        (LARGE, H100.within(work_group=256)),
        (LARGE, H100.within(local_bytes=48 << 10)),
    ],
)
def test_no_persistent_schedule_is_offered_where_it_could_not_run(problem, target):
    assert tiles(problem, target) and not any(tile.consumers for tile in tiles(problem, target))
