"""The advice names the right change. benchmarks/test_tools.py checks the size of its estimate."""

import compileall
import json
import os
import shutil
import subprocess
import sys
import tarfile
import textwrap

import pytest

from cli.running import briskfs, linux, make, output, posix
from support.helpers import mounted
from support.slowfs import backing, mount

FILES = {f"{number // 10}/{number}": "x" for number in range(30)}
PATHS = "paths = [f'{n // 10}/{n}' for n in range(30)]\n"
SLOW_CLOSE = {"close_us": 20_000}


def figures_of(tmp_path, root, source):
    make(tmp_path, {"script.py": "import os, shutil\n" + PATHS + textwrap.dedent(source)})
    return json.loads(output("profile", "--json", tmp_path / "script.py", cwd=root))


def changes(figures):
    return [each["change"] for each in (figures["advice"], *figures["other_advice"]) if each]


def test_the_slow_close_in_tarfile_is_found(tmp_path, slowfs):
    with tarfile.open(tmp_path / "files.tar", "w") as archive:
        archive.add(make(tmp_path / "files", FILES), "files")
    root = slowfs(**SLOW_CLOSE)
    done = briskfs("profile", "-m", "tarfile", "--extract", tmp_path / "files.tar", root)
    cause, action, command, gain = done.stderr.splitlines()[-4:]
    assert cause.startswith("1 call on whole trees took")
    assert "'briskfs run'" in action
    assert command.endswith(f"-m briskfs run -m tarfile --extract {tmp_path}/files.tar {root}")
    assert gain.startswith("Estimated gain")


@pytest.mark.parametrize(
    ("source", "change"),
    [
        ("[e.stat() for d in os.scandir() for e in os.scandir(d)]", "run"),
        (
            "[os.stat(f'{d}/{n}') for d, _, names in os.walk('.') for n in names]",
            "run --stat-cache",
        ),
        ("[os.lstat(path) for path in paths]", "run --stat-cache"),
        ("[os.path.exists('missing') for _ in range(30)]", "StatCache"),
        ("[os.path.exists(f'missing-{n}') for n in range(30)]", "stat_many"),
        ("[(os.lstat(path), os.utime('.')) for path in paths]", None),
    ],
    ids=["entries", "listed", "unlisted", "repeated", "missing", "between changes"],
)
def test_the_change_fits_the_stats(tmp_path, slowfs, source, change):
    # A change of code must save 30%, even of a run with a slow start.
    root = slowfs(stat_us=60_000)
    make(backing(root), FILES)
    advice = figures_of(tmp_path, root, source)["advice"]
    assert (advice and advice["change"]) == change


@pytest.mark.parametrize(
    ("writing", "is_reached"),
    [
        ("with open(name, 'wb') as file: file.write(b'x')", True),
        ("with open(name, 'wb', 0) as file: file.write(b'x')", False),
        ("d = os.open(name, os.O_WRONLY | os.O_CREAT); os.write(d, b'x'); os.close(d)", True),
        ("with open(os.open(name, os.O_WRONLY | os.O_CREAT), 'w') as file: file.write('x')", True),
        ("with open(os.open(name, os.O_RDWR | os.O_CREAT), 'wb', 0) as f: f.write(b'x')", False),
        ("with __import__('io').FileIO(name, 'w') as file: file.write(b'x')", False),
        ("with open(name, 'w') as file: file.write('x'); os.lockf(file.fileno(), 1, 0)", False),
    ],
    ids=["open", "unbuffered", "os.open", "fdopen", "unbuffered fdopen", "FileIO", "locked"],
)
def test_a_gain_is_promised_just_for_the_closes_that_run_defers(
    tmp_path, slowfs, writing, is_reached
):
    root = slowfs(**SLOW_CLOSE)
    source = f"for name in (f'{{os.getpid()}}-{{n}}' for n in range(20)):\n    {writing}"
    figures = figures_of(tmp_path, root, source)
    stats = briskfs("run", "--stats", tmp_path / "script.py", cwd=root).stderr
    assert (" 0  closes_deferred" not in stats) == is_reached
    assert changes(figures) == (["run"] if is_reached else [])


RENAMING = """
    for name in map(str, range(20)):
        with open(name + ".tmp", "w") as file: file.write("x")
        os.replace(name + ".tmp", name)
"""
APPENDING = """
    for _ in range(20):
        with open("log", "a") as file: file.write("x")
"""


@pytest.mark.parametrize(
    ("source", "shared", "change"),
    [
        (RENAMING, 0, "run --write-behind"),
        (RENAMING, 1, "run --write-behind"),
        (APPENDING, 0, "run"),
        (APPENDING, 1, "run --write-behind"),
    ],
    ids=["rename", "rename on a share", "append", "append on a share"],
)
def test_write_behind_is_advised_only_where_run_cannot_help(
    tmp_path, slowfs, source, shared, change
):
    figures = figures_of(tmp_path, slowfs(**SLOW_CLOSE, shared=shared), source)
    assert changes(figures) == [change]
    assert (figures["estimates"]["run"] > 1) == (change == "run")


def test_a_local_mount_below_a_shared_one_counts_as_local(tmp_path, slowfs):
    with mounted(slowfs(shared=1) / "two words", "tmpfs") as memory:
        with mount(memory, **SLOW_CLOSE) as root:
            assert changes(figures_of(tmp_path, root, APPENDING)) == ["run"]


def test_a_childs_work_gets_advice(tmp_path, slowfs):
    child = "for n in range(30):\n with open(str(n), 'w') as file: file.write('x')"
    source = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    assert changes(figures_of(tmp_path, slowfs(**SLOW_CLOSE), source)) == ["run"]


def test_a_forked_child_is_promised_no_late_close(tmp_path, slowfs):
    source = """
        if os.fork(): os.wait(); raise SystemExit
        for name in map(str, range(20)):
            with open(name, "w") as file: file.write("x")
    """
    assert changes(figures_of(tmp_path, slowfs(**SLOW_CLOSE), source)) == []


@pytest.mark.parametrize(
    ("ignore", "is_reached"), [("shutil.ignore_patterns('*.o')", True), ("lambda *_: []", False)]
)
def test_a_tree_call_gains_only_if_the_patch_takes_it(tmp_path, slowfs, ignore, is_reached):
    source = f"shutil.copytree({str(make(tmp_path / 'tree', FILES))!r}, 'copy', ignore={ignore})"
    figures = figures_of(tmp_path, slowfs(**SLOW_CLOSE, shared=1), source)
    assert (figures["estimates"]["run"] > 1) == is_reached


def test_reading_an_unsorted_list_of_paths_needs_other_code(tmp_path, slowfs):
    root = slowfs(open_us=60_000, shared=1)
    make(backing(root), FILES)
    source = "[open(path).close() for path in sorted(paths, reverse=True)]"
    assert changes(figures_of(tmp_path, root, source)) == ["read_many"]


def test_imports_from_a_share_gain(tmp_path, slowfs):
    root = slowfs(stat_us=10_000, shared=1)
    modules = {f"package/m{number}.py": "" for number in range(25)}
    make(backing(root), {**modules, "package/__init__.py": ""})
    compileall.compile_dir(backing(root), quiet=2)
    source = "import sys; sys.path.append('.'); [__import__(f'package.m{n}') for n in range(25)]"
    advice = figures_of(tmp_path, root, source)["advice"]
    assert advice["change"] == "run"
    assert "to import modules" in advice["cause"]


@linux  # Elsewhere, opening a file may well be slow.
@pytest.mark.parametrize(
    "source",
    [
        "for _ in range(2000): open('log', 'a').close()",
        "import time; [open(name, 'w').close() for name in 'abcd']; time.sleep(0.3)",
    ],
    ids=["quick appends", "a small share of the run"],
)
def test_a_fast_disk_gets_no_advice(tmp_path, source):
    assert changes(figures_of(tmp_path, tmp_path, source)) == []


@posix
@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_the_command_can_be_pasted(tmp_path, slowfs):
    words = ["two words", "it's", "new\nline", "\x1b[2J", os.fsdecode(b"\xff"), "$HOME", ""]
    code = (
        "import sys; print(ascii(sys.argv[1:]))\nfor n in range(20): open(str(n), 'w').write('x')"
    )
    root = slowfs(**SLOW_CLOSE)
    printed = output("profile", "--json", "-o", tmp_path / "out", "-c", code, *words, cwd=root)
    command = json.loads((tmp_path / "out").read_text())["advice"]["command"]
    assert command.isprintable() and command.startswith(f"{sys.executable} -m briskfs run -c ")
    assert subprocess.check_output(["bash", "-c", command], cwd=root, text=True) == printed


def test_no_rename_is_queued_in_a_program_with_an_audit_hook(tmp_path, slowfs):
    source = "import sys; sys.addaudithook(lambda *_: None)" + textwrap.dedent(RENAMING)
    assert changes(figures_of(tmp_path, slowfs(**SLOW_CLOSE), source)) == []
