"""Tests of the harness itself. They record no rows."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness import results, trees
from harness.race import race
from harness.storage import SLOW_STAT, columns
from harness.workloads import contents
from support import slowfs


def race_in(directory, benchmark, contenders):
    def place():
        return contextlib.nullcontext(directory)

    return race(benchmark, contenders, place, subject="b", budget=0)


def test_contenders_take_turns_for_three_rounds(benchmark, tmp_path):
    def signing(mark):
        def contender(directory):
            with open(directory / "turns", "a") as file:
                return file.write(mark)

        return contender

    times = race_in(tmp_path, benchmark, {"a": signing("a"), "b": signing("b")})
    assert (tmp_path / "turns").read_text() == "ababab"
    assert [len(each) for each in times.values()] == [3, 3]


@pytest.mark.parametrize(
    ("contender", "message"),
    [
        (lambda _: ["x", "z"], r"b disagrees with a: .* missing \['y'\], extra \['z'\]"),
        (lambda _: None, "b disagrees with a: .* found None"),
        (lambda _: 1 / 0, "ZeroDivisionError"),
        (lambda _: os._exit(7), "its process ended with 7"),
    ],
    ids=["wrong", "silent", "raises", "dies"],
)
def test_a_faulty_contender_fails_the_race(benchmark, tmp_path, contender, message):
    with pytest.raises((AssertionError, RuntimeError), match=message):
        race_in(tmp_path, benchmark, {"a": lambda _: ["x", "y"], "b": contender})


@columns(slow=(None, SLOW_STAT))
def test_no_run_inherits_cached_attributes(storage, tmp_path):
    (tmp_path / "file").touch()
    place = storage.reading(tmp_path)
    for _ in range(2):
        with place() as root:
            os.stat(f"{root}/file")
            assert slowfs.counts(Path(root)).file_stats == 1


def test_an_answer_covers_bytes_modes_and_mtimes(tmp_path):
    file = tmp_path / "file"
    answers = set()
    for data, mode, mtime in [
        (b"a", 0o644, 1),
        (b"b", 0o644, 1),
        (b"a", 0o600, 1),
        (b"a", 0o644, 2),
    ]:
        file.write_bytes(data)
        file.chmod(mode)
        os.utime(file, (mtime, mtime))
        answers.add(contents(tmp_path, mtimes=True)["file"])
    assert len(answers) == 4


def test_a_skeleton_drops_only_the_rules_that_hide_everything(tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/.gitignore").write_text("*.o\n/*.spec\n/*\n!/debian/\n")
    trees.skeleton(tmp_path / "source", tmp_path / "copy")
    assert (tmp_path / "copy/.gitignore").read_text() == "*.o\n/*.spec\n"


@pytest.mark.parametrize(("now", "fallen"), [(3.0, []), (2.99, ["row"]), (9.0, [])])
def test_only_a_fall_of_more_than_a_quarter_counts(now, fallen):
    def row(value):
        return results.Row("row", "", [], "", "", "", value, seconds={"a": 1})

    assert results.compare([row(now)], {"row": row(4.0)})[1] == fallen


def test_saving_keeps_other_rows_and_checking_fails_on_a_fall(pytestconfig, tmp_path):
    path = tmp_path / "results.json"

    def benchmarks(*arguments):
        places = [f"--results={path}", f"--work={pytestconfig.option.work}"]
        command = [sys.executable, "-m", "pytest", Path(__file__).parent, *places, *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    row = ["-k", "pages_mmap", "--study", "--rounds=3"]
    other = results.Row("other", "", [], "", "", "", 1.0)
    inputs = "a generated tree, at a tenth of the full size"
    results.Results(inputs, rows={"other": other}).save(path)
    assert benchmarks("--quick", "--save", *row).returncode == 0
    saved = json.loads(path.read_bytes())
    assert [each["key"] for each in saved["rows"]] == ["other", "pages_mmap[local]"]

    saved["rows"][1]["value"] = 1e6
    path.write_text(json.dumps(saved))
    checked = benchmarks("--quick", "--check", *row)
    assert checked.returncode == 1
    assert "Fell by more than 25%: pages_mmap[local]" in checked.stdout
    assert f"was measured on {inputs}" in benchmarks("--check", *row).stderr
