"""Lets an update go on to the next file while threads finish the last.

After writing a working file, Mercurial sets its execute bit and stats it for the dirstate. On a
share both wait for the file's data to reach the server, which undoes the gain of a late close. So
on slow storage a thread makes those same calls, straight after the write as Mercurial would.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import hgdemandimport
from mercurial import util
from mercurial.dirstateutils import timestamp

from ._closing import SLOW_STREAK, Closes, wait_through_ctrl_c

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

THREADS = 8
MOST_PENDING = 128


class _Current(threading.local):
    batch: _Batch | None = None


_current = _Current()


class _Batch:
    """The files that one worker writes."""

    def __init__(self, repo: Any) -> None:
        self.vfs = repo.wvfs
        self.facts: dict[bytes, tuple[int, int, Any]] = {}  # Mode, size and mtime, by name.
        self.late_flag: bool | None = None  # The execute bit that the latest file is still to get.
        self._pending: dict[bytes, tuple[int, Future[os.stat_result]]] = {}
        self._threads: ThreadPoolExecutor | None = None

    def is_slow(self) -> bool:
        closes = self.vfs._backgroundfilecloser
        return isinstance(closes, Closes) and closes.streak >= SLOW_STREAK

    def finish(self, name: bytes, size: int) -> None:
        flag, self.late_flag = self.late_flag, None
        if flag is None:
            self._record(name, size, self.vfs.lstat(name))
            return
        if self._threads is None:
            with hgdemandimport.deactivated():
                from concurrent.futures import ThreadPoolExecutor

            self._threads = ThreadPoolExecutor(THREADS)
        self._pending[name] = size, self._threads.submit(_flag_and_stat, self.vfs.join(name), flag)
        self.collect(MOST_PENDING)

    def collect(self, leave: int = 0) -> None:
        while len(self._pending) > leave:
            name = next(iter(self._pending))
            size, future = self._pending.pop(name)
            self._record(name, size, future.result())

    def stop(self) -> None:
        if self._threads is not None:
            wait_through_ctrl_c(self._threads.shutdown)

    def _record(self, name: bytes, size: int, status: os.stat_result) -> None:
        self.facts[name] = status.st_mode, size, timestamp.mtime_of(status)


def _flag_and_stat(path: bytes, is_executable: bool) -> os.stat_result:
    util.setflags(path, False, is_executable)
    return os.lstat(path)


def get_files(
    stock: Any, repo: Any, source: Any, target: Any, wants_facts: bool, actions: list[Any]
) -> Iterator[tuple[bool, Any]]:
    """Wraps `batchget`, whose last item has the facts of the files."""
    # A backup moves files or directories that a thread may be working on.
    is_ordinary = not any(backup for _, (_, backup), _ in actions) and not target.isinmemory()
    if not (wants_facts and is_ordinary):
        yield from stock(repo, source, target, wants_facts, actions)
        return
    batch = _current.batch = _Batch(repo)
    try:
        yield from (item for item in stock(repo, source, target, False, actions) if not item[0])
        batch.collect()
    finally:
        _current.batch = None
        batch.stop()
    yield True, batch.facts


def write_file(stock: Any, file: Any, *args: Any, **kwargs: Any) -> Any:
    """Wraps `workingfilectx.write`."""
    size = stock(file, *args, **kwargs)
    if (batch := _current.batch) and file.repo().wvfs is batch.vfs:
        batch.finish(file.path(), size)
    return size


def set_flags(stock: Any, vfs: Any, path: bytes, is_link: bool, is_executable: bool) -> None:
    """Wraps `vfs.setflags`."""
    batch = _current.batch
    if batch and vfs is batch.vfs and not is_link and batch.is_slow():
        batch.late_flag = is_executable
    else:
        stock(vfs, path, is_link, is_executable)
