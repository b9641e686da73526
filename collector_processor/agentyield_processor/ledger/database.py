"""What the ledger needs of a database, and SQLite's way of giving it."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import apsw

from agentyield_processor.errors import UserError

Row = tuple[Any, ...]
_CHUNK_SIZES = (512, 128, 64, 8)
_LEAST_CACHE, _MOST_CACHE = 12 << 20, 80 << 20
_LASTING = (apsw.CorruptError, apsw.NotADBError, apsw.ConstraintError, apsw.TooBigError)
_Item = TypeVar("_Item")


class LedgerError(UserError):
    """The ledger cannot do what was asked. The message says why."""


class Unavailable(LedgerError):
    """It may work later: the disk is full, or the database is busy or away."""


def chunked(items: Iterable[_Item], size: int) -> Iterator[list[_Item]]:
    rest = iter(items)
    while chunk := list(islice(rest, size)):
        yield chunk


def _statement_sized(items: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """Of few different sizes, so that each statement is compiled once and then found in the cache."""
    at = 0
    for size in _CHUNK_SIZES:
        while len(items) - at >= size:
            yield items[at : at + size]
            at += size
    if at < len(items):
        yield items[at:]


class Transaction:
    """SQL with `?` for parameters."""

    def __init__(
        self,
        run: Callable[[str, Sequence[Any]], list[Row]],
        run_many: Callable[[str, Sequence[Row]], object],
        stride: int = 1,
    ) -> None:
        self._run, self._run_many = run, run_many
        self.stride = stride
        """How many times as much to take at once as suits the CPU's cache, since each statement crosses a network."""

    def run(self, sql: str, *parameters: Any) -> list[Row]:
        return self._run(sql, parameters)

    def run_many(self, sql: str, rows: Iterable[Row]) -> None:
        if rows := list(rows):
            self._run_many(sql, rows)

    def value(self, sql: str, *parameters: Any) -> Any:
        rows = self._run(sql, parameters)
        return rows[0][0] if rows else None

    def meta(self, name: str) -> str | None:
        return next((value for (value,) in self.run("SELECT value FROM meta WHERE name = ?", name)), None)

    def set_meta(self, name: str, value: str) -> None:
        self.run("INSERT INTO meta VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value", name, value)

    def among(self, sql: str, keys: Collection[Any], *parameters: Any) -> list[Row]:
        """Run it with the keys, after the other parameters, in place of `{}`."""
        rows = []
        for chunk in _statement_sized(sorted(keys)):  # in order, so that neighbours share pages
            rows += self._run(sql.format(",".join("?" * len(chunk))), (*parameters, *chunk))
        return rows

    def with_values(self, sql: str, values: Sequence[Row]) -> list[Row]:
        """Run it with these rows in place of the `{}` of `VALUES {}`."""
        rows = []
        for chunk in _statement_sized(values):
            marks = ",".join([f"({','.join('?' * len(chunk[0]))})"] * len(chunk))
            rows += self._run(sql.format(marks), list(chain.from_iterable(chunk)))
        return rows


class Database(ABC):
    """Safe to use from any thread."""

    types: ClassVar[dict[str, str]]
    arrival_order: ClassVar[str]
    """A whole number that sorts traces roughly as they came, and is quick to look up."""

    @abstractmethod
    def reading(self) -> AbstractContextManager[Transaction]:
        """One consistent view, which holds up no writer."""

    @abstractmethod
    def writing(self, *, is_bulk: bool = False) -> AbstractContextManager[Transaction]:
        """One writer at a time, across processes. All of it is durable on leaving, or none.

        `is_bulk` says that there are so many rows that more memory pays.
        """

    def filling(self, sql: Transaction, index: str, rows: int) -> AbstractContextManager[None]:
        """For while this many rows go into an index's table, in another order than its own."""
        return nullcontext()

    def appending(self) -> AbstractContextManager[Transaction]:
        """Like `writing`, for rows that depend on no others. It need not wait for a turn."""
        return self.writing()

    @abstractmethod
    def opener(self) -> Callable[[], "Database"]:
        """What a helper process can call to read the same database."""

    @abstractmethod
    def has_table(self, sql: Transaction, name: str) -> bool: ...

    @abstractmethod
    def size(self) -> int:
        """Bytes on disk."""

    @abstractmethod
    def close(self) -> None: ...

    def create(self, schema: str, sql: Transaction) -> None:
        for statement in schema.format(**self.types).split(";"):
            sql.run(statement)


class Sqlite(Database):
    types: ClassVar = {"blob": "BLOB", "text": "TEXT", "serial": "INTEGER PRIMARY KEY", "clustered": "WITHOUT ROWID"}
    arrival_order: ClassVar = "rowid"

    def __init__(self, path: Path, *, durable: bool = True, wait_seconds: float = 60, is_mapped: bool = False) -> None:
        """`is_mapped` makes scattered reads quicker, and a fault of the disk fatal to the process."""
        self.path = path
        self._durable, self._wait, self._is_mapped = durable, wait_seconds, is_mapped
        self._readers: list[apsw.Connection] = []
        self._writer: list[apsw.Connection] = []
        self._turn = threading.Lock()

    def _connect(self) -> apsw.Connection:
        connection = apsw.Connection(str(self.path.absolute()))
        connection.set_busy_timeout(round(self._wait * 1000))
        connection.pragma("journal_mode", "WAL")
        connection.pragma("synchronous", "FULL" if self._durable else "OFF")
        connection.pragma("temp_store", "MEMORY")  # or each statement of many rows writes its undo log to a file
        connection.pragma("journal_size_limit", 4 * _MOST_CACHE)
        connection.pragma("mmap_size", 1 << 40 if self._is_mapped else 0)
        return connection

    @contextmanager
    def _transaction(self, idle: list[apsw.Connection], begin: str) -> Iterator[Transaction]:
        try:
            try:
                connection = idle.pop()
            except IndexError:
                connection = self._connect()
            try:
                connection.execute(begin)
                yield Transaction(
                    lambda sql, values: connection.execute(sql, values).fetchall(), connection.executemany
                )
                if begin:
                    connection.execute("COMMIT")
            finally:
                if connection.in_transaction:
                    connection.execute("ROLLBACK")
                idle.append(connection)
        except apsw.Error as error:
            raise (LedgerError if isinstance(error, _LASTING) else Unavailable)(f"{self.path}: {error}") from error

    def reading(self) -> AbstractContextManager[Transaction]:
        return self._transaction(self._readers, "BEGIN")

    @contextmanager
    def appending(self) -> Iterator[Transaction]:
        if not self._turn.acquire(timeout=self._wait):
            raise Unavailable(f"{self.path}: busy with another write")
        try:
            with self._transaction(self._writer, "BEGIN IMMEDIATE") as sql:
                yield sql
        finally:
            self._turn.release()

    @contextmanager
    def writing(self, *, is_bulk: bool = False) -> Iterator[Transaction]:
        with self.appending() as sql:
            # Trace ids are random, so a round writes all over their index, which is a fiftieth of the file. A cache
            # that holds it and checkpoints that are rarer write each of its pages once instead of many times.
            page = sql.value("PRAGMA page_size")
            cache = _MOST_CACHE if is_bulk else sql.value("PRAGMA page_count") * page // 16
            pages = min(max(cache, _LEAST_CACHE), _MOST_CACHE) // page
            sql.run(f"PRAGMA cache_size = {pages}")
            sql.run(f"PRAGMA wal_autocheckpoint = {3 * pages}")
            yield sql

    @contextmanager
    def filling(self, sql: Transaction, index: str, rows: int) -> Iterator[None]:
        [(table, definition)] = sql.run("SELECT tbl_name, sql FROM sqlite_master WHERE name = ?", index)
        # Sorting a row takes a fraction of the time of inserting it at a random place.
        if is_quicker_anew := 2 * rows > (sql.value(f"SELECT MAX(rowid) FROM {table}") or 0):
            sql.run(f"DROP INDEX {index}")
        yield
        if is_quicker_anew:
            # Only a sort that spills to files, which a small cache makes it do, has threads. It takes half the time.
            for setting in ("temp_store = FILE", "cache_size = -8192", "threads = 2"):
                sql.run(f"PRAGMA {setting}")
            try:
                sql.run(definition)
            finally:
                sql.run("PRAGMA temp_store = MEMORY")

    def opener(self) -> Callable[[], Database]:
        return partial(Sqlite, self.path.absolute(), is_mapped=True)

    def has_table(self, sql: Transaction, name: str) -> bool:
        return bool(sql.run("SELECT 1 FROM sqlite_master WHERE name = ?", name))

    def size(self) -> int:
        with self.reading() as sql:
            return int(sql.value("PRAGMA page_count") * sql.value("PRAGMA page_size"))

    def copy_to(self, path: Path) -> None:
        with self._transaction(self._readers, "") as sql:  # VACUUM takes its own consistent view
            sql.run("VACUUM INTO ?", str(path))

    def close(self) -> None:
        for idle in (self._readers, self._writer):
            while idle:
                idle.pop().close()
