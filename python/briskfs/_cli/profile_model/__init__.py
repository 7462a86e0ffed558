"""Estimates how long a profiled run would have taken under a patch.

It goes through each process's calls in order, on a clock that leaves out what has been saved so
far. Each part of the patch has a model, which says what a call would cost at that moment, with any
wait for a thread. Where the patch has a rule that can be asked, the model asks it, and adds only
what the storage would charge. benchmarks/test_tools.py compares the results with real gains.
"""

from collections import defaultdict
from typing import NamedTuple

from briskfs._cli.profile_calls import TAKEN, Call, Disk
from briskfs._cli.profile_model import trees
from briskfs._cli.profile_model.closing import Closing
from briskfs._cli.profile_model.reading_ahead import ReadingAhead
from briskfs._cli.profile_model.storage import Storage
from briskfs._cli.profile_model.warming import Warming

_PATCHING = 0.005  # What starting a patch takes, beyond what starting the profiler took.


class Outcome(NamedTuple):
    saved: float
    gains: dict[str, list[tuple[Call, float]]]  # The calls that got quicker, by the reason.
    costs: dict[Call, float]  # What each call would still take.


def replay(
    processes: list[list[Call]], disk: Disk, *, stat_cache: bool, write_behind: bool
) -> Outcome:
    outcome = Outcome(0, defaultdict(list), {})
    saved = 0.0
    for calls in processes:
        storage = Storage(calls)
        may_defer = any(call.operation == "start" and call.traits & TAKEN for call in calls)
        closing = Closing(storage, write_behind=write_behind, may_defer=may_defer)
        reading_ahead = ReadingAhead(storage, stat_cache=stat_cache)
        parts = (Warming(calls, storage, disk), reading_ahead, closing)
        in_trees = trees.costs(calls, storage)
        ahead: dict[int, float] = defaultdict(float)  # What each thread has saved.
        now = 0.0
        for call in calls:
            if call.tree in in_trees:
                continue
            now = call.start - ahead[call.thread]
            cost = in_trees.get(call, call.seconds)
            reason = "trees"
            for part in parts:
                if (quicker := part.cost(call, now, cost)) < cost:
                    reason = part.reason(call)
                cost = quicker
            outcome.costs[call] = cost
            if gain := call.seconds - cost:
                outcome.gains[reason if gain > 0 else "waits"].append((call, gain * call.weight))
                ahead[call.thread] += gain
                saved += gain * call.weight
            now += cost
        saved -= (closing.wait_for_all(now) + _PATCHING) * calls[-1].weight
    return outcome._replace(saved=saved)
