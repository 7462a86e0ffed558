"""The calls of a profiled run, each with the file that it concerned and the mount of that file."""

import os
import stat
from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import dataclass

from briskfs import _core

FAILED, MISSING, BY_IMPORT, BY_SCANDIR, CHANGES, APPENDS, TAKEN = (
    _core.Recorder.traits[name]
    for name in ("failed", "missing", "by_import", "by_scandir", "changes", "appends", "taken")
)
MARKS = ("tree", "start", "chdir", "spawn")  # No file operations.
SLOW = 200e-6  # A call that takes this long is waiting for the storage, and waits can overlap.


@dataclass(slots=True, eq=False)
class Call:
    start: float
    seconds: float
    process: int
    thread: int
    operation: str
    traits: int
    spelled: str  # The path as the program gave it.
    target: str  # Of a rename. It is made absolute too.
    descriptor: int
    base: int  # The descriptor that the path is relative to.
    path: str = ""  # Absolute. Empty if it is not known.
    directory: str = ""  # The parent of `path`.
    place: _core.Place | None = None
    opening: "Call | None" = None  # For a call on a descriptor.
    tree: "Call | None" = None  # The whole-tree call that made it.
    weight: float = 1  # The share of its time by which it delayed the end of the run.

    @property
    def end(self) -> float:
        return self.start + self.seconds


def _mount_points() -> set[str]:
    try:
        with open("/proc/self/mounts", "rb") as table:
            escaped = [line.split(b" ")[1] for line in table]
    except OSError:
        return set()
    return {os.fsdecode(path.decode("unicode_escape").encode("latin-1")) for path in escaped}


class Disk:
    """What can be found out about the program's files once it has ended."""

    def __init__(self) -> None:
        self._mounts = _mount_points()
        self._places: dict[str, _core.Place | None] = {}
        self._listings: dict[str, list[tuple[str, int]]] = {}

    def place_of(self, directory: str) -> _core.Place | None:
        """A directory that is gone counts as its parent does.

        So do all below a shared one, where asking is a request, unless another mount starts there.
        """
        unknown = []
        while directory not in self._places:
            unknown.append(directory)
            if directory == (directory := os.path.dirname(directory)):
                break
        place = self._places.get(directory)
        for directory in reversed(unknown):
            if not (place and place.is_shared and not self._may_be_mount(directory)):
                try:
                    place = _core.Place(directory)
                except (OSError, ValueError):
                    pass
            self._places[directory] = place
        return place

    def _may_be_mount(self, directory: str) -> bool:
        """Where the system has no table of mounts, the usual ones are just below the root."""
        parent = os.path.dirname(directory)
        return directory in self._mounts or parent == os.path.dirname(parent)

    def listing(self, directory: str) -> list[tuple[str, int]]:
        """The name of each entry, and its type as in an `st_mode`."""
        if directory not in self._listings:
            try:
                with os.scandir(directory) as entries:
                    self._listings[directory] = [(each.name, _type_of(each)) for each in entries]
            except (OSError, ValueError):
                self._listings[directory] = []
        return self._listings[directory]


def _type_of(entry: os.DirEntry[str]) -> int:
    if entry.is_dir(follow_symlinks=False):
        return stat.S_IFDIR
    return stat.S_IFREG if entry.is_file(follow_symlinks=False) else stat.S_IFLNK


def load(recorder: _core.Recorder, limit: int, disk: Disk) -> list[list[Call]]:
    """The first `limit` calls, as a list for each process, in the order in which they began."""
    processes = defaultdict(list)
    recorder.each_event(limit, lambda *facts: processes[facts[2]].append(Call(*facts)))
    for calls in processes.values():
        calls.sort(key=lambda call: call.start)
        _resolve(calls, disk)
    _weigh([call for calls in processes.values() for call in calls])
    return list(processes.values())


def absolute(directory: str, spelled: str) -> str:
    return os.path.normpath(os.path.join(directory, spelled))


def _resolve(calls: list[Call], disk: Disk) -> None:
    here = ""
    openings: dict[int, Call] = {}
    trees: dict[int, Call] = {}  # The latest of each thread.
    for call in calls:
        if call.operation != "open" and call.descriptor >= 0:
            if opening := openings.get(call.descriptor):
                call.opening, call.path = opening, opening.path
        elif call.spelled and call.base < 0:
            call.path = absolute(here, call.spelled)
            call.target = call.target and absolute(here, call.target)
        elif call.spelled and call.base in openings:
            call.path = absolute(openings[call.base].path, call.spelled)
        if call.path:
            call.directory = os.path.dirname(call.path)
            call.place = disk.place_of(call.path if call.operation == "listing" else call.directory)
        if (tree := trees.get(call.thread)) and call.start < tree.end:
            call.tree = tree
        if call.operation == "tree":
            trees[call.thread] = call
        elif call.traits & FAILED:
            continue
        elif call.operation == "open":
            openings[call.descriptor] = call
        elif call.operation.startswith("close"):
            openings.pop(call.descriptor, None)
        elif call.operation in ("start", "chdir"):
            here = call.path


_PAUSE = 0.05  # A thread that makes no call for longer may be waiting for another.


def _weigh(calls: list[Call]) -> None:
    """While three threads or processes work side by side, each saves the run a third as much."""
    calls = sorted(calls, key=lambda call: call.start)
    spells: list[list[float]] = []  # The start and the end of each stretch of work.
    latest: dict[tuple[int, int], list[float]] = {}
    for call in calls:
        spell = latest.get((call.process, call.thread))
        if spell and call.start - spell[1] < _PAUSE:
            spell[1] = max(spell[1], call.end)
        else:
            spells.append(spell := [call.start, call.end])
            latest[call.process, call.thread] = spell
    if len(latest) == 1:
        return
    starts, ends = (sorted(times) for times in zip(*spells, strict=True))
    for call in calls:
        middle = call.start + call.seconds / 2
        call.weight = 1 / max(1, bisect_right(starts, middle) - bisect_left(ends, middle))
