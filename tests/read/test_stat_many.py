import errno
import os
import random

import pytest

import briskfs
from support.helpers import each_thread_count, fields, posix_only, run_unprivileged, walked


def expected(path, **options):
    try:
        return fields(os.stat(path, **options))
    except (FileNotFoundError, NotADirectoryError):
        return None


def answers(paths, **options):
    return [stat and fields(stat) for stat in briskfs.stat_many(paths, **options)]


@each_thread_count
def test_answers_in_input_order(tree, threads):
    paths = walked(tree) * 3
    paths += [f"{path}/x" for path in paths[:60]] + [f"{tree}/missing/{n}" for n in range(5)]
    paths += ["", ".", f"{tree}/", f"{tree}/dir0/..", f"{tree}/.", tree, os.fsencode(tree)]
    random.Random(1).shuffle(paths)
    assert answers(iter(paths), threads=threads) == [expected(path) for path in paths]


def test_no_paths():
    assert briskfs.stat_many([]) == []


@posix_only
@pytest.mark.parametrize("follow", [True, False])
def test_links_and_dir_fd(tree, follow):
    (tree / "dir0" / "link").symlink_to("file1.txt")
    (tree / "dir0" / "dangling").symlink_to("nowhere")
    paths = ["dir0/link", "dir0/dangling", "dir0/file1.txt", "dir0/link/", "dir1", str(tree)]
    descriptor = os.open(tree, os.O_RDONLY)
    options = {"dir_fd": descriptor, "follow_symlinks": follow}
    assert answers(paths, **options) == [expected(path, **options) for path in paths]
    os.close(descriptor)
    with pytest.raises(OSError) as raised:
        answers(paths, **options)
    assert raised.value.errno == errno.EBADF


@posix_only
def test_other_failures_raise_for_the_first_path(tmp_path):
    run_unprivileged(
        """
        os.mkdir("shut", 0), os.mkdir("blind", 0o100), os.symlink("loop", "loop")
        assert briskfs.stat_many(["blind/a", "blind/b", "blind/c"]) == [None] * 3
        with pytest.raises(PermissionError) as raised:
            briskfs.stat_many([".", "shut/a", "loop", "shut/b", "shut/c"])
        assert raised.value.filename == "shut/a"
        os.rmdir("shut"), os.rmdir("blind")
        """,
        tmp_path,
    )


@posix_only
@each_thread_count
def test_on_error_takes_each_failure_in_order(tree, threads):
    for number in range(3):
        (tree / f"dir{number}" / "loop").symlink_to("loop")
    failing = [f"{tree}/dir{number}/loop{end}" for end in ("", "/a", "/b") for number in range(3)]
    paths = [*walked(tree), *failing, f"{tree}/missing", os.fsencode(failing[0])]
    random.Random(2).shuffle(paths)
    errors = []
    found = answers(paths, on_error=errors.append, threads=threads)
    assert found == [None if os.fsdecode(path) in failing else expected(path) for path in paths]
    assert [(error.errno, error.filename) for error in errors] == [
        (errno.ELOOP, path) for path in paths if os.fsdecode(path) in failing
    ]
    with pytest.raises(ZeroDivisionError):
        briskfs.stat_many(paths, on_error=lambda error: 1 / 0)


def test_on_error_must_be_callable():
    with pytest.raises(TypeError, match="on_error must be callable"):
        briskfs.stat_many([], on_error=[])
