"""Picks the command that would save a profiled program most time, and any change to its code."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from briskfs._cli import profile_command, profile_model, text
from briskfs._cli.profile_calls import BY_IMPORT, BY_SCANDIR, CHANGES, FAILED, SLOW, Call, Disk
from briskfs._cli.profile_model import Outcome

_WORTHWHILE = 0.1  # Of the time that is left without it. The model is no more exact than that.
_WORTH_NEW_CODE = 0.3
_BULK_WIDTH = 16  # About how many times as fast as a loop the bulk calls are on slow storage.
_BATCH = 20  # Calls with no change between them, which one bulk call could make.
_STAT_CACHE, _WRITE_BEHIND = "--stat-cache", "--write-behind"
_CAUSES = {
    "imports": ("call", "to import modules"),
    "reads": ("call", "to read listed files in turn"),
    "listings": ("listing", "of subdirectories"),
    "stats": ("stat", "of files that share directories"),
    "closes": ("close", "of written files"),
    "appends": ("call", "to reopen files and append"),
    "metadata": ("call", "to rename written files or set their modes and times"),
    "trees": ("call", "on whole trees"),
}


class Advice(NamedTuple):
    change: str
    cause: str
    action: str
    saved_seconds: float
    command: str | None = None  # Ready for a shell, unless the change is one to the code.


class Verdict(NamedTuple):
    advice: list[Advice]  # The first is the one to follow.
    estimates: dict[str, float]  # The seconds that each command would save.


class Sample(NamedTuple):
    """The calls of a run, or of the start of a very long one."""

    processes: list[list[Call]]
    disk: Disk
    scale: float  # The whole run's time in file calls, as a multiple of that in these.


def judge(sample: Sample, seconds: float, least_seconds: float, program: list[str]) -> Verdict:
    """For a run of `seconds`, which no faster storage could bring below `least_seconds`."""
    outcomes = _outcomes(sample)

    def saved(flags: tuple[str, ...]) -> float:
        return min(outcomes[flags].saved * sample.scale, seconds - least_seconds)

    def pays(flags: tuple[str, ...], before: float) -> bool:
        return saved(flags) - before >= _WORTHWHILE * (seconds - before)

    def with_flag(flags: tuple[str, ...], flag: str) -> tuple[str, ...]:
        return (*flags, flag) if pays((*flags, flag), max(0, saved(flags))) else flags

    safe = with_flag((), _STAT_CACHE)
    best = with_flag(safe, _WRITE_BEHIND)
    advice = [
        _command(flags, outcomes[flags], saved(flags), program)
        for flags in dict.fromkeys([best, safe])
        if pays(flags, 0)
    ]
    before = advice[0].saved_seconds if advice else 0
    costs = outcomes[best].costs if advice else {}
    rewrites = [
        each._replace(saved_seconds=before + each.saved_seconds * sample.scale)
        for each in _rewrites(sample.processes, costs)
        if each.saved_seconds * sample.scale >= _WORTH_NEW_CODE * (seconds - before)
    ]
    for each in sorted(rewrites, key=lambda each: -each.saved_seconds)[:1]:
        advice.append(each._replace(saved_seconds=min(each.saved_seconds, seconds - least_seconds)))
    estimates = {_change(flags): saved(flags) if pays(flags, 0) else 0 for flags in outcomes}
    return Verdict([each for each in advice if each.saved_seconds > 0], estimates)


def _outcomes(sample: Sample) -> dict[tuple[str, ...], Outcome]:
    """By the flags of `run`. A flag that no call could gain from is not replayed."""
    calls = [call for process in sample.processes for call in process]
    stats = any(
        call.operation in ("stat", "listing") and not call.traits & (BY_IMPORT | BY_SCANDIR)
        for call in calls
    )
    writes = any(call.traits & CHANGES and call.seconds >= SLOW for call in calls) or any(
        call.operation == "close_after_write" and call.seconds >= SLOW for call in calls
    )
    replayed: dict[tuple[bool, bool], Outcome] = {}
    outcomes: dict[tuple[str, ...], Outcome] = {}
    for flags in ((), (_STAT_CACHE,), (_WRITE_BEHIND,), (_STAT_CACHE, _WRITE_BEHIND)):
        key = (stats and _STAT_CACHE in flags, writes and _WRITE_BEHIND in flags)
        if key not in replayed:
            replayed[key] = profile_model.replay(
                sample.processes, sample.disk, stat_cache=key[0], write_behind=key[1]
            )
        outcomes[flags] = replayed[key]
    return outcomes


def _change(flags: tuple[str, ...]) -> str:
    return " ".join(["run", *flags])


def _command(flags: tuple[str, ...], outcome: Outcome, saved: float, program: list[str]) -> Advice:
    gains = {name: sum(gain for _, gain in outcome.gains[name]) for name in _CAUSES}
    reasons = sorted(gains, key=gains.__getitem__, reverse=True)
    causes = [
        _took((call for call, _ in outcome.gains[name]), *_CAUSES[name])
        for name in reasons
        if gains[name] >= gains[reasons[0]] / 4
    ]
    action = f"Start the program with 'briskfs {_change(flags)}':"
    if _WRITE_BEHIND in flags:
        action = f"If nothing else uses the files while it runs, start it with {_WRITE_BEHIND}:"
    command = profile_command.line(["run", *flags], program)
    return Advice(_change(flags), " ".join(causes), action, saved, command)


def _rewrites(processes: list[list[Call]], costs: dict[Call, float]) -> Iterator[Advice]:
    """What other code could save of `costs`, which the calls take after the best command."""
    repeated, first, read = [], [], []
    for calls in processes:
        seen = set()
        stats: list[Call] = []
        reads: list[Call] = []
        for call in calls:
            if call.traits & CHANGES:
                first += stats if len(stats) >= _BATCH else []
                read += reads if len(reads) >= _BATCH else []
                stats, reads = [], []
            if call.traits & (CHANGES | BY_IMPORT | BY_SCANDIR) or call.tree or not call.path:
                continue
            is_slow = costs.get(call, call.seconds) >= SLOW
            if call.operation == "stat":
                if call.path in seen:
                    repeated.append(call)
                elif is_slow:
                    stats.append(call)
                seen.add(call.path)
            elif call.operation in ("open", "read", "close_after_read") and is_slow:
                if call.place and call.place.storage != "native" and not call.traits & FAILED:
                    reads.append(call)
        first += stats if len(stats) >= _BATCH else []
        read += reads if len(reads) >= _BATCH else []

    def advice(change: str, calls: list[Call], noun: str, detail: str, action: str) -> Advice:
        spent = sum(costs.get(call, call.seconds) * call.weight for call in calls)
        return Advice(change, _took(calls, noun, detail), action, spent * (1 - 1 / _BULK_WIDTH))

    action = "Where those paths do not change meanwhile, ask a briskfs.StatCache instead."
    yield advice("StatCache", repeated, "stat", "of paths that had been statted before", action)
    action = "Where the paths are known beforehand, pass them all to briskfs.stat_many."
    yield advice("stat_many", first, "stat", "of one path after another", action)
    if len({call.path for call in read}) >= _BATCH:
        action = "Where the paths are known beforehand, pass them all to briskfs.read_many."
        yield advice("read_many", read, "call", "to read one file after another", action)


def _took(calls: Iterable[Call], noun: str, detail: str) -> str:
    times = [call.seconds for call in calls]
    return f"{text.counted(len(times), noun)} {detail} took {text.duration(sum(times))}."
