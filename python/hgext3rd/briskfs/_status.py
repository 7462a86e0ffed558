"""Reads in parallel for a walk of the working directory, once stat has proved slow.

Mercurial's walk still decides what to visit and what it means. Whatever is read ahead is read
after the walk began and is dropped when it ends. If a read fails, Mercurial's own function repeats
it, so errors are Mercurial's too.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from itertools import islice
from stat import S_IFDIR, S_IFLNK, S_IFMT, S_IFREG, ST_MTIME
from time import perf_counter
from typing import TYPE_CHECKING, Any

from mercurial import util

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

    from briskfs import Table

SLOW_SECONDS = 50e-6  # For each stat. A warm local one takes a twentieth of this.
PATIENCE_SECONDS = 5e-3  # Waiting that it takes to be worth loading briskfs and starting threads.
PROBE_FILES = 16
READERS = 16  # Directories being read at once.

Listing = list[tuple[bytes, int, Any]]


class _Current(threading.local):
    walk: Walk | None = None


_current = _Current()


class _WholeSeconds:
    """A stat result as Mercurial's C code gives it. Finer times would change what is clean."""

    __slots__ = ("st_ctime", "st_dev", "st_mode", "st_mtime", "st_nlink", "st_size")

    def __init__(self, result: os.stat_result) -> None:
        self.st_mode, _, self.st_dev, self.st_nlink, _, _, self.st_size = result[:7]
        self.st_mtime, self.st_ctime = map(int, result[8:10])

    def __getitem__(self, index: int) -> int:
        if index != ST_MTIME:
            raise IndexError(index)
        return self.st_mtime


class Walk:
    """One call of `dirstate.walk`, whose arguments it takes after `ui`."""

    def __init__(
        self,
        ui: Any,
        state: Any,
        match: Any,
        subrepos: object = None,
        unknown: bool = True,
        ignored: bool = False,
        *_more: object,
        **_options: object,
    ) -> None:
        self._ui = ui
        self._state = state
        self._match = match
        self._enters_ignored = ignored
        self._root: bytes = state._join(b"")
        self._probed = False
        self._lost = 0.0  # Time spent beyond what quick storage would have taken.
        self._readers: ThreadPoolExecutor | None = None
        self._ahead: dict[bytes, Future[Table[bytes]]] = {}
        self._whole_seconds = False

    def __enter__(self) -> None:
        self._outer, _current.walk = _current.walk, self

    def __exit__(self, *_: object) -> None:
        _current.walk = self._outer
        if self._readers:
            self._readers.shutdown(cancel_futures=True)

    def _measure(self, start: float, count: int) -> None:
        excess = perf_counter() - start - count * SLOW_SECONDS
        # One long wait says little: the process may just have lost the CPU.
        self._lost = max(0.0, self._lost + min(excess, PATIENCE_SECONDS / 2))
        if self._lost > PATIENCE_SECONDS and not self._readers:
            from concurrent.futures import ThreadPoolExecutor

            self._ui.debug(b"briskfs: reading the working directory in parallel\n")
            self._lost = 0.0  # The next call is measured too.
            (sample,) = util.statfiles([os.fsencode(__file__)])
            self._whole_seconds = not hasattr(sample, "st_mtime_ns")
            self._readers = ThreadPoolExecutor(READERS)

    def _as_stock(self, result: os.stat_result) -> Any:
        return _WholeSeconds(result) if self._whole_seconds else result

    def listdir(self, stock: Any, path: bytes, skip: bytes | None) -> Any:
        if not self._probed:
            # The first directory may be a huge one, so its own timing would come too late.
            self._probed = True
            for name, _ in islice(self._state.items(), PROBE_FILES):
                start = perf_counter()
                os.path.lexists(self._root + name)
                self._measure(start, 1)
                if self._readers:
                    break
        if self._readers:
            try:
                return self._list_in_bulk(self._readers, path, skip)
            except OSError:
                return stock(path, stat=True, skip=skip)
        start = perf_counter()
        listing = stock(path, stat=True, skip=skip)
        self._measure(start, len(listing) + 4)  # Opening and reading it are calls too.
        if self._readers:
            self._read_ahead(self._readers, path, listing)
        return listing

    def _list_in_bulk(
        self, readers: ThreadPoolExecutor, path: bytes, skip: bytes | None
    ) -> Listing:
        from ._native import statdir

        ahead = self._ahead.pop(path, None)
        table = statdir(path) if ahead is None or ahead.cancel() else ahead.result()
        listing: Listing = []
        for entry in table:
            name, kind = entry.name, S_IFMT(entry.mode)
            if name == skip and kind == S_IFDIR:
                return []  # A nested repository.
            listing.append((name, kind, self._as_stock(entry.stat(follow_symlinks=False))))
        self._read_ahead(readers, path, listing)
        return listing

    def _read_ahead(self, readers: ThreadPoolExecutor, path: bytes, listing: Listing) -> None:
        """Starts on the subdirectories that the walk will enter. A wrong guess only costs time."""
        from ._native import statdir

        if not path.startswith(self._root):
            return
        parent = path[len(self._root) :]
        for name, kind, _ in reversed(listing):  # The walk takes the last one first.
            if kind != S_IFDIR or name == b".hg":
                continue
            child = parent + b"/" + name if parent else name
            wanted = self._enters_ignored or not self._state._ignore(child)
            if wanted and self._match.visitchildrenset(child):
                self._ahead[self._root + child] = readers.submit(statdir, self._root + child)

    def statfiles(self, stock: Any, paths: Sequence[bytes]) -> list[Any]:
        results: list[Any] = []
        while len(results) < len(paths) and not self._readers:
            batch = paths[len(results) : len(results) + PROBE_FILES + len(results) // 8]
            start = perf_counter()
            results += stock(batch)
            self._measure(start, len(batch))
        if rest := paths[len(results) :]:
            from ._native import stat_many

            try:
                found = stat_many(rest, follow_symlinks=False)
            except OSError:
                return [*results, *stock(rest)]
            results += (
                self._as_stock(one) if one and S_IFMT(one.st_mode) in (S_IFREG, S_IFLNK) else None
                for one in found
            )
        return results


def listdir(stock: Any, path: bytes, *args: Any, **kwargs: Any) -> Any:
    """Wraps `util.listdir`."""
    walk = _current.walk
    if walk and not args and kwargs.keys() == {"stat", "skip"} and kwargs["stat"]:
        return walk.listdir(stock, path, kwargs["skip"])
    return stock(path, *args, **kwargs)


def statfiles(stock: Any, paths: Sequence[bytes]) -> Any:
    """Wraps `util.statfiles`."""
    walk = _current.walk
    return walk.statfiles(stock, paths) if walk else stock(paths)
