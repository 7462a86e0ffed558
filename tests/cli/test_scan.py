import base64
import os
import stat
import subprocess
import time

import pytest

from cli.names import ORDINARY_NAMES
from cli.running import (
    AWKWARD_NAMES,
    briskfs,
    json_lines,
    linux,
    make,
    make_awkward,
    on_terminal,
    output,
    posix,
    unprivileged,
)
from support.slowfs import backing, counts

FILES = {".gitignore": "*.o\n", "a.c": "int", "a.o": "", "sub/b.c": "", "sub/deep/c.txt": "text"}


@pytest.fixture
def tree(tmp_path):
    return make(tmp_path, FILES)


def test_the_long_listing_shows_mode_size_time_and_path(tree):
    status = (tree / "a.c").stat()
    moment = time.strftime("%Y-%m-%d %H:%M", time.localtime(status.st_mtime))
    expected = f"{stat.filemode(status.st_mode)} {3:12} {moment} {tree / 'a.c'}"
    assert expected in output("scan", tree).splitlines()


def test_json_agrees_with_lstat(tree):
    rows = json_lines("scan", "--json", tree)
    assert sorted(row["path"] for row in rows) == sorted(map(str, tree.rglob("*")))
    for row in rows:
        status = os.lstat(row["path"])
        assert row["type"] == ("directory" if stat.S_ISDIR(status.st_mode) else "file")
        assert (row["mode"], row["size"]) == (status.st_mode, status.st_size)
        assert row["mtime_ns"] == status.st_mtime_ns


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--threads 1", ".gitignore a.c a.o sub sub/b.c sub/deep sub/deep/c.txt"),
        ("--max-depth 1", ".gitignore a.c a.o sub"),
        ("--exclude *.c --exclude deep/", ".gitignore a.o sub"),
        ("--gitignore --max-depth 1", ".gitignore a.c sub"),
    ],
)
def test_filters(tree, options, expected):
    lines = output("scan", "--sort", "--no-stat", *options.split(), cwd=tree).splitlines()
    assert lines == [os.path.join(".", *name.split("/")) for name in expected.split()]


@linux
@pytest.mark.parametrize("follow", [[], ["-L"]])
def test_null_separated_paths_are_finds(tree, follow):
    (make_awkward(tree) / "link").symlink_to("sub")
    expected = subprocess.check_output(["find", *follow, tree, "-mindepth", "1", "-print0"])
    found = os.fsencode(output("scan", "-0", *follow, tree))
    assert sorted(found.split(b"\0")) == sorted(expected.split(b"\0"))


@linux
@pytest.mark.parametrize("operands", ["sub a.c", "a.c sub/deep/ sub a.c", "to-dir to-file broken"])
def test_several_operands_give_what_find_does(tree, operands):
    for link, target in {"to-dir": "sub", "to-file": "a.c", "broken": "nothing"}.items():
        (tree / link).symlink_to(target)
    command = ["find", "-H", *operands.split(), "-printf", r"%d %y %s %p\n"]
    lines = subprocess.check_output(command, cwd=tree, text=True).splitlines()
    expected = [line.split(" ", 2)[2] for line in lines if not line.startswith("0 d")]
    rows = json_lines("scan", "--json", *operands.split(), cwd=tree)
    assert sorted(f"{row['size']} {row['path']}" for row in rows) == sorted(expected)


@pytest.mark.parametrize("options", ["", "--json", "--no-stat", "--json --no-stat", "-0"])
def test_a_file_is_listed_as_it_is_in_its_directory(tree, options):
    alone = output("scan", *options.split(), tree / "sub/deep/c.txt")
    assert alone == output("scan", *options.split(), tree / "sub/deep") != ""


@pytest.mark.parametrize("command", ["scan", "du"])
def test_a_missing_operand_is_reported_and_passed(tree, command):
    done = briskfs(command, "a.c", "missing", "sub", cwd=tree)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert done.stderr.startswith("briskfs: missing: ")
    assert done.stdout.index("a.c") < done.stdout.index("b.c")


@pytest.mark.parametrize("arguments", ["scan", "scan --no-stat", "du", "rm --dry-run"])
def test_ordinary_names_print_as_they_are(tmp_path, arguments):
    shown = output(*arguments.split(), make(tmp_path, dict.fromkeys(ORDINARY_NAMES, "")))
    assert [name for name in ORDINARY_NAMES if f"{name}\n" not in shown] == []


@linux
@pytest.mark.parametrize("arguments", ["scan", "scan --no-stat", "scan -0", "du", "du -0"])
def test_names_cannot_drive_the_terminal(tmp_path, arguments):
    shown = on_terminal(*arguments.split(), make_awkward(tmp_path))
    assert "new\\nline" in shown
    assert "\\x1b[2Jescape" in shown
    assert {character for character in shown if not character.isprintable()} <= set("\r\n\t\0")


@linux
@pytest.mark.parametrize("arguments", ["scan", "scan --no-stat", "du"])
def test_json_keeps_any_name_and_stays_unicode(tmp_path, arguments):
    rows = json_lines(*arguments.split(), "--json", cwd=make_awkward(tmp_path))
    names = {base64.b64decode(row.get("path_base64", "")) or row["path"].encode() for row in rows}
    assert names - {b"."} == {b"./" + name for name in AWKWARD_NAMES}
    assert "./latin-\ufffd" in [row["path"] for row in rows]


@pytest.mark.parametrize("command", ["scan", "du"])
def test_a_narrow_output_encoding_is_no_error(tmp_path, command):
    make(tmp_path, {"\u732b": "x"})
    assert "\\u732b" in output(command, tmp_path, env={"PYTHONIOENCODING": "ascii"})


@posix
@pytest.mark.parametrize("command", ["scan", "du"])
def test_an_unreadable_directory_is_reported_and_passed(tree, command):
    tree.chmod(0o755)
    (tree / "sub/deep").chmod(0)
    done = unprivileged(command)(tree)
    (tree / "sub/deep").chmod(0o755)
    assert (done.returncode, done.stderr) == (1, "briskfs: ./sub/deep: Permission denied\n")
    assert "a.c" in done.stdout


def test_same_filesystem_stays_out_of_a_mount(slowfs):
    root = slowfs()
    make(backing(root), {"file": ""})
    assert str(root / "file") in output("scan", root.parent)
    assert str(root / "file") not in output("scan", "-x", root.parent)


def test_paths_alone_stat_no_file(slowfs):
    root = slowfs()
    make(backing(root), FILES)
    assert output("scan", "-0", root).count("\0") == 7
    assert counts(root).file_stats == 0


def test_long_work_shows_progress_on_a_terminal(slowfs):
    pytest.importorskip("tqdm")
    root = slowfs(list_us=600_000)
    make(backing(root), {"file": ""})
    assert "1 entries" in on_terminal("scan", root, streams=["stderr"])
    assert on_terminal("scan", "--no-progress", root, streams=["stderr"]) == ""
