import errno
import os
import time

import pytest

from support.slowfs import backing, counts, mount, require


def test_a_written_file_reaches_the_backing_directory_after_the_delay(slowfs):
    root = slowfs(close_us=20_000)
    start = time.monotonic()
    (root / "a").write_bytes(b"data")
    assert time.monotonic() - start >= 0.02
    assert (backing(root) / "a").read_bytes() == b"data"
    assert counts(root).written_closes == 1


def test_a_marked_name_fails_to_close(slowfs):
    with pytest.raises(OSError) as caught:
        (slowfs() / "fail-close.txt").write_bytes(b"data")
    assert caught.value.errno == errno.ENOSPC


def test_a_file_outlasts_the_removal_of_its_names(slowfs):
    root = slowfs()
    (root / "a").write_bytes(b"data")
    os.link(root / "a", root / "b")
    (root / "b").unlink()
    with open(root / "a", "ab", buffering=0) as file:
        (root / "a").unlink()
        file.write(b"more")
        assert os.fstat(file.fileno()).st_size == 8


def test_times_of_a_symlink_leave_its_target_alone(slowfs):
    root = slowfs()
    (root / "a").touch()
    (root / "link").symlink_to("a")
    os.utime(root / "link", (5, 5), follow_symlinks=False)
    assert (backing(root) / "link").lstat().st_mtime == 5
    assert (backing(root) / "a").stat().st_mtime > 5


def test_stats_are_counted_and_listings_need_none(slowfs, tmp_path):
    (tmp_path / "a").touch()
    root = slowfs(source=tmp_path)
    assert os.listdir(root) == ["a"]
    assert counts(root).file_stats == 0
    (root / "a").stat()
    assert counts(root).file_stats == 1


def test_an_error_in_the_block_still_unmounts(tmp_path):
    require()
    with pytest.raises(KeyError), mount(tmp_path) as root:
        assert os.path.ismount(root)
        raise KeyError
    assert not os.path.ismount(root)
