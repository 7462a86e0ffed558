"""Gives an update on a share more worker processes, each with directories of its own.

Mercurial sizes its workers for the processors, but on a share they spend their time waiting. And it
deals the files out in turn, so all of them queue for one directory, which the kernel lets only one
of them change at a time.
"""

from __future__ import annotations

import os
from time import perf_counter
from typing import Any

SLOW_SECONDS = 2e-3  # A round trip from which waiting outweighs starting a worker.
FILES_PER_WORKER = 16
MOST_WORKERS = 16
ROUND_TRIPS_PER_FILE = 6


def _round_trip(root: bytes) -> float:
    start = perf_counter()
    os.statvfs(root)  # No client answers this from its cache.
    return perf_counter() - start


def _in_runs(actions: list[Any], workers: int) -> list[Any]:
    """The order in which every `workers`-th action gives a run of neighbours."""
    arranged, start = list(actions), 0
    for worker in range(workers):
        end = start + len(range(worker, len(actions), workers))
        arranged[worker::workers], start = actions[start:end], end
    return arranged


def arrange(ui: Any, cost: float, root: bytes, actions: list[Any]) -> tuple[Any, float, list[Any]]:
    """The settings, the cost of one action and the order to give to `worker.worker`."""
    workers = min(len(actions) // FILES_PER_WORKER, MOST_WORKERS)
    is_free_to_choose = not (ui.verbose or ui.debugflag or ui.config(b"worker", b"numcpus"))
    has_backups = any(backup for _, (_, backup), _ in actions)  # Their order can matter.
    if os.name == "nt" or workers < 4 or has_backups or not is_free_to_choose:
        return ui, cost, actions
    if _round_trip(root) < SLOW_SECONDS or (round_trip := _round_trip(root)) < SLOW_SECONDS:
        return ui, cost, actions
    ui = ui.copy()
    ui.setconfig(b"worker", b"numcpus", b"%d" % workers, b"briskfs")
    return ui, ROUND_TRIPS_PER_FILE * round_trip, _in_runs(actions, workers)
