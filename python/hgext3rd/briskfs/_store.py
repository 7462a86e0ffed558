"""Defers the closes of file revlogs until their transaction commits.

These are nearly all that a pull, commit or clone writes, and nothing refers to their new data
until the changelog does. The changelog, the journal, the dirstate and the caches keep Mercurial's
own order of writes and its own handling of errors. A transaction lies within the store's lock, so
nothing is pending when that is released.
"""

from __future__ import annotations

import weakref
from typing import Any

from ._closing import Closes

FILE_REVLOGS = (b"data/", b"dh/", b"meta/")
SAMPLE_INTERVAL = 16  # While closes are quick, one file in so many is timed.
CALLBACK = b"000-briskfs"  # Callbacks run in name order, and this must precede the user's hooks.

_open: dict[bytes, _Transaction] = {}  # By the store's directory. Its lock admits only one.


class _Transaction:
    def __init__(self, ui: Any, store: bytes, transaction: Any) -> None:
        self.closes = Closes(ui)
        self.stock = weakref.ref(transaction)  # A dropped transaction must still roll back.
        self._store = store
        self._skipped = SAMPLE_INTERVAL
        transaction.addvalidator(CALLBACK, self._commit)
        transaction.addabort(CALLBACK, self._abort)

    def wants_file(self) -> bool:
        self._skipped += 1
        if not self.closes.streak and self._skipped < SAMPLE_INTERVAL:
            return False
        self._skipped = 0
        return True

    def close(self, file: Any) -> None:
        transaction = self.stock()
        if transaction is None or _open.get(self._store) is not self:
            file.close()  # It outlived the last drain.
            return
        transaction.addpending(CALLBACK, self._show_to_hook)  # Forgotten after each call.
        self.closes.close(file)

    def _show_to_hook(self, _transaction: Any) -> bool:
        self.closes.drain()
        return False  # No pending file was written.

    def _commit(self, _transaction: Any) -> None:
        _open.pop(self._store, None)
        self.closes.drain()

    def _abort(self, _transaction: Any) -> None:
        _open.pop(self._store, None)
        self.closes.abandon()


def store_holding(path: bytes) -> tuple[bytes, Closes] | None:
    """The store that `path` lies in and its closes, if that store is in a transaction."""
    for store, transaction in _open.copy().items():
        if path.startswith(store + b"/"):
            return store, transaction.closes
    return None


def join(ui: Any, store: bytes, transaction: Any) -> None:
    """Takes part in a transaction, unless it is nested in one that has been joined."""
    if getattr(transaction, "_briskfs_joined", False):
        return
    transaction._briskfs_joined = True
    _open[store] = _Transaction(ui, store, transaction)


class _Revlog:
    """An open revlog file whose close belongs to a transaction."""

    def __init__(self, file: Any, transaction: _Transaction) -> None:
        self._file = file
        self._transaction = transaction

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def close(self) -> None:
        self._transaction.close(self._file)

    def __enter__(self) -> _Revlog:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def open_file(stock: Any, vfs: Any, path: bytes, *args: Any, **kwargs: Any) -> Any:
    """Wraps `vfs.__call__`."""
    file = stock(vfs, path, *args, **kwargs)
    transaction = _open.get(vfs.base)
    if (
        transaction is not None
        and path.startswith(FILE_REVLOGS)
        and _is_plain_write(*args, **kwargs)
        and transaction.wants_file()
    ):
        return _Revlog(file, transaction)
    return file


def _is_plain_write(mode: bytes = b"rb", *more: Any, **options: Any) -> bool:
    special = any(options.get(name) for name in ("atomictemp", "checkambig", "backgroundclose"))
    return mode not in (b"r", b"rb") and not more and not special
