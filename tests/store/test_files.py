import os
import stat
import struct
from unittest.mock import Mock

import pytest

import ulna
from ulna.store.files import replacing

on_posix = pytest.mark.skipif(os.name != "posix", reason="it needs POSIX's permissions")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as stream:
        stream.write(b"new")
        raise KeyboardInterrupt
    assert [(x, x.read_bytes()) for x in tmp_path.iterdir()] == [(path, b"old")]


def test_a_link_stays_a_link(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "file")
    with replacing(tmp_path / "link") as stream:
        stream.write(b"new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "file").read_bytes() == b"new"


@pytest.mark.parametrize("name", ["", "absent/file"])
def test_a_place_that_cannot_be_written_is_named(tmp_path, name):
    with pytest.raises(ulna.InputError, match=f"cannot write .*{name}"), replacing(tmp_path / name):
        pass


@on_posix
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666, 0o444, 0o755], ids=oct)
@pytest.mark.parametrize("name", ["file", "link"])
def test_a_file_keeps_its_permissions_and_its_draft_is_private(tmp_path, mode, name):
    (path := tmp_path / "file").touch()
    path.chmod(mode)
    (tmp_path / "link").symlink_to(path)
    with replacing(tmp_path / name) as stream:
        stream.write(b"new")
        assert not os.fstat(stream.fileno()).st_mode & 0o077
    assert (stat.S_IMODE(path.stat().st_mode), path.read_bytes()) == (mode, b"new")


@on_posix
def test_a_new_file_follows_the_umask(tmp_path):
    (tmp_path / "plain").touch()
    with replacing(tmp_path / "file"):
        pass
    assert (tmp_path / "file").stat().st_mode == (tmp_path / "plain").stat().st_mode


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="only root can give a file away")
@pytest.mark.parametrize(("may_give", "wanted"), [(True, (12, 34, 0o664)), (False, (0, 0, 0o644))])
def test_a_file_keeps_its_owner_or_else_a_new_group_gains_nothing(tmp_path, monkeypatch, may_give, wanted):
    (path := tmp_path / "file").touch()
    os.chown(path, 12, 34)
    path.chmod(0o664)
    if not may_give:
        monkeypatch.setattr(os, "fchown", Mock(side_effect=PermissionError))
    with replacing(path):
        pass
    status = path.stat()
    assert (status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)) == wanted


@pytest.mark.skipif(not hasattr(os, "setxattr"), reason="it needs Linux's access control lists")
def test_a_file_keeps_its_access_control_list(tmp_path):
    """The owner may read and write, user 12 may read, and the group may not, though the mode says so."""
    entries = [(1, 6, -1), (2, 4, 12), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    listing = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    (path := tmp_path / "file").touch()
    try:
        os.setxattr(path, "system.posix_acl_access", listing)
    except OSError:
        pytest.skip("this file system has no access control lists")
    with replacing(path):
        pass
    assert os.getxattr(path, "system.posix_acl_access") == listing
