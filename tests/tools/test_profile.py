import json
import shutil
import sys
from itertools import combinations, pairwise

import numpy as np
import pytest

import ulna
from tests import models
from tests.conftest import absent
from tests.runtime.saved.specimens import control_flow
from ulna import layers
from ulna.tools.profile import peaks, profile
from ulna.tools.profile.peaks import Peak

HOSTILE = '[bold]\x1b[2J</script><img src=x onerror=ran=1><a href="#">$m%{x}'
MEASURE = peaks.measure


@pytest.fixture(autouse=True)
def _known_peak(monkeypatch):
    monkeypatch.setattr(peaks, "measure", lambda *_: Peak({"float32": 1e14}, 1e13))


def mixed(name="second"):
    """Two convolutions and a residual on `cpu`, and then a determinant on `reference`."""
    graph, layer = ulna.Graph(), layers.Convolution(padding="same")
    x = graph.add(layer, graph.input("x", (1, 16, 16, 16)), models.uniform(16, 3, 3, 16), name="first")
    x = graph.add(layers.Unary("relu"), x, name="relu")
    y = graph.add(layer, x, models.uniform(16, 1, 1, 16), name=name)
    y = graph.add(
        models.ADD, x, graph.add(layer, y, models.uniform(16, 1, 1, 16), name="third"), name="residual"
    )
    graph.output(graph.add(layers.Determinant(), y, name="determinant"))
    return graph


def test_a_row_has_its_layers_work_and_share_of_the_peak():
    report = profile(mixed(), runs=2, backends="cpu,reference", fast_math=False)
    assert [(x.layers, x.backend, x.after) for x in report.workloads] == [
        (("first", "relu"), "cpu", ()),
        (("second",), "cpu", (0,)),
        (("third", "residual"), "cpu", (0, 1)),
        (("determinant",), "reference", (2,)),
    ]
    first, second, *_ = report.workloads
    assert (first.operations, second.bytes) == (2 * 16**4 * 9, 4 * (2 * 16**3 + 16 * 16 + 16))
    assert (first.limit, first.of_peak) == ("compute", pytest.approx(first.operations / 1e14 / first.seconds))
    assert (second.limit, second.of_peak) == ("memory", pytest.approx(second.bytes / 1e13 / second.seconds))
    assert sum(x.share for x in report.workloads) == pytest.approx(1)
    assert sum(x.seconds for x in report.workloads) == pytest.approx(report.workload_seconds)
    assert report.overhead_seconds == max(report.seconds - report.workload_seconds, 0)
    assert report.runs == 2 and [x.row for x in report.arena] == [0, 1]
    for a, b in combinations(report.arena, 2):
        assert a.end > b.start and (a.offset + a.bytes <= b.offset or b.offset + b.bytes <= a.offset)


def test_the_rows_add_up_though_each_run_is_disturbed_in_another_place(monkeypatch):
    durations = np.concatenate([1 + np.eye(4), np.full((4, 4), 9)])
    monkeypatch.setattr(
        "ulna.tools.profile.report._time",
        lambda network, feed, *_: (network.profile(feed), durations.sum(1).tolist(), durations.tolist()),
    )
    report = profile(mixed(), backends="cpu,reference", fast_math=False)
    assert [x.seconds for x in report.workloads] == [1.25] * 4
    assert report.workload_seconds == report.seconds == 5


def test_a_row_is_set_against_the_work_that_it_does_and_the_cache_that_holds_it(monkeypatch):
    peak = Peak({"float32": 1e15}, 1e12, {1 << 10: 1e14, 1 << 16: 1e13})
    monkeypatch.setattr(peaks, "measure", lambda *_: peak)
    graph = ulna.Graph()
    graph.output(graph.add(layers.Gather(), models.uniform(4096, 256), graph.input("at", (2,), np.int32)))
    (row,) = profile(graph, runs=1, backends="cpu").workloads
    assert row.bytes == 8 + 2 * 2 * 256 * 4
    assert row.of_peak == pytest.approx(row.bytes / 1e14 / row.seconds)
    assert [peak.bandwidth_for(n) for n in (1, 1 << 15, 1 << 17, 1 << 20)] == [1e14, 1e14, 1e13, 1e12]

    monkeypatch.setattr(peaks, "measure", lambda *_: Peak({"float32": 1e13}, 1e16))
    (row,) = profile(models.convolutions(channels=64, depth=1), runs=1, backends="cpu").workloads
    assert row.kernel.startswith("winograd")
    assert 1 / 6 < row.of_peak / (row.operations / 1e13 / row.seconds) < 1 / 2


def test_open_sizes_become_numbers(tmp_path, command):
    text = """(float[1, n, 8] x) => (int64[3, m] y) {
        a = MatMul(x, w) b = MatMul(a, w) c = Relu(b) y = NonZero(c) }"""
    model = models.write_onnx(tmp_path / "m.onnx", text, {"w": models.uniform(8, 8)})
    files = "--html", tmp_path / "p.html", "--trace", tmp_path / "t.json"
    report = json.loads(command("profile", model, "--size", "n=40", "--runs", 1, *files, "--json").out)
    first = report["workloads"][0]
    assert (report["inputs"], first["operations"]) == ({"x": [1, 40, 8]}, 2 * 40 * 8 * 8)
    assert np.prod(first["shape"]) == report["arena"][0]["bytes"] // 4 == 40 * 8
    numbers = [x[key] for x in report["arena"] for key in ("offset", "bytes")]
    numbers += [n for x in report["workloads"] for n in (*x["shape"], x["operations"], x["bytes"])]
    assert {*map(type, numbers)} == {int}


def test_a_loop_is_one_row_and_many_events(tmp_path):
    feed = control_flow(graph := ulna.Graph())
    report = profile(graph, feed, runs=3, trace=tmp_path / "trace.json", backends="reference")
    assert {x.kind: x.calls for x in report.workloads} == {
        "Greater": 1,
        "Less": 7,
        "Multiply": 6,
        "Abs": 1,
        "Add": 1,
    }
    events = [x for x in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if x["ph"] == "X"]
    assert len(events) == 16 and sum(x["dur"] for x in events) == pytest.approx(report.workload_seconds * 1e6)
    assert all(a["ts"] + a["dur"] == pytest.approx(b["ts"]) for a, b in pairwise(events))


def test_a_model_with_no_work(tmp_path):
    report = profile(models.write_identity(tmp_path / "m.onnx", "float[4]"), runs=1, html=tmp_path / "p.html")
    assert not report.arena and "<tbody>" in (tmp_path / "p.html").read_text()


@pytest.mark.parametrize("backend", ["cpu", "other"])
def test_the_peak_is_measured(backend, monkeypatch):
    monkeypatch.setitem(ulna.backends._BUILT_IN, "other", ulna.backends._BUILT_IN["cpu"])
    peak = MEASURE(backend, ulna.options.Options(threads=1), {"float32", "int8"})
    assert set(peak.operations) >= {"float32", "int8"}
    assert all(
        0 < rate < np.inf
        for rate in (*peak.operations.values(), peak.bandwidth, *peak.cache_bandwidth.values())
    )


def test_the_command(tmp_path, command):
    model, x = tmp_path / "m.ulna", tmp_path / "x.npy"
    np.save(x, models.uniform(1, 16, 16, 16))
    with ulna.load(mixed(HOSTILE), backends="reference") as network:
        network.save(model)
    common = "profile", model, x, "--runs", 1, "--backends", "reference"
    printed = command(*common).out
    assert "[bold]\\x1b[2J" in printed and "\x1b" not in printed
    assert "(outside the workloads)" in printed
    assert json.loads(command(*common, "--json").out)["workloads"][2]["layer"] == HOSTILE
    assert "it is made up" in command(*common[:2], *common[3:]).err
    before = model.read_bytes()
    for flags in (["--trace", model], ["--html", x], ["--html", tmp_path / "p", "--trace", tmp_path / "p"]):
        assert "file" in command(*common, *flags, status=1).err
    assert model.read_bytes() == before and sorted(tmp_path.iterdir()) == [model, x]


def test_the_page_in_a_browser(tmp_path):
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or absent("chromium")
    report = profile(mixed(HOSTILE), runs=1, html=tmp_path / "page.html", backends="cpu,reference")
    with sync_playwright() as playwright:
        arguments = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND"]
        page = playwright.chromium.launch(executable_path=chromium, args=arguments).new_page()
        requests, complaints = [], []
        page.set_default_timeout(120_000)
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error))
        page.goto((tmp_path / "page.html").as_uri())
        page.wait_for_selector("#arena .point")
        assert page.locator("#roofline .scatterlayer .point").count() == 4
        assert page.locator("#arena .barlayer .point").count() == len(report.arena) == 2
        colors = page.locator("#graph .point path").evaluate_all(
            "x => x.map(p => [p.style.fill, p.style.stroke])"
        )
        assert len({fill for fill, _ in colors}) > 1 and colors[0][1] == colors[2][1] != colors[3][1]

        def order():
            return [int(text) for text in page.locator("td:first-child").all_text_contents()]

        def seconds():
            """The rows' times, from the top. Two workloads may tie, and then either may come first."""
            return [report.workloads[at].seconds for at in order()]

        fastest_first = sorted(workload.seconds for workload in report.workloads)
        assert seconds() == fastest_first[::-1]
        assert "x [1, 16, 16, 16]" in page.text_content("body")
        page.click("th:has-text('share')")
        assert seconds() == fastest_first[::-1]
        page.click("th:has-text('share')")
        assert seconds() == fastest_first
        page.click("th:has-text('backend')")
        assert order()[-1] == 3

        page.locator("#graph .point").nth(1).hover(force=True)
        assert HOSTILE[:50] in page.wait_for_selector(".hovertext").text_content()
        assert HOSTILE in page.locator("td div").all_text_contents()
        assert page.locator("img, main a, td a").count() == 0 and page.evaluate("window.ran") is None
        assert (requests, complaints) == ([page.url], [])


def test_without_plotly_a_page_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "plotly", None)
    with pytest.raises(ulna.Error, match=r"ulna\[profile\]"):
        profile(models.doubling(1), html=tmp_path / "p.html")
