import pytest

from ulna.native import system


@pytest.mark.parametrize(
    ("listing", "wanted"),
    [
        ("processor: 0\nflags: avx2\n\nprocessor: 1\nflags: sse2\n\n", "flags: avx2\n"),
        ("processor: 0\nflags: avx2\n", "flags: avx2\n"),
        ("", ""),
        (None, ""),
    ],
    ids=["two cores", "no blank line", "empty", "hidden"],
)
def test_the_first_core_is_read_however_the_listing_ends(tmp_path, listing, wanted):
    if listing is not None:
        (tmp_path / "cpuinfo").write_text(listing)
    assert system._first_core(tmp_path / "cpuinfo") == wanted
