"""Starts the command line and plain Python as a user would."""

import contextlib
import json
import os
import subprocess
import sys

import pytest

BRISKFS = [sys.executable, "-m", "briskfs"]
AWKWARD_NAMES = [b"new\nline", b"\x1b[2Jescape", b"latin-\xe9", "c1-\x9b".encode(), b'"quote\\']

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, links or terminals")
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs GNU tools or arbitrary names")


def python(*arguments, **options):
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, **options}
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="surrogateescape",
        env={**os.environ, "PYTHONIOENCODING": "utf-8", **options.pop("env", {})},
        **options,
    )


def briskfs(*arguments, **options):
    return python("-m", "briskfs", *arguments, **options)


def output(*arguments, **options):
    """The stdout of a command that must succeed in silence."""
    done = briskfs(*arguments, **options)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout


def json_lines(*arguments, **options):
    return [json.loads(line) for line in output(*arguments, **options).splitlines()]


def unprivileged(*arguments):
    """Runs a command as a user to whom permissions apply, once Python has loaded it."""
    code = (
        "import os, sys, briskfs._cli as cli, briskfs._cli.commands, locale, shutil\n"
        f"import briskfs._cli.{arguments[0]}\n"
        "briskfs.patch().undo()\n"
        "if os.geteuid() == 0: os.setuid(65534)\n"
        "sys.exit(cli.main())"
    )
    return lambda cwd: python("-c", code, *arguments, cwd=cwd)


def on_terminal(*arguments, streams=("stdout", "stderr")):
    """What a command writes to a terminal that is behind `streams`."""
    import pty
    import termios

    ours, theirs = pty.openpty()
    if hasattr(termios, "tcsetwinsize"):
        termios.tcsetwinsize(theirs, (24, 80))
    files = {"stdout": subprocess.DEVNULL, **dict.fromkeys(streams, theirs)}
    shown = b""
    with subprocess.Popen([*BRISKFS, *arguments], **files), open(ours, "rb", 0) as terminal:
        os.close(theirs)
        with contextlib.suppress(OSError):  # EIO is a terminal's end of file.
            while chunk := terminal.read(65536):
                shown += chunk
    return shown.decode()


def make(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode())
    return root


def make_awkward(root):
    for name in AWKWARD_NAMES:
        (root / os.fsdecode(name)).write_text("x")
    return root
