import pytest

import ulna
from ulna.store.tuning_files import Key, Record, encode, load, save

RECORDS = {Key("Mali-G52", "r32", "convolve ..."): Record({"rows": 2}, "normal", 1.0, 2.0)}
SOUND = encode(RECORDS)


@pytest.mark.parametrize(
    "given", [{"level": "fast"}, {"level": 4}, {"mode": "write"}, {"seconds": 0}, {"file": 3}]
)
def test_wrong_settings_are_named(given):
    with pytest.raises(ulna.InputError, match=f"tuning's {next(iter(given))}"):
        ulna.Tuning(**given)


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (b"", "damaged"),
        (SOUND[:-20], "damaged"),
        (b"\xff\xfe\x00", "damaged"),
        (b"[1]", "damaged"),
        (SOUND.replace(b'"rows": 2', b'"rows": "2"'), "'rows' has the wrong type: \"2\" is not a whole"),
        (SOUND.replace(b'"driver"', b'"pilot"'), "lacks 'driver'"),
        (SOUND.replace(b'"version": 1', b'"version": 7'), "version 7"),
    ],
)
def test_a_damaged_file_is_named_and_left_untouched(tmp_path, contents, words):
    (path := tmp_path / "mine.json").write_bytes(contents)
    tuning = ulna.Tuning("rapid", path)
    for use in (lambda: load(tuning), lambda: save(tuning, RECORDS)):
        with pytest.raises(ulna.InputError, match=rf"mine\.json.*{words}"):
            use()
    assert path.read_bytes() == contents


def test_damage_to_the_default_file_stops_only_a_search(empty_cache):
    save(tuning := ulna.Tuning("rapid"), RECORDS)
    tuning.path.write_bytes(SOUND[:-20])
    with pytest.warns(UserWarning, match="damaged"):
        assert load(ulna.Tuning()) == {}
    with pytest.raises(ulna.InputError, match="damaged"):
        load(tuning)
