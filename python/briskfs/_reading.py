"""Bulk reading: a directory, a tree or a list of paths."""

from __future__ import annotations

import os
import sys

from briskfs import _checks, _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from briskfs._table import Table
    from briskfs._types import AnyPath, Name


def statdir(path: Name | os.PathLike[Name] = ".") -> Table[Name]:  # type: ignore[assignment]
    """The entries of one directory with their lstat results, in the order of `os.scandir`.

    newest = max(briskfs.statdir("logs"), key=lambda entry: entry.mtime_ns)
    """
    return scan(path, max_depth=1).table()


def scan(
    root: Name | os.PathLike[Name],
    *,
    stat: bool = True,
    sort: bool = False,
    max_depth: int | None = None,
    exclude: Iterable[str | bytes] = (),
    gitignore: bool = False,
    follow_symlinks: bool = False,
    same_filesystem: bool = False,
    on_error: Callable[[OSError], object] | None = None,
    threads: int | None = None,
) -> _core.Scan[Name]:
    """Every entry below `root`, read on threads and streamed.

    A directory comes before its contents. With `sort` the order is depth first, with names in byte
    order; otherwise it may differ from run to run. Without `stat`, an entry makes its own call when
    asked. `max_depth=1` gives only the root's own entries. `exclude` takes patterns in gitignore
    syntax, and `gitignore` leaves out `.git` and what git ignores. Errors raise, unless `on_error`
    takes them. An entry deleted during the scan is left out.

        sources = [e.path for e in briskfs.scan(".", gitignore=True) if e.name.endswith(".c")]
    """
    return _core.scan(
        root,
        bool(stat),
        bool(sort),
        None if max_depth is None else _checks.integer("max_depth", max_depth, 0, sys.maxsize),
        list(_checks.several("exclude", exclude)),
        bool(gitignore),
        bool(follow_symlinks),
        bool(same_filesystem),
        _checks.callback("on_error", on_error),
        _checks.count("threads", threads, _checks.MAX_THREADS),
    )


def stat_many(
    paths: Iterable[AnyPath],
    *,
    dir_fd: int | None = None,
    follow_symlinks: bool = True,
    on_error: Callable[[OSError], object] | None = None,
    threads: int | None = None,
) -> list[os.stat_result | None]:
    """`os.stat` of each path, in order, with None where the path does not exist.

    Any other failure is raised, for the first path that has one. If `on_error` takes the failures
    instead, it gets them in the order of the paths, and each such path gives None.

        missing = [path for path, found in zip(paths, briskfs.stat_many(paths)) if not found]
    """
    if dir_fd is not None and os.stat not in os.supports_dir_fd:
        raise NotImplementedError("dir_fd unavailable on this platform")
    return _core.stat_many(
        _checks.several("paths", paths),
        None if dir_fd is None else _checks.descriptor("dir_fd", dir_fd),
        bool(follow_symlinks),
        _checks.callback("on_error", on_error),
        _checks.count("threads", threads, _checks.MAX_THREADS),
    )
