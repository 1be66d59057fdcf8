import errno

import pytest

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.atomic import atomic_path, check_writable, write_bytes


def test_a_file_appears_only_when_whole(tmp_path):
    final = tmp_path / "new" / "a.csv"
    with atomic_path(final) as temporary:
        temporary.write_text("whole")
        assert temporary.suffix == ".csv"
        assert not final.exists()
    assert list(final.parent.iterdir()) == [final]
    assert final.read_text() == "whole"


def test_a_full_disk_keeps_the_old_file(tmp_path):
    final = tmp_path / "a"
    final.write_text("old")
    with pytest.raises(CaffeError, match=r"Cannot write .*a: No space left"), atomic_path(final) as temporary:
        temporary.write_text("half")
        raise OSError(errno.ENOSPC, "full")
    assert list(tmp_path.iterdir()) == [final]
    assert final.read_text() == "old"


def make_database(final, content, interrupted=False):
    with atomic_path(final) as temporary:
        temporary.mkdir()
        (temporary / "table").write_text(content)
        if interrupted:
            raise KeyboardInterrupt


def test_a_directory_is_whole_or_absent_and_never_replaces_another(tmp_path):
    final = tmp_path / "db"
    with pytest.raises(KeyboardInterrupt):
        make_database(final, "half", interrupted=True)
    assert not list(tmp_path.iterdir())
    make_database(final, "first")
    with pytest.raises(CaffeError, match="Cannot write"):
        make_database(final, "second")
    assert list(tmp_path.iterdir()) == [final]
    assert (final / "table").read_text() == "first"


def test_check_writable_creates_the_folder_or_says_why_not(tmp_path):
    check_writable(tmp_path / "a" / "b")
    assert not list((tmp_path / "a" / "b").iterdir())
    write_bytes(tmp_path / "file", b"")
    with pytest.raises(CaffeError, match=r"Cannot write .*below"):
        check_writable(tmp_path / "file" / "below")
