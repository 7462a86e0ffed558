"""Seeded programs under write-behind, on a mount whose closes really stay pending."""

import collections
import errno
import os
import random
import subprocess
import threading
import time

import pytest

import briskfs
from support import publishing
from support.helpers import TESTS, command, open_descriptors
from support.slowfs import backing

SEEDS = int(os.environ.get("BRISKFS_EXAMPLES", "40")) // 4


@pytest.fixture
def share(slowfs):
    root = slowfs(close_us=3000, shared=1)
    for directory in "xy":
        (root / directory).mkdir()
    return root


@pytest.mark.parametrize(
    "options",
    [{}, {"stat_cache": True}, {"scandir": False}],
    ids=lambda options: "+".join(options) or "plain",
)
def test_a_program_sees_and_leaves_what_it_would_unpatched(slowfs, options):
    quick, slow = slowfs(shared=1), slowfs(close_us=3000, shared=1)
    done = collections.Counter()
    for seed in range(SEEDS):
        expected = publishing.Program(quick / str(seed), seed).run(60)
        program = publishing.Program(slow / str(seed), seed)
        with briskfs.patch(write_behind=True, **options) as patch:
            actual = program.run(60)
        for number, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
            assert ours == theirs, (seed, number)
        assert publishing.tree(backing(slow) / str(seed)) == publishing.tree(quick / str(seed))
        done.update(patch.stats())
    assert open_descriptors(slow) == []
    assert done["calls_queued"] and done["opens_reused"]


def test_a_watcher_never_sees_a_marker_before_its_data(share):
    watch = """
        from support import publishing
        print(flush=True)
        while publishing.check_releases(sys.argv[1], 30) < 30: pass
    """
    with subprocess.Popen(command(watch, backing(share)), cwd=TESTS, stdout=subprocess.PIPE) as it:
        try:
            it.stdout.readline()
            with briskfs.patch(write_behind=True) as patch:
                for number in range(30):
                    publishing.release(share, number)
            assert it.wait(60) == 0
        finally:
            it.kill()
    assert patch.stats()["calls_queued"] > 0


@pytest.mark.parametrize("seed", range(4))
def test_a_kill_leaves_no_name_on_an_unfinished_file(share, seed):
    code = """
        from support import publishing
        briskfs.patch(write_behind=True)
        for number in range(10_000):
            publishing.release(sys.argv[1], number)
    """
    with subprocess.Popen(command(code, share), cwd=TESTS) as process:
        try:
            while not (backing(share) / "done2").exists() and process.poll() is None:
                time.sleep(0.005)
            time.sleep(random.Random(seed).uniform(0, 0.05))
        finally:
            process.kill()
    started = len(os.listdir(backing(share) / "x"))
    assert publishing.check_releases(backing(share), started) >= 3


@pytest.mark.parametrize("fault", ["fail-close", "fail-chmod"])
@pytest.mark.parametrize("seed", range(4))
def test_nothing_is_put_in_place_after_a_failure(share, fault, seed):
    generator = random.Random(seed)
    last = generator.randrange(1, 8)
    doomed = generator.choice(list(publishing.release_files(last))[1:])
    with pytest.raises(OSError) as caught, briskfs.patch(write_behind=True):
        for number in range(10):
            publishing.release(share, number, lambda n: f"{n}.{fault if n == doomed else 'new'}")
    assert (caught.value.errno, caught.value.filename) == (
        errno.ENOSPC,
        f"{share}/{doomed}.{fault}",
    )
    assert publishing.check_releases(backing(share), 10) == last
    assert not (backing(share) / doomed).exists()


def test_threads_that_publish_at_once_each_see_their_own_files(share):
    def work(name):
        for number in range(25):
            data = b"%d" % number
            draft = publishing.with_mkstemp(f"{share}/x/", data)
            os.chmod(draft, 0o644)
            os.replace(draft, share / "x" / name)
            if number % 3 == 0:
                seen.append((share / "x" / name).read_bytes() == data and not os.path.exists(draft))

    seen = []
    with briskfs.patch(write_behind=True):
        threads = [threading.Thread(target=work, args=[name]) for name in "abcd"]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert seen == [True] * 36
    assert {p.name: p.read_text() for p in (share / "x").iterdir()} == dict.fromkeys("abcd", "24")
