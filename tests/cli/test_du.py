import contextlib
import os
import subprocess

import pytest

from cli.running import json_lines, linux, make, output
from support.helpers import mounted
from support.slowfs import require, run_tool

FILES = {"small": "x", "a/one": "x" * 50_000, "a/deep/er/two": "x" * 9000, "b/three": "x" * 20_000}


@pytest.fixture
def tree(tmp_path):
    return make(tmp_path, FILES)


def sizes(*arguments, **options):
    return {row["path"]: row["bytes"] for row in json_lines("du", "--json", *arguments, **options)}


def gnu_rows(*arguments, cwd):
    """Links among the operands are followed, and all depths are shown."""
    shown = subprocess.check_output(["du", "-0aB1", "-H", *arguments], cwd=cwd, text=True)
    return sorted(shown.split("\0"))


def our_rows(*arguments, cwd):
    return sorted(output("du", "-0", "-d99", *arguments, cwd=cwd).split("\0"))


@contextlib.contextmanager
def bound(source, target):
    require()
    target.mkdir() if source.is_dir() else target.touch()
    run_tool("mount", "--bind", source, target)
    try:
        yield
    finally:
        run_tool("umount", "--lazy", target)


@linux
@pytest.mark.parametrize("root", [".", "a/", "a/../b"])
@pytest.mark.parametrize("depth", [0, 1, 9])
def test_every_row_is_that_of_coreutils(tree, root, depth):
    (tree / "link").symlink_to("a")
    with open(tree / "b/sparse", "wb") as file:
        file.truncate(1 << 30)
    expected = subprocess.check_output(["du", "-0aB1", f"-d{depth}", root], cwd=tree, text=True)
    found = output("du", "-0", "--depth", depth, root, cwd=tree)
    assert sorted(found.split("\0")) == sorted(expected.split("\0"))


@linux
@pytest.mark.parametrize("follow", [[], ["-L"]])
def test_the_total_with_links_is_that_of_coreutils(tree, follow):
    os.link(tree / "a/one", tree / "b/again")
    (tree / "z").symlink_to("a")
    expected = subprocess.check_output(["du", "-sB1", *follow, tree]).split()[0]
    assert sizes(*follow, tree)[str(tree)] == int(expected)


@linux
@pytest.mark.parametrize(
    "operands",
    [
        "small",
        "b small a",
        "a a ./a/",
        "a a/deep a/one",
        "a/deep/er a/one a",
        "small ./small to-small",
        "to-a/deep to-a a",
        "b a/one",
        "a/one b/again b",
        "-L a to-a to-small small",
    ],
)
def test_operands_that_overlap_count_once_as_in_coreutils(tree, operands):
    os.link(tree / "a/one", tree / "b/again")
    (tree / "to-a").symlink_to("a")
    (tree / "to-small").symlink_to("small")
    assert our_rows(*operands.split(), cwd=tree) == gnu_rows(*operands.split(), cwd=tree)


def test_operands_keep_their_order_and_share_one_table(tree):
    arguments = ["--apparent-size", "-d0", "b", os.path.join("a", "one"), "a", "b"]
    _, *lines = output("du", *arguments, cwd=tree).splitlines()
    found = [(line.split()[2], line.split()[-1]) for line in lines]
    assert found == [("25.3%", "b"), ("63.3%", os.path.join("a", "one")), ("11.4%", "a")]


def test_an_operand_counts_even_if_a_filter_left_it_out_before(tree):
    found = sizes("--apparent-size", "-d0", "-e", "/a", "-e", "small", ".", "a", "small", cwd=tree)
    assert found == {".": 20_000, "a": 59_000, "small": 1}


@pytest.mark.parametrize("source", [".", "a", "a/deep", "b"])
@pytest.mark.parametrize("name", ["a/0 bound", "a/deep/z"])
def test_a_directory_that_is_mounted_again_counts_once(tree, source, name):
    with bound(tree / source, tree / name):
        # Given one operand and no -L, GNU du notices only a directory that lies inside itself.
        expected = subprocess.check_output(["du", "-sLB1", tree]).split()[0]
        assert sizes(tree)[str(tree)] == int(expected)


@pytest.mark.parametrize("arguments", ["-x .", "-x -L .", "-x . other", "-x other/file a"])
def test_same_filesystem_leaves_out_what_coreutils_does(tree, arguments):
    with mounted(tree / "other", "tmpfs") as other:
        make(other, {"file": "x" * 70_000, "d/inner": "x"})
        (tree / "a/to-file").symlink_to(other / "file")
        (tree / "a/to-directory").symlink_to(other / "d")
        with bound(other / "file", tree / "b/bound"):
            found = our_rows(*arguments.split(), cwd=tree)
            assert found == gnu_rows(*arguments.split(), cwd=tree)


def test_a_hard_link_counts_under_its_first_name(tree):
    os.link(tree / "b/three", tree / "a/again")
    found = sizes("--apparent-size", tree)
    assert (found[str(tree)], found[str(tree / "a")], found[str(tree / "b")]) == (79001, 79000, 0)


@pytest.mark.parametrize("inode", [1, 7], ids=["zero", "seven"])
@pytest.mark.parametrize("follow", [[], ["-L"]])
def test_totals_are_right_where_every_file_has_the_same_inode(tmp_path, slowfs, inode, follow):
    tree = make(tmp_path / "tree", FILES)
    twins = {f"twins/{number}": "x" * 5000 for number in range(20)}
    make(tree, twins)
    for name in twins:
        os.utime(tree / name, (0, 0))
    for name in ["a/one", "b/three", *list(twins)[:10]]:
        os.link(tree / name, tree / f"{name}-again")
    (tree / "0").symlink_to("b")
    (tree / "b/file").symlink_to("../a/one")
    (tree / "z").symlink_to("a/deep")

    def coreutils(option):
        return int(subprocess.check_output(["du", "-s", option, *follow, tree]).split()[0])

    (total,) = json_lines("du", "--json", "-d0", *follow, slowfs(source=tree, same_inode=inode))
    assert (total["bytes"], total["entries"]) == (coreutils("-B1"), coreutils("--inodes"))


def test_filters_apply(tree):
    assert sizes("--apparent-size", "-d0", "--exclude", "a/", cwd=tree) == {".": 20_001}


def test_the_summary_is_largest_first_with_bars(tree):
    _, *lines = output("du", "--apparent-size", "--depth=2", cwd=tree).splitlines()
    names = [line.split()[-1].rstrip(os.sep) for line in lines]
    assert names == [".", "a", "one", "deep", "b", "three", "small"]
    assert lines[0].split()[:5] == ["77.1", "KiB", "100.0%", "█" * 20, "9"]
    assert [line.count("█") for line in lines] == [20, 14, 12, 2, 5, 5, 0]


def test_the_rest_of_a_directory_is_one_row(tree):
    lines = output("du", "--apparent-size", "--top=1", cwd=tree).splitlines()
    assert lines[-1].split()[:2] == ["19.5", "KiB"]
    assert lines[-1].endswith("(2 more)")


def test_an_empty_directory_has_a_summary(tmp_path):
    assert output("du", "--apparent-size", cwd=tmp_path).split()[-5:] == "0 B 0.0% 1 .".split()
