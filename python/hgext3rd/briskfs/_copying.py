"""Writes the file revlogs of a local clone through a `Writer`, where they cannot be linked."""

from __future__ import annotations

import os
import stat
import threading
from typing import TYPE_CHECKING, Any

from ._closing import wait_through_ctrl_c
from ._store import FILE_REVLOGS

if TYPE_CHECKING:
    from briskfs import Writer


class _Current(threading.local):
    copy: _Copy | None = None


_current = _Current()


class _Copy:
    def __init__(self, ui: Any, store: bytes) -> None:
        self._ui = ui
        self._store = store + b"/"
        self._writer: Writer | None = None

    def takes(self, source: bytes, target: bytes) -> bool:
        if not (
            target.startswith(self._store) and target.startswith(FILE_REVLOGS, len(self._store))
        ):
            self.finish()  # The changelog must not arrive before what it refers to.
            return False
        from ._native import Writer
        from ._stream import LARGEST_FILE, MAX_BUFFERED

        status = os.lstat(source)
        if not stat.S_ISREG(status.st_mode) or status.st_size > LARGEST_FILE:
            return False
        if self._writer is None:
            self._ui.debug(b"briskfs: writing files in the background\n")
            self._writer = Writer(self._store, max_buffered=MAX_BUFFERED)
        with open(source, "rb") as file:
            self._writer.write(target[len(self._store) :], file.read(), mode=status.st_mode)
        return True

    def finish(self) -> None:
        if writer := self._writer:
            self._writer = None
            try:
                wait_through_ctrl_c(writer.close)
            except FileNotFoundError as failure:  # Mercurial would take it for an optional file's.
                raise OSError(str(failure)) from failure


def copy_files(ui: Any, stock: Any, sources: Any, targets: Any, *args: Any, **kwargs: Any) -> Any:
    """Wraps `streamclone._copy_files`, which runs within the lock of the new repository."""
    if b"s" not in targets or not ui.configbool(b"briskfs", b"close"):
        return stock(sources, targets, *args, **kwargs)
    copy = _current.copy = _Copy(ui, targets[b"s"].join(None))
    try:
        return stock(sources, targets, *args, **kwargs)
    finally:
        _current.copy = None
        copy.finish()


def copy_file(stock: Any, source: bytes, target: bytes, *args: Any, **options: Any) -> None:
    """Wraps `util.copyfile`."""
    is_plain = not args and options.keys() <= {"hardlink", "no_hardlink_cb", "check_fs_hardlink"}
    copy = _current.copy
    if not (copy and is_plain and not options.get("hardlink") and copy.takes(source, target)):
        stock(source, target, *args, **options)
