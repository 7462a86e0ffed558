"""`briskfs scan`: a recursive listing."""

import argparse
import functools
import json
import stat
import sys
import time
from json.encoder import encode_basestring_ascii

from briskfs import Entry
from briskfs._cli import text, tree

_TYPES = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "directory",
    stat.S_IFLNK: "symlink",
    stat.S_IFIFO: "fifo",
    stat.S_IFSOCK: "socket",
    stat.S_IFBLK: "block device",
    stat.S_IFCHR: "character device",
}


def main(options: argparse.Namespace) -> int:
    if options.null:
        write = _write_null
    elif options.json:
        write = _write_json_paths if options.no_stat else _write_json
    else:
        write = _write_paths if options.no_stat else _write_long
    return tree.read(
        options,
        write,
        stat=not (options.null or options.no_stat),
        sort=options.sort,
        max_depth=options.max_depth,
        show_progress=not sys.stdout.isatty(),  # There, the listing is its own progress.
    )


def _write_null(entries: list[Entry[str]]) -> None:
    text.write_records([entry.path for entry in entries])


def _write_paths(entries: list[Entry[str]]) -> None:
    sys.stdout.write("".join([f"{text.printable(entry.path)}\n" for entry in entries]))


def _write_long(entries: list[Entry[str]]) -> None:
    lines = [
        f"{stat.filemode(entry.mode)} {entry.size:12} {_local_time(entry.mtime_ns // 10**9)} "
        f"{text.printable(entry.path)}\n"
        for entry in entries
    ]
    sys.stdout.write("".join(lines))


@functools.lru_cache(maxsize=4096)
def _local_time(seconds: int) -> str:
    try:
        return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))
    except (OverflowError, OSError, ValueError):
        return f"{seconds:16}"  # Outside the calendar of this system.


# The JSON lines are put together by hand, because json.dumps of each would outlast the scan.


def _write_json_paths(entries: list[Entry[str]]) -> None:
    sys.stdout.write("".join([f"{{{_json_path(entry.path)}}}\n" for entry in entries]))


def _write_json(entries: list[Entry[str]]) -> None:
    lines = [
        f'{{{_json_path(entry.path)}, {_json_mode(entry.mode)}, "size": {entry.size}, '
        f'"mtime_ns": {entry.mtime_ns}}}\n'
        for entry in entries
    ]
    sys.stdout.write("".join(lines))


def _json_path(path: str) -> str:
    if path.isascii():
        return f'"path": {encode_basestring_ascii(path)}'
    return json.dumps(text.path_fields(path))[1:-1]


@functools.cache
def _json_mode(mode: int) -> str:
    return f'"type": "{_TYPES.get(stat.S_IFMT(mode), "other")}", "mode": {mode}'
