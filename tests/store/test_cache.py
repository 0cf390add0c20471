import errno
import gc
import os
import signal
import stat
import sys
from pathlib import Path

import numpy as np
import pytest

import ulna
from tests.conftest import finish, start_python
from tests.models import DIGITS, uniform, write_onnx
from ulna.native import system
from ulna.native.code import links_itself
from ulna.store import cache

pytestmark = pytest.mark.usefixtures("empty_cache")
on_posix = pytest.mark.skipif(os.name != "posix", reason="it needs POSIX's permissions and signals")
IMAGE = uniform(1, 1, 28, 28)
PRINT_ANSWER = """
import sys, numpy, ulna
image = numpy.random.default_rng(0).uniform(-1, 1, (1, 1, 28, 28)).astype("f")
print(ulna.load(sys.argv[1], backends=["cpu"]).run(image)["probabilities"].tobytes().hex())
"""


def answer(model=DIGITS, x=IMAGE, **options):
    with ulna.load(model, backends=["cpu"], **options) as network:
        return next(iter(network.run(x).values())).tobytes().hex()


@pytest.fixture(scope="module")
def wanted():
    return answer(cache=False)


@pytest.fixture
def imports(monkeypatch):
    """Grows by one whenever a start is not warm."""
    from ulna import importers

    calls, read = [], importers.read
    monkeypatch.setattr(importers, "read", lambda *given, **named: calls.append(1) or read(*given, **named))
    return calls


def test_racing_processes_agree_and_leave_a_warm_start(wanted, empty_cache):
    racers = [start_python(PRINT_ANSWER, DIGITS) for _ in range(2)]
    assert [finish(process).strip() for process in racers] == [wanted] * 2
    assert {path.suffix for path in empty_cache.iterdir()} == {".entry"}
    printed = finish(start_python(f"{PRINT_ANSWER}\nprint('onnx' in sys.modules)", DIGITS)).split()
    assert printed == [wanted, "False"]


def test_a_warm_start_imports_nothing_that_only_compiling_needs():
    program = """
        import sys, numpy
        before = {*sys.modules}
        import ulna
        ulna.load(sys.argv[1], backends=["cpu"]).run(numpy.zeros((1, 1, 28, 28), "f"))
        print(*sys.modules.keys() - before)
    """
    cold, warm = ({*finish(start_python(program, DIGITS)).split()} for _ in range(2))
    own = "core.budget core.sizes graph importers layers optimizer runtime.planning runtime.stages"
    compiling = {"json", *(f"ulna.{name}" for name in own.split())}
    compiling |= {"llvmlite", "logging", "ulna.native.linker"} if links_itself() else set()
    assert compiling <= cold
    assert not warm & {*compiling, "onnx", "ulna.backends.opencl", "ulna.runtime.resident"}


@pytest.mark.parametrize("size", [1, (1 << 16) + 1, 1 << 21, (1 << 22) + 4097])
def test_an_entry_of_any_size_comes_back_whole_and_aligned(size):
    contents = np.random.default_rng(0).bytes(size)
    cache.save(key := cache.key(size), [contents])
    entry = cache.load(key)
    assert bytes(entry) == contents and np.frombuffer(entry, np.uint8).ctypes.data % cache.ALIGNMENT == 0


def test_cache_false_touches_nothing(wanted, empty_cache):
    assert answer(cache=False) == wanted
    assert not empty_cache.exists()


def test_a_warm_network_is_like_a_cold_one(shared, imports):
    cold, warm = (ulna.load(shared / "models/mnist_lstm_int8.tflite", backends=["cpu"]) for _ in range(2))
    assert len(imports) == 1
    assert repr((cold.inputs, cold.outputs, cold.placement)) == repr(
        (warm.inputs, warm.outputs, warm.placement)
    )
    x = cold.inputs[0].quantize(uniform(1, 28, 28))
    np.testing.assert_equal([warm.run(x), warm.run(x)], [cold.run(x), cold.run(x)])


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data + b"\0",
        lambda data: bytes(len(data)),
        lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:],
        lambda data: data[:-30] + bytes([data[-30] ^ 128]) + data[-29:],
    ],
)
def test_a_damaged_entry_is_made_again(wanted, empty_cache, imports, damage):
    answer()
    for path in empty_cache.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    assert [answer(), answer(), len(imports)] == [wanted, wanted, 2]


@on_posix
def test_damage_under_a_running_network_does_not_reach_the_next(tmp_path, empty_cache):
    text, x = "(float[1, 200] x) => (float[1, 200] y) { y = MatMul(x, w) }", uniform(1, 200)
    path = write_onnx(tmp_path / "model.onnx", text, {"w": uniform(200, 200)})
    wanted = answer(path, x)
    gc.collect()
    with ulna.load(path, backends=["cpu"]):
        with max(empty_cache.iterdir(), key=os.path.getsize).open("r+b") as entry:
            entry.seek(80_000)
            entry.write(bytes(1000))
        assert answer(path, x) == answer(path, x) == wanted


@pytest.mark.parametrize("width", [200, 400], ids=["within the entry", "apart"])
def test_a_running_network_outlives_its_entries(tmp_path, empty_cache, imports, width):
    text, x = f"(float[1, {width}] x) => (float[1, {width}] y) {{ y = MatMul(x, w) }}", uniform(1, width)
    path = write_onnx(tmp_path / "model.onnx", text, {"w": uniform(width, width)})
    wanted = answer(path, x)
    gc.collect()
    with ulna.load(path, backends=["cpu"]) as network:
        for entry in empty_cache.iterdir():
            entry.write_bytes(bytes(entry.stat().st_size))
        assert [network.run(x)["y"].tobytes().hex(), len(imports)] == [wanted, 1]


@pytest.mark.parametrize("other", [1, 512], ids=["in a row", "in a column"])
def test_damage_that_leaves_a_sum_unchanged_is_found(empty_cache, other):
    cache.save(key := cache.key(1), [np.arange(2048, dtype=np.uint64).tobytes()])
    (entry,) = empty_cache.iterdir()
    words = np.fromfile(entry, np.uint64)
    words[[100, 100 + other]] = words[[100 + other, 100]]
    words.tofile(entry)
    assert cache.load(key) is None


@on_posix
@pytest.mark.parametrize("make", ["mkdir", "mkfifo"])
def test_an_entry_that_is_no_file_only_costs_time(wanted, empty_cache, make):
    answer()
    for path in list(empty_cache.iterdir()):
        path.unlink()
        getattr(os, make)(path)
    assert answer() == wanted


def test_an_entry_under_another_name_is_not_used(empty_cache):
    first, second = cache.key(1), cache.key(2)
    cache.save(first, [b"code"])
    assert cache.load(first) == b"code"
    (empty_cache / f"{first}.entry").rename(empty_cache / f"{second}.entry")
    assert cache.load(second) is None


@pytest.mark.parametrize("changed", ["ulna.store.cache._installation", "ulna.native.system.processor"])
def test_another_version_or_processor_has_its_own_entries(wanted, imports, monkeypatch, changed):
    answer()
    monkeypatch.setattr(changed, lambda: "another")
    assert [answer(), len(imports)] == [wanted, 2]


@pytest.mark.skipif(not system._first_core(), reason="LLVM describes this processor")
def test_an_emulated_processor_is_not_taken_for_the_real_one(monkeypatch):
    real = system.processor()
    monkeypatch.setattr(np, "show_config", lambda mode: {"SIMD Extensions": {"found": []}})
    assert system.processor.__wrapped__() != real


def test_options_that_change_the_code_have_their_own_entries(imports):
    choices = [
        {},
        {"threads": 7},
        {"rounding": "fixed_point"},
        {"fast_math": False},
        {"precision": "float16"},
    ]
    assert [answer(**options) for options in choices] == [answer(**options) for options in choices]
    assert len(imports) == len(choices)


@pytest.mark.parametrize("external", [False, True])
def test_new_weights_under_an_old_name_are_seen(tmp_path, external):
    saving = {"save_as_external_data": True, "location": "weights", "size_threshold": 0} if external else {}
    for factor in np.float32([[2], [3]]):
        (tmp_path / "weights").unlink(missing_ok=True)
        text = "(float[1] x) => (float[1] y) { y = Mul(x, w) }"
        path = write_onnx(tmp_path / "model.onnx", text, {"w": factor}, **saving)
        for file in tmp_path.iterdir():
            os.utime(file, (0, 0))
        assert answer(path, [1]) == answer(path, [1]) == factor.tobytes().hex()


@on_posix
def test_a_kill_in_the_middle_of_a_write_leaves_no_entry(empty_cache, monkeypatch):
    program = """
        import os, signal
        from ulna.store import cache
        cache.save(cache.key(1), (os.kill(os.getpid(), signal.SIGKILL) if at else bytes(999_999) for at in (0, 1)))
    """
    finish(start_python(program), -signal.SIGKILL)
    (draft,) = empty_cache.iterdir()
    assert draft.stat().st_size and cache.load(cache.key(1)) is None
    os.utime(draft, (0, 0))
    monkeypatch.setenv("ULNA_CACHE_MB", "1")
    cache.save(cache.key(1), [b"code"])
    assert cache.load(cache.key(1)) == b"code"
    assert not draft.exists()


@on_posix
def test_a_full_disk_only_costs_time(wanted, empty_cache):
    import resource

    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        found = answer()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert found == wanted
    assert not list(empty_cache.iterdir())


def test_a_folder_that_cannot_be_written_only_costs_time(wanted, empty_cache):
    empty_cache.write_text("A file is in the way, which stops even root.")
    assert answer() == wanted


def test_a_read_only_disk_serves_what_it_has(wanted, imports, monkeypatch):
    def refuse(*given, **named):
        raise OSError(errno.EROFS, "Read-only file system")

    answer()
    with monkeypatch.context() as patch:
        for name in "open", "mkdir", "utime", "unlink":
            patch.setattr(os, name, refuse)
        assert [answer(), len(imports), answer(threads=7), len(imports)] == [wanted, 1, wanted, 2]


@on_posix
def test_it_is_private_to_its_user(empty_cache, monkeypatch):
    key = cache.key(1)
    cache.save(key, [b"code"])
    (entry,) = empty_cache.iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (empty_cache, entry)] == [0o700, 0o600]
    entry.chmod(0o620)
    assert cache.load(key) is None
    entry.chmod(0o600)
    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
        assert cache.load(key) is None
    empty_cache.chmod(0o777)
    assert cache.load(key) is None
    with pytest.warns(UserWarning, match="other users can write there"):
        cache.save(cache.key(2), [b"code"])
    assert list(empty_cache.iterdir()) == [entry]


def test_the_entries_used_longest_ago_make_room(empty_cache, monkeypatch):
    monkeypatch.setenv("ULNA_CACHE_MB", "1")
    for number in range(3):
        cache.save(cache.key(number), [bytes(300_000)])
        os.utime(empty_cache / f"{cache.key(number)}.entry", (number, number))
    (empty_cache / "diary.entry").write_bytes(bytes(2_000_000))
    cache.load(cache.key(0))
    cache.save(cache.key(3), [bytes(300_000)])
    cache.save(cache.key(4), [bytes(2_000_000)])
    assert [cache.load(cache.key(number)) is not None for number in range(5)] == [
        True,
        False,
        True,
        True,
        False,
    ]
    assert (empty_cache / "diary.entry").exists()


@pytest.mark.parametrize(
    ("platform", "settings", "folder"),
    [
        ("linux", {}, "~/.cache/ulna"),
        ("linux", {"XDG_CACHE_HOME": "/caches"}, "/caches/ulna"),
        ("linux", {"XDG_CACHE_HOME": "relative"}, "~/.cache/ulna"),
        ("darwin", {}, "~/Library/Caches/ulna"),
        ("win32", {"LOCALAPPDATA": "C:/Local", "XDG_CACHE_HOME": "/caches"}, "C:/Local/ulna/ulna/Cache"),
    ],
)
def test_the_default_folder_is_the_platforms(platform, settings, folder, monkeypatch):
    with monkeypatch.context() as patch:
        for name, value in ({"ULNA_CACHE_DIR": "", "XDG_CACHE_HOME": ""} | settings).items():
            patch.setenv(name, value)
        patch.setattr(sys, "platform", platform)
        found = cache.folder()
    assert found == Path(folder).expanduser()


def test_a_user_with_no_home_folder_has_no_cache(wanted, tmp_path, monkeypatch):
    monkeypatch.setenv("ULNA_CACHE_DIR", "~/.cache/ulna")
    monkeypatch.setattr(os.path, "expanduser", lambda path: path)
    monkeypatch.chdir(tmp_path)
    assert answer() == wanted
    assert not list(tmp_path.iterdir())
