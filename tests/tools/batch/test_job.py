"""All but the spreading of chunks, which a loop in this process stands in for. test_ray.py has Ray itself."""

import json
import os
import shutil
from contextlib import nullcontext

import filelock
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ray.data.extensions import ArrowTensorArray, ArrowVariableShapedTensorArray

import ulna
from tests import models
from tests.tools.batch.loop import stand_in_for_ray
from ulna.runtime.binding import Binding
from ulna.tools.batch import batch, cluster, sources
from ulna.tools.batch.attempts import Attempts


@pytest.fixture(autouse=True)
def _in_this_process(monkeypatch):
    stand_in_for_ray(monkeypatch)


@pytest.fixture
def doubler(tmp_path):
    return models.write_onnx(tmp_path / "m.onnx", "(float[N, 3] x) => (float[N, 3] y) { y = Add(x, x) }")


@pytest.fixture
def arrays(tmp_path):
    (folder := tmp_path / "arrays").mkdir()
    for number in range(20):
        np.save(folder / f"{number:02}.npy", np.full(3, number, np.float32))
    return folder


def run(model, source, output, **options):
    summary = batch(model, source, output, backends="reference", **options)
    rows = pq.read_table(output).to_pylist()
    assert summary.rows == len(rows)
    return summary, rows


def test_each_file_is_a_row_with_its_outputs_or_its_error(tmp_path, command):
    (source := tmp_path / "images/deep").mkdir(parents=True)
    for name in ("seven.png", "../a=b.PNG", os.fsdecode(b"\xff.png"), ".hidden.png"):
        shutil.copy(models.SEVEN, source / name)
    (source / "cut.png").write_bytes(models.SEVEN.read_bytes()[:60])
    (source / "notes.txt").write_text("no input")
    (source / "gone.jpg").symlink_to("nowhere")
    np.save(source / "shape.npy", np.zeros(5, np.float32))
    output = source.parent / "results"
    printed = command("batch", models.DIGITS, source.parent, "--output", output).out
    assert (
        "6 rows, of which 3 failed" in printed
        and "  deep/cut.png: cannot read" in printed
        and "1 file(s) of other" in printed
    )
    name = next(iter(ulna.read(models.DIGITS).outputs))
    rows = {row["key"]: row for row in pq.read_table(output).to_pylist()}
    assert {key: int(np.argmax(row[name])) for key, row in rows.items() if not row["error"]} == dict.fromkeys(
        ["a=b.PNG", "deep/seven.png", "deep/\\xff.png"], 7
    )
    assert rows["deep/shape.npy"][name] is None and "the model takes" in rows["deep/shape.npy"]["error"]
    assert all(path.name.startswith(("_", "part-")) for path in output.iterdir())
    again = json.loads(command("batch", models.DIGITS, source.parent, "--output", output, "--json").out)
    assert (again["rows"], again["resumed"], again["failed"], again["ignored"]) == (6, 6, 3, 1)


def test_a_stopped_job_resumes_and_takes_new_files(doubler, arrays, tmp_path, monkeypatch):
    def stop(done, total):
        if done >= 6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(doubler, arrays, output := tmp_path / "output", progress=stop)
    (output / ".0123.draft").write_bytes(b"half")
    np.save(arrays / "20.npy", np.full((2, 3), 20, np.float32))
    monkeypatch.setattr("ulna.tools.batch.cluster.connected", lambda address, cores: nullcontext([2]))
    summary, rows = run(doubler, arrays, output, threads=2)
    assert summary.resumed == 6 and not list(output.glob(".*"))
    assert [(row["key"], row["y"][0]) for row in rows] == [(f"{n:02}.npy", 2 * n) for n in range(21)]
    assert (rows[0]["y_shape"], rows[-1]["y_shape"]) == ([1, 3], [2, 3])


def firsts(rows):
    return {row["key"]: row["error"] or row["y"][0] for row in rows}


def test_resuming_redoes_just_the_files_that_changed(doubler, arrays, tmp_path):
    (arrays / "05.npy").write_bytes(b"\x93NUMPY")
    output = tmp_path / "output"
    assert run(doubler, arrays, output)[0].failed == 1
    before = (arrays / "00.npy").stat()
    for number in 0, 1, 5:
        np.save(arrays / f"{number:02}.npy", np.full(3, 100 + number, np.float32))
    os.utime(arrays / "00.npy", ns=(before.st_atime_ns, before.st_mtime_ns))
    (arrays / "19.npy").unlink()
    summary, rows = run(doubler, arrays, output)
    assert (summary.rows, summary.resumed, summary.failed) == (20, 17, 0)
    assert firsts(rows) == {f"{n:02}.npy": 2 * (n + 100 * (n in (0, 1, 5))) for n in range(20)}
    assert run(doubler, arrays, output)[0].resumed == 20


def test_resuming_replaces_all_the_rows_of_a_parquet_file_that_changed(doubler, tmp_path):
    def write(name, *values):
        pq.write_table(pa.table({"x": [[float(x)] * 3 for x in values]}), source / name)

    (source := tmp_path / "set").mkdir()
    write("a.parquet", 1, 2, 3)
    write("b.parquet", 4)
    (source / "c.parquet").write_bytes(b"PAR1")
    run(doubler, source, output := tmp_path / "output")
    write("a.parquet", 7, 8)
    write("c.parquet", 9)
    summary, rows = run(doubler, source, output)
    assert (summary.resumed, summary.rows) == (1, 4)
    assert firsts(rows) == {"a.parquet:0": 14, "a.parquet:1": 16, "b.parquet:0": 8, "c.parquet:0": 18}
    with pytest.raises(ulna.InputError, match="changed while the batch ran"):
        run(doubler, source, tmp_path / "other", progress=lambda *_: write("b.parquet", 5))
    (source / "a.parquet").rename(source / "d.parquet")
    with pytest.raises(ulna.InputError, match=r"a\.parquet, which is no longer in the source"):
        run(doubler, source, output)


def test_other_external_weights_are_another_job(arrays, tmp_path):
    def export(weight):
        (tmp_path / "weights").unlink(missing_ok=True)
        text, saving = "(float[1, 3] x) => (float[1, 3] y) { y = Mul(x, w) }", {"location": "weights"}
        weights = {"w": np.full(3, weight, np.float32)}
        return models.write_onnx(
            tmp_path / "m.onnx", text, weights, save_as_external_data=True, size_threshold=0, **saving
        )

    run(export(2), arrays, output := tmp_path / "output")
    with pytest.raises(ulna.InputError, match="a different model"):
        run(export(3), arrays, output)
    with pytest.raises(ulna.InputError, match="other weights than the batch began with"):
        run(export(2), arrays, tmp_path / "other", progress=lambda *_: export(3))


def test_linked_folders_are_read_and_cycles_are_not(doubler, tmp_path):
    source, elsewhere = tmp_path / "source", tmp_path / "elsewhere"
    for number, folder in enumerate([source, elsewhere]):
        folder.mkdir()
        np.save(folder / "x.npy", np.full(3, number, np.float32))
    for link, target in (
        ("source/a", elsewhere),
        ("source/b", elsewhere),
        ("source/c", "."),
        ("elsewhere/d", source),
    ):
        (tmp_path / link).symlink_to(target)
    assert firsts(run(doubler, source, tmp_path / "output")[1]) == {"x.npy": 0, "a/x.npy": 2, "b/x.npy": 2}


def test_resuming_notices_a_link_that_leads_to_another_file(tmp_path, monkeypatch):
    for name in "old", "new":
        (tmp_path / name).touch()
    with monkeypatch.context() as patch:
        status, stamps = os.stat(tmp_path / "old"), []
        for name in "old", "old", "new":
            (link := tmp_path / "link").unlink(missing_ok=True)
            link.symlink_to(name)
            patch.setattr(os, "stat", lambda *_, **__: status)  # As if both were made in the same instant.
            stamps.append(sources.stamps_of(tmp_path, ["link"]))
    assert stamps[0] == stamps[1] != stamps[2]


def test_an_input_that_needs_too_much_memory_gets_an_error(doubler, arrays, tmp_path, monkeypatch):
    def execute(stage, tensors, *others):
        if len(tensors["x"]) > 1:
            raise MemoryError
        return real(stage, tensors, *others)

    real = Binding.run
    monkeypatch.setattr(Binding, "run", execute)
    np.save(arrays / "03.npy", np.zeros((2, 3), np.float32))
    found = firsts(run(doubler, arrays, tmp_path / "output")[1])
    assert "not enough memory" in found.pop("03.npy")
    assert found == {f"{n:02}.npy": 2 * n for n in range(20) if n != 3}


class Death(BaseException):
    """Ends a worker, as a crash would."""


@pytest.fixture
def deaths(monkeypatch):
    """Gives a dead worker's chunk to a new one, as Ray does, and lists the chunks."""
    deaths = []

    def results(chunks, worker, arguments, workers, threads):
        attempts, left = Attempts(), list(chunks)
        while left:
            try:
                yield worker(*arguments, attempts)(pa.Table.from_pylist([chunk := left.pop(0)]))
            except Death:
                deaths.append(chunk)
                left.append(chunk)

    monkeypatch.setattr(cluster, "results", results)
    return deaths


def test_only_an_input_that_always_kills_its_worker_gets_an_error(
    doubler, arrays, tmp_path, monkeypatch, deaths
):
    lives, read = {"02.npy": 99, "03.npy": 99, "08.npy": 2}, sources.read_sample

    def deadly(path, *arguments):
        if lives.get(path.name):
            lives[path.name] -= 1
            raise Death
        return read(path, *arguments)

    monkeypatch.setattr(sources, "read_sample", deadly)
    found = firsts(run(doubler, arrays, tmp_path / "output")[1])
    assert "a worker died" in found.pop("02.npy") and "a worker died" in found.pop("03.npy")
    assert found == {f"{n:02}.npy": 2 * n for n in range(20) if n not in (2, 3)} and len(deaths) == 7


def die(*_):
    raise Death


def test_a_row_group_that_kills_its_worker_gets_error_rows(doubler, tmp_path, monkeypatch, deaths):
    pq.write_table(pa.table({"x": [[1.0] * 3] * 2}), tmp_path / "x.parquet")
    monkeypatch.setattr(sources, "_row_group", die)
    rows = run(doubler, tmp_path / "x.parquet", tmp_path / "output")[1]
    assert ["row group 0 of x.parquet" in row["error"] for row in rows] == [True, True]


def test_deaths_that_no_input_explains_end_the_job(doubler, arrays, tmp_path, monkeypatch, deaths):
    monkeypatch.setattr("ulna.tools.batch.worker.table_of", die)
    (source := tmp_path / "one").mkdir()
    shutil.copy(arrays / "00.npy", source)
    with pytest.raises(ulna.DeviceError, match="workers keep dying"):
        run(doubler, source, tmp_path / "output")


def test_each_input_starts_from_a_cleared_state(arrays, tmp_path):
    with ulna.load(models.accumulator(), backends="reference") as network:
        network.save(tmp_path / "m.ulna")
    assert [row["y"][0] for row in run(tmp_path / "m.ulna", arrays, tmp_path / "output")[1]] == list(
        range(20)
    )


def test_several_inputs_and_outputs_with_awkward_names(tmp_path):
    text = "(int64[2] a, int64[2] b) => (int64[2] key, bool[2] error) { key = Sub(a, b)  error = Less(a, b) }"
    (source := tmp_path / "pairs").mkdir()
    np.savez(source / "both.npz", a=[5, 1], b=[2, 2])
    np.save(source / "one.npy", [5, 1])
    both, one = run(models.write_onnx(tmp_path / "m.onnx", text), source, tmp_path / "output")[1]
    assert (both["key"], both["error"], both["output_key"], both["output_error"]) == (
        "both.npz",
        None,
        [3, -1],
        [False, True],
    )
    assert "give a .npz" in one["error"]


def test_a_parquet_data_set_with_repeated_keys_bad_rows_and_a_bad_file(doubler, tmp_path):
    (source := tmp_path / "set").mkdir()
    cells = [[1.0, 2, 3], None, [1.0], [4.0, 5, 6], [7.0, 8, 9]]
    pq.write_table(
        pa.table({"id": [7, 8, 9, 7, None], "values": cells}), source / "a.parquet", row_group_size=2
    )
    (source / "b.parquet").write_bytes(b"PAR1 cut short")
    pq.write_table(pa.table({"id": [1]}), source / "c.parquet")
    (source / "_SUCCESS").touch()
    summary, rows = run(doubler, source, output := tmp_path / "output", key="id")
    assert [(row["key"], row["source"], row["y"]) for row in rows] == [
        ("7", "a.parquet:0", [2, 4, 6]),
        ("8", "a.parquet:1", None),
        ("9", "a.parquet:2", None),
        ("7", "a.parquet:3", [8, 10, 12]),
        (None, "a.parquet:4", [14, 16, 18]),
        ("b.parquet", "b.parquet", None),
        ("c.parquet:0", "c.parquet:0", None),
    ]
    for failure, reason in zip(
        summary.failures, ["is null", "the model takes", "cannot read", "no column 'values'"], strict=True
    ):
        assert reason in failure.error
    (output / "part-000003.parquet").unlink()
    summary, again = run(doubler, source, output, key="id")
    assert summary.resumed == 6 and sorted(again, key=lambda row: row["source"]) == rows


@pytest.mark.parametrize(
    "column",
    [
        lambda x: pa.array(x.tolist()),
        lambda x: pa.array(x.reshape(2, 6).tolist(), pa.list_(pa.float32(), 6)),
        lambda x: pa.FixedShapeTensorArray.from_numpy_ndarray(x),
        ArrowTensorArray.from_numpy,
        lambda x: pa.array(x.tolist(), pa.large_list(pa.list_(pa.float64(), 3))),
        lambda x: pa.array([{"data": row.ravel(), "shape": row.shape} for row in x]),
        lambda x: ArrowVariableShapedTensorArray.from_numpy(list(x)),
    ],
    ids=["nested", "flat", "tensor", "ray", "large", "struct", "ray varying"],
)
def test_kinds_of_array_column(tmp_path, column):
    model, x = models.write_identity(tmp_path / "m.onnx", "float[1, 2, 3]"), models.uniform(2, 2, 3)
    pq.write_table(pa.table({"x": column(x), "other": [1, 2]}), tmp_path / "x.parquet")
    rows = run(model, tmp_path / "x.parquet", tmp_path / "output")[1]
    assert [(row["key"], row["y"]) for row in rows] == [
        (f"x.parquet:{n}", x[n].ravel().tolist()) for n in range(2)
    ]


def test_the_index_that_pandas_saves_is_no_column(doubler, tmp_path):
    (source := tmp_path / "source").mkdir()
    pd.DataFrame({"values": [[1.0, 2, 3]] * 3}, [5, 9, 6]).to_parquet(source / "x.parq")
    assert [row["y"] for row in run(doubler, source, tmp_path / "output")[1]] == [[2, 4, 6]] * 3


@pytest.mark.parametrize(
    ("cell", "message"), [("cat.png", "a file's bytes in place of its name"), ({"a": 1}, "a struct of ['a']")]
)
def test_a_cell_that_holds_no_input_says_what_would(doubler, tmp_path, cell, message):
    pq.write_table(pa.table({"x": [cell]}), tmp_path / "x.parquet")
    assert message in run(doubler, tmp_path / "x.parquet", tmp_path / "output")[1][0]["error"]


def test_a_worker_must_fit_on_a_node(doubler, arrays, tmp_path):
    with pytest.raises(ulna.InputError, match="largest node has 1 CPU"):
        run(doubler, arrays, tmp_path / "output", threads=2)


def test_a_column_of_encoded_images(tmp_path, command):
    cells = [{"bytes": contents, "path": "x.png"} for contents in (models.SEVEN.read_bytes(), b"junk")]
    pq.write_table(pa.table({"picture": cells, "label": [7, 0]}), source := tmp_path / "x.parquet")
    graph, common = (
        ulna.read(models.DIGITS),
        ("batch", models.DIGITS, source, "--output", tmp_path / "output"),
    )
    assert "--column INPUT=COLUMN" in command(*common, status=1).err
    command(*common, "--column", f"{next(iter(graph.inputs))}=picture")
    good, bad = pq.read_table(tmp_path / "output").to_pylist()
    assert np.argmax(good[next(iter(graph.outputs))]) == 7 and bad["error"].startswith("the cell for")


def test_an_output_folder_serves_one_job(doubler, arrays, tmp_path):
    run(doubler, arrays, output := tmp_path / "output")
    assert all(path.suffix == ".parquet" or path.name.startswith("_") for path in output.iterdir())
    other = models.write_identity(tmp_path / "other.onnx", "float[1, 3]")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for arguments, options, message in [
        ((other, arrays, output), {}, "a different model"),
        ((doubler, arrays, output), {"precision": "float16"}, "a different precision"),
        ((doubler, arrays, arrays), {}, "also the source"),
        ((doubler, arrays, tmp_path), {}, "holds other files"),
        ((doubler, arrays, other), {}, "cannot write to the folder"),
        ((doubler, tmp_path / "missing", tmp_path / "new"), {}, "does not exist"),
        ((doubler, other, tmp_path / "new"), {}, "not a Parquet file"),
        ((doubler, arrays, tmp_path / "new"), {"workers": 0}, "1 or more"),
        ((doubler, arrays, tmp_path / "new"), {"key": "id"}, "for a Parquet"),
    ]:
        with pytest.raises(ulna.InputError, match=message):
            run(*arguments, **options)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with (
        filelock.FileLock(output / "_lock"),
        pytest.raises(ulna.InputError, match="another batch is writing"),
    ):
        run(doubler, arrays, output)
    (output / "part-000001.parquet").write_bytes(b"damaged")
    with pytest.raises(ulna.InputError, match=r"part-000001.*delete it"):
        run(doubler, arrays, output)


def test_without_ray_it_says_what_to_install(doubler, arrays, tmp_path, monkeypatch):
    monkeypatch.setattr("ulna.tools.batch.job.find_spec", lambda name: None)
    with pytest.raises(ulna.DeviceError, match=r"ulna\[ray\]"):
        run(doubler, arrays, tmp_path / "output")


def test_the_predictor_keeps_other_columns_and_drops_the_batch_axis(doubler):
    predictor = ulna.ray.Predictor(doubler, {"x": "values"}, backends="reference")
    result = predictor({"id": np.arange(4), "values": (x := models.uniform(4, 3)).astype(np.float64)})
    assert list(result) == ["id", "y"] and np.array_equal(result["y"], 2 * x)
    with pytest.raises(ulna.InputError, match="no column 'values'"):
        predictor({"id": np.arange(4)})
    assert np.array_equal(predictor(pd.DataFrame({"values": list(x)}))["y"], 2 * x)
    with pytest.raises(ulna.InputError, match="default batch_format"):
        predictor(pa.table({"values": x.tolist()}))
