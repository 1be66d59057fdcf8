import mmap
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.databases import BACKENDS, Labelling, new_database, open_database, write_records

RECORDS = [(b"%04d" % number, bytes([number]) * 3000) for number in range(60)]


def write(path, backend, records=RECORDS):
    with new_database(path, Labelling(True, ["é", "b"])) as folder:
        write_records(folder, backend, records)
    return path


@pytest.fixture(params=BACKENDS)
def path(request, tmp_path):
    return write(tmp_path / "db", request.param)


def contents(folder):
    return {file.name: (file.read_bytes(), file.stat().st_mtime_ns) for file in folder.iterdir()}


def test_two_readers_leave_the_source_and_the_temporary_folder_as_they_were(path, tmp_path, monkeypatch):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    before = contents(path)
    first, second = open_database(path), open_database(f"{path}{os.sep}")
    assert first.values([2, 3]) == [RECORDS[2][1], RECORDS[3][1]]
    first.close()
    assert second.values([59, 0, 59]) == [RECORDS[59][1], RECORDS[0][1], RECORDS[59][1]]
    assert (second.keys, second.labelling.class_names) == ([key for key, _ in RECORDS], ["é", "b"])
    del second
    assert contents(path) == before
    assert not list(scratch.iterdir())


def test_a_cut_off_table_is_an_error(path):
    table = max(path.iterdir(), key=lambda file: file.stat().st_size)
    os.truncate(table, table.stat().st_size // 2)
    with pytest.raises(CaffeError, match="damaged"):
        open_database(path)


@pytest.mark.parametrize("place", [0, 0.5, 0.97])
def test_a_changed_byte_in_a_leveldb_is_an_error(tmp_path, place):
    (table,) = write(tmp_path / "db", "leveldb").glob("*.ldb")
    content = bytearray(table.read_bytes())
    content[int(place * len(content))] ^= 1
    table.write_bytes(content)
    with pytest.raises(CaffeError, match="damaged"):
        open_database(tmp_path / "db")


def test_a_damaged_page_in_an_lmdb_is_an_error_and_not_a_crash(tmp_path):
    records = [(key, value[:500]) for key, value in RECORDS]
    file = write(tmp_path / "db", "lmdb", records) / "data.mdb"
    sound, page = file.read_bytes(), mmap.PAGESIZE
    node = 2 * page + int.from_bytes(sound[2 * page + 16 :][:2], "little")
    for at, damage in [*((start, bytes(512)) for start in range(2 * page, len(sound), page)), (node + 3, b"\x7f")]:
        file.write_bytes(sound[:at] + damage + sound[at + len(damage) :])
        with pytest.raises(CaffeError, match="damaged"):
            open_database(file)


def test_an_unusable_temporary_folder_is_named(tmp_path, monkeypatch):
    path = write(tmp_path / "db", "leveldb")
    monkeypatch.setattr(tempfile, "tempdir", str(path / "CURRENT"))
    with pytest.raises(CaffeError, match="set TMPDIR"):
        open_database(path)


def test_an_existing_output_is_untouched(path):
    before = contents(path)
    with pytest.raises(CaffeError, match="already exists"):
        write(path, "lmdb")
    assert contents(path) == before


@pytest.mark.parametrize("backend", BACKENDS)
def test_nothing_has_the_final_name_until_the_end(tmp_path, backend):
    def records():
        yield from RECORDS
        assert not (tmp_path / "db").exists()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write(tmp_path / "db", backend, records())
    assert not list(tmp_path.iterdir())


def test_what_is_not_a_database(tmp_path):
    for path, message in (
        (tmp_path / "x", "does not exist"),
        (tmp_path, "not a LevelDB"),
        (write(tmp_path / "e", "lmdb", []), "no records"),
    ):
        with pytest.raises(CaffeError, match=message):
            open_database(path)


def test_a_database_packed_again_under_an_open_name_is_not_confused_with_the_old(path):
    if os.name == "nt":
        pytest.skip("Windows cannot delete an open file")
    old = open_database(path)
    backend = "lmdb" if Path(path, "data.mdb").exists() else "leveldb"
    shutil.rmtree(path)
    assert open_database(write(path, backend, RECORDS[:2])).keys == old.keys[:2]


def test_a_python_without_leveldb_is_told_of_lmdb(tmp_path, monkeypatch):
    for module in "plyvel", "plyvel_next":
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(CaffeError, match="--backend=lmdb"):
        write_records(tmp_path, "leveldb", RECORDS)
