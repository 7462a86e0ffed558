"""Warming and unasked listings on each mount change no result."""

import importlib
import os
import sys
import time

import pytest

import briskfs
from network.counting import assert_no_more, counted
from support.reading import in_turn, make_files, make_package, text_of

fcntl = pytest.importorskip("fcntl")
keeps_contents = pytest.mark.protocols("nfs3", "nfs4", "smb")


def await_warming(patch, files):
    deadline = time.monotonic() + 60
    while patch.stats()["files_warmed"] < files:
        assert time.monotonic() < deadline
        time.sleep(0.05)


def warm(share, patch, skipped=0):
    """Reads four files of 14, and waits for the threads. On SMB they stay close to the program."""
    files = (2 if share.protocol == "smb" else 10) - skipped
    paths = in_turn(share.first)
    for _ in range(4):
        text_of(next(paths))
    await_warming(patch, files)
    return paths


def rewrite(root, names):
    for name in names:
        (root / name).write_text(name.upper())


@keeps_contents
def test_another_clients_change_to_a_warmed_file_is_seen(share):
    names = make_files(share.server, 1, 14)
    with share.other_process() as other, briskfs.patch() as patch:
        paths = warm(share, patch)
        other.call(rewrite, share.second, names[4:])
        assert [text_of(path) for path in paths] == [name.upper() for name in names[4:]]


def test_files_that_are_read_and_then_moved_or_removed_leave_nothing(share):
    names = make_files(share.server / "inbox", 2, 10)
    (share.server / "done").mkdir()
    with briskfs.patch():
        for number, path in enumerate(in_turn(share.first / "inbox")):
            assert text_of(path) == names[number]
            if number % 2:
                os.rename(path, share.first / f"done/{number}")
            else:
                os.remove(path)
        for folder in ("inbox/d0", "inbox/d1", "inbox"):
            os.rmdir(share.first / folder)  # NFS would have kept an open file as .nfs1234.
    assert len(os.listdir(share.server / "done")) == 10


def can_lock(path):
    with open(path, "r+b") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
        return True


@keeps_contents
def test_a_lock_outlasts_the_warming_of_its_neighbours(share):
    make_files(share.server, 1, 14)
    with share.other_process() as other, briskfs.patch() as patch:
        with open(share.first / "d0/f04", "r+b") as file:
            fcntl.lockf(file, fcntl.LOCK_EX)
            warm(share, patch, skipped=1)
            assert not other.call(can_lock, share.first / "d0/f04")
        assert other.call(can_lock, share.first / "d0/f04")


def test_imports(share):
    names = make_package(share.server, modules=16)
    sys.path.insert(0, str(share.first))
    with briskfs.patch() as patch:
        values = [importlib.import_module(name).value for name in names[:5]]
        if share.protocol != "sshfs":
            await_warming(patch, 1)
        values += [importlib.import_module(name).value for name in names[5:]]
    assert values == list(range(16))
    assert (patch.stats()["files_warmed"] > 0) == (share.protocol != "sshfs")


def read_one(root):
    return text_of(root / "d0" / min(os.listdir(root / "d0")))


def import_one(root):
    sys.path.insert(0, str(root))
    return importlib.import_module("package.m3").value


@pytest.mark.parametrize("work", [read_one, import_one])
def test_a_program_that_reads_little_pays_nothing(share, work):
    make_files(share.server / "root", 1)
    make_package(share.server / "root", modules=10)
    expected, plain = counted(share, work, "root")
    found, patched = counted(share, work, "root", patched=True)
    assert found == expected
    assert_no_more(patched, plain)


@keeps_contents
def test_reading_a_sorted_list_of_paths_leaves_their_link_counts_right(share):
    names = make_files(share.server, 2, 12)
    for name in names:
        os.link(share.server / name, share.server / f"{name}.link")
    share.remount(second=False)
    with briskfs.patch():
        for name in names:
            assert os.stat(f"{share.first}/{name}").st_nlink == 2
            assert text_of(f"{share.first}/{name}") == name


def test_stats_of_paths_that_were_never_listed(share):
    names = make_files(share.server, 4, 10)
    for name in names[::3]:
        os.link(share.server / name, share.server / f"{name}.link")

    def cold():
        share.remount(second=False)
        found = [os.lstat(f"{share.first}/{name}") for name in names]
        return [(each.st_mode, each.st_nlink, each.st_size, each.st_mtime_ns) for each in found]

    expected = cold()
    with briskfs.patch(stat_cache=True) as patch:
        assert cold() == expected
    assert patch.stats()["listings_direct"] + patch.stats()["listings_read_ahead"] > 0
