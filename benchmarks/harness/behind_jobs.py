"""The work of the write-behind rows, beyond that of `network_jobs`. Each takes a root and files."""

import compileall
import os
import shutil

from harness import network_jobs
from support.netfs import Share, pip_install
from support.publishing import with_open

LOGS = 40
RECORDS_PER_FILE = 2
REPOSITORY = Share.local / "repository"


def put_in_place(root, files):
    for name, data in files.items():
        with_open(f"{root}/{name}.new", data[::-1])
        os.chmod(f"{root}/{name}.new", 0o640)
        os.replace(f"{root}/{name}.new", f"{root}/{name}")


def put_new_in_place(root, files):
    for directory in dict.fromkeys(map(os.path.dirname, files)):
        os.mkdir(f"{root}/{directory}")
    put_in_place(root, files)


def append_in_turn(root, files):
    for number in range(RECORDS_PER_FILE * len(files)):
        with_open(f"{root}/log{number % LOGS}", b"%099d\n" % number, "ab")


def write_modules(root, files):
    source = "".join(f"def function{n}(value):\n    return value + {n}\n" for n in range(10))
    network_jobs.create(root, {f"{name}.py": f"{source}\n# {name}".encode() for name in files})
    for name in files:
        os.utime(f"{root}/{name}.py", (network_jobs.OLD, network_jobs.OLD))


def compile_modules(root, _files):
    assert compileall.compile_dir(root, quiet=1, ddir="")


def pip(root, _files):
    pip_install.install((*pip_install.UNDER_BRISKFS, "--write-behind"), root)


def _hg(*arguments):
    """In this process, since a new interpreter is slow to start in the guest."""
    from mercurial import dispatch, main_script, ui

    os.environ["HGRCPATH"] = ""
    words = [os.fsencode(word) for word in ("-q", "--config=ui.username=test", *arguments)]
    assert not dispatch.dispatch(main_script.request(words, ui.ui.load()))


def commit(_root, files):
    shutil.rmtree(REPOSITORY, ignore_errors=True)
    _hg("init", REPOSITORY)
    network_jobs.create(REPOSITORY, files)
    _hg("--cwd", REPOSITORY, "commit", "--addremove", "--date=0 0", "--message=files")


def clone(options, root, _files):
    _hg("clone", *options, REPOSITORY, f"{root}/clone")


def is_compared(path):
    """All but Mercurial's own state, which has times in it. File revlogs are compared."""
    return "/.hg/" not in path or "/.hg/store/data/" in path
