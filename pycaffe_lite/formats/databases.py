"""LevelDB and LMDB behind one interface. Reading never writes to the source, and holds only the keys."""

import ctypes
import importlib
import json
import os
import shutil
import sys
import tempfile
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any, ClassVar

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats import lmdb_pages
from pycaffe_lite.formats.atomic import atomic_path
from pycaffe_lite.formats.paths import StrPath
from pycaffe_lite.formats.scratch import Scratch

BACKENDS = ("leveldb", "lmdb")

_LABELS_FILE = "labels.json"  # Both backends, and so Caffe, ignore a file that they do not know.
_LMDB_FILE = "data.mdb"
_WRITE_BATCH_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Labelling:
    """What a database's labels mean. The default describes one that Caffe made."""

    labelled: bool = True
    class_names: list[str] | None = None


class Database(ABC):
    """Records by position, in key order. Any thread may read, and so may a forked process."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.labelling = read_labelling(path)
        self.keys: list[bytes] = []

    @abstractmethod
    def values(self, positions: Sequence[int]) -> list[bytes]: ...

    @abstractmethod
    def close(self) -> None: ...

    @contextmanager
    def _reporting(self, errors: type[Exception]) -> Iterator[None]:
        try:
            yield
        except errors as error:
            raise self._damaged(_text(error)) from error

    def _damaged(self, cause: str) -> CaffeError:
        return CaffeError(f"The database {self.path} is damaged or unreadable ({cause}). Copy or pack it again.")


def is_database(path: StrPath) -> bool:
    return bool(path) and (Path(path, "CURRENT").is_file() or Path(path, _LMDB_FILE).is_file())


def open_database(path: StrPath) -> Database:
    """Open whichever kind of database is at `path`."""
    path = Path(path)
    database: Database
    if (path / "CURRENT").is_file():
        database = _LevelDb(path)
    elif (path / _LMDB_FILE).is_file() or (path.name == _LMDB_FILE and path.is_file()):
        database = _Lmdb(path if path.is_dir() else path.parent)
    else:
        cause = "is not a LevelDB or LMDB folder" if path.exists() else "does not exist"
        raise CaffeError(f"The database {path} {cause}. Check the path, or make it with convert_imageset.")
    if not database.keys:
        database.close()
        raise CaffeError(f"The database {path} has no records. Pack it again.")
    return database


def read_labelling(path: StrPath) -> Labelling:
    """Read what was noted about a database's labels when it was packed."""
    file = Path(path, _LABELS_FILE)
    if not file.is_file():
        return Labelling()
    try:
        noted = json.loads(file.read_bytes())
        return Labelling(noted["labelled"], noted["class_names"])
    except (ValueError, KeyError, TypeError) as error:
        raise CaffeError(f"{file} is damaged. Pack the database again, or delete that file.") from error


@contextmanager
def new_database(path: StrPath, labelling: Labelling) -> Iterator[Path]:
    """Yield a folder for `write_records`, which becomes `path` only if all goes well."""
    if os.path.lexists(path):
        raise CaffeError(f"{path} already exists, and was left as it is. Delete it, or choose another name.")
    with atomic_path(path) as folder:
        folder.mkdir()
        (folder / _LABELS_FILE).write_text(json.dumps(asdict(labelling), indent=1) + "\n", encoding="utf-8")
        yield folder


def write_records(folder: Path, backend: str, records: Iterable[tuple[bytes, bytes]]) -> None:
    """Write (key, value) pairs as a database in `folder`. A failure to write is an OSError."""
    if backend not in BACKENDS:
        raise CaffeError(f"There is no backend '{backend}'. Use {' or '.join(BACKENDS)}.")
    (_write_lmdb if backend == "lmdb" else _write_leveldb)(folder, _in_batches(records))


def _in_batches(records: Iterable[tuple[bytes, bytes]]) -> Iterator[list[tuple[bytes, bytes]]]:
    batch, size = [], 0
    for record in records:
        batch.append(record)
        size += len(record[1])
        if size >= _WRITE_BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch


def _text(error: Exception) -> str:
    message = error.args[0] if error.args else ""
    return os.fsdecode(message) if isinstance(message, bytes) else str(error)


def _plyvel() -> Any:
    name = "plyvel_next" if sys.version_info >= (3, 13) else "plyvel"  # see pyproject.toml
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise CaffeError(
            f"LevelDB needs {name}, which did not load ({error}). "
            "Use Python 3.11 to 3.14, for which it has wheels, or pack with --backend=lmdb."
        ) from error


def _write_leveldb(folder: Path, batches: Iterable[list[tuple[bytes, bytes]]]) -> None:
    plyvel = _plyvel()
    try:
        # No compression, because some builds of Caffe lack Snappy.
        with plyvel.DB(os.fspath(folder), create_if_missing=True, compression=None) as database:
            for records in batches:
                with database.write_batch() as batch:
                    for key, value in records:
                        batch.put(key, value)
            # Compacting nothing still moves the log into a table, which readers then need not do each time.
            database.compact_range(start=b"\xff", stop=b"\xff")
            database.write_batch(sync=True).write()  # raises if a table could not be written in the background
    except plyvel.Error as error:
        raise OSError(_text(error)) from error


def _write_lmdb(folder: Path, batches: Iterable[list[tuple[bytes, bytes]]]) -> None:
    import lmdb

    try:
        # Caffe reads the 0.9 format. The map grows as needed, because Windows gives the file the map's whole size.
        with lmdb.open(os.fspath(folder), map_size=2**20, lock=False, sync=False, lib_version=0) as environment:
            for records in batches:
                page = environment.stat()["psize"]
                needed = sum(2 * (len(key) + len(value)) + 64 for key, value in records)
                environment.set_mapsize((environment.info()["last_pgno"] + 2 * needed // page + 256) * page)
                with environment.begin(write=True) as transaction:
                    transaction.cursor().putmulti(records)
    except lmdb.Error as error:
        raise OSError(_text(error)) from error


class _Lmdb(Database):
    # LMDB allows one handle for each file in a process.
    _environments: ClassVar[weakref.WeakValueDictionary[tuple[int, int], Any]] = weakref.WeakValueDictionary()

    def __init__(self, path: Path) -> None:
        import lmdb

        super().__init__(path)
        self._errors = lmdb.Error
        status = (path / _LMDB_FILE).stat()
        identity = status.st_dev, status.st_ino
        with self._reporting(lmdb.Error):
            self._environment: Any = self._environments.get(identity)
            if self._environment is None:
                self._environment = lmdb.open(os.fspath(path), readonly=True, lock=False, create=False)
                self._environments[identity] = self._environment
            # Touching a page past the end of the file would kill the process.
            if status.st_size < (self._environment.info()["last_pgno"] + 1) * self._environment.stat()["psize"]:
                raise self._damaged("it is cut off")
            if not lmdb_pages.is_sound(path / _LMDB_FILE):
                raise self._damaged("a page is not what it should be")
            with self._environment.begin() as transaction:
                self.keys = list(transaction.cursor().iternext(values=False))
            if len(self.keys) != self._environment.stat()["entries"]:
                raise self._damaged("records are missing")

    def values(self, positions: Sequence[int]) -> list[bytes]:
        with self._reporting(self._errors), self._environment.begin() as transaction:
            values = [transaction.get(self.keys[position]) for position in positions]
        if None in values:
            raise self._damaged("records are missing")
        return values

    def close(self) -> None:
        self._environment = None  # the last user's reference closes it


class _LevelDb(Database):
    """Opening a LevelDB locks it and rewrites some of its files, so each process opens a private view."""

    def __init__(self, path: Path) -> None:
        plyvel = _plyvel()
        super().__init__(path)
        self._plyvel = plyvel
        self._source = path.resolve()
        self._views: dict[int, _PrivateView] = {}
        # The raw iterator, because the other takes a damaged last block for the end of the data.
        with self._reporting(plyvel.Error):
            at = self._handle().raw_iterator(verify_checksums=True, fill_cache=False)
            try:
                at.seek_to_first()
                while at.valid():
                    self.keys.append(at.key())
                    at.next()
            finally:
                del at  # plyvel complains if a traceback keeps an iterator until its database is collected

    def values(self, positions: Sequence[int]) -> list[bytes]:
        with self._reporting(self._plyvel.Error):
            get = self._handle().get
            return [get(self.keys[position], verify_checksums=True, fill_cache=False) for position in positions]

    def close(self) -> None:
        if view := self._views.pop(os.getpid(), None):
            view.close()

    def _handle(self) -> Any:
        process = os.getpid()
        try:
            return (self._views.get(process) or self._views.setdefault(process, _PrivateView(self._source))).handle
        except OSError as error:
            raise CaffeError(
                f"Cannot open {self.path} through a temporary folder in {tempfile.gettempdir()}: {error.strerror}. "
                "Check their permissions and free space, or set TMPDIR."
            ) from error


class _PrivateView:
    """A temporary folder with links to a LevelDB's tables, and copies of its small files."""

    open_views: ClassVar[weakref.WeakSet["_PrivateView"]] = weakref.WeakSet()
    forked = False

    def __init__(self, source: Path) -> None:
        plyvel = _plyvel()
        scratch = Scratch(Path(tempfile.gettempdir()), "pycaffe-lite-view-", "database", mode=0o700)
        folder = scratch.path
        handles: list[Any] = []
        # Unlike weakref.finalize, this runs as a multiprocessing worker ends, and only in the process that made it.
        self.close = Finalize(self, self._remove, (scratch, handles), exitpriority=0)
        folder.mkdir()
        for file in source.iterdir():
            if file.suffix in (".ldb", ".sst"):
                # LevelDB reads both suffixes but writes only .ldb, so it can never write through these links.
                self._link(file, folder / f"{file.stem}.sst")
            elif file.suffix == ".log" or file.name.startswith(("CURRENT", "MANIFEST-")):
                shutil.copyfile(file, folder / file.name)
        self.handle = plyvel.DB(os.fspath(folder), paranoid_checks=True, compression=None)
        if self.forked:
            self._abandon()
        else:
            handles.append(self.handle)
            self.open_views.add(self)

    @classmethod
    def after_fork(cls) -> None:
        cls.forked = True
        for view in cls.open_views:
            view._abandon()

    def _abandon(self) -> None:
        """Never close the handle: that may wait for LevelDB's background thread, which a fork does not copy."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.handle))

    @staticmethod
    def _link(table: Path, link: Path) -> None:
        for make in (os.symlink, os.link):  # Windows may refuse the first, and another drive the second
            try:
                return make(table, link)
            except OSError:
                continue
        shutil.copyfile(table, link)

    @staticmethod
    def _remove(scratch: Scratch, handles: list[Any]) -> None:
        for handle in handles:
            handle.close()
        scratch.remove()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_PrivateView.after_fork)
