"""Renders results as docs/performance.md. Rows that were not measured are left out."""

from collections import defaultdict

from harness import charts, tool_rows
from harness.charts import Bar
from harness.results import MOUNTS, NO_DELAY, RATIO, ROUND_TRIP_MS, amount, duration
from harness.tool_rows import ADVISED, BEHIND, LOCAL, NO_GAIN, PLAIN, RUN, TOLERANCE

INTRODUCTION = """\
# Performance

<!-- Written by benchmarks/report.py. Change that, not this page. -->

A result such as 2{times} means twice the speed of the row's baseline, measured in the same run.
All contenders must give the same answer, and write timings include the wait for every deferred
close. `briskfs doctor` measures your own storage.

- **NFS, SMB and sshfs:** real clients and servers, with a {round_trip} ms round trip. These come
  first, with [their method](#real-network-mounts).
- **Local, warm:** the local disk, with the kernel's caches filled.
- **Local, cold:** the same disk, with those caches dropped before each run.
- **Simulated:** slowfs, a FUSE mirror that adds the stated microseconds to each call. It is a model
  of a local disk behind a virus scanner. It is not a network mount, where only write-behind may
  defer a close or keep a handle, and it is not a measurement of any scanner.

In local and simulated rows the contenders are interleaved, and each figure is the best of at least
three runs. On a shared machine such a ratio can differ by a fifth or more between runs, so one near
1{times} means no change.

The local and simulated rows take their inputs from {inputs}.
`python benchmarks/report.py` regenerates this page, and
[Benchmarking](benchmarking.md) gives its options and the method in full."""

NETWORK_METHOD = f"""\
For NFS and SMB, an emulated guest runs Linux's own client against a real server: the kernel's for
NFS, and Samba. Their traffic is delayed to a round trip of {ROUND_TRIP_MS} ms, with no limit on
bandwidth. Times come from the guest's virtual clock, on which each instruction takes 1 ns. So the
client and the server share one slow processor, and the host's load does not count. sshfs runs on
the host and on its real clock, through a relay that adds the same delay.

The server keeps its files in memory, so no disk's latency is included. Mount options are the
defaults. Each run is a new process on a new mount, with cold caches. Two contenders run side by
side, each with a server of its own. A figure is from one run, unless `--rounds` asked for more. The
rows that name `briskfs run` are whole runs, from the interpreter's start to its exit. The packages
that such a row imports are on the mount, with their bytecode, except in `pip install`. Python and
briskfs are on a local disk. Other programs, such as `cp`, are timed on NFSv4.2 and SMB only."""

TOOLS_METHOD = f"""\
Each time is one whole run of an unchanged tool, with cold caches and a {ROUND_TRIP_MS} ms round \
trip.
The tool's packages and its project are on the mount, and Python is not. The last time is
that of the same files on the server's own disk. A percentage is the share of the network's cost
that is removed: (plain - briskfs) / (plain - local).
[Benchmarking](benchmarking.md#ten-real-tools) has the method.

```sh
pytest benchmarks/test_tools.py --network
```"""

NETWORK_HEADLINE = {
    "network_import_pip": "import pip, under briskfs run",
    "network_walk_and_hash": "os.walk and read each file, patched",
    "network_copytree_to": "shutil.copytree to the share, patched",
    "network_untar": "tarfile.extractall, patched",
    "network_rmtree": "shutil.rmtree, patched",
    "network_hash_many": "hash_many",
    "network_stat_many": "stat_many",
    "network_writer": "write small files with Writer",
    "network_create": "write small files, patched",
    "network_pip": "pip install, under briskfs run",
}
HEADLINE = {
    **{
        f"{key}[{protocol}]": label
        for protocol in ("nfs4", "smb")
        for key, label in NETWORK_HEADLINE.items()
    },
    "scan_table[local]": "scan a tree with stat",
    "copy_tree[local]": "copytree",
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
    "trees": (
        "Whole trees",
        "The result is the native call's. The standard library's call under a patch is among the"
        " others. `cpz` keeps no times, and rclone is run without `--metadata`, so both do less.",
    ),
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


def _headline_title(row):
    if row.module == "network":
        return f"Real {row.storage}, cold"
    if row.storage.startswith("simulated"):
        return "A model of a local disk behind a virus scanner (0.5 ms stat, or 1 ms close)"
    return "Local disk, warm"


def _headline(rows):
    panels = defaultdict(list)
    for key, label in HEADLINE.items():
        if row := rows.get(key):
            panels[_headline_title(row)].append(Bar(label, row.value))
    return panels


def _network(rows):
    """The blocks of the section on real mounts: an overview, and a table for each mount."""
    by_mount = {
        name: group
        for protocol, name in MOUNTS.items()
        if (group := [row for row in rows if row.key.endswith(f"[{protocol}]")])
    }
    results = {(row.work, name): amount(row.value) for name in by_mount for row in by_mount[name]}
    lines = [
        [work, *(results.get((work, name), "") for name in by_mount)]
        for work in dict.fromkeys(row.work for row in rows)
    ]
    blocks = ["## Real network mounts", _table(["Work", *by_mount], lines), NETWORK_METHOD]
    for name, group in by_mount.items():
        blocks += [f"### {name}", _rows_table(group)]
    return blocks


def _tools_table(tools):
    def cell(tool, name):
        time, share = duration(tool.race.seconds[name]), round(tool.removed(name) * 100)
        return f"{time}, **{amount(tool.gain(name))}**, {share}%" if name in (RUN, BEHIND) else time

    names = (PLAIN, RUN, BEHIND, LOCAL)
    header = ["Tool", "Work", "Plain", f"`{RUN}`", f"`{BEHIND}`", "Local disk"]
    return _table(header, [[t.title, t.size, *(cell(t, name) for name in names)] for t in tools])


def _estimates(tools):
    """How the profiler's advice for each tool turned out."""
    close = sum(abs(tool.error()) <= TOLERANCE for tool in tools)
    empty = sum(tool.estimate.value > 1 and tool.gain(ADVISED) < NO_GAIN for tool in tools)
    lines = [
        [
            tool.title,
            f"`{tool.estimate.work}`" if tool.estimate.value > 1 else "none",
            amount(tool.estimate.value),
            amount(tool.gain(ADVISED)),
            f"{round(tool.error() * 100):+}%",
            f"{round(tool.removed(ADVISED) * 100)}%",
        ]
        for tool in tools
    ]
    return [
        f"The estimate of [`briskfs profile`](profiling.md) is within {TOLERANCE:.0%} of the"
        f" measured speed-up for {close} of these {len(tools)} tools. Of the gains that it"
        f" promises, {empty or 'none'} failed to come.",
        _table(["Tool", "Advice", "Estimated", "Measured", "Error", "Cost removed"], lines),
    ]


def _tools(rows, docs):
    """The blocks of the section on real tools: a chart and two tables for each mount."""
    blocks = []
    for protocol, name in MOUNTS.items():
        if tools := tool_rows.on_mount(rows, protocol):
            title = f"Unchanged tools on {tools[0].race.storage}, cold caches"
            charts.save_tools(docs / "charts" / f"tools-{protocol}.png", title, tools)
            blocks += [f"### Tools on {name}", f"![{title}](charts/tools-{protocol}.png)"]
            blocks += [_tools_table(tools), *_estimates(tools)]
    return ["## Real tools on real mounts", TOOLS_METHOD, *blocks] if blocks else []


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
    modules = _grouped(rows, lambda row: row.module)
    studied, on_mounts = modules.pop("study", []), modules.pop("network", [])
    modules.pop("tools", None)
    blocks = [
        INTRODUCTION.format(times=RATIO, round_trip=ROUND_TRIP_MS, inputs=results.inputs),
        chart(
            "headline",
            "Speed as a multiple of plain Python's",
            _headline(results.rows),
            one_scale=True,
        ),
        f"{sum(not row.missed() for row in aimed)} of the {len(aimed)} rows that have a target"
        ' reach it. The tables mark the others as "missed".',
        *_tools(results.rows, docs),
        *(_network(on_mounts) if on_mounts else []),
        "## Hardware and versions",
        _table(["Part", "Measured with"], list(results.machine.items())),
    ]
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
