"""Bulk reading."""

import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import scandir_rs
from mercurial.cext import osutil
from watchdog.utils.dirsnapshot import DirectorySnapshot, DirectorySnapshotDiff

import briskfs
from harness import trees
from harness.race import Staged
from harness.storage import SLOW_STAT, columns
from harness.workloads import (
    SCANDIR_LOOP,
    bare_calls,
    entries_in,
    scan_iterate,
    scan_table,
    scandir_loop,
)


def mercurial_listdir(root):
    count = total = 0
    pending = [os.fsencode(root)]
    while pending:
        directory = pending.pop()
        for name, kind, status in osutil.listdir(directory, True):
            count += 1
            total += status.st_size
            if kind == stat.S_IFDIR:
                pending.append(directory + b"/" + name)
    return count, total


def totals(entries):
    return len(entries), sum(entry.st_size for entry in entries)


def scandir_rs_collect(root):
    entries, _ = scandir_rs.Scandir(root, skip_hidden=False).collect()
    return lambda: totals(entries)


def scandir_rs_sum(root):
    return scandir_rs_collect(root)()


def with_peers(storage, scandir_rs_way, briskfs_way):
    """On slowfs, Mercurial's listdir is as slow as the baseline, so only one row waits for it."""
    mercurial = {} if storage.slow else {"Mercurial's listdir": mercurial_listdir}
    others = {"scandir-rs": scandir_rs_way, "briskfs": briskfs_way}
    return {SCANDIR_LOOP: scandir_loop} | mercurial | others


@columns(local=2.9, cold=2.2, slow=(12, SLOW_STAT))
def test_scan_table(bench, storage, subject_tree, limit):
    """`scan(tree).table()`"""
    contenders = {
        SCANDIR_LOOP: scandir_loop,
        "Mercurial's listdir": mercurial_listdir,
        "scandir-rs": scandir_rs_collect,
        "briskfs": scan_table,
    }
    if limit:
        contenders["bare system calls"] = bare_calls(limit, storage)
    bench.race(contenders, storage.reading(subject_tree), size=entries_in(subject_tree))


@columns(local=2.4, slow=(12, SLOW_STAT))
def test_scan_iterate(bench, storage, subject_tree):
    """Iterating `scan(tree)`, summing `.size`"""
    contenders = with_peers(storage, scandir_rs_sum, scan_iterate)
    bench.race(contenders, storage.reading(subject_tree), size=entries_in(subject_tree))


@pytest.fixture
def large_directory(inputs, storage):
    return inputs.flat((3580 if storage.slow else 100_000) // inputs.divisor)


@columns(local=2.4, slow=(12, SLOW_STAT))
def test_statdir(bench, storage, large_directory):
    """`statdir` of one large directory"""

    def statdir(root):
        table = briskfs.statdir(root)
        return lambda: (len(table), sum(table.size))

    contenders = with_peers(storage, scandir_rs_collect, statdir)
    bench.race(contenders, storage.reading(large_directory), size=entries_in(large_directory))


@columns(local=0.9)
def test_scan_sorted(bench, storage, tree):
    """Iterating `scan(tree, sort=True)`"""
    contenders = {"scan(tree)": scan_iterate, "briskfs": partial(scan_iterate, sort=True)}
    bench.race(contenders, storage.reading(tree), size=entries_in(tree))


@pytest.fixture
def changing(checkout):
    """A directory of the checkout that holds three files for the length of a row."""
    directory = checkout / "changing"
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    for name in ("edited", "removed", "same"):
        (directory / name).write_text("old")
    yield directory
    shutil.rmtree(directory)


@columns(local=8)
def test_diff(bench, storage, checkout, changing):
    """`scan(tree).table().diff(older)`"""
    older_snapshot = DirectorySnapshot(str(checkout), stat=os.lstat)
    older_table = briskfs.scan(checkout).table()
    (changing / "added").write_text("new")
    (changing / "edited").write_text("longer")
    (changing / "removed").unlink()

    def watchdog(root):
        diff = DirectorySnapshotDiff(older_snapshot, DirectorySnapshot(root, stat=os.lstat))
        lists = diff.files_created, diff.files_deleted, diff.files_modified
        return tuple([os.path.relpath(path, root) for path in paths] for paths in lists)

    def table_diff(root):
        diff = briskfs.scan(root).table().diff(older_table)
        return diff.added, diff.removed, diff.modified

    contenders = {"watchdog's snapshot + diff": watchdog, "briskfs": table_diff}
    bench.race(contenders, storage.reading(checkout), size=entries_in(checkout))


@columns(local=10)
def test_arrow_export(bench, storage, million):
    """`pyarrow.table(table)`, against the scan that made the table"""

    def export(root):
        import pyarrow  # Here, so that its threads stay out of the process that forks.

        table = briskfs.scan(root).table()

        def run(_):
            exported = pyarrow.table(table)
            return lambda: (len(exported["path"]), sum(exported["size"].to_pylist()))

        pyarrow.table(briskfs.statdir(root))  # Its first call imports more of pyarrow.
        return run

    contenders = {"scan(tree).table()": scan_table, "briskfs": Staged(export)}
    bench.race(contenders, storage.reading(million), size=entries_in(million))


@columns(local=2, slow=(12, SLOW_STAT))
def test_stat_many(bench, storage, subject_tree):
    """`stat_many` of every file"""
    names = trees.files_below(subject_tree)

    def given_paths(function):
        def prepare(root):
            paths = [f"{root}/{name}" for name in names]

            def run(_):
                found = function(paths)
                return lambda: [(s.st_ino, s.st_mode, s.st_size, s.st_mtime_ns) for s in found]

            return run

        return Staged(prepare)

    def loop(paths):
        return [os.lstat(path) for path in paths]

    def on_threads(paths):
        chunks = (paths[start : start + 32] for start in range(0, len(paths), 32))
        with ThreadPoolExecutor(16) as pool:
            return [status for chunk in pool.map(loop, chunks) for status in chunk]

    contenders = {
        "os.lstat loop": given_paths(loop),
        "16 Python threads": given_paths(on_threads),
        "briskfs": given_paths(partial(briskfs.stat_many, follow_symlinks=False)),
    }
    bench.race(contenders, storage.reading(subject_tree), size=f"{len(names):,} files")


@pytest.fixture(scope="session")
def includes(inputs):
    """Thirty include directories, and the names of the headers that are dealt among them."""
    headers = [f"header{number}.h" for number in range(1000 // inputs.divisor)]
    directories = [f"include{number}" for number in range(30)]

    def build(root):
        for directory in directories:
            (root / directory).mkdir()
        for number, header in enumerate(headers):
            (root / directories[number % 30] / header).touch()

    return inputs.built("includes", build), directories, headers


@columns(local=5, slow=(20, SLOW_STAT))
def test_stat_cache_exists(bench, storage, includes):
    """`StatCache.exists` of each header in each include directory, from empty"""
    source, directories, headers = includes
    if storage.slow:  # Keeps the baseline to seconds. Fewer lookups are harder on the cache.
        headers = headers[: len(headers) // 4]

    def searching(make_exists):
        def prepare(root):
            paths = [f"{root}/{each}/{header}" for header in headers for each in directories]

            def run(_):
                exists = make_exists()
                return [number for number, path in enumerate(paths) if exists(path)]

            return run

        return Staged(prepare)

    contenders = {
        "os.path.exists": searching(lambda: os.path.exists),
        "briskfs": searching(lambda: briskfs.StatCache().exists),
    }
    bench.race(
        contenders, storage.reading(source), size=f"{len(headers):,} headers, 30 directories"
    )
