"""A finished scan, and what changed between two."""

from __future__ import annotations

import sys

from briskfs import _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any, Generic

    from briskfs._types import Name
else:
    Name = None

    class _Subscriptable:
        __slots__ = ()
        __class_getitem__ = classmethod(type(list[int]))

    Generic = {Name: _Subscriptable}  # What typing's does for these classes, without its import.

FORMAT_VERSION = 1


class Diff(Generic[Name]):
    """What changed between two tables, as sorted lists of paths relative to the root.

    It is false if nothing did.

        if changes := new.diff(old):
            print(changes.added, changes.removed, changes.modified)
    """

    __module__ = "briskfs"
    __slots__ = ("added", "modified", "removed")

    def __init__(self, added: list[Name], removed: list[Name], modified: list[Name]) -> None:
        self.added: list[Name] = added
        self.removed: list[Name] = removed
        self.modified: list[Name] = modified

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.modified)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Diff):
            return NotImplemented
        return all(getattr(self, name) == getattr(other, name) for name in Diff.__slots__)

    def __repr__(self) -> str:
        return f"Diff(added={self.added!r}, removed={self.removed!r}, modified={self.modified!r})"


def _column(name: str, meaning: str) -> Any:
    return property(
        lambda table: table._with_stats().columns(name == "nlink")[name],
        doc=f"{meaning}, as a memoryview of ints.",
    )


class Table(Generic[Name]):
    """The entries of a scan in columns, which `numpy.asarray` reads without a copy.

    It never changes, iterates as `Entry` objects, and can be pickled.

        table = briskfs.scan("src").table()
        print(len(table), "entries,", sum(table.size), "bytes")
    """

    __module__ = "briskfs"
    __slots__ = ("__weakref__", "_as_bytes", "_rows")
    _rows: _core.Rows
    _as_bytes: bool

    size: memoryview = _column("size", "Each st_size")
    mtime_ns: memoryview = _column("mtime_ns", "Each st_mtime_ns")
    ctime_ns: memoryview = _column("ctime_ns", "Each st_ctime_ns")
    mode: memoryview = _column("mode", "Each st_mode")
    inode: memoryview = _column("inode", "Each st_ino")
    device: memoryview = _column("device", "Each st_dev")
    nlink: memoryview = _column("nlink", "Each st_nlink")

    def __init__(self) -> None:
        raise TypeError("a Table comes from briskfs.statdir() or briskfs.scan().table()")

    def __len__(self) -> int:
        return self._rows.count()

    def __iter__(self) -> Iterator[_core.Entry[Name]]:
        return self._rows.entries(self._as_bytes)

    def __repr__(self) -> str:
        return f"<briskfs.Table of {len(self)} entries>"

    @property
    def paths(self) -> list[Name]:
        """Each `Entry.path`. The list is built on every use, so keep it rather than index this."""
        return self._rows.paths(self._as_bytes)

    def columns(self) -> dict[str, memoryview]:
        """The integer columns by name.

        frame = pandas.DataFrame(
            {name: numpy.asarray(column) for name, column in table.columns().items()}, table.paths
        )
        """
        return self._with_stats().columns(True)

    def diff(self, older: Table[Any]) -> Diff[Name]:
        """What was added, removed and modified since `older`.

        Modified means another type, mode, size, mtime, ctime or inode. For a directory only the
        type, mode and inode count.

            changed = briskfs.scan("src").table().diff(before).modified
        """
        if not isinstance(older, Table):
            raise TypeError(f"older must be a Table, not {type(older).__name__}")
        lists = self._with_stats().diff(older._with_stats(), self._as_bytes)
        return Diff(*map(sorted, lists))

    def _with_stats(self) -> _core.Rows:
        if not self._rows.has_stats():
            raise ValueError("this table has only names, because it was scanned with stat=False")
        return self._rows

    def __getstate__(self) -> tuple[int, bool, int, bytes]:
        from binascii import crc32

        stored = self._rows.save()
        return FORMAT_VERSION, self._as_bytes, crc32(stored, self._as_bytes), stored

    def __setstate__(self, state: tuple[int, bool, int, bytes]) -> None:
        from binascii import crc32

        if state[0] != FORMAT_VERSION:
            raise ValueError(
                f"this pickled Table has format version {state[0]!r}, and this briskfs reads "
                f"version {FORMAT_VERSION}: upgrade briskfs"
            )
        _, as_bytes, checksum, stored = state
        if crc32(stored, bool(as_bytes)) != checksum:
            raise ValueError("this pickled Table is damaged")
        rows = _core.load_rows(stored)
        if rows is None:
            raise ValueError(
                f"this pickled Table cannot be read on {sys.platform}: it is damaged, or comes "
                "from a system with other file names or another byte order"
            )
        self._rows, self._as_bytes = rows, bool(as_bytes)


def collect(scan: _core.Scan[Name], as_bytes: bool) -> Table[Name]:
    """The body of `Scan.table`."""
    table: Table[Name] = Table.__new__(Table)
    table._rows, table._as_bytes = _core.collect(scan), as_bytes
    return table
