"""The estimate for made-up calls, whose times do not depend on the machine."""

from types import SimpleNamespace

import pytest

from briskfs._cli.profile_calls import CHANGES, TAKEN, Call
from briskfs._cli.profile_model import trees
from briskfs._cli.profile_model.storage import Storage


def speedup_of_extracting(seconds_by_operation, *, is_shared):
    place = SimpleNamespace(mount=1, is_shared=is_shared)
    tree = Call(0, 0, 1, 1, "tree", TAKEN, "", "", -1, -1)
    calls = [tree]
    for number in range(2000):
        path, directory = f"/{number % 100}/{number}", f"/{number % 100}"
        for operation, seconds in seconds_by_operation.items():
            facts = tree.seconds, seconds, 1, 1, operation, CHANGES, path, "", -1, -1
            calls.append(Call(*facts, path, directory, place, tree=tree))
            tree.seconds += seconds
        tree.seconds += 300e-6  # The archive is parsed, and the file is written.
    return tree.seconds / trees.costs(calls, Storage(calls))[tree]


@pytest.mark.parametrize(
    ("close", "is_shared", "least", "most"),
    [(1200e-6, False, 5, 16), (1200e-6, True, 2, 3), (100e-6, False, 1, 1.2)],
    ids=["slow local disk", "share", "no slow call"],
)
def test_brief_calls_overlap_only_on_a_slow_local_disk(close, is_shared, least, most):
    times = {"open": 150e-6, "close_after_write": close, "chmod": 150e-6, "utime": 150e-6}
    assert least < speedup_of_extracting(times, is_shared=is_shared) < most
