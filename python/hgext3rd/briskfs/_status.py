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
from typing import Any

from mercurial import util

SLOW_SECONDS = 50e-6  # For each stat. A warm local one takes a twentieth of this.
PATIENCE_SECONDS = 5e-3  # Waiting that it takes to be worth loading briskfs and starting threads.
PROBE_FILES = 16
BATCH = 512  # Directories that are read at once.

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
        self._is_slow = False
        self._expected: dict[bytes, None] = {}  # Directories that the walk will enter, last first.
        self._ahead: dict[bytes, Listing | None] = {}  # None for one that could not be read.
        self._whole_seconds = False

    def __enter__(self) -> None:
        self._outer, _current.walk = _current.walk, self

    def __exit__(self, *_: object) -> None:
        _current.walk = self._outer

    def _measure(self, start: float, count: int) -> None:
        excess = perf_counter() - start - count * SLOW_SECONDS
        # One long wait says little: the process may just have lost the CPU.
        self._lost = max(0.0, self._lost + min(excess, PATIENCE_SECONDS / 2))
        if self._lost > PATIENCE_SECONDS and not self._is_slow:
            self._ui.debug(b"briskfs: reading the working directory in parallel\n")
            self._lost = 0.0  # The next line comes back here through the wrapper.
            (sample,) = util.statfiles([os.fsencode(__file__)])
            self._whole_seconds = not hasattr(sample, "st_mtime_ns")
            self._is_slow = True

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
                if self._is_slow:
                    break
        self._expected.pop(path, None)
        if self._is_slow and path not in self._ahead:
            # Mercurial skips nothing in the root, whose own .hg is no nested repository.
            others = islice(reversed(self._expected), BATCH if skip else 0)
            self._read([path, *others], skip)
        if (listing := self._ahead.pop(path, None)) is not None:
            return listing
        start = perf_counter()
        listing = stock(path, stat=True, skip=skip)
        self._measure(start, len(listing) + 4)  # Opening and reading it are calls too.
        if self._is_slow:
            self._expect_children(path, listing)
        return listing

    def _read(self, directories: list[bytes], skip: bytes | None) -> None:
        from ._native import list_many, stat_many

        listed = dict(zip(directories, list_many(directories), strict=True))
        paths = []
        for directory, names in listed.items():
            self._expected.pop(directory, None)
            self._ahead[directory] = None
            prefix = os.path.join(directory, b"")
            if names and skip in names and _is_directory(prefix + skip):
                names.clear()  # A nested repository.
            paths += [prefix + name for name in names or ()]
        try:
            results = iter(stat_many(paths, follow_symlinks=False))
        except OSError:
            return
        for directory, names in listed.items():
            if names is not None:
                listing = self._ahead[directory] = [
                    (name, S_IFMT(result.st_mode), self._as_stock(result))
                    for name, result in zip(names, results, strict=False)
                    if result
                ]
                self._expect_children(directory, listing)

    def _expect_children(self, path: bytes, listing: Listing) -> None:
        """Notes the subdirectories that the walk will enter. A wrong guess only costs time."""
        if not path.startswith(self._root):
            return
        parent = path[len(self._root) :]
        for name, kind, _ in listing:
            if kind != S_IFDIR or name == b".hg":
                continue
            child = parent + b"/" + name if parent else name
            wanted = self._enters_ignored or not self._state._ignore(child)
            if wanted and self._match.visitchildrenset(child):
                self._expected[self._root + child] = None

    def statfiles(self, stock: Any, paths: Sequence[bytes]) -> list[Any]:
        results: list[Any] = []
        while len(results) < len(paths) and not self._is_slow:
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


def _is_directory(path: bytes) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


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
