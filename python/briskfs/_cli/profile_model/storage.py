"""What the models share: the price of a request, the kernel's cache, and threads."""

import heapq
import math
import os
from collections import defaultdict

from briskfs import _core
from briskfs._cli.profile_calls import SLOW, Call

PROCESSORS = (
    len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
)
THREADS = _core.MOST_THREADS
CACHED = 10e-6  # A call that the kernel answers from memory.
NEVER = math.inf


def attributes_last(place: _core.Place) -> float:
    """How long Linux's clients trust a file's attributes by default, in seconds."""
    return {"smb": 1, "sshfs": 20}.get(place.storage, 3)


class Storage:
    """The mounts as one process saw them, and what the patch's threads would have fetched."""

    def __init__(self, calls: list[Call]) -> None:
        slow = defaultdict(list)
        for call in calls:
            if call.seconds >= SLOW and call.place and call.operation != "read":
                slow[call.place.mount].append(call.seconds)
        self._trips = {mount: _shortest_usual(times) for mount, times in slow.items()}
        self._lending = {
            call.place.mount
            for call in calls
            if call.operation == "close_after_read" and call.seconds >= SLOW and call.place
        }
        # When a thread would have finished with each path.
        self.listed: dict[str, float] = {}
        self.looked_at: dict[str, float] = {}

    def trip(self, place: _core.Place) -> float:
        """What one request takes there."""
        return self._trips.get(place.mount, CACHED)

    def lends(self, place: _core.Place) -> bool:
        """Whether a file that was read can be opened again with no request.

        SMB and NFSv4 allow that. Unlike NFSv3, the latter also makes a request to close a file.
        """
        return place.storage == "smb" or (place.storage == "other" and place.mount in self._lending)

    def attributes_known(self, call: Call) -> float:
        """When they would have come into the cache. On a share, a listing brings them along."""
        return min(self.listed.get(call.directory, NEVER), self.looked_at.get(call.path, NEVER))


def _shortest_usual(times: list[float]) -> float:
    """Most slow calls make one request, and some make several. A few were merely preempted."""
    rest = sum(times) / 10
    for seconds in sorted(times):
        if (rest := rest - seconds) <= 0:
            break
    return seconds


class Threads:
    """A pool that takes jobs in the order in which they come."""

    def __init__(self) -> None:
        self._free_at = [0.0] * THREADS

    def run(self, earliest: float, seconds: float) -> float:
        """Returns when the job would end."""
        end = max(earliest, self._free_at[0]) + seconds
        heapq.heapreplace(self._free_at, end)
        return end
