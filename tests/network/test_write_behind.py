"""Write-behind on real mounts, with the server and a second client as witnesses."""

import errno
import os
import random
import signal
import time
from functools import partial

import pytest

import briskfs
from network.counting import counted
from support import publishing
from support.helpers import open_descriptors

RELEASES = 8


def test_a_program_sees_and_leaves_what_it_would_unpatched(share):
    share.set_round_trip(10)  # A call is queued only while its file's close is still under way.
    has_links = share.protocol != "smb"
    queued = 0
    for seed in range(2):
        plain, behind = f"plain{seed}", f"after{seed}"
        expected = publishing.Program(share.first / plain, seed, has_links=has_links).run(40)
        program = publishing.Program(share.first / behind, seed, has_links=has_links)
        with briskfs.patch(write_behind=True) as patch:
            actual = program.run(40)
        for number, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
            assert ours == theirs, (seed, number)
        assert open_descriptors(share.first) == []
        assert publishing.tree(share.server / behind) == publishing.tree(share.server / plain)
        queued += patch.stats()["calls_queued"]
    assert queued


def start_releasing(share, count):
    for directory in "xy":
        (share.first / directory).mkdir()
    if (child := os.fork()) == 0:
        try:
            with briskfs.patch(write_behind=True) as patch:
                for number in range(count):
                    publishing.release(share.first, number)
            os._exit(0 if patch.stats()["calls_queued"] else 2)
        finally:
            os._exit(1)
    return child


def test_another_machine_that_sees_a_marker_sees_all_the_data(share):
    share.set_round_trip(10)
    child = start_releasing(share, RELEASES)
    for number in range(RELEASES):
        deadline = time.monotonic() + 60
        while not (share.server / f"done{number}").exists():
            assert time.monotonic() < deadline
            time.sleep(0.001)
        publishing.check_releases(share.server, RELEASES, has_modes=share.protocol != "smb")
        name, data = next(iter(publishing.release_files(number).items()))
        assert (share.second / name).read_bytes() == data
    assert os.waitpid(child, 0)[1] == 0


def test_a_kill_leaves_no_name_on_an_unfinished_file(share):
    child = start_releasing(share, 1000)
    deadline = time.monotonic() + 60
    while not (share.server / "done1").exists() and time.monotonic() < deadline:
        time.sleep(0.001)
    time.sleep(random.Random(share.protocol).uniform(0, 0.1))
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    started = len(os.listdir(share.server / "x"))
    assert publishing.check_releases(share.server, started, has_modes=share.protocol != "smb") >= 2


def install(root, options):
    with briskfs.patch(**options):
        for number in range(10):
            os.makedirs(root / "package", exist_ok=True)
            publishing.with_open(root / "package" / str(number), b"data")
            publishing.with_open(root / "log", b"line\n", "ab")


@pytest.mark.protocols("nfs3", "nfs4", "smb")
def test_it_makes_fewer_requests_than_a_plain_patch(share):
    requests = {}
    for name, options in {"plain": {}, "behind": {"write_behind": True}}.items():
        (share.server / name).mkdir()
        requests[name] = counted(share, partial(install, options=options), name)[1]
    assert requests["behind"].total() < requests["plain"].total()
    assert publishing.tree(share.server / "behind") == publishing.tree(share.server / "plain")


@pytest.mark.protocols("nfs3", "nfs4")
def test_a_file_that_the_server_has_no_room_for_is_not_put_in_place(share):
    def write_and_replace(data):
        publishing.with_open(share.first / "draft", data)
        os.replace(share.first / "draft", share.first / "final")

    with pytest.raises(OSError) as caught, briskfs.patch(write_behind=True):
        write_and_replace(b"old")
        with open(share.server / "filler", "wb") as filler:
            space = os.statvfs(share.server)
            os.posix_fallocate(filler.fileno(), 0, space.f_bfree * space.f_frsize - 200_000)
        share.set_round_trip(50)
        write_and_replace(bytes(900_000))
    assert caught.value.errno == errno.ENOSPC
    assert (share.server / "final").read_bytes() == b"old"
