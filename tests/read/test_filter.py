import errno
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import briskfs
from support.git import agreed, git, init, isolate, scanned, untracked, write
from support.slowfs import backing, counts

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX names, links or FIFOs")
LIMIT = 4 << 20


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)


@pytest.fixture
def root(tmp_path):
    return init(tmp_path / "work")


TREE = "a.c a.o b.O lib/a.o lib/b.c lib/deep/a.c lib/deep/x/lib doc/lib/c.c #x !y 7z é😀.txt"
PATTERNS = {  # With what each leaves out of TREE.
    "*.o": "a.o lib/a.o",
    "/*.o": "a.o",
    "*.o\n!lib/a.o": "a.o",
    "!lib/a.o\n*.o": "a.o lib/a.o",
    "lib/": "lib/a.o lib/b.c lib/deep/a.c lib/deep/x/lib doc/lib/c.c",
    "/doc\n!doc/lib/c.c": "doc/lib/c.c",
    "lib/*.c": "lib/b.c",
    "**/lib/*.c": "lib/b.c doc/lib/c.c",
    "lib/**/*.c": "lib/b.c lib/deep/a.c",
    "lib/deep/**\n!a.c": "lib/deep/x/lib",
    "l**b/?.o": "lib/a.o",
    "?.[!a-z]": "b.O",
    "[[:digit:]#]?": "7z #x",
    "#x\n!y": "",
    "\\#x\n\\!y": "#x !y",
    "7z  \na.c\\ \n b.O": "7z",
    "a.c\\\n[a.o\n[[:nothing:]].o\n/\n!": "",
    "é😀.*": "é😀.txt",
    "??????.txt": "é😀.txt",
    "\ufeff7z\r\n\r\n\n/a.c \r\ndoc/\r": "7z a.c doc/lib/c.c",
}


@pytest.mark.parametrize(("patterns", "left_out"), PATTERNS.items(), ids=range(len(PATTERNS)))
def test_patterns_mean_what_they_do_to_git(tmp_path, patterns, left_out):
    root = tmp_path / "work"
    write(root, TREE)
    expected = set(TREE.split()) - set(left_out.split())
    for threads in (1, 4):
        found = scanned(root, gitignore=False, exclude=patterns.split("\n"), threads=threads)
        assert found == expected
    init(root, {".gitignore": patterns})
    assert scanned(root) == expected | {".gitignore"} == untracked(root)


@posix_only
@pytest.mark.parametrize("ignore_case", ["false", "true"])
def test_named_classes_hold_the_bytes_that_they_do_in_git(root, ignore_case):
    classes = "alnum alpha blank cntrl digit graph lower print punct space upper xdigit"
    for name in classes.split():
        files = {f"{name}/{code}_{chr(code)}": "" for code in range(1, 128) if chr(code) != "/"}
        write(root, {**files, f"{name}/.gitignore": f"*_[[:{name}:]]"})
    write(root, {".git/config": f"[core]\nignoreCase = {ignore_case}"})
    assert {"digit/55_7", "digit/97_a"} & agreed(root) == {"digit/97_a"}


def seeded(examples):
    return settings(
        max_examples=examples * int(os.environ.get("BRISKFS_EFFORT", "1")),
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


def joined(parts, separator, most):
    return st.lists(parts, min_size=1, max_size=most).map(separator.join)


NAMES = ["a", "b", "B2", "ab", "a.b", ".a", "-", "]", "[a]", "!", "a b"]
NAMES += ["*", "\\", "a ", ":"] if os.name == "posix" else []
MEMBERS = [*"ab-]![^:\\/B", "a-b", "A-Z", "[:alpha:]", "[:upper:]", "[:punct:]", "[:"]
SET = joined(st.sampled_from(MEMBERS), "", 4).map("[{}]".format)
PIECE = st.sampled_from([*"aabbB***??.\\ #!]-", "**"]) | SET
COMPONENT = st.sampled_from([*NAMES, "*", "**", "**"]) | joined(PIECE, "", 3)
PATTERN = st.builds(
    "{}{}{}".format,
    st.sampled_from(["", "", "", "/", "!", "!", "!/"]),
    COMPONENT | joined(COMPONENT, "/", 4),
    st.sampled_from(["", "", "", "/", " ", "\r"]),
).filter(
    # Against its manual, git has taken the stars of "a**/b" for a "**" that spans directories.
    lambda pattern: not re.match(r"[^*?[\\]*[^*?[\\/]\*\*", pattern.removeprefix("!"))
)
PATHS = st.lists(joined(st.sampled_from(NAMES[:4]) | st.sampled_from(NAMES), "/", 4), max_size=25)


@seeded(40)
@given(patterns=st.lists(joined(PATTERN, "\n", 3), min_size=5, max_size=5), fold=st.booleans())
def test_random_patterns_agree_with_git(root, patterns, fold):
    if not (root / "0").exists():
        paths = [f"{one}/{two}/{three}" for one in "ab" for two in NAMES[:4] for three in NAMES]
        paths += [*NAMES[2:], *(f"{one}/{two}" for one in "ab" for two in NAMES[4:])]
        for number in range(len(patterns)):
            write(root / str(number), dict.fromkeys(paths, ""))
    write(root, {f"{number}/.gitignore": text for number, text in enumerate(patterns)})
    write(root, {".git/config": f"[core]\nignoreCase = {fold}"})
    agreed(root)


@seeded(40)
@given(paths=PATHS, data=st.data())
def test_random_trees_agree_with_git(tmp_path, paths, data):
    root = init(Path(tempfile.mkdtemp(dir=tmp_path)))
    directories = sorted({Path(), *(parent for path in paths for parent in Path(path).parents)})
    write(root, {path: "" for path in paths if Path(path) not in directories})
    places = [Path(".git/info/exclude"), *(directory / ".gitignore" for directory in directories)]
    write(root, data.draw(st.dictionaries(st.sampled_from(places), joined(PATTERN, "\n", 5))))
    agreed(root)
    agreed(root / data.draw(st.sampled_from(directories)))


@seeded(20)
@given(patterns=st.lists(PATTERN, min_size=30, max_size=60), fold=st.booleans())
def test_long_lists_of_random_patterns_agree_with_git(root, patterns, fold):
    if not (root / "a").exists():
        paths = [f"{one}/{two}/{three}" for one in "ab" for two in NAMES[:4] for three in NAMES]
        write(root, dict.fromkeys(paths, ""))
    # The last lines keep the directories, so that the patterns have to decide on each file.
    text = "\n".join([*patterns, "!*/"])
    write(root, {".git/info/exclude": text, ".git/config": f"[core]\nignoreCase = {fold}"})
    found = agreed(root)
    assert fold or scanned(root, gitignore=False, exclude=[*text.split("\n"), "/.git"]) == found


@pytest.mark.parametrize(
    "shape",
    [
        "/out{}/*",
        "/out{}/in/*.c",
        "**/out{}/*",
        "**/out{}/**",
        "out{}/**/a.c",
        "top/**/out{}/*.c",
        "*/out{}/*",
        "/out{}*/*",
        "**/*t{}/in",
        "*t{}*/",
        "o*{}*/[a]*",
        "[Oo]ut{}/",
        "x" * 70 + "*{}/",
    ],
)
def test_each_of_many_rules_finds_its_own_directory(root, shape):
    names = [
        f"{start}out{number}" for start in ("", "x" * 80) for number in (7, 201, 202, 205, 997)
    ]
    places = [f"{top}{name}" for top in ("", "top/") for name in names]
    files = {f"{place}/{name}": "" for place in places for name in ("a.c", "in/a.c")}
    rules = [
        ("!" if number % 5 == 0 else "") + shape.format(number) for number in range(99, 999, 2)
    ]
    write(root, files)
    expected = scanned(root, gitignore=False, exclude=[*rules, ".git"])
    write(root, {".git/info/exclude": "\n".join(rules)})
    assert set() < agreed(root) == expected < set(files)


@pytest.mark.skipif("BRISKFS_TREE" not in os.environ, reason="BRISKFS_TREE names no tree")
def test_a_real_tree_agrees_with_git(tmp_path):
    root = tmp_path / "tree"
    shutil.copytree(
        os.environ["BRISKFS_TREE"],
        root,
        symlinks=True,
        ignore=shutil.ignore_patterns(".git"),
        copy_function=lambda source, copy: (
            shutil.copyfile(source, copy) if source.endswith(".gitignore") else Path(copy).touch()
        ),
    )
    agreed(init(root))
    # Debian's Linux tree ignores all of itself with a final "/*".
    if (top := root / ".gitignore").exists():
        top.write_bytes(top.read_bytes().partition(b"\n/*\n")[0])
    assert agreed(root)


def test_the_nearest_ignore_file_wins(root, tmp_path):
    write(tmp_path, {".config/git/ignore": "*.1\n*.2\n*.3\n*.4"})
    write(root, {".git/info/exclude": "!*.2\n!*.3\n!*.4", ".gitignore": "*.3\n*.4\n.gitignore"})
    write(root, {"d/.gitignore": "!*.4"})
    write(root, "f.4 d/f.1 d/f.2 d/f.3 d/f.4")
    assert agreed(root) == {"d/f.2", "d/f.4"}


def test_exclude_and_gitignore_each_leave_out_their_own(root):
    write(root, {".gitignore": "*.o\n!kept.c"})
    write(root, "d/a.o d/kept.c d/b.h d/e/b.h")
    assert scanned(root / "d", exclude=["/b.h", "*.c", "!*.o"]) == {"e/b.h"}
    assert ".git/HEAD" in scanned(root, gitignore=False, exclude=["d"])


def test_rules_above_the_root_apply(root, monkeypatch):
    write(root, {".gitignore": "/a/b/one\n/two\nbuild/", "a/.gitignore": "b/c/three"})
    write(root, "a/b/one a/b/two a/b/c/three a/b/c/one a/build/deep/file")
    write(root, {"a/build/deep/.gitignore": "!*"})
    assert agreed(root / "a/b") == {"two", "c/one"}
    assert agreed(root / "a/build") == agreed(root / "a/build/deep") == set()
    monkeypatch.chdir(root / "a/b/c")
    assert scanned(os.pardir) == {"two", "c/one"}


def test_a_root_in_no_repository_honours_its_own_ignore_files(tmp_path):
    write(tmp_path, {".gitignore": "above", ".config/git/ignore": "global"})
    write(tmp_path / "plain", {".gitignore": "own\n.*", "d/.gitignore": "inner"})
    write(tmp_path / "plain", "above global own inner d/own d/inner")
    assert scanned(tmp_path / "plain") == {"above", "inner"}


def test_the_search_for_a_repository_stops_at_a_ceiling(root, monkeypatch):
    write(root, {".gitignore": "file", "a/b/file": ""})
    assert scanned(root / "a/b") == set()
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(root))
    assert scanned(root / "a/b") == {"file"}


def test_a_nested_repository_has_only_its_own_rules(root):
    write(root, {".gitignore": "outer\n.gitignore\nhidden", ".git/info/exclude": "info"})
    init(root / "nested", {".git/info/exclude": "/inner"})
    init(root / "hidden", "file")
    write(root, "inner nested/outer nested/info nested/inner fake/.git/file fake/outer fake/kept")
    assert agreed(root) == {"inner", "nested/outer", "nested/info", "fake/kept"}
    assert agreed(root / "hidden") == {"file"}


def test_linked_work_trees_and_git_files_find_their_repository(root, tmp_path):
    git(root, "commit", "--allow-empty", "--message=start")
    git(root, "worktree", "add", root / "linked")
    init(tmp_path / "store", {".git/info/exclude": "two"})
    write(root, {".git/info/exclude": "one", "module/.git": "gitdir: ../../store/.git\r\n"})
    write(root, "linked/d/one linked/d/two module/one module/two")
    assert agreed(root) == {"linked/d/two", "module/one"}
    assert agreed(root / "linked/d") == {"two"}


@posix_only
def test_links_are_not_directories_and_not_ignore_files(root):
    write(root, {"rules": "file", "real/file": "", "d/file": "", ".gitignore": "link/\n/real/file"})
    (root / "link").symlink_to("real")
    (root / "d/.gitignore").symlink_to("../rules")
    assert agreed(root) == {".gitignore", "rules", "link", "d/file", "d/.gitignore"}
    assert agreed(root / "link") == set()


@posix_only
def test_an_ignore_file_that_is_no_regular_file_is_passed_over(root):
    write(root, "fifo/d/file directory/.gitignore/file")
    os.mkfifo(root / "fifo/.gitignore")
    assert scanned(root) == {"fifo/.gitignore", "fifo/d/file", "directory/.gitignore/file"}
    assert scanned(root / "fifo/d") == {"file"}


def test_an_ignore_file_over_the_limit_is_an_error(root):
    write(root, {"d/.gitignore": "file\n".ljust(LIMIT, "#"), "d/file": ""})
    assert scanned(root) == {"d/.gitignore"}
    os.truncate(root / "d/.gitignore", LIMIT + 1)
    with pytest.raises(OSError, match="4 MiB") as caught:
        scanned(root)
    assert (caught.value.errno, caught.value.filename) == (errno.EINVAL, str(root / "d/.gitignore"))
    errors = []
    assert scanned(root, on_error=errors.append) == {"d/.gitignore", "d/file"}
    assert len(errors) == 1


def test_patterns_that_make_a_matcher_backtrack_finish(root):
    files = {"a" * 60 + "b", "a/" * 30 + "b"}
    write(root, dict.fromkeys(files, ""))
    hard = ["*a" * 30 + "*[c]*", "**/a/" * 15 + "**/c/**/b", "[" + "[:" * 500_000 + "x]?"]
    write(root, {".git/info/exclude": "\n".join(hard)})
    assert scanned(root) == files


@pytest.mark.skipif(sys.platform != "linux", reason="needs paths longer than PATH_MAX")
def test_a_deep_tree_with_an_ignore_file_at_every_level(root, monkeypatch):
    depth = 2500
    monkeypatch.chdir(root)
    for level in range(depth):
        write(Path(), {".gitignore": f".gitignore\nlevel{level}", "d/level0": ""})
        os.chdir("d")
    try:
        assert sum(1 for _ in briskfs.scan(root, gitignore=True)) == depth
    finally:
        for _ in range(depth):  # shutil.rmtree would recurse.
            os.chdir(os.pardir)
            shutil.rmtree("d")


def test_an_ignored_directory_is_never_listed(slowfs):
    root = slowfs()
    write(backing(root), {".gitignore": "ignored", "ignored/d/file": "", "excluded/d/file": ""})
    assert scanned(root, exclude=["excluded/"]) == {".gitignore"}
    assert counts(root).listings == 1
