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
    depths = [path.count(os.sep) for path in by_directory or by_file] or [0]
    in_turn = max([0, *by_file.values(), *by_directory.values()])
    descending = (max(depths) - min(depths) + 1) * _REQUESTS_PER_LEVEL * slowest_trip
    overlapped = min(waiting, max(waiting / _BUSY_THREADS, in_turn) + descending)
    computing = max(0, tree.seconds - waiting)
    return overlapped + computing - (1 - _QUICK_SHARE) * min(computing, _PER_CALL * len(calls))
