"""Scanning with git's ignore rules."""

import os

from pathspec import GitIgnoreSpec

import briskfs
from harness.machine import find_fd
from harness.storage import columns, need
from harness.workloads import entries_in, run


def is_ignored(path, rules):
    for directory, spec in reversed(rules):
        verdict = spec.check_file(path[len(directory) + 1 :]).include
        if verdict is not None:
            return verdict
    return False


def walk_with_pathspec(root):
    sizes = {}
    inherited = {root: []}
    for directory, subdirectories, files in os.walk(root):
        rules = inherited.pop(directory)
        if ".gitignore" in files:
            with open(f"{directory}/.gitignore", encoding="utf-8") as file:
                rules = [*rules, (directory, GitIgnoreSpec.from_lines(file))]
        subdirectories[:] = [
            name
            for name in subdirectories
            if name != ".git" and not is_ignored(f"{directory}/{name}/", rules)
        ]
        inherited.update((f"{directory}/{name}", rules) for name in subdirectories)
        kept = [name for name in files if not is_ignored(f"{directory}/{name}", rules)]
        for name in subdirectories + kept:
            path = f"{directory}/{name}"
            sizes[path] = os.lstat(path).st_size
    return sizes


@columns(local=10)
def test_gitignore_stat(bench, storage, checkout):
    """`scan(tree, gitignore=True)`, keeping each path and size"""

    def scan(root):
        return {entry.path: entry.size for entry in briskfs.scan(root, gitignore=True)}

    contenders = {"os.walk + pathspec + lstat": walk_with_pathspec, "briskfs": scan}
    bench.race(contenders, storage.reading(checkout), size=entries_in(checkout))


@columns(local=1.0)
def test_gitignore_names(bench, storage, checkout):
    """`scan(tree, gitignore=True, stat=False)`, keeping each path"""
    program = find_fd()
    need(program, "fd")

    def fd(root):
        output = run(program, "--hidden", "--print0", "--exclude", ".git", "", root)
        return lambda: sorted(path.rstrip("/") for path in os.fsdecode(output).split("\0")[:-1])

    def scan(root):
        paths = [entry.path for entry in briskfs.scan(root, gitignore=True, stat=False)]
        return lambda: sorted(paths)

    contenders = {"fd --hidden": fd, "briskfs": scan}
    bench.race(contenders, storage.reading(checkout), size=entries_in(checkout))


# Rules that match nothing in the tree, as most of those in a large repository's top file do.
ELSEWHERE = ["/out{}/*", "/pkg{}/out/*.c", "**/cache{}/*", "gen{}/**/*.h", "*/tmp{}*/**"]


def rules_for_elsewhere(count):
    return [ELSEWHERE[number % len(ELSEWHERE)].format(number) for number in range(count)]


@columns(local=0.5)
def test_many_excludes(bench, storage, checkout):
    """`scan(tree, exclude=rules, stat=False)` with 10,000 rules that name other directories"""

    def scan_with(count):
        rules = rules_for_elsewhere(count)

        def scan(root):
            paths = [entry.path for entry in briskfs.scan(root, exclude=rules, stat=False)]
            return lambda: sorted(paths)

        return scan

    contenders = {"the same with 10 rules": scan_with(10), "briskfs": scan_with(10_000)}
    bench.race(contenders, storage.reading(checkout), size=entries_in(checkout))


@columns(local=10)
def test_many_gitignore_rules(bench, storage, checkout, tmp_path, monkeypatch):
    """`scan(tree, gitignore=True, stat=False)` with 1,000 more rules that name other directories"""
    (tmp_path / "git").mkdir()
    (tmp_path / "git/ignore").write_text("\n".join(rules_for_elsewhere(1000)))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))

    def git(root):
        output = run("git", "-C", root, "ls-files", "-z", "--others", "--exclude-standard")
        return lambda: sorted(f"{root}/{path}" for path in os.fsdecode(output).split("\0")[:-1])

    def scan(root):
        entries = briskfs.scan(root, gitignore=True, stat=False)
        paths = [entry.path for entry in entries if not entry.is_dir(follow_symlinks=False)]
        return lambda: sorted(paths)

    contenders = {"git ls-files --others": git, "briskfs": scan}
    bench.race(contenders, storage.reading(checkout), size=entries_in(checkout))
