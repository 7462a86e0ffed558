import json
import os
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

from cli.running import BRISKFS, briskfs, linux, make, output, posix, python

EVERYTHING = """\
import os, pathlib
from os import stat
os.mkdir("work")
for _ in range(3):
    with open("work/log", "a") as file: file.write("x")
pathlib.Path("work/log").read_text()
os.close(os.open(b"work/log", os.O_WRONLY))
for _ in range(7):
    stat("work/log")
for _ in range(2):
    os.path.lexists("nothing")
os.listdir("work")
with os.scandir("work") as entries:
    [entry.stat() for entry in entries]
os.chmod("work/log", 0o600)
os.utime("work/log")
os.access("work/log", os.R_OK)
os.replace("work/log", "work/old")
os.remove("work/old")
os.rmdir("work")
"""


def profile(directory, source, *options):
    make(directory, {"script.py": textwrap.dedent(source)})
    return json.loads(output("profile", "--json", *options, "script.py", cwd=directory))


def counts(places):
    return {place["path"]: place["count"] for place in places}


def test_each_operation_is_counted_once(tmp_path):
    operations = profile(tmp_path, EVERYTHING)["operations"]
    del operations["import"]
    assert {name: row["count"] for name, row in operations.items()} == {
        "open": 5,
        "close_after_read": 1,
        "close_after_write": 4,
        "stat": 10,
        "listing": 2,
        "rename": 1,
        "remove": 2,
        "read": 1,
        "mkdir": 1,
        "chmod": 1,
        "utime": 1,
        "other": 1,
    }


@posix
def test_paths_and_lines_are_named(tmp_path):
    figures = profile(tmp_path, EVERYTHING)
    assert counts(figures["reopened"]) == {"work/log": 5}
    assert counts(figures["statted"]) == {"work/log": 7, "nothing": 2}
    assert counts(figures["missed"]) == {"nothing": 2}
    assert {place["path"] for place in figures["callers"]} == {str(tmp_path / "script.py")}
    lines = {place["line"]: place["count"] for place in figures["callers"]}
    assert (lines[5], lines[9]) == (6, 7)


def test_imports_are_counted_apart(tmp_path):
    make(tmp_path, {"other.py": ""})
    figures = profile(tmp_path, "pass\nimport other")
    assert {name for name, row in figures["operations"].items() if row["count"]} == {"import"}
    assert [place["line"] for place in figures["callers"]] == [2]
    assert figures["missed"] == figures["statted"] == []


def test_waiting_for_a_pipe_is_no_file_operation(tmp_path):
    source = """
        import os
        ours, theirs = os.pipe()
        os.write(theirs, b"x"), os.close(theirs), open(ours).read()
    """
    operations = profile(tmp_path, source)["operations"]
    assert operations["read"]["count"] == operations["close_after_read"]["count"] == 0


def test_a_whole_tree_call_counts_once(tmp_path):
    make(tmp_path / "tree", {"a/b/c": "", "d": ""})
    source = """
        import shutil
        shutil.copytree("tree", "copy", copy_function=shutil.copyfile)
        shutil.rmtree("tree")
    """
    figures = profile(tmp_path, source)
    assert figures["trees"]["count"] == 2
    assert figures["operations"]["remove"]["count"] == 5
    assert (tmp_path / "copy/a/b/c").exists() and not (tmp_path / "tree").exists()


def test_the_program_behaves_as_unprofiled(tmp_path):
    source = """
        import _io, inspect, os, pickle, warnings, weakref
        assert pickle.loads(pickle.dumps([os.stat, open])) == [os.stat, open]
        assert (os.stat in os.supports_fd) and os.stat.__name__ == "stat"
        assert inspect.isbuiltin(os.stat) and weakref.ref(open)() == _io.open
        assert pickle.loads(pickle.dumps(_io.open)) == open
        class Holder:
            stat = os.stat
        Holder().stat(path=".")
        with os.scandir() as entries:
            assert type(next(entries)) is os.DirEntry
        assert list(entries) == []
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            open("new", "wb", 0)
        assert len(caught) == 1 and caught[0].source.closed
    """
    assert profile(tmp_path, source)["operations"]["close_after_write"]["count"] == 1


def test_bad_arguments_get_the_usual_errors(tmp_path):
    source = """
        import io, os
        for call in (os.stat, os.listdir, os.close, os.open, open, os.rename, io.FileIO.close):
            for arguments in ((), (1.5,), (object(), None), ("nul\\0",), (-7,), (2**99,)):
                try:
                    call(*arguments)
                except Exception as error:
                    print(repr(error))
    """
    script = make(tmp_path, {"script.py": textwrap.dedent(source)}) / "script.py"
    assert output("profile", "-o", tmp_path / "report", script) == python(script).stdout != ""


def test_a_frequent_path_is_found_among_many(tmp_path):
    source = """
        import os
        for number in range(30_000):
            os.path.lexists(str(number))
            if number > 20_000 and number % 100 == 0:
                os.path.lexists("frequent")
    """
    assert counts(profile(tmp_path, source)["statted"]) == {"frequent": 99}


def test_threads_are_counted_to_their_end(tmp_path):
    source = """
        import os, threading
        for _ in range(4):
            threading.Thread(target=lambda: [os.stat(".") for _ in range(2000)]).start()
    """
    assert counts(profile(tmp_path, source)["statted"]) == {".": 8000}


@posix
def test_a_forked_child_adds_only_its_own_calls(tmp_path):
    source = "import os; os.stat('.')\nif os.fork(): os.wait()\nos.stat('.')"
    figures = profile(tmp_path, source)
    assert counts(figures["statted"]) == {".": 3}
    assert figures["children"] == {"measured": 1, "unmeasured": 0}


def test_children_are_measured_or_owned_up_to(tmp_path):
    source = """
        import subprocess, sys
        for option in ("-B", "-S"):
            subprocess.run([sys.executable, option, "-c", "import os; os.stat('.'); os.stat('.')"])
    """
    figures = profile(tmp_path, source)
    assert counts(figures["statted"])["."] == 2
    assert figures["children"] == {"measured": 1, "unmeasured": 1}
    report = briskfs("profile", "script.py", cwd=tmp_path).stderr
    assert "the calls of 1 child process" in report and "Not measured: 1 child process" in report


@pytest.mark.parametrize(
    ("ending", "stats"),
    [
        ("os._exit(3)", 2),
        ("atexit.register(os._exit, 3); atexit.register(os.stat, '.')", 3),
        pytest.param("os.kill(os.getpid(), 9)", 2, marks=posix),
        pytest.param("os.execlp('sh', 'sh', '-c', 'exit 3')", 2, marks=posix),
        pytest.param(
            "os.execl(sys.executable, sys.executable, '-c', 'import os; os.stat(\".\")')",
            3,
            marks=posix,
        ),
    ],
    ids=["os._exit", "in a handler", "killed", "exec", "exec of Python"],
)
def test_there_is_a_report_however_the_program_ends(tmp_path, ending, stats):
    code = f"import atexit, os, sys; os.stat('.'); os.stat('.'); {ending}"
    (temporary := tmp_path / "temporary").mkdir()
    done = briskfs("profile", "--json", "-c", code, env={"TMPDIR": str(temporary)})
    assert done.returncode == python("-c", code).returncode
    assert counts(json.loads(done.stdout)["statted"]) == {".": stats}
    assert list(temporary.iterdir()) == []


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_reaches_the_program_and_leaves_a_report(name):
    number = signal.Signals[name]
    code = "import time\nprint(flush=True)\nwhile True: time.sleep(0.01)"
    with subprocess.Popen(
        [*BRISKFS, "profile", "--json", "-c", code],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as command:
        command.stdout.readline()
        command.send_signal(number)
        assert "operations" in json.loads(command.stdout.read())
    assert command.returncode == -number


@linux
def test_a_long_run_is_counted_in_full(tmp_path):
    source = "import os\nfor _ in range(120_000): os.stat('.')"
    assert counts(profile(tmp_path, source)["statted"]) == {".": 120_000}


def test_the_program_keeps_the_interpreters_options_and_its_input():
    code = "import sys; print(sys.flags.optimize, sys.stdout.write_through, input())"
    arguments = ["-m", "briskfs", "profile", "-c", code]
    done = subprocess.run(
        [sys.executable, "-O", "-u", *arguments], input=b"hi", capture_output=True
    )
    assert done.stdout.split() == [b"1", b"True", b"hi"]


def test_percentiles_tell_the_usual_call_from_the_worst(tmp_path, slowfs):
    root = slowfs(stat_us=50_000)
    source = f"""
        import os
        for _ in range(95): os.stat(".")
        for number in range(5): os.path.lexists(f"{root}/{{number}}")
    """
    stat = profile(tmp_path, source)["operations"]["stat"]
    assert stat["median_seconds"] < 0.049 < stat["p99_seconds"] < stat["total_seconds"]


@linux
def test_the_report_is_text_and_keeps_the_status(tmp_path):
    source = "import os; os.path.lexists(b'\\x1b[2J\\xff'); print('out'); raise SystemExit(3)"
    done = briskfs("profile", make(tmp_path, {"script.py": source}) / "script.py")
    assert (done.returncode, done.stdout) == (3, "out\n")
    assert "'\\x1b[2J\\udcff'" in done.stderr
    assert "would not get clearly faster" in done.stderr.splitlines()[-1]


def test_the_trace_has_each_call(tmp_path):
    figures = profile(tmp_path, EVERYTHING + "os.chdir('..')", "--trace", "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    calls = [event for event in events if event["ph"] in "Xb"]
    assert len(calls) == sum(row["count"] for row in figures["operations"].values())
    (rename,) = (event for event in calls if event["name"] == "rename")
    assert rename["args"] == {"path": "work/log"}
    assert rename["dur"] == pytest.approx(figures["operations"]["rename"]["total_seconds"] * 1e6)


@pytest.mark.parametrize("destination", ["script.py", os.path.join("missing", "trace.json")])
def test_a_bad_output_file_is_refused_before_the_run(tmp_path, destination):
    make(tmp_path, {"script.py": "print('ran')"})
    done = briskfs("profile", "--trace", destination, "script.py", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert destination in done.stderr
    assert (tmp_path / "script.py").read_text() == "print('ran')"


def test_the_programs_own_modules_come_before_those_that_the_profiler_loaded(tmp_path):
    make(tmp_path, {"json.py": "MINE = 1", "base64/__init__.py": "MINE = 2", "typing/data": ""})
    source = "import base64, json, typing; print(json.MINE, base64.MINE, typing.Any)"
    script = make(tmp_path, {"script.py": source}) / "script.py"
    assert output("profile", "--json", "-o", tmp_path / "out", script) == python(script).stdout
    assert "operations" in json.loads((tmp_path / "out").read_text())


def test_a_name_that_no_file_can_have_costs_no_report(tmp_path):
    figures = profile(tmp_path, r"import os; os.path.exists('\ud800')", "--trace", "trace.json")
    assert figures["operations"]["stat"]["count"] == 1
    assert len(json.loads((tmp_path / "trace.json").read_text())["traceEvents"]) == 2


def test_the_report_does_not_replace_the_trace(tmp_path):
    done = briskfs("profile", "-o", "out", "--trace", "./out", "-m", "this", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert "a file each" in done.stderr


@posix
def test_the_report_can_go_to_a_fifo(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(fifo.read_text)
        output("profile", "--json", "-o", fifo, "-m", "this", timeout=60)
    assert "operations" in json.loads(received.result())
