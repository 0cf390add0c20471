import json
from dataclasses import replace

import numpy as np
import pytest

import ulna
from tests.conftest import finish, start_python
from tests.models import doubling, uniform
from ulna.backends.opencl import tuner
from ulna.backends.opencl.trial import Trial
from ulna.store.tuning_files import Key, Record, decode, encode

SIZE = 300
OTHER = {Key("Mali-G52", "r32", "convolve ..."): Record({"rows": 2}, "normal", 1.0, 2.0)}


def tuned(tuning):
    network, x = ulna.load(doubling(SIZE), backends=["opencl"], tuning=tuning, cache=False), uniform(SIZE)
    assert np.array_equal(network.run(x)["y"], 2 * x)
    return network


def work_group(network):
    return network._main.variants.prepare(())[0].executable.program.launches[0].size


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    """The file of a real search, which held another device's record before."""
    path = tmp_path_factory.mktemp("tuning") / "tuning.json"
    path.write_bytes(encode(OTHER))
    tuned(ulna.Tuning("rapid", path))
    return path


@pytest.fixture
def timed(monkeypatch):
    """The schedules that are tried, with no kernel built. Smaller work-groups come out faster."""
    tried = []
    monkeypatch.setattr(
        tuner.Tuner, "_time", lambda self, trial, kernel, target: tried.append(kernel) or kernel.size
    )
    return tried


def own_record(path):
    (pair,) = (pair for pair in decode(path.read_bytes(), "").items() if pair[0] not in OTHER)
    return pair


def test_a_search_is_saved_beside_other_devices_records(searched, device):
    key, record = own_record(searched)
    assert (key.device, key.driver, record.level) == (device.name, device.driver, "rapid")
    assert 0 < record.microseconds <= record.default_microseconds < 1e6
    assert decode(searched.read_bytes(), "") == OTHER | {key: record}


def test_a_new_process_uses_the_file_with_no_search(searched, tmp_path):
    key, record = own_record(searched)
    path = tmp_path / "tuning.json"
    path.write_bytes(contents := encode({key: record._replace(schedule={"work_group": 64, "lanes": 2})}))
    program = """
        import sys, ulna
        from tests.backends.opencl.test_tuning import tuned, tuner, work_group
        tuner.Trial = None
        print([work_group(tuned(ulna.Tuning(*way))) for way in (("rapid", sys.argv[1]), (3, sys.argv[1], "use"))])
    """
    assert finish(start_python(program, path)) == "[64, 64]\n" and path.read_bytes() == contents


def test_each_level_tries_more_and_goes_on_from_the_last(timed, tmp_path):
    counts = []
    for level in ("none", "rapid", "rapid", "normal", "rapid"):
        timed.clear()
        network = tuned(ulna.Tuning(level, tmp_path / "new" / "tuning.json"))
        counts.append(len(timed))
    assert counts[0] == counts[2] == counts[4] == 0 < counts[1] < counts[3] and work_group(network) == 64


def test_loads_use_what_was_stored_by_default(timed, empty_cache):
    assert work_group(tuned(None)) == 128
    tuned(ulna.Tuning("exhaustive"))
    assert work_group(tuned(None)) == 64


def test_a_search_that_runs_out_of_time_can_be_continued(timed, tmp_path):
    tuned(tuning := ulna.Tuning("normal", tmp_path / "tuning.json", seconds=1e-9))
    assert len(timed) == 2 and own_record(tuning.path)[1].level == "rapid"
    tuned(replace(tuning, seconds=None))
    assert own_record(tuning.path)[1].level == "normal"


def test_a_candidate_with_a_wrong_answer_is_never_timed(monkeypatch, tmp_path):
    write, microseconds, times = tuner.write, Trial.microseconds, []

    def halved(*arguments):
        """All but the first leave out some of their work-groups."""
        kernel = write(*arguments)
        return kernel._replace(groups=kernel.groups - 1) if times and kernel.groups > 1 else kernel

    monkeypatch.setattr(
        tuner, "_varied", lambda schedules, count: [own for own in schedules if own == (64, 1)]
    )
    monkeypatch.setattr(tuner, "write", halved)
    monkeypatch.setattr(Trial, "microseconds", lambda *given: times.append(microseconds(*given)) or times[-1])
    assert work_group(tuned(ulna.Tuning("rapid", tmp_path / "tuning.json"))) == 128
    assert times[0] < np.inf == times[1]


def test_a_products_record_needs_only_the_numbers_that_version_1_had(monkeypatch):
    graph, chosen, choose = ulna.Graph(), [], tuner.Tuner.choose
    graph.output(graph.add(ulna.layers.FullyConnected(), graph.input("x", (40, 8)), uniform(8, 8)), "y")

    def recorded(self, workload, target):
        last = workload.recipe.make.schedules(workload, target)[-1]
        names = "rows", "columns", "down", "across", "split", "steps", "stages"
        self.records[self.key(workload, target)] = Record(
            dict(zip(names, last, strict=False)), "normal", 1, 2
        )
        chosen.append((choose(self, workload, target), last))
        return last

    monkeypatch.setattr(tuner.Tuner, "choose", recorded)
    ulna.load(graph, backends=["opencl"], cache=False)
    ((found, wanted),) = chosen
    assert found == wanted


def test_a_schedule_that_the_kernel_does_not_have_is_ignored(searched, tmp_path):
    (key, record), path = own_record(searched), tmp_path / "tuning.json"
    path.write_bytes(encode({key: record._replace(schedule={"work_group": 1 << 40, "lanes": -1})}))
    assert work_group(tuned(ulna.Tuning(file=path))) == 128


def test_a_load_names_a_damaged_file(tmp_path):
    (path := tmp_path / "mine.json").write_bytes(encode(OTHER)[:-20])
    with pytest.raises(ulna.InputError, match=r"mine\.json.*damaged"):
        tuned(ulna.Tuning(file=path))


def test_a_file_to_use_must_exist(tmp_path):
    with pytest.raises(ulna.InputError, match=r"absent\.json"):
        tuned(ulna.Tuning(file=tmp_path / "absent.json", mode="use"))


def test_the_command(command, timed, tmp_path):
    model, file = tmp_path / "model.ulna", tmp_path / "tuning.json"
    ulna.load(doubling(SIZE), backends=["reference"]).save(model)
    (record,) = json.loads(command("tune", model, "--output", file, "--json").out)["records"]
    assert record["schedule"] == own_record(file)[1].schedule and record["kernel"].startswith(
        "compute float32[300]"
    )
    assert "Nothing to search for" in command("tune", model, "--tuning", file).out
    assert "compute" in command("tune", model, "--tuning", file, "--level", "3").out
    assert "does not use opencl" in command("tune", model, "--backends", "cpu", status=1).err
