"""Ray takes seconds to start, so there is one test for each way of reaching it."""

import socket
import subprocess
import sys
import tempfile

import pytest
import ray
from ray._private import node, ray_constants

import ulna
from tests import models
from tests.conftest import ROOT, finish, start_python
from ulna.tools.batch.cluster import connected


def test_an_address_with_no_cluster_is_refused_at_once():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{unused.getsockname()[1]}"
        for address, message in (
            (place, "cannot join"),
            (f"ray://{place}", "HOST:PORT"),
            ("local", "leave it out"),
        ):
            with pytest.raises(ulna.Error, match=message), connected(address, 1):
                pass


@pytest.fixture
def no_start(monkeypatch):
    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("Ray was started"))


@pytest.mark.parametrize(
    "change",
    [
        lambda patch: patch.delattr(node.Node, "start_api_server"),
        lambda patch: patch.delattr(ray_constants, "ENABLE_RAY_CLUSTER"),
        lambda patch: patch.setattr(
            node.Node, "start_head_processes", lambda self: self.start_another_server()
        ),
        lambda patch: patch.setattr(ray.util, "get_node_ip_address", lambda: "192.0.2.1"),
    ],
    ids=["no method", "no constant", "method unused", "constant unused"],
)
def test_a_release_that_cannot_be_kept_on_loopback_is_not_started(no_start, monkeypatch, change):
    change(monkeypatch)
    with pytest.raises(ulna.DeviceError, match="does not start it"), connected(None, 1):
        pass


def test_rays_own_variable_cannot_make_auto_start_a_cluster(no_start, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    with pytest.raises(ulna.InputError, match="leave it out"), connected("auto", 1):
        pass


def test_a_local_ray_stays_on_loopback_and_runs_the_predictor(tmp_path):
    model = models.write_onnx(tmp_path / "m.onnx", "(float[1, 3] x) => (float[1, 3] y) { y = Add(x, x) }")
    program = """
        import ipaddress, signal, sys, numpy, psutil, ray, ulna.ray
        from ulna.tools.batch.cluster import connected

        with connected(None, 1):
            rows = ray.data.from_numpy(numpy.float32([[1, 2, 3], [4, 5, 6]])).map_batches(
                ulna.ray.Predictor,
                fn_constructor_args=[sys.argv[1]],
                fn_constructor_kwargs={"backends": "reference"},
                batch_size=2,
                compute=ray.data.ActorPoolStrategy(size=1),
            ).take_all()
            assert [row["y"].tolist() for row in rows] == [[2, 4, 6], [8, 10, 12]]
            family = {x.pid: " ".join(x.cmdline()) for x in psutil.Process().children(recursive=True)}
            ends = [end.ip for x in psutil.net_connections() if x.pid in family for end in (x.laddr, x.raddr) if end]
            assert ends and all(ipaddress.ip_address(x.removeprefix("::ffff:")).is_loopback for x in ends), ends
            assert not any("dashboard/dashboard.py" in command for command in family.values())
        assert not ray.is_initialized() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    """
    (token := tmp_path / "token").write_text("for-this-test-alone")
    with tempfile.TemporaryDirectory() as short:  # A socket's path has room for about 100 characters.
        finish(start_python(program, model, RAY_TMPDIR=short, RAY_AUTH_TOKEN_PATH=str(token)))


@pytest.mark.skipif(sys.platform != "linux", reason="Ray's clusters need Linux")
def test_two_nodes_survive_a_killed_driver_and_a_killed_worker(tmp_path):
    graph = models.convolutions(side=96, channels=3, depth=1)
    x = graph.outputs.pop("y")
    # Enough work for the kills to land.
    for weights in (models.uniform(64, 3, 3, 3), *[models.uniform(64, 3, 3, 64) / 8] * 2):
        x = graph.add(ulna.layers.Convolution(), x, weights)
    graph.output(graph.add(ulna.layers.Reduce("mean", (1, 2)), x))
    with ulna.load(graph, backends="reference") as network:
        network.save(model := tmp_path / "m.ulna")
    command = [sys.executable, ROOT / "benchmarks/batch.py", "survive", model, models.SEVEN, "--files", "160"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert ended.returncode == 0 and "161 rows from 2 workers. Each once: True" in ended.stdout, ended.stderr
