"""Fixtures for the inputs that several modules use. Each is built once and kept between runs."""

import os
import shutil
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import pytest

from harness import trees

RECIPE = 1  # Raise this when a builder changes, so that kept inputs are built again.


class Inputs:
    """The kept inputs for one choice of `--tree` and `--quick`."""

    def __init__(self, work, tree, quick):
        self.real_tree = tree
        self.divisor = 10 if quick else 1
        origin = f"{tree.name}-{zlib.crc32(bytes(tree)):08x}" if tree else "generated"
        self._directory = work / f"inputs-{RECIPE}" / f"{origin}-{'quick' if quick else 'full'}"
        self._directory.mkdir(parents=True, exist_ok=True)

    def built(self, name, build):
        """The directory `name`, which `build(directory)` fills if it is not there yet."""
        path = self._directory / name
        if not path.exists():
            draft = Path(tempfile.mkdtemp(dir=self._directory))
            try:
                build(draft)
                draft.rename(path)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
            if hasattr(os, "sync"):
                os.sync()  # Keeps the writeback out of the timings.
        return path

    def flat(self, count):
        return self.built(f"flat-{count}", lambda root: trees.flat(root, count))


@pytest.fixture(scope="session")
def inputs(pytestconfig):
    options = pytestconfig.option
    return Inputs(options.work, options.tree, options.quick)


@pytest.fixture(scope="session")
def tree(inputs):
    """The whole tree. Only its metadata is read."""
    count = 78_000 // inputs.divisor
    return inputs.real_tree or inputs.built(
        "tree", lambda root: trees.generate(root, count, contents=False)
    )


@pytest.fixture(scope="session")
def checkout(inputs, tree):
    """A skeleton of the whole tree in a git repository, which a row may change and restore."""

    def build(root):
        trees.skeleton(tree, root)
        subprocess.run(["git", "init", "-q", root], check=True)

    return inputs.built("checkout", build)


@pytest.fixture(scope="session")
def sample(inputs):
    """About 4,000 files with contents. Of the Linux tree, they are fs and net."""
    count = 4000 // inputs.divisor

    def build(root):
        if not inputs.real_tree:
            trees.generate(root, count, contents=True)
            return
        names = trees.files_below(inputs.real_tree)
        chosen = [name for name in names if name.startswith(("fs/", "net/"))] or names
        trees.copy_files(inputs.real_tree, chosen[:count], root)

    return inputs.built("sample", build)


@pytest.fixture(scope="session")
def small_sample(inputs, sample):
    """A quarter of the sample, for the study's rows with many slow contenders."""

    def build(root):
        names = trees.files_below(sample)
        trees.copy_files(sample, names[: len(names) // 4], root)

    return inputs.built("small-sample", build)


@pytest.fixture(scope="session")
def million(inputs):
    """A million empty files. Its subdirectory "0" holds a tenth of them, and so on down."""
    return inputs.built("million", lambda root: trees.nested(root, 1_000_000 // inputs.divisor))


@pytest.fixture(scope="session")
def limit(scratch):
    """The program that lists and stats a tree with Linux's bare system calls, or else None."""
    if sys.platform != "linux":
        return None
    program, source = scratch / "limit", Path(__file__).with_name("limit.cpp")
    subprocess.run(["c++", "-std=c++20", "-O2", "-pthread", "-o", program, source], check=True)
    return program


@pytest.fixture
def subject_tree(storage, tree, sample):
    """The whole tree on a local disk, and the sample on slowfs."""
    return sample if storage.slow else tree
