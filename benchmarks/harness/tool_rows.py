"""What the saved rows of the ten tools mean. Each tool has a race, and the profiler's estimate."""

from typing import NamedTuple

from harness.results import Row

PLAIN = "plain"
RUN = "briskfs run"
BEHIND = "briskfs run --write-behind"
LOCAL = "on a local disk"
ADVISED = "as advised"
ESTIMATE = "estimate"
NO_GAIN = 1.05  # A smaller speed-up counts as none.
TOLERANCE = 0.3  # Of an estimate.


class ToolRow(NamedTuple):
    race: Row
    estimate: Row  # Its `work` is the command that was advised.

    @property
    def title(self):
        return self.race.size.partition(": ")[0]

    @property
    def size(self):
        return self.race.size.partition(": ")[2]

    def gain(self, contender):
        return self.race.seconds[PLAIN] / self.race.seconds[contender]

    def removed(self, contender):
        """The share of the network's cost that `contender` does not pay."""
        seconds = self.race.seconds
        return (seconds[PLAIN] - seconds[contender]) / (seconds[PLAIN] - seconds[LOCAL])

    def error(self):
        return self.estimate.value / self.gain(ADVISED) - 1


def on_mount(rows, protocol):
    """The tools among `rows`, a dict by key, that were measured on `protocol`."""
    races = [row for row in rows.values() if row.module == "tools" and row.seconds]
    return [
        ToolRow(race, rows[f"{race.key}.{ESTIMATE}"])
        for race in sorted(races, key=lambda row: row.position)
        if race.key.endswith(f"-{protocol}]")
    ]
