"""The scan behind `briskfs scan` and `briskfs du`: filters, progress and errors."""

import argparse
import itertools
from collections.abc import Callable

import briskfs
from briskfs._cli import text
from briskfs._cli.progress import Progress

_BATCH = 256


def read(
    options: argparse.Namespace,
    consume: Callable[[list[briskfs.Entry[str]]], None],
    *,
    stat: bool,
    sort: bool,
    max_depth: int | None = None,
    show_progress: bool = True,
) -> int:
    """Hands the entries to `consume` in batches. Returns 1 if any could not be read, else 0."""
    status = 0
    progress = Progress(
        wanted=show_progress and not options.no_progress,
        unit=" entries",
        unit_scale=True,
        bar_format="{n:,.0f} entries, {rate_noinv_fmt}",
    )

    def complain(error: OSError) -> None:
        nonlocal status
        if error.filename == options.directory:
            raise error  # There is no tree to go on with.
        status = 1
        progress.say(text.complaint(error))

    scan = briskfs.scan(
        options.directory,
        stat=stat,
        sort=sort,
        max_depth=max_depth,
        exclude=options.exclude,
        gitignore=options.gitignore,
        follow_symlinks=options.follow_symlinks,
        same_filesystem=options.same_filesystem,
        on_error=complain,
        threads=options.threads,
    )
    with progress, scan:
        while batch := list(itertools.islice(scan, _BATCH)):
            consume(batch)
            progress.advance(len(batch))
    return status
