"""Mercurial with the extension, timed as whole runs."""

import os
import shutil
from functools import partial

import pytest

from harness import trees
from harness.race import Staged
from harness.storage import SLOW_CLOSE, SLOW_STAT, behind, columns
from harness.workloads import contents, files_in, python

STOCK = "stock Mercurial"
# Mercurial would otherwise go on without an extension that fails to load.
EXTENSION = ["extensions.briskfs=", "extensions.briskfs:required=yes"]
CLOSER = [
    "worker.backgroundclose=yes",
    "worker.backgroundcloseminfilecount=1",
    "worker.backgroundclosethreadcount=16",
]
UPDATE_SETTINGS = {"16 closers": CLOSER, "16 workers and closers": [*CLOSER, "worker.numcpus=16"]}
STREAM_SETTINGS = {
    "16 stream writers": [
        "worker.parallel-stream-bundle-processing=yes",
        "worker.parallel-stream-bundle-processing.num-writer=16",
    ]
}
LAUNCH = (
    "import hgdemandimport; hgdemandimport.enable(); from mercurial import dispatch; dispatch.run()"
)


def hg(directory, *arguments, settings=()):
    configuration = [f"--config={setting}" for setting in settings]
    return python("-c", LAUNCH, "--cwd", directory, *configuration, *arguments)


@pytest.fixture(scope="session")
def repository(inputs, sample):
    """A directory with `work`, which holds one commit of `sample`, an `empty` one and bundles."""

    def build(root):
        work = root / "work"
        shutil.copytree(sample, work)
        hg(work, "init")
        hg(work, "commit", "--addremove", "--user=test", "--date=0 0", "--message=sample")
        hg(work, "bundle", "--all", "--type=none-v2", root / "changes.hg")
        hg(work, "bundle", "--all", "--type=none-v2;stream=v2", root / "stream.hg")
        hg(root, "clone", "--noupdate", "--pull", work, "bare")
        hg(root, "init", "empty")
        edited, removed, *_ = trees.files_below(sample)
        (work / edited).write_text("edited")
        (work / removed).unlink()
        (work / "unknown").touch()
        hg(work, "status")

    return inputs.built("hg-sample", build)


def race_command(bench, storage, template, arguments, *, answer, size, own_settings=None):
    """Runs a command in a copy of `template`. On slowfs, the baseline is the best own setting."""

    def contender(settings):
        def prepare(root):
            shutil.copytree(template, behind(root) / "repo", symlinks=True)
            return lambda root: hg(f"{root}/repo", *arguments, settings=settings)

        return Staged(prepare)

    own = {STOCK: [], **(own_settings if own_settings and storage.slow else {})}
    contenders = {name: contender(each) for name, each in (own | {"briskfs": EXTENSION}).items()}
    bench.race(contenders, storage.writing(), answer=answer, size=size, baselines=list(own))


def verified_store(root):
    repository = behind(root) / "repo"
    hg(repository, "verify")
    return contents(repository / ".hg/store/data")


def clean_working_copy(root):
    repository = behind(root) / "repo"
    hg(repository, "verify")
    assert hg(repository, "status") == b""
    return contents(repository, skip=[".hg"])


@columns(local=0.97, slow=(1.8, SLOW_CLOSE))
def test_hg_unbundle(bench, storage, sample, repository):
    """`hg unbundle`"""
    arguments = ["unbundle", repository / "changes.hg"]
    template, size = repository / "empty", files_in(sample)
    race_command(bench, storage, template, arguments, answer=verified_store, size=size)


@columns(local=0.97, slow=(1.0, SLOW_CLOSE))
def test_hg_update(bench, storage, sample, repository):
    """`hg update` from the null revision"""
    race_command(
        bench,
        storage,
        repository / "bare",
        ["update"],
        answer=clean_working_copy,
        size=files_in(sample),
        own_settings=UPDATE_SETTINGS,
    )


@columns(local=0.97, slow=(1.0, SLOW_CLOSE))
def test_hg_stream_clone(bench, storage, sample, repository):
    """A stream clone, applied from a bundle"""
    race_command(
        bench,
        storage,
        repository / "empty",
        ["unbundle", repository / "stream.hg"],
        answer=verified_store,
        size=files_in(sample),
        own_settings=STREAM_SETTINGS,
    )


@columns(local=1.0, slow=(4, SLOW_STAT))
def test_hg_status(bench, storage, sample, repository):
    """`hg status`, with three changes"""

    def status(root, settings=()):
        lines = os.fsdecode(hg(root, "status", settings=settings)).splitlines()
        assert [line[0] for line in lines] == ["M", "!", "?"]
        return lines

    contenders = {STOCK: status, "briskfs": partial(status, settings=EXTENSION)}
    bench.race(contenders, storage.reading(repository / "work"), size=files_in(sample))
