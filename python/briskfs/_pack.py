"""Pack: Appender's interface over one physical file. This part buffers; _pack_file stores."""

from __future__ import annotations

import atexit
import errno
import functools
import os
import re
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar, cast

from briskfs._exit import Finishing
from briskfs._pack_file import Data, PackFile
from briskfs._writing import Writer

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, StrOrBytesPath

MAX_BUFFERED = 32 << 20
NAME_OVERHEAD = 256  # What the buffer spends on a name, beyond its bytes.
LONGEST_NAME = 4096

_is_plain_name = re.compile(rb"(?:[^./\\:\0][^/\\:\0]*/)*[^./\\:\0][^/\\:\0]*").fullmatch


_Method = TypeVar("_Method", bound=Callable[..., Any])


def _exclusive(method: _Method) -> _Method:
    """Not a context manager written in Python, which Ctrl-C can leave half entered."""

    @functools.wraps(method)
    def exclusively(self: Pack, *arguments: object, **keywords: object) -> object:
        with self._lock:
            if self._closed:
                raise ValueError("I/O operation on a closed Pack")
            if self._busy:  # A signal handler has cut into a transaction.
                raise RuntimeError("reentrant call inside a Pack")
            try:
                self._busy = True
                return method(self, *arguments, **keywords)
            finally:
                self._busy = False

    return cast(_Method, exclusively)


class Pack(Finishing):
    """Keeps many small logical files in one physical file, which it creates if it is missing.

    It takes the place of an `Appender` with a root. Threads and processes may share it. A foreign,
    damaged or newer file raises OSError and is left as it is.

        with briskfs.Pack("objects.pack") as pack:
            pack.append("logs/today", b"one")
            assert pack.read("logs/today") == b"one"
    """

    __module__ = "briskfs"
    _closed = True  # Until __init__ has succeeded.

    def __init__(self, path: StrOrBytesPath) -> None:
        self._file = PackFile(os.fspath(path))
        self._lock = threading.RLock()  # Guards the file and all that follows.
        self._busy = False
        self._pending: dict[bytes, Data] = {}
        self._buffered = 0
        with _registry.lock:
            _registry.packs[id(self)] = self
        with self._lock:
            self._file.open()
            self._closed = False
        self._track()

    def append(self, name: StrOrBytesPath, data: ReadableBuffer) -> None:
        """Adds `data` to the end of the logical file `name`, which it creates if it is missing.

        pack.append("logs/today", b"one more line\\n")
        """
        key = _key(name)
        if type(data) is not bytes:
            data = _flat(data)
        cost = len(data) + len(key) + NAME_OVERHEAD
        with self._lock:
            if self._closed or self._busy or self._buffered + cost > _registry.max_buffered:
                is_oversized = cost > _registry.max_buffered
                self._flush_and_write({key: data} if is_oversized else {})
                if is_oversized:
                    return
            held = self._pending.get(key)
            if held is None:
                self._pending[key] = bytes(data)
                self._buffered += cost
                return
            if not isinstance(held, bytearray):
                held = self._pending[key] = bytearray(held)
            held += data
            self._buffered += len(data)

    @_exclusive
    def flush(self) -> None:
        """Commits what is buffered: other processes see it, and it survives the death of this one.

        If this fails, the data stays buffered for another try.

        pack.flush()
        """
        self._flush()

    @_exclusive
    def sync(self) -> None:
        """Flushes, and makes the whole pack survive a power failure.

        pack.sync()
        """
        self._flush()
        self._file.sync()

    def close(self) -> None:
        """Flushes and closes. The pack is closed even if that fails. Closing twice does nothing.

        pack.close()
        """
        with self._lock:
            if not self._closed:
                self._close()

    @_exclusive
    def read(self, name: StrOrBytesPath) -> bytes:
        """All of a logical file, with what is still buffered. FileNotFoundError if there is none.

        data = pack.read("logs/today")
        """
        key = _key(name)
        parts: list[Data] = [*self._file.read([key])[key]]
        if key in self._pending:
            parts.append(self._pending[key])
        if not parts:
            raise OSError(errno.ENOENT, "No such file in the pack", os.fspath(name))
        return b"".join(parts)

    @_exclusive
    def names(self) -> list[Any]:
        """The logical files in byte order: as bytes if the pack's path was bytes, or else as str.

        assert "logs/today" in pack.names()
        """
        keys = sorted({*self._file.names(), *self._pending})
        try:
            return keys if isinstance(self._file.path, bytes) else list(map(os.fsdecode, keys))
        except UnicodeDecodeError as error:  # Only on Windows, where not all bytes make a name.
            message = f"Pack has a name that is not UTF-8 ({error.object!r})"
            raise OSError(errno.EILSEQ, message, self._file.path) from None

    def extract(self, root: StrOrBytesPath) -> None:
        """Flushes, and writes every logical file below `root` through a `Writer`.

        pack.extract("unpacked")
        """
        keys = iter(self._flushed_names())
        as_bytes = isinstance(os.fspath(root), bytes)
        with Writer(root) as writer:
            while batch := self._read_batch(keys):
                for key, chunks in batch.items():
                    if not chunks:
                        raise self._file.damage(f"no data for {os.fsdecode(key)!r}")
                    data = b"".join(chunks)
                    chunks.clear()
                    writer.write(key if as_bytes else os.fsdecode(key), data)

    def _settle(self) -> None:
        with self._lock:
            if self._busy and self._pending:  # Only a signal handler gets here in mid-call.
                raise OSError(errno.EINTR, "Pack was interrupted before its flush", self._file.path)
            if not self._closed and not self._busy:
                self.flush()

    def _finish(self) -> None:
        self.close()

    @_exclusive
    def _close(self) -> None:
        """After Ctrl-C it stays open, so that another close or the exit writes the buffer."""
        try:
            self._flush()
        except OSError:
            self._pending.clear()
            raise
        finally:
            if not self._pending:
                self._closed = True
                self._file.disconnect()

    @_exclusive
    def _flush_and_write(self, files: dict[bytes, Data]) -> None:
        self._flush()
        if files:
            self._file.write(files)

    @_exclusive
    def _flushed_names(self) -> list[bytes]:
        self._flush()
        return self._file.names()

    def _flush(self) -> None:
        if self._pending:
            self._file.write(self._pending)
        self._buffered = 0

    @_exclusive
    def _read_batch(self, keys: Iterator[bytes]) -> dict[bytes, list[bytes]]:
        return self._file.read(keys)


def _flat(data: ReadableBuffer) -> bytes | memoryview:
    view = memoryview(data)
    return view.cast("B") if view.c_contiguous and view.nbytes else view.tobytes()


def _key(name: StrOrBytesPath) -> bytes:
    """The one spelling under which `name` is stored."""
    key = os.fsencode(name)
    if len(key) > LONGEST_NAME:
        raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG), os.fspath(name))
    if _is_plain_name(key):
        return key
    if b"\0" in key:
        raise ValueError("embedded null byte")
    separator = os.fsencode(os.sep)
    normal = os.path.normpath(key).replace(separator, b"/")
    if os.path.splitdrive(key)[0] or normal.partition(b"/")[0] in (b"", b".."):
        raise OSError(errno.EACCES, "Path leads out of the pack", os.fspath(name))
    if os.path.basename(key) in (b"", b".", b".."):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), os.fspath(name))
    return normal


class _Registry:
    """Sees the open packs through a fork and through the end of the process."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # Guards packs, and is held across a fork.
        self.packs: weakref.WeakValueDictionary[int, Pack] = weakref.WeakValueDictionary()
        self.max_buffered = MAX_BUFFERED
        self._held: list[Pack] = []

    def before_fork(self) -> None:
        """An SQLite connection must not cross a fork, not even to be closed."""
        self.lock.acquire()
        for pack in list(self.packs.values()):
            pack._lock.acquire()
            self._held.append(pack)
            pack._file.disconnect()

    def after_fork(self) -> None:
        while self._held:
            self._held.pop()._lock.release()
        self.lock.release()

    def after_fork_in_child(self) -> None:
        for pack in self._held:
            pack._pending.clear()  # The parent will write it.
            pack._buffered = 0
        self.after_fork()

    def stop_buffering(self) -> None:
        """For the exit handlers that append after the last flush."""
        self.max_buffered = 0


_registry = _Registry()
atexit.register(_registry.stop_buffering)
if sys.platform != "win32":
    os.register_at_fork(
        before=_registry.before_fork,
        after_in_parent=_registry.after_fork,
        after_in_child=_registry.after_fork_in_child,
    )
