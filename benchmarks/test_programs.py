"""Unchanged programs, timed as whole runs from the interpreter's start to its exit."""

import shutil
import tarfile
import zipfile
from functools import partial

import pytest

from harness import behind_jobs, network_jobs, reading_jobs, trees
from harness.race import Staged
from harness.storage import SLOW_CLOSE, behind, columns
from harness.workloads import contents, files_in, python, run, with_floor
from support.netfs import pip_install

VERY_SLOW_CLOSE = {"close_us": 20_000}
WHEEL_FILES = {
    "METADATA": "Metadata-Version: 2.1\nName: sample\nVersion: 1\n",
    "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
}


def script(code, source):
    """Contenders that run `code` with the names `source` and `out`, without and with a patch."""

    def contender(prelude, root):
        names = "import sys; source, out = sys.argv[1:]; "
        python("-c", prelude + names + code, source, f"{root}/out")

    return {
        "unpatched": partial(contender, ""),
        "briskfs": partial(contender, "import briskfs; briskfs.patch(); "),
    }


def race_program(bench, storage, sample, contenders, answer):
    contenders = with_floor(contenders, storage)
    bench.race(contenders, storage.writing(), answer=answer, size=files_in(sample))


def output(root, **options):
    return contents(behind(root) / "out", **options)


@pytest.fixture(scope="session")
def tar_archive(inputs, sample):
    def build(root):
        with tarfile.open(root / "sample.tar", "w", format=tarfile.GNU_FORMAT) as archive:
            archive.add(sample, "sample")

    return inputs.built("tar", build) / "sample.tar"


@pytest.fixture(scope="session")
def wheel(inputs, sample):
    """The sample as a wheel, which also serves as a zip archive."""
    name = "sample-1-py3-none-any.whl"

    def build(root):
        with zipfile.ZipFile(root / name, "w", zipfile.ZIP_DEFLATED) as archive:
            for each in trees.files_below(sample):
                archive.write(sample / each, f"sample/{each}")
            for each, text in WHEEL_FILES.items():
                archive.writestr(f"sample-1.dist-info/{each}", text)
            listed = [*archive.namelist(), "sample-1.dist-info/RECORD"]
            archive.writestr(listed[-1], "".join(f'"{each}",,\n' for each in listed))

    return inputs.built("wheel", build) / name


@columns(local=0.97, slow=(3, SLOW_CLOSE))
def test_tarfile(bench, storage, sample, tar_archive):
    """`tarfile.extractall`, patched"""
    contenders = script("import tarfile; tarfile.open(source).extractall(out)", tar_archive)
    answer = partial(output, mtimes=True)
    race_program(bench, storage, sample, contenders, answer)


@columns(local=0.97, slow=(4, SLOW_CLOSE))
def test_zipfile(bench, storage, sample, wheel):
    """`zipfile.extractall`, patched"""
    contenders = script("import zipfile; zipfile.ZipFile(source).extractall(out)", wheel)
    race_program(bench, storage, sample, contenders, output)


@columns(local=0.97, slow=(4, SLOW_CLOSE))
def test_copytree(bench, storage, sample):
    """`shutil.copytree`, patched"""
    contenders = script("import shutil; shutil.copytree(source, out)", sample)
    answer = partial(output, mtimes=True)
    race_program(bench, storage, sample, contenders, answer)


def race_pip(bench, storage, sample, wheel, *flags):
    options = ["--no-compile", "--no-index", "--ignore-installed", "--disable-pip-version-check"]

    def install(launcher, root):
        python(*launcher, "-m", "pip", "install", *options, "--prefix", f"{root}/out", wheel)

    contenders = {
        "unpatched": partial(install, []),
        "briskfs": partial(install, ["-m", "briskfs", "run", *flags]),
    }
    race_program(bench, storage, sample, contenders, output)


@columns(local=0.97, slow=(2.4, SLOW_CLOSE))
def test_pip(bench, storage, sample, wheel):
    """`briskfs run -m pip install --no-compile` of a wheel"""
    race_pip(bench, storage, sample, wheel)


@columns(local=0.97)
def test_behind_pip(bench, storage, sample, wheel):
    """The same with `--write-behind`"""
    race_pip(bench, storage, sample, wheel, "--write-behind")


def race_compileall(bench, storage, *flags):
    files = network_jobs.tree(bench.scaled(100 if storage.slow else 3000))

    def contender(*launcher):
        def prepare(root):
            behind_jobs.write_modules(behind(root), files)
            return lambda root: python(*launcher, "-m", "compileall", "-q", "-d", "top", root)

        return Staged(prepare)

    contenders = {"unpatched": contender(), "briskfs": contender("-m", "briskfs", "run", *flags)}
    bench.race(contenders, storage.writing(), answer=contents, size=f"{len(files):,} modules")


@columns(slow=(None, VERY_SLOW_CLOSE))
def test_compileall(bench, storage):
    """`briskfs run -m compileall`"""
    race_compileall(bench, storage)


@columns(local=0.97)
def test_behind_compileall(bench, storage):
    """The same with `--write-behind`"""
    race_compileall(bench, storage, "--write-behind")


COLLECTSTATIC = """
import django, django.conf, django.core.management
apps = [f"django.contrib.{name}" for name in ("admin", "auth", "contenttypes", "staticfiles")]
django.conf.settings.configure(INSTALLED_APPS=apps, STATIC_ROOT=out, STATIC_URL="/static/")
django.setup()
django.core.management.call_command("collectstatic", interactive=False)
"""


@columns(slow=(2, VERY_SLOW_CLOSE))
def test_collectstatic(bench, storage):
    """Django's `collectstatic`, patched"""
    contenders = script(f"exec({COLLECTSTATIC!r})", "")
    bench.race(contenders, storage.writing(), answer=output, size="the admin's files")


@pytest.fixture(scope="session")
def git_repository(inputs, sample):
    """A repository of one packed commit."""

    def build(root):
        shutil.copytree(sample, root, dirs_exist_ok=True)
        git = partial(run, "git", "-c", "user.name=test", "-c", "user.email=", cwd=root)
        git("init")
        git("add", "--force", ".")
        git("-c", "gc.auto=0", "commit", "--message", "sample")
        git("gc")

    return inputs.built("git-sample", build)


@columns(local=0.97, slow=(None, SLOW_CLOSE))
def test_dulwich(bench, storage, sample, git_repository):
    """dulwich's clone, patched"""
    contenders = script(
        "from dulwich import porcelain; porcelain.clone(source, out)", git_repository
    )

    def answer(root):
        assert run("git", "status", "--porcelain", cwd=behind(root) / "out") == b""
        return output(root, skip=[".git"])

    race_program(bench, storage, sample, contenders, answer)


def race_installed(bench, storage, installed, name):
    program = reading_jobs.PROGRAMS[name]
    contenders = {
        "unpatched": partial(program.start, pip_install.PLAIN),
        "briskfs": partial(program.start, pip_install.UNDER_BRISKFS),
    }
    bench.race(contenders, storage.reading(installed(name)), size="")


@columns(local=0.97)
def test_import_pip(bench, storage, installed):
    """Importing pip's commands, under `briskfs run`"""
    race_installed(bench, storage, installed, "pip")


@columns(local=0.97)
def test_flake8(bench, storage, installed):
    """flake8 on the sources of `django.core`, under `briskfs run`"""
    race_installed(bench, storage, installed, "flake8")


@columns(local=0.97)
def test_dulwich_status(bench, storage, installed):
    """dulwich's `status` of the same sources, under `briskfs run --stat-cache`"""
    race_installed(bench, storage, installed, "dulwich")
