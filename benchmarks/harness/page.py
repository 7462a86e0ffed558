"""Renders results as docs/performance.md. Rows that were not measured are left out."""

from collections import defaultdict

from harness import charts
from harness.charts import Bar
from harness.results import NO_DELAY, RATIO, amount, duration

INTRODUCTION = """\
# Performance

<!-- Written by benchmarks/report.py. Change that, not this page. -->

A result such as 2{times} means twice the speed of the row's baseline, measured in the same run.
Contenders are interleaved, and each figure is the best of at least three runs. All contenders must
give the same answer, and write timings include the wait for every deferred close. On a shared
machine a ratio can differ by a fifth or more between runs, so one near 1{times} means no change.

- **Local, warm:** the local disk, with the kernel's caches filled.
- **Local, cold:** the same disk, with those caches dropped before each run.
- **Simulated:** slowfs, a FUSE mirror that adds the stated microseconds to each call. It models
  network mounts and virus scanners, and is not a measurement of either. `briskfs doctor` measures
  your own storage.

The inputs come from {inputs}.
`python benchmarks/report.py` regenerates this page, and
[Benchmarking](benchmarking.md) gives its options and the method in full."""

HEADLINE = {
    "scan_table[local]": "scan a tree with stat",
    "patched_scandir_stat[local]": "os.scandir + stat loop, patched",
    "patched_walk_getsize[local]": "os.walk + getsize, with the stat cache",
    "patched_walk_names[local]": "os.walk, patched",
    "patched_write[local]": "write small files, patched",
    "scan_table[slow]": "scan a tree with stat",
    "patched_scandir_stat[slow]": "os.scandir + stat loop, patched",
    "patched_write[slow]": "write small files, patched",
    "tarfile[slow]": "tarfile.extractall, patched",
    "pip[slow]": "pip install, under briskfs run",
}
MODULES = {
    "scanning": ("Bulk reading", ""),
    "ignoring": (
        "Ignore rules",
        "These rows read a copy of the tree in a git repository. Debian ends the kernel's top-level"
        " `.gitignore` with `/*`, which hides everything, so the copy leaves that rule out.",
    ),
    "shims": ("Unchanged loops under `patch()`", ""),
    "writing": ("Writing", ""),
    "programs": (
        "Unchanged programs",
        "Each is a whole run, from the interpreter's start to its exit. The figure with no delay is"
        " the unpatched program on slowfs with `close_us=0`. It is about the most that hiding the"
        " closes can earn, as the program's own work and its other round trips remain.",
    ),
    "mercurial": (
        "Mercurial",
        "Whole runs, with the extension and default settings. On simulated storage, the baseline of"
        " update and stream clone is the fastest of Mercurial's own settings that were tried.",
    ),
    "costs": ("Start-up, memory and Ctrl-C", ""),
    "profile": ("The profiler", ""),
}


def _kind(name):
    if name in ("bare system calls", NO_DELAY):
        return charts.LIMIT
    return charts.OURS if name.startswith(("briskfs", "threads=", "without ")) else charts.OTHERS


def _grouped(rows, key):
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def by_storage(rows):
    """A panel for each kind of storage, with a bar for each row."""
    return {
        storage.capitalize(): [Bar(row.work, row.value, target=row.target) for row in group]
        for storage, group in sorted(_grouped(rows, lambda row: row.storage).items())
    }


def by_contender(rows):
    """A panel for each row, with a bar for each contender."""
    return {
        f"{row.work} ({row.storage})": [
            Bar(name, ratio, _kind(name)) for name, ratio in row.ratios().items()
        ]
        for row in rows
    }


def by_work(label):
    """A panel for each kind of work, with a bar, named by `label`, for each row."""
    return lambda rows: {
        work: [Bar(label(row), row.value) for row in group]
        for work, group in _grouped(rows, lambda row: row.work).items()
    }


# A title, a note, the chart's name, the start of the keys of its rows, and its panels.
STUDIES = [
    (
        "Scaling with threads",
        "The bar named briskfs is the default, in which the pool sizes itself.",
        "threads",
        ("by_threads",),
        by_contender,
    ),
    (
        "Scaling with entries",
        "Empty files, a thousand to a directory.",
        "entries",
        ("by_entries",),
        by_work(lambda row: row.size),
    ),
    (
        "Scaling with simulated latency",
        "With no added delay, what remains is the cost of FUSE itself.",
        "latency",
        ("by_stat_latency", "by_close_latency"),
        by_work(lambda row: row.storage),
    ),
    (
        "Filesystems",
        "Each is new, on a loop device whose image is in the page cache. NTFS-3G is the FUSE driver"
        " for Linux, and says nothing about NTFS on Windows.",
        "filesystems",
        ("filesystem_",),
        by_work(lambda row: row.storage),
    ),
    (
        "What each technique earns",
        "Each bar switches off one technique, and leaves the others on.",
        "techniques",
        ("techniques",),
        by_contender,
    ),
    (
        "Page reads, page writes and `mmap` under the patch",
        "Random access within one file. The aim is to be no slower.",
        "pages",
        ("pages_",),
        by_storage,
    ),
]


def _table(header, lines):
    """A Markdown table without its empty columns."""
    shown = [index for index in range(len(header)) if any(line[index] for line in lines)]
    return "\n".join(
        "| " + " | ".join(cells[index].replace("|", "\\|") for index in shown) + " |"
        for cells in (header, ["---"] * len(header), *lines)
    )


def _rows_table(rows):
    header = ["Work", "Storage", "Size", "Result", "Target", "Baseline", "Others"]
    lines = [
        [
            row.work,
            row.storage,
            row.size,
            f"**{amount(row.value, row.unit)}**",
            row.goal() + (", missed" if row.missed() else ""),
            f"{row.baseline}: {duration(row.seconds[row.baseline])}" if row.seconds else "",
            row.peers(),
        ]
        for row in rows
    ]
    return _table(header, lines)


def _headline(rows):
    panels = defaultdict(list)
    for key, label in HEADLINE.items():
        if row := rows.get(key):
            slow = row.storage.startswith("simulated")
            title = (
                "Simulated slow storage (0.5 ms stat, or 1 ms close)"
                if slow
                else "Local disk, warm"
            )
            panels[title].append(Bar(label, row.value))
    return panels


def write(results, docs):
    """Writes the page and its charts into the directory `docs`, and returns the page's path."""
    (docs / "charts").mkdir(parents=True, exist_ok=True)

    def chart(name, description, panels, one_scale=False):
        if not panels:
            return ""
        charts.save(docs / "charts" / f"{name}.png", panels, one_scale)
        return f"![{description}](charts/{name}.png)"

    rows = results.ordered()
    aimed = [row for row in rows if row.target is not None]
    blocks = [
        INTRODUCTION.format(times=RATIO, inputs=results.inputs),
        chart(
            "headline",
            "Speed as a multiple of plain Python's",
            _headline(results.rows),
            one_scale=True,
        ),
        f"{sum(not row.missed() for row in aimed)} of the {len(aimed)} rows that have a target"
        ' reach it. The tables mark the others as "missed".',
        "## Hardware and versions",
        _table(["Part", "Measured with"], list(results.machine.items())),
    ]
    modules = _grouped(rows, lambda row: row.module)
    studied = modules.pop("study", [])
    for module in dict.fromkeys([*MODULES, *modules]):
        if group := modules.get(module):
            title, note = MODULES.get(module, (module.capitalize(), ""))
            raced = [row for row in group if row.seconds]
            compared = [row for row in raced if len(row.seconds) > 3]
            blocks += [
                f"## {title}",
                note,
                chart(module, title, by_storage(raced)),
                _rows_table(group),
                chart(f"{module}-peers", f"{title}, beside other tools", by_contender(compared)),
            ]
    for title, note, name, prefixes, panels in STUDIES:
        if group := [row for row in studied if row.key.startswith(prefixes)]:
            blocks += [f"## {title}", note, chart(name, title, panels(group)), _rows_table(group)]
    path = docs / "performance.md"
    path.write_text("\n\n".join(filter(None, blocks)) + "\n", encoding="utf-8")
    return path
