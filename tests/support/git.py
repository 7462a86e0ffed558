"""Real git as the oracle of what a scan leaves out."""

import os
import re
import shutil
import subprocess

import pytest

import briskfs
from support import wine
from support.helpers import is_wine


def isolate(monkeypatch, home):
    """Hides the machine's own git configuration, and any repository around `home`."""
    for name in list(os.environ):
        if name.startswith("GIT_") or name == "XDG_CONFIG_HOME":
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(home.parent))


def git(directory, *arguments):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *arguments]
    if is_wine:
        return wine.run_on_host(command, directory, variables=("GIT_", "XDG_CONFIG_HOME", "HOME"))
    if not shutil.which("git"):
        pytest.skip("needs git as the oracle")
    variables = {**os.environ, "PWD": os.path.abspath(directory)}  # As a shell's `cd` leaves it.
    done = subprocess.run(command, cwd=directory, env=variables, capture_output=True, check=True)
    return done.stdout


def git_version(directory):
    return tuple(map(int, re.findall(rb"\d+", git(directory, "version"))[:2]))


def write(root, files):
    """Creates `files`: a dict of path to contents, or a string of paths to leave empty."""
    if isinstance(files, str):
        files = dict.fromkeys(files.split(), "")
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())


def init(root, files=""):
    """Makes the least that git takes for a repository, which is quicker than `git init`."""
    for directory in ("objects", "refs"):
        (root / ".git" / directory).mkdir(parents=True)
    write(root, {".git/HEAD": "ref: refs/heads/main\n"})
    write(root, files)
    return root


def untracked(root, *options):
    """The files that git shows below `root`, and those that each nested repository shows."""
    listing = git(root, "ls-files", "-z", "--others", *(options or ["--exclude-standard"]))
    found = set()
    for name in map(os.fsdecode, listing.split(b"\0")[:-1]):
        inner = untracked(root / name, *options) if name.endswith("/") else [""]
        found.update(name + rest for rest in inner)
    return found


def scanned(root, **options):
    """The same for a scan, with `gitignore=True` unless it is given."""
    start = len(os.path.join(root, ""))
    return {
        entry.path[start:].replace(os.sep, "/")
        for entry in briskfs.scan(root, **{"gitignore": True, "stat": False, **options})
        if not entry.is_dir(follow_symlinks=False)
    }


def agreed(root):
    """What both git and the scan show."""
    found = scanned(root)
    expected = untracked(root)
    assert found == expected, f"extra: {found - expected}, missing: {expected - found}"
    return found
