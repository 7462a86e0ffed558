"""Threads read the modules and files that a program is about to, and it never notices."""

import importlib.machinery
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import briskfs
from support.helpers import TESTS, fields, linux_only, open_descriptors, run, until_counted
from support.reading import in_turn, make_files, make_package, text_of
from support.slowfs import backing, counts


@pytest.fixture
def root(slowfs):
    return slowfs(open_us=3000, stat_us=500, shared=1)


def warmed(patch, at_least=1):
    """The count of warmed files, once the threads have reached `at_least` and come to rest."""
    deadline, seen = time.monotonic() + 20, -1
    while (
        seen < at_least or seen != patch.stats()["files_warmed"]
    ) and time.monotonic() < deadline:
        seen = patch.stats()["files_warmed"]
        time.sleep(0.1)
    assert seen >= at_least
    return seen


def trees_until_counted(root, patch, counter, directories=3):
    """New trees below `root`, each with its files' names, until the threads have got ahead."""
    for turn, _ in enumerate(until_counted(patch, counter)):
        yield root / str(turn), make_files(backing(root) / str(turn), directories)


def start_reading(root, count=4):
    paths = in_turn(root)
    for _ in range(count):
        text_of(next(paths))
    return paths


def test_files_that_are_read_in_turn(root, patched):
    names = make_files(backing(root))
    paths = start_reading(root)
    warmed(patched, 20)
    assert [text_of(path) for path in paths] == names[4:]
    assert warmed(patched) <= len(names)
    assert open_descriptors(root) == []


@pytest.mark.parametrize("is_listed_from_here", [False, True])
def test_files_that_are_listed_and_read_by_different_spellings(
    root, patched, monkeypatch, is_listed_from_here
):
    make_files(backing(root), 1)
    monkeypatch.chdir(root)
    listed, read = ("d0", f"{root}/d0") if is_listed_from_here else (f"{root}/d0", "d0")
    for name in sorted(os.listdir(listed))[:3]:
        assert text_of(f"{read}/{name}") == f"d0/{name}"
    assert warmed(patched, 17) == 17


def test_a_sorted_list_of_paths_that_were_never_listed(root, patched):
    names = make_files(backing(root), 3, 20)
    assert [text_of(root / name) for name in names[:10]] == names[:10]
    warmed(patched, 10)
    assert [text_of(root / name) for name in names[10:]] == names[10:]
    warmed(patched)
    assert open_descriptors(root) == []


@pytest.mark.parametrize("chosen", [slice(7), slice(None, None, -1)], ids=["few", "unsorted"])
def test_other_reads_of_paths_that_were_never_listed_warm_nothing(root, patched, chosen):
    names = make_files(backing(root))[chosen]
    assert [text_of(root / name) for name in names] == names
    assert warmed(patched, 0) == 0


def test_a_program_that_removes_each_file_after_reading_it(root, patched):
    for tree, names in trees_until_counted(root, patched, "files_warmed"):
        found = []
        for path in in_turn(tree):
            found.append(text_of(path))
            os.unlink(path)
        assert found == names
    assert list(in_turn(backing(root))) == []


def test_nothing_is_warmed_on_a_local_disk_or_without_read_ahead(root, tmp_path):
    for place, options in ((tmp_path, {}), (root, {"read_ahead": False})):
        names = make_files(place)
        with briskfs.patch(**options) as patch:
            assert [text_of(path) for path in in_turn(place)] == names
        assert patch.stats()["files_warmed"] == 0


def test_contents_are_as_fresh_as_a_plain_open_gives(root, patched):
    names = make_files(backing(root))
    paths = start_reading(root)
    warmed(patched, 20)
    for name in names:
        (backing(root) / name).write_text(name.upper())
    assert [text_of(path) for path in paths] == [name.upper() for name in names[4:]]


def test_only_regular_files_and_only_their_start(root, patched):
    make_files(backing(root), 1, 10)
    os.mkfifo(backing(root) / "d0/f05pipe")
    (backing(root) / "elsewhere").write_text("x")
    os.symlink("../elsewhere", backing(root) / "d0/f05link")
    os.truncate(backing(root) / "d0/f06", 1 << 40)
    for name in sorted(os.listdir(root / "d0"))[:3]:
        text_of(root / "d0" / name)
    assert warmed(patched, 7) == 7


@pytest.mark.parametrize(("reads", "most"), [(1, 0), (2, 0), (4, 64)])
def test_waste_is_bounded(root, patched, reads, most):
    make_files(backing(root), 1, 1000)
    start_reading(root, reads)
    warmed(patched, min(most, 1))
    assert counts(root).opens <= reads + most


IS_LOCKED = """\
import fcntl, sys
def is_locked(path):
    try:
        fcntl.lockf(open(path, "r+b"), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return True
    return False
print(sum(map(is_locked, sys.argv[1:])))
"""


def locked(paths):
    return int(subprocess.check_output([sys.executable, "-Sc", IS_LOCKED, *paths]))


def keeps_native_locks(mount, name, patched, is_before):
    import ctypes

    library, root = ctypes.CDLL(None), mount / name
    root.mkdir()
    paths = [root / name for name in make_files(backing(mount) / name, 1, 40)][5:25]
    if not is_before:
        start_reading(root)  # The threads are now opening those very files.
    descriptors = []
    for path in paths:
        descriptors.append(library.open(bytes(path), os.O_RDWR))
        assert library.lockf(descriptors[-1], os.F_TLOCK, ctypes.c_long(0)) == 0
    if is_before:
        start_reading(root)
    warmed(patched)
    count = locked(paths)
    for descriptor in descriptors:
        os.close(descriptor)
    return count == len(paths)


@pytest.mark.parametrize("is_before", [True, False])
def test_locks_that_native_code_takes_are_kept(root, patched, is_before):
    # A lock taken just as a thread closes the file can be lost, as the manual says. A busy machine
    # makes that moment long enough to be hit.
    tries = "a" if is_before else "abc"
    assert any(keeps_native_locks(root, name, patched, is_before) for name in tries)
    patched.undo()
    assert open_descriptors(root) == []


@pytest.mark.parametrize(
    "change",
    [os.remove, lambda path: os.rename(path, f"{path}.old"), lambda path: os.system("exit")],
    ids=["remove", "rename", "child"],
)
def test_no_file_is_open_when_the_program_changes_one(slowfs, patched, change):
    root = slowfs(open_us=20_000, shared=1)
    for tree, _ in trees_until_counted(root, patched, "files_warmed"):
        for number, path in enumerate(list(in_turn(tree))[:10]):
            text_of(path)
            if number > 3:
                change(path)
                assert open_descriptors(root) == []


IMPORT = f"""
    import importlib, time
    sys.path[:0] = [*sys.argv[1].split(os.pathsep), {str(TESTS)!r}]
    sys.dont_write_bytecode = True
    names = sys.argv[2:]
    patch = briskfs.patch()
    values = [importlib.import_module(name).value for name in names[:5]]
    deadline = time.monotonic() + 20
    while patch.stats()["files_warmed"] < 10 and time.monotonic() < deadline:
        time.sleep(0.01)
    assert patch.stats()["files_warmed"] >= 10
"""
THE_REST = """
    print(*values, *(importlib.import_module(name).value for name in names[5:]))
"""


@pytest.mark.parametrize("bytecode", ["cached", "alone", None])
def test_imports(root, bytecode):
    names = make_package(backing(root), bytecode=bytecode)
    assert run(IMPORT + THE_REST, root, *names).stdout.split() == [str(n) for n in range(30)]


def test_a_module_that_changed_after_it_was_warmed_is_imported_anew(root):
    names = make_package(backing(root))
    change = """
    with open(f"{sys.argv[1]}/package/m14.py", "w") as file:
        file.write("value = 'changed'")
    """
    assert run(IMPORT + change + THE_REST, root, *names).stdout.split()[14] == "changed"


def test_extension_modules_are_warmed_and_never_loaded(root):
    names = make_package(backing(root), modules=10)
    suffix = importlib.machinery.EXTENSION_SUFFIXES[0]
    for number in range(10):
        (backing(root) / f"package/native{number}{suffix}").write_text("not a library")
    check = """
    while patch.stats()["files_warmed"] < 15 and time.monotonic() < deadline:
        time.sleep(0.01)
    print(patch.stats()["files_warmed"] >= 15)
    """
    assert run(IMPORT + check, root, *names).stdout == "True\n"


def test_a_long_path_and_another_finder(root):
    folders = [f"entry{number}" for number in range(20)]
    for folder in folders:
        (backing(root) / folder).mkdir()
    names = make_package(backing(root) / "hidden")
    finder = f"""
    import importlib.machinery
    class Editable:
        def find_spec(name, path, target=None):
            if name == "package":
                return importlib.machinery.PathFinder.find_spec(name, [{str(root / "hidden")!r}])
    sys.meta_path.append(Editable)
    """
    path = os.pathsep.join(str(root / folder) for folder in folders)
    assert run(finder + IMPORT + THE_REST, path, *names).stdout.split()[-1] == "29"


def test_beside_the_import_hook_of_pytest(root):
    for number in range(20):
        (backing(root) / f"test_{number}.py").write_text(f"def test(): assert {number} != 7\n")
    command = [sys.executable, "-m", "briskfs", "run", "--stats", "-m", "pytest", "-q"]
    settings = {"PYTEST_ADDOPTS": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    environment = os.environ | settings | {"PYTHONDONTWRITEBYTECODE": ""}
    for _ in ("from source", "from its own bytecode"):
        done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
        assert "assert 7 != 7" in done.stdout and "1 failed, 19 passed" in done.stdout
        assert "  files_warmed" in done.stderr and " 0  files_warmed" not in done.stderr


def test_one_module_of_a_large_package_warms_nothing(root):
    make_package(backing(root), modules=200)
    code = (
        "sys.path.insert(0, sys.argv[1]); briskfs.patch(); import package.m3, time; time.sleep(.3)"
    )
    run(code, root)
    assert counts(root).opens == 2


def test_an_entry_of_the_path_that_cannot_be_encoded(tmp_path):
    (tmp_path / "first.py").write_text("print('imported')")
    code = (
        "briskfs.patch(); sys.path.insert(0, sys.argv[1]); sys.path.append('\\ud800'); import first"
    )
    assert run(code, tmp_path).stdout == "imported\n"


@linux_only
def test_nothing_in_sys_is_warmed(patched):
    folder = Path("/sys/class/net/lo")
    if not folder.exists():
        pytest.skip("needs sysfs")
    os.listdir(folder)
    assert all(text_of(folder / name) for name in ("mtu", "type", "ifindex", "address"))
    assert warmed(patched, 0) == 0


def test_a_program_that_keeps_its_files_open_can_open_as_many(root):
    make_files(backing(root), 1, 80)
    code = """
    import resource
    resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
    if sys.argv[1] == "patched":
        briskfs.patch()
    files = []
    try:
        for name in sorted(os.listdir()):
            files.append(open(name, "rb"))
    except OSError:
        print(len(files))
    """
    plain, patched = (run(code, how, cwd=root / "d0").stdout for how in ("plain", "patched"))
    assert int(patched) == int(plain)


def test_a_forked_child_goes_on_reading(root):
    make_files(backing(root))
    code = f"""
    import warnings; warnings.simplefilter("error")
    sys.path.append({str(TESTS)!r})
    from support.reading import in_turn, text_of
    briskfs.patch()
    for number, path in enumerate(in_turn(sys.argv[1])):
        assert path.endswith(text_of(path))
        if number % 20 == 5 and (child := os.fork()):
            assert os.waitpid(child, 0)[1] == 0
    """
    run(code, root)


# ---- Stats of paths that were never listed ----


def test_stats_of_a_sorted_list(root):
    found, followed = {}, {}
    with briskfs.patch(stat_cache=True) as patch:
        for tree, names in trees_until_counted(root, patch, "stats_read_ahead", 6):
            os.symlink("f00", backing(root) / tree.name / "d2/link")
            paths = [f"{tree}/{name}" for name in sorted([*names, "d2/link"])]
            found |= {path: fields(os.lstat(path)) for path in paths}
            followed[f"{tree}/d2/link"] = fields(os.stat(f"{tree}/d2/link"))
            with pytest.raises(FileNotFoundError) as caught:
                os.lstat(Path(tree, "d3/absent"))
            assert caught.value.filename == f"{tree}/d3/absent"
    assert found == {path: fields(os.lstat(path)) for path in found}
    assert followed == {path: fields(os.stat(path)) for path in followed}


def test_unlisted_stats_see_the_programs_changes(root):
    paths = [root / name for name in make_files(backing(root))]
    with briskfs.patch(stat_cache=True):
        for path in paths[:10]:
            os.lstat(path)
        paths[12].write_text("longer than it was")
        shutil.move(paths[13], root / "d0/new")
        assert os.lstat(paths[12]).st_size == 18
        assert (paths[13].exists(), (root / "d0/new").exists()) == (False, True)


@pytest.mark.parametrize(("stat_cache", "step"), [(False, 1), (True, 20)])
def test_scattered_stats_and_the_default_patch_list_nothing(root, stat_cache, step):
    names = make_files(backing(root), 6)
    with briskfs.patch(stat_cache=stat_cache):
        assert [os.lstat(root / name).st_size for name in names[::step]] == [6] * (120 // step)
    assert counts(root).listings == 0
