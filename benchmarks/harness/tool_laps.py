"""Runs the tools of `harness.tools` beside a real mount."""

import json
import os
import shutil
import tarfile
import time
import zlib
from pathlib import Path
from typing import NamedTuple

from harness import network_jobs
from harness.tool_rows import ADVISED, BEHIND, LOCAL, PLAIN, RUN
from harness.tools import EPOCH, TOOLS
from harness.workloads import run
from support.netfs import resident
from support.netfs.system import shell

PROFILE = "briskfs profile"
_BRISKFS = ("-m", "briskfs")
LAUNCHERS = {
    PLAIN: (),
    RUN: (*_BRISKFS, "run"),
    BEHIND: (*_BRISKFS, "run", "--write-behind"),
    LOCAL: (),
}


class Lap(NamedTuple):
    seconds: float
    printed: str
    files: dict  # The mode and the checksum of each entry outside "site".
    figures: dict | None = None  # Of a profile.

    def answer(self, has_modes):
        files = {path: facts if has_modes else facts[1] for path, facts in self.files.items()}
        return {"printed": self.printed} | files


class Packed(NamedTuple):
    name: str
    site: Path
    project: Path
    needs: list[str]  # The files of Python and of briskfs, for `resident.load`.


def pack(name, folder):
    """On the host: installs a tool below `folder`, and tries it to see what else it needs."""
    tool, root = TOOLS[name], folder / "root"
    tool.install(root)
    with tarfile.open(folder / "site.tar", "w") as archive:
        archive.add(root / "site", "site")
    with tarfile.open(folder / "project.tar", "w") as archive:
        for path in sorted(set(root.iterdir()) - {root / "site"}):
            archive.add(path, path.name, filter=_aged)
    printed = ""
    for launcher in (LAUNCHERS[BEHIND], _profiling(folder / "figures.json")):
        _renew_project(folder / "project.tar", root)
        # At this level Python also names the modules that it finds but never loads.
        printed += tool.start(launcher, root, PYTHONVERBOSE="2").stderr
    needs = [each for each in resident.files_of_python(printed) if str(folder) not in each]
    folders = {Path(each).parent for each in needs if each.endswith(".py")}
    needs += [str(each) for parent in folders for each in parent.glob("*/__init__.py")]  # Likewise.
    return Packed(name, folder / "site.tar", folder / "project.tar", sorted(set(needs)))


def _aged(member):
    member.mtime = EPOCH  # Some tools distrust, or wait for, a file that has only just changed.
    return member


def _profiling(report):
    return (*_BRISKFS, "profile", "--json", "--output", str(report))


def _renew_project(archive, root):
    for path in set(root.iterdir()) - {root / "site"}:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    unpack(archive, root)
    if (root / "project/.git").exists():  # As if it had been checked out here.
        run("git", "update-index", "--refresh", cwd=root / "project")


def unpack(archive, root):
    run("tar", "--extract", "--no-same-owner", "--file", archive, "--directory", root)


def laps(share, packed):
    """A `Lap` for each launcher, for a profile, and for any other flags that this advises."""
    if missing := [each for each in packed.needs if not os.path.exists(f"/run{each}")]:
        resident.load(share, missing)
    # The virtual clock jumps whenever the server first needs a page of the host's files.
    network_jobs._run(share, network_jobs.Contender(network_jobs.create), network_jobs.tree(10))
    shutil.rmtree(served := share.server / "root")
    served.mkdir()
    unpack(packed.site, served)
    done = {name: _lap(share, packed, each, name == LOCAL) for name, each in LAUNCHERS.items()}
    profile = _lap(share, packed, _profiling(report := share.local / "figures.json"), False)
    done[PROFILE] = profile._replace(figures=(figures := json.loads(report.read_text())))
    if (launcher := (*_BRISKFS, *advised_change(figures).split())) not in LAUNCHERS.values():
        done[ADVISED] = _lap(share, packed, launcher, False)
    return done


def advised_change(figures):
    """The command that a profile advises, or plain `run` if it advises none."""
    advice = figures["advice"]
    return advice["change"] if advice and advice["command"] else "run"


def _lap(share, packed, launcher, is_local):
    share.unmount()
    _renew_project(packed.project, served := share.server / "root")
    if is_local:  # At the same path, since some tools write that into their output.
        shell(f"mount --bind {share.server} {share.first}")
    else:
        share.remount(second=False)
    with share.other_process() as process:
        seconds, printed = process.call(_timed, packed.name, launcher, share.first / "root")
    share.unmount()  # Whatever the client still holds reaches the server.
    return Lap(seconds, printed, _contents(served, TOOLS[packed.name].unstable))


def _timed(name, launcher, root):
    resident.enter()
    start = time.perf_counter()
    printed = TOOLS[name].start(launcher, root).stdout
    return time.perf_counter() - start, printed


def _contents(root, unstable):
    found = {}
    for parent, directories, files in os.walk(root):
        directories[:] = [name for name in directories if Path(parent, name) != root / "site"]
        for path in (Path(parent, name) for name in directories + files):
            is_stable = path.is_file() and not any(part in str(path) for part in unstable)
            found[str(path)] = (path.lstat().st_mode, is_stable and zlib.crc32(path.read_bytes()))
    return found
