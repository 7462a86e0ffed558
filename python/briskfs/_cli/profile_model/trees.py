"""Whole-tree calls that the patch would put on threads."""

import os
from collections import defaultdict

from briskfs._cli.profile_calls import CHANGES, SLOW, TAKEN, Call
from briskfs._cli.profile_model.storage import PROCESSORS, THREADS, Storage

_PER_CALL = 40e-6  # Of Python and the kernel. More than that went to the data, which stays.
_QUICK_SHARE = 0.5 if PROCESSORS > 1 else 0.8
_BUSY_THREADS = THREADS // 2  # On average, as the work fans out and runs dry.
_REQUESTS_PER_LEVEL = 3  # To make or to list a directory, before any work in it can start.


def costs(calls: list[Call], storage: Storage) -> dict[Call, float]:
    """What each such call would take."""
    inside = defaultdict(list)
    for call in calls:
        if call.tree and call.tree.traits & TAKEN:
            inside[call.tree].append(call)
    return {tree: _cost(tree, made, storage) for tree, made in inside.items()}


def _cost(tree: Call, calls: list[Call], storage: Storage) -> float:
    by_file: dict[str, float] = defaultdict(float)
    by_directory: dict[str, float] = defaultdict(float)
    waiting = slowest_trip = 0.0
    for call in calls:
        if call.seconds < SLOW or not call.place:
            continue
        trip = storage.trip(call.place)
        if call.operation == "read" and (not call.place.is_shared or call.seconds > 8 * trip):
            continue  # Threads add no bandwidth.
        waiting += call.seconds
        slowest_trip = max(slowest_trip, trip * call.place.is_shared)
        by_file[call.path] += call.seconds
        if call.traits & CHANGES and call.operation in ("open", "remove", "mkdir"):
            by_directory[call.directory] += min(call.seconds, trip)  # The kernel serialises these.
    if waiting > tree.seconds / 2:
        waiting = min(tree.seconds, waiting + _brief_waits(calls))
    depths = [path.count(os.sep) for path in by_directory or by_file] or [0]
    in_turn = max([0, *by_file.values(), *by_directory.values()])
    descending = (max(depths) - min(depths) + 1) * _REQUESTS_PER_LEVEL * slowest_trip
    overlapped = min(waiting, max(waiting / _BUSY_THREADS, in_turn) + descending)
    computing = max(0, tree.seconds - waiting)
    return overlapped + computing - (1 - _QUICK_SHARE) * min(computing, _PER_CALL * len(calls))


def _brief_waits(calls: list[Call]) -> float:
    """A slow local disk, such as one behind FUSE, also makes the quicker calls wait a little.

    Writes are not measured, so each written file is charged one such wait. On a share, a quick call
    is one that the kernel answered, and all its time is computing.
    """
    local = [call for call in calls if call.place and not call.place.is_shared]
    waits = [
        call.seconds
        for call in local
        if _PER_CALL < call.seconds < SLOW and call.operation != "read"
    ]
    written = sum(call.operation == "close_after_write" for call in local)
    return sum(waits) * (1 + min(1, written / len(waits))) if waits else 0
