"""`briskfs run` and `briskfs profile` start a program just as the real python does."""

import os
import py_compile
import signal
import subprocess
import sys
import zipapp

import pytest

from cli.running import BRISKFS, briskfs, make, posix, python

SHOW = """\
import sys
print(sys.argv, sys.path, __name__, __file__, __package__, __spec__ and __spec__.name)
print(type(__loader__).__name__, type(__builtins__), sorted(globals()))
print(sys.modules["__main__"].__dict__ is globals())
"""

PICKLE = """\
import atexit, multiprocessing, pickle

class Point:
    pass

def echo(value):
    return type(value).__name__

if __name__ == "__main__":
    atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Point())))))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map(echo, [Point()]))
"""


def assert_like_python(directory, *arguments, flags=(), command=("run",)):
    expected = python(*flags, *arguments, cwd=directory)
    found = python(*flags, "-m", "briskfs", *command, *arguments, cwd=directory)
    assert found.stdout == expected.stdout
    assert found.stderr == expected.stderr
    assert found.returncode == expected.returncode
    return found


@pytest.fixture
def programs(tmp_path):
    names = ["show.py", "package/__main__.py", "package/tool.py", "directory/__main__.py"]
    make(tmp_path, {**dict.fromkeys(names, SHOW), "package/__init__.py": "", "empty/x": ""})
    zipapp.create_archive(tmp_path / "directory", tmp_path / "archive.pyz")
    py_compile.compile(tmp_path / "show.py", tmp_path / "compiled.pyc")
    return tmp_path


@pytest.mark.parametrize(
    "arguments",
    [
        "show.py",
        "show.py --stats -m x -- --help",
        "-- show.py one",
        "./package/../package/tool.py",
        "compiled.pyc",
        "directory one",
        "archive.pyz one",
        "-m show -h",
        "-mpackage.tool",
        "-m package one",
    ],
)
def test_a_program_sees_what_python_shows_it(programs, arguments):
    assert "__main__" in assert_like_python(programs, *arguments.split()).stdout


def test_the_current_directory_is_a_program(programs):
    assert assert_like_python(programs / "directory", ".").returncode == 0


@pytest.mark.parametrize("arguments", ["-m nothing", "empty"])
def test_a_missing_module_gets_pythons_message(programs, arguments):
    assert assert_like_python(programs, *arguments.split()).returncode == 1


@pytest.mark.skipif(sys.version_info < (3, 11), reason="-P is new in 3.11")
@pytest.mark.parametrize("program", ["show.py", "directory"])
def test_a_safe_path_stays_safe(programs, program):
    assert assert_like_python(programs, program, flags=["-P"]).returncode == 0


@posix
def test_a_linked_script_imports_from_beside_its_target(programs):
    (programs / "link.py").symlink_to("package/tool.py")
    assert "package" in assert_like_python(programs, "link.py").stdout


@pytest.mark.parametrize(
    "source",
    [
        "raise SystemExit",
        "raise SystemExit(7)",
        "raise SystemExit('message')",
        "def f():\n    1 / 0\ntry:\n    f()\nexcept Exception as e:\n    raise OSError from e",
        "raise KeyboardInterrupt",
        "def broken(:",
        "import sys, traceback\n"
        "sys.excepthook = lambda *error: print(len(traceback.extract_tb(error[2])))\n1 / 0",
        "import threading, time\n"
        "threading.Thread(target=lambda: (time.sleep(0.05), print(__name__))).start()",
        "\ufeffprint('saved on Windows')\r\n\r\n",
    ],
)
def test_a_script_ends_as_under_python(tmp_path, source):
    assert_like_python(make(tmp_path, {"script.py": source}), "script.py")


def test_a_declared_encoding_is_followed(tmp_path):
    (tmp_path / "script.py").write_bytes(b"# coding: latin-1\nprint(ord('\xe9'))")
    assert assert_like_python(tmp_path, "script.py").stdout == "233\n"


@pytest.mark.parametrize("command", [["run"], ["profile", "-o", "report"]])
def test_a_traceback_has_none_of_our_frames(tmp_path, command):
    make(tmp_path, {"failing.py": "open('missing')"})
    assert "Traceback" in assert_like_python(tmp_path, "-m", "failing", command=command).stderr


@pytest.mark.parametrize("name", ["tarfile", "zipfile"])
def test_a_standard_archiver_and_a_module_of_its_name(tmp_path, name):
    assert "usage" in assert_like_python(tmp_path, "-m", name).stderr
    make(tmp_path, {f"{name}.py": "print(__name__)"})
    assert assert_like_python(tmp_path, "-m", name).stdout == "__main__\n"


def test_classes_of_the_script_can_be_pickled_to_the_very_end(tmp_path):
    done = assert_like_python(make(tmp_path, {"script.py": PICKLE}), "script.py")
    assert done.stdout == "['Point']\n<class '__main__.Point'>\n"


@pytest.mark.parametrize("command", ["run", "profile"])
def test_a_missing_script_gets_one_line(tmp_path, command):
    done = briskfs(command, "missing.py", cwd=tmp_path)
    assert done.returncode == python("missing.py", cwd=tmp_path).returncode
    assert done.stderr.count("\n") == 1
    assert "missing.py" in done.stderr


@posix
def test_ctrl_c_ends_the_process_by_its_signal(tmp_path):
    make(tmp_path, {"script.py": "import time\nprint(flush=True)\nwhile True: time.sleep(0.01)"})
    with subprocess.Popen(
        [*BRISKFS, "run", tmp_path / "script.py"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGINT)
        errors = os.fsdecode(child.stderr.read())
    assert child.returncode == -signal.SIGINT
    assert errors.count("File ") == 1
    assert errors.endswith("KeyboardInterrupt\n")


@posix
def test_a_module_runs_in_a_deleted_directory(tmp_path):
    (gone := tmp_path / "gone").mkdir()
    done = briskfs("run", "-m", "this", cwd=gone, preexec_fn=gone.rmdir)
    assert (done.returncode, done.stdout) == (0, python("-m", "this").stdout)


@posix
@pytest.mark.parametrize("verb", ["run", "profile"])
def test_a_syntax_error_under_the_installed_command(tmp_path, verb):
    launcher = "import sys\nfrom briskfs._cli import main\nsys.exit(main())"
    make(tmp_path, {"launcher": launcher, "typo.py": "x = = 1"})
    command = [sys.executable, "launcher", verb, "typo.py"]
    environment = {**os.environ, "PYTHONMALLOC": "debug"}  # So that freed memory always shows.
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode, "SyntaxError" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    "code",
    [SHOW.replace("__file__, ", ""), "raise SystemExit(3)", "  print('indented')", ""],
    ids=range(4),
)
def test_code_on_the_command_line(tmp_path, code):
    expected = python("-c", code, "-c", "--stats", cwd=tmp_path)
    for command in (["run"], ["profile", "-o", "report"]):
        found = briskfs(*command, "-c", code, "-c", "--stats", cwd=tmp_path)
        assert (found.returncode, found.stdout) == (expected.returncode, expected.stdout)
        assert found.stderr.splitlines()[-1:] == expected.stderr.splitlines()[-1:]
