"""Imports and reading in turn. The patch's own plans choose what its threads would read."""

import heapq
import itertools
import os
from importlib import machinery

from briskfs import _core
from briskfs._cli.profile_calls import BY_IMPORT, CHANGES, FAILED, SLOW, Call, Disk, absolute
from briskfs._cli.profile_model.storage import (
    CACHED,
    NEVER,
    PROCESSORS,
    THREADS,
    Storage,
    attributes_last,
)

_REQUESTS = {"read": 3, "list": 3, "look": 1}  # That a guess makes, one after another.
_COMPUTING = 150e-6  # For each of them. The program feels it if there is no processor to spare.
_WARMED_READS = 6  # The requests that the warmed start of a large file is worth.


class Warming:
    def __init__(self, calls: list[Call], storage: Storage, disk: Disk) -> None:
        self._storage, self._disk = storage, disk
        self._rules = _core.WarmingRules(machinery.EXTENSION_SUFFIXES)
        # The disk is listed after the run, so what the program makes is hidden until it has.
        self._unmade = _new_paths(calls)
        self._here = ""
        self._place: _core.Place | None = None  # Where the threads work. None while they may not.
        self._under_way: list[tuple[float, int, str, bool]] = []  # A heap, by the time of the end.
        self._numbers = itertools.count()
        self._read: dict[str, float] = {}  # When each file would be warm.
        self._warm: dict[Call, float] = {}  # What the reads of each open file can still save.
        self._last_asked = ""
        self._computing = 0.0

    @staticmethod
    def reason(call: Call) -> str:
        return "imports" if call.traits & BY_IMPORT or call.path.endswith(".pyc") else "reads"

    def cost(self, call: Call, now: float, cost: float) -> float:
        if call.operation in ("start", "chdir"):
            self._here = call.path
            self._rules = _core.WarmingRules(machinery.EXTENSION_SUFFIXES)
        self._advance(now)
        if call.traits & CHANGES:
            return cost + self._stop(call, now)
        if not _core.WARMS or not call.place or call.place.storage == "native":
            return cost
        if call.operation == "listing" and call.spelled:
            self._rules.note_listing(os.path.join(_plain(call.spelled), ""), self._here)
        elif call.operation == "open" and call.spelled and call.base < 0:
            self._rules.note_read(_plain(call.spelled), call.place)
            self._place = call.place if self._storage.trip(call.place) >= SLOW else None
            self._claim(now)
        computing, self._computing = self._computing, 0
        return min(cost, self._with_cache(call, call.place, now)) + computing

    def _with_cache(self, call: Call, place: _core.Place, now: float) -> float:
        storage, trip = self._storage, self._storage.trip(place)
        if call.opening in self._warm:
            if call.operation == "read":
                saved = min(call.seconds, self._warm[call.opening])
                self._warm[call.opening] -= saved
                return call.seconds - saved
            # NFSv4 has lent the file to the client by its second open, and SMB keeps it open.
            return CACHED if call.operation == "close_after_read" and place.is_shared else NEVER
        if call.operation == "open" and not call.traits & FAILED:
            ready = self._read.get(call.path, NEVER)
            # SMB drops a file's contents with its handle. Those of modules are kept alive.
            is_kept = now - ready < attributes_last(place) or call.path.endswith(".pyc")
            if ready < now + 2 * trip and (is_kept or place.storage != "smb"):
                self._warm[call] = _WARMED_READS * trip
                return max(0, ready - now) + self._ask_again(call, place)
        if not place.is_shared:
            return NEVER
        if call.operation == "listing":
            return max(0, storage.listed.get(call.path, NEVER) - now) + trip
        if call.operation == "stat" and call.seconds >= SLOW and call.path in self._read:
            return max(0, self._read[call.path] - now) + self._ask_again(call, place)
        if call.operation == "stat":
            missed = storage.looked_at.get(call.path, NEVER)
            ready = missed if call.traits & FAILED else storage.attributes_known(call)
            is_fresh = call.traits & BY_IMPORT or now - ready < attributes_last(place)
            return max(0, ready - now) + (CACHED if is_fresh else trip)
        return NEVER

    def _ask_again(self, call: Call, place: _core.Place) -> float:
        """Some clients ask about a warmed file once more: at its open, or at a stat."""
        is_free = self._storage.lends(place) or self._last_asked == call.path
        self._last_asked = call.path
        return CACHED if is_free else self._storage.trip(place)

    def _stop(self, call: Call, now: float) -> float:
        """A change ends the guessing until the next read. Some wait for the guesses under way."""
        self._place = None
        self._unmade.discard(_made_by(call))
        self._read.pop(call.path, None)
        self._read.pop(call.target, None)
        if call.operation in ("rename", "remove", "spawn") and self._under_way:
            self._rules.note_wait()
            return max(self._under_way)[0] - now
        return 0

    def _advance(self, now: float) -> None:
        while self._under_way and self._under_way[0][0] <= now:
            end, _, listed, is_import = heapq.heappop(self._under_way)
            if listed:
                directory = absolute(self._here, listed)
                entries = [
                    entry
                    for entry in self._disk.listing(directory)
                    if os.path.join(directory, entry[0]) not in self._unmade
                ]
                self._rules.complete(listed.removeprefix("." + os.sep), entries, is_import)
            self._claim(end)

    def _claim(self, now: float) -> None:
        while self._place and len(self._under_way) < THREADS and (guess := self._rules.claim()):
            action, spelled, is_import = guess
            path = absolute(self._here, spelled)
            if action == "refresh" or (action != "list" and self._place.storage == "sshfs"):
                continue
            ends = {"read": self._read, "list": self._storage.listed}.get(
                action, self._storage.looked_at
            )
            end = now + _REQUESTS[action] * self._storage.trip(self._place)
            ends.setdefault(path, end)
            if action == "read":
                self._storage.looked_at.setdefault(path, end)
            listed = (spelled or "." + os.sep) if action == "list" else ""
            heapq.heappush(self._under_way, (end, next(self._numbers), listed, is_import))
            self._computing += _REQUESTS[action] * _COMPUTING * (PROCESSORS == 1)


def _made_by(call: Call) -> str:
    is_making = call.traits & CHANGES and call.operation in ("open", "mkdir", "rename")
    return call.target or call.path if is_making and not call.traits & FAILED else ""


def _new_paths(calls: list[Call]) -> set[str]:
    """Those that the program wrote, and had not found there before."""
    made, found = set(), set()
    for call in calls:
        made.add(_made_by(call))
        if call.path not in made and not call.traits & FAILED:
            found.add(call.path)
    return made - found


def _plain(path: str) -> str:
    """One spelling for "a" and "./a"."""
    return "" if path == "." else path.removeprefix("." + os.sep)
