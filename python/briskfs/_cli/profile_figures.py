"""What a profile found, in the one form that both the report and the JSON are made from."""

from typing import NamedTuple

from briskfs import _core
from briskfs._cli import profile_advice, text
from briskfs._cli.profile_advice import Advice, Cost

_LISTED = 10
_CALL_SITES = 1000  # One line can hold several calls, so more are fetched than are listed.


class Times(NamedTuple):
    calls: int
    total: float
    median: float
    p99: float


class Place(NamedTuple):
    path: str
    line: int  # Zero unless the place is a line of source.
    calls: int
    total: float


class Figures(NamedTuple):
    seconds: float
    operations: dict[str, Times]
    places: dict[str, list[Place]]
    advice: Advice | None

    @property
    def calls(self) -> int:
        return sum(times.calls for times in self.operations.values())

    def as_json(self) -> dict[str, object]:
        operations = {
            name: {
                "count": times.calls,
                "total_seconds": times.total,
                "median_seconds": times.median,
                "p99_seconds": times.p99,
            }
            for name, times in self.operations.items()
        }
        places = {name: list(map(_place_json, rows)) for name, rows in self.places.items()}
        advice = self.advice and {
            **self.advice._asdict(),
            "speedup": self.seconds / (self.seconds - self.advice.saved_seconds),
        }
        return {"seconds": self.seconds, "operations": operations, **places, "advice": advice}


def _place_json(place: Place) -> dict[str, object]:
    line = {"line": place.line} if place.line else {}
    figures = {"count": place.calls, "total_seconds": place.total}
    return {**text.path_fields(place.path), **line, **figures}


def collect(profiler: _core.Profiler, seconds: float) -> Figures:
    """Stops `profiler`, which has watched a run of `seconds`."""
    operations = {name: Times(*row) for name, row in profiler.operations().items()}
    costs = {name: Cost(*row) for name, row in profiler.patterns().items()}
    tallies = {
        name: [Place(*row) for row in rows] for name, rows in profiler.tallies(_CALL_SITES).items()
    }
    places = {
        "reopened": [place for place in tallies["opened"] if place.calls > 1][:_LISTED],
        "statted": [place for place in tallies["statted"] if place.calls > 1][:_LISTED],
        "missed": tallies["missed"][:_LISTED],
        "callers": _by_line(tallies["callers"])[:_LISTED],
    }
    return Figures(seconds, operations, places, profile_advice.best(costs, seconds))


def _by_line(sites: list[Place]) -> list[Place]:
    lines: dict[tuple[str, int], Place] = {}
    for path, line, calls, total in sites:
        known = lines.get((path, line), Place(path, line, 0, 0))
        lines[path, line] = Place(path, line, known.calls + calls, known.total + total)
    return sorted(lines.values(), key=lambda place: -place.total)
