import contextlib
import errno
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

from briskfs import Pack, _pack_file
from support.helpers import posix_only
from support.slowfs import counts

FIXTURE = Path(__file__).parents[1] / "fixtures" / "version1.pack"
FIXTURE_CONTENTS = {"dir/café.bin": bytes(range(256)), "empty": b"", "log": b"first\nsecond\n"}
PAGE = 65536


@pytest.fixture
def path(tmp_path):
    """A copy of the version 1 pack."""
    return Path(shutil.copyfile(FIXTURE, tmp_path / "store.pack"))


def contents(path):
    with Pack(path) as pack:
        return {name: pack.read(name) for name in pack.names()}


def sql(path, statement, *values):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement, values).fetchall()


def snapshot(directory):
    return {file.name: (file.read_bytes(), file.stat().st_mtime_ns) for file in directory.iterdir()}


def assert_refused(path, message):
    before = snapshot(path.parent)
    with pytest.raises(OSError, match=message) as caught:
        contents(path)
    assert caught.value.filename == str(path)
    assert snapshot(path.parent) == before


def test_version_1_is_read_untouched_and_can_grow(path):
    before = snapshot(path.parent)
    assert contents(path) == FIXTURE_CONTENTS
    assert snapshot(path.parent) == before
    with Pack(path) as pack:
        pack.append("log", b"third\n")
    assert contents(path)["log"] == b"first\nsecond\nthird\n"


@pytest.mark.parametrize("exists_empty", [False, True])
def test_a_new_pack_has_the_documented_format(tmp_path, exists_empty):
    path = tmp_path / "new"
    if exists_empty:
        path.touch()
    with Pack(path) as pack:
        pack.append("name", b"data")
    assert sql(path, "PRAGMA application_id") == [(0x62667370,)]
    assert sql(path, "PRAGMA user_version") == [(1,)]
    assert sql(path, "PRAGMA page_size") == [(PAGE,)]
    assert sql(path, "SELECT * FROM chunks") == [(1, b"name", zlib.crc32(b"namedata"), b"data")]
    assert os.listdir(tmp_path) == ["new"]


@pytest.mark.parametrize("data", [b"x", b"some text\n" * 9000], ids=["one byte", "text"])
def test_a_foreign_file_is_refused(path, data):
    path.write_bytes(data)
    assert_refused(path, "Not a briskfs pack")


def test_a_foreign_database_is_not_even_recovered(tmp_path):
    code = """
import os, sqlite3, sys
connection = sqlite3.connect(sys.argv[1])
connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE chunks (x)")
os._exit(0)
"""
    subprocess.run([sys.executable, "-c", code, tmp_path / "other.db"], check=True)
    assert (tmp_path / "other.db-wal").exists()
    assert_refused(tmp_path / "other.db", "Not a briskfs pack")


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("PRAGMA user_version = 2", "version 2, which needs a newer briskfs"),
        ("PRAGMA user_version = 0", "damaged"),
        ("DROP INDEX chunks_by_name", "damaged.*schema"),
        ("UPDATE chunks SET data = x'00' WHERE id = 3", "damaged.*checksum in 'log'"),
        ("UPDATE chunks SET data = 7", "damaged.*checksum"),
        ("UPDATE chunks SET name = x'41'", "damaged.*checksum in 'A'"),
        ("UPDATE chunks SET name = 7", "damaged.*name"),
    ],
)
def test_an_altered_pack_is_refused(path, statement, message):
    sql(path, statement)
    assert_refused(path, message)


@pytest.mark.parametrize("size", [100, PAGE, 2 * PAGE, 3 * PAGE - 1])
def test_a_truncated_pack_is_refused(path, size):
    os.truncate(path, size)
    assert_refused(path, "damaged")


def test_appending_to_a_damaged_page_changes_nothing(path):
    with path.open("r+b") as file:
        file.seek(PAGE)
        file.write(b"\xff" * 100)
    before = snapshot(path.parent)
    with pytest.raises(OSError, match="damaged"), Pack(path) as pack:
        pack.append("log", b"more")
    assert snapshot(path.parent) == before


def test_a_flipped_byte_of_data_is_noticed(path):
    path.write_bytes(path.read_bytes().replace(b"second", b"sec0nd"))
    assert_refused(path, "checksum in 'log'")


def test_any_flipped_byte_is_an_os_error_or_leaves_whole_chunks(path):
    original = path.read_bytes()
    places = [place for place, byte in enumerate(original) if byte]
    refused = 0
    for place in random.Random(0).sample(places, 150):
        path.write_bytes(original[:place] + bytes([original[place] ^ 0x81]) + original[place + 1 :])
        try:
            found = contents(path)
        except OSError:
            refused += 1
        else:
            assert all(data in FIXTURE_CONTENTS[name] for name, data in found.items())
    assert refused > 100


def test_extract_refuses_a_name_that_leaves_the_root(path, tmp_path):
    sql(path, "INSERT INTO chunks VALUES (9, ?, ?, x'')", b"../out", zlib.crc32(b"../out"))
    with Pack(path) as pack, pytest.raises(OSError) as caught:
        pack.extract(tmp_path / "root")
    assert caught.value.filename.endswith("out")
    assert not (tmp_path / "out").exists()


def test_a_path_that_cannot_be_a_pack_is_named(tmp_path):
    with pytest.raises(FileNotFoundError) as caught:
        Pack(tmp_path / "missing" / "pack")
    assert caught.value.filename == str(tmp_path / "missing" / "pack")
    with pytest.raises(IsADirectoryError):
        Pack(tmp_path)
    if hasattr(os, "mkfifo"):
        os.mkfifo(tmp_path / "fifo")
        with pytest.raises(OSError, match="Not a regular file"):
            Pack(tmp_path / "fifo")


def test_a_lock_that_is_never_released_times_out(path, monkeypatch):
    monkeypatch.setattr(_pack_file, "LOCK_TIMEOUT", 0.1)
    with Pack(path) as pack:
        pack.append("empty", b"full")
        with contextlib.closing(sqlite3.connect(path)) as other:
            other.execute("BEGIN EXCLUSIVE")
            with pytest.raises(OSError, match="locked") as caught:
                pack.flush()
    assert caught.value.errno == errno.EBUSY
    assert contents(path)["empty"] == b"full"


@pytest.mark.parametrize("kind", ["kept", pytest.param("rotated", marks=posix_only)])
def test_a_kill_in_mid_flush_keeps_all_that_was_flushed(tmp_path, kind):
    code = """
import briskfs, os, sys
pack = briskfs.Pack(sys.argv[1])
pack.append("a", b"flushed")
pack.flush()
if sys.argv[2] == "rotated":
    os.rename(sys.argv[1], sys.argv[1] + ".1")
pack.append("a", bytes(8_000_000))
pack.append("b", b"")
def pause(frame, event, argument):
    if frame.f_code.co_name == "_rows" and frame.f_locals.get("name") == b"b":
        print(flush=True)
        input()
sys.setprofile(pause)
pack.flush()
"""
    path = tmp_path / "pack"
    command = [sys.executable, "-c", code, path, kind]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        child.kill()
        child.wait()
    assert path.stat().st_size > 4_000_000
    assert contents(path) == ({"a": b"flushed"} if kind == "kept" else {})
    assert sql(path, "PRAGMA integrity_check") == [("ok",)]


def test_commits_wait_for_the_disk_once_anything_may_be_durable(tmp_path):
    def waits(pack):
        pack.append("f", b"1")
        pack.flush()
        return pack._file._connection.execute("PRAGMA synchronous").fetchone() != (0,)

    with Pack(tmp_path / "synced") as pack:
        assert [waits(pack), waits(pack)] == [False, False]
        pack.sync()
        assert waits(pack)
    with Pack(tmp_path / "shared") as first, Pack(tmp_path / "shared") as second:
        assert [waits(first), waits(second), waits(first)] == [False, True, True]


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's I/O counters")
def test_an_append_moves_as_few_bytes_for_a_long_file_as_for_a_short_one(tmp_path):
    def bytes_moved():
        return sum(int(word) for word in Path("/proc/self/io").read_text().split()[1:4:2])

    def cost(size):
        with Pack(tmp_path / str(size)) as pack:
            pack.append("f", bytes(size))
        before = bytes_moved()
        with Pack(tmp_path / str(size)) as pack:
            pack.append("f", b"more")
        return bytes_moved() - before

    assert cost(20_000_000) < cost(10) + 4 * PAGE


def test_a_thousand_files_take_a_handful_of_slow_closes(slowfs):
    root = slowfs(close_us=1000)
    with Pack(root / "pack") as pack:
        for number in range(1000):
            pack.append(f"objects/{number}", bytes(4096))
    assert counts(root).written_closes <= 3  # Two journals and the pack.
    assert len(contents(root / "pack")) == 1000


def path_of_length(top, length):
    """A path of `length` bytes below `top`, in a directory that exists."""
    folder = top.resolve()
    while length - len(bytes(folder)) > 200:
        folder /= "d" * 100
    folder.mkdir(parents=True, exist_ok=True)
    return folder / ("p" * (length - len(bytes(folder)) - 1))


@posix_only
@pytest.mark.parametrize("spelling", ["absolute", "relative", "link"])
def test_a_path_too_long_for_sqlite_is_refused_and_leaves_no_file(tmp_path, monkeypatch, spelling):
    real = path_of_length(tmp_path, 505)
    monkeypatch.chdir(real.parent)
    (tmp_path / "link").symlink_to(real)
    given = {"absolute": str(real), "relative": real.name, "link": str(tmp_path / "link")}[spelling]
    with pytest.raises(OSError, match="longer than 504 bytes") as raised:
        Pack(given)
    assert (raised.value.errno, raised.value.filename) == (errno.ENAMETOOLONG, given)
    assert os.listdir() == []


@posix_only
def test_the_longest_path_and_name_work_as_does_a_long_way_to_a_short_path(tmp_path):
    link = path_of_length(tmp_path, 700)
    link.symlink_to(tmp_path)
    for path in (path_of_length(tmp_path, 504), tmp_path / ("n" * 247), link / "short"):
        with Pack(path) as pack:
            pack.append("f", b"data")
        assert contents(path) == {"f": b"data"}


@posix_only
def test_a_name_too_long_for_a_journal_is_refused_and_leaves_no_file(tmp_path):
    with pytest.raises(OSError, match="too long for a journal") as raised:
        Pack(tmp_path / ("n" * 248))
    assert (raised.value.errno, os.listdir(tmp_path)) == (errno.ENAMETOOLONG, [])


@posix_only
def test_a_pack_that_was_moved_to_a_long_path_says_why_it_fails(path, tmp_path):
    deep = path.rename(path_of_length(tmp_path, 600))
    with pytest.raises(OSError, match="longer than 504 bytes"):
        Pack(deep)
    renamed = deep.rename(tmp_path / ("n" * 250))
    with pytest.raises(OSError, match="too long for a journal"), Pack(renamed) as pack:
        pack.append("f", b"data")
    assert contents(renamed) == FIXTURE_CONTENTS
