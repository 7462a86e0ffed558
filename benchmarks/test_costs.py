"""Start-up time, memory and the response to Ctrl-C, each taken in a fresh interpreter."""

import signal
import subprocess
import sys
import time

import pytest

from harness.results import RATIO
from harness.storage import columns
from harness.workloads import entries_in, python

IMPORT = """
import time
start = time.perf_counter()
import briskfs
print(time.perf_counter() - start)
"""

PATCH = """
import importlib, pkgutil, sys, time
for package in "asyncio email http json logging multiprocessing xml _pytest encodings".split():
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__, package + "."):
        if len(sys.modules) < 500 and not module.name.endswith("__main__"):
            try:
                importlib.import_module(module.name)
            except ImportError:  # Some are for Windows.
                pass
assert len(sys.modules) >= 500, len(sys.modules)
import briskfs
start = time.perf_counter()
briskfs.patch()
print(time.perf_counter() - start)
"""

MEMORY = """
import sys
def memory(field):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith(field))
"""

# The first table is left out, because it also pays for the threads and their buffers.
TABLE = f"""{MEMORY}
import briskfs
first = briskfs.scan(sys.argv[1]).table()
before = memory("VmRSS")
tables = [briskfs.scan(sys.argv[1]).table() for _ in range(8)]
print((memory("VmRSS") - before) / sum(map(len, tables)))
"""

STREAM = f"""{MEMORY}
bare = memory("VmRSS")
import time, briskfs
start = time.perf_counter()
count = sum(1 for entry in briskfs.scan(sys.argv[1]) if entry.size >= 0)
print(memory("VmHWM") - bare, (time.perf_counter() - start) / count)
"""

INTERRUPT = """
import os, signal, sys, time, briskfs
signal.signal(signal.SIGINT, signal.default_int_handler)
root = sys.argv[1]
names = [f"file-{{number:06}}.dat" for number in range(3580)]
{prepare}
try:
    print("ready", flush=True)
    {call}
    print("finished", flush=True)
except KeyboardInterrupt:
    print(time.monotonic(), flush=True)
os._exit(0)
"""

READING_CALLS = {
    "statdir": ("", "briskfs.statdir(root)"),
    "Scan.table": ("", "briskfs.scan(root).table()"),
    "iterating Scan": ("", "list(briskfs.scan(root))"),
    "stat_many": ("paths = [f'{root}/{name}' for name in names]", "briskfs.stat_many(paths)"),
}
WRITING_CALLS = {
    "Closer.drain": (
        "files = [open(f'{root}/{name}', 'wb', buffering=0) for name in names[:40]]\n"
        "for file in files: file.write(b'x')\n"
        "closer = briskfs.Closer(threads=2, max_pending=40)\n"
        "for file in files: closer.close(file)",
        "closer.drain()",
    ),
    "Appender.flush": (
        "appender = briskfs.Appender(root, max_open=8)\n"
        "for name in names[:200]: appender.append(name, b'x')",
        "appender.flush()",
    ),
    "Writer.drain": (
        "writer = briskfs.Writer(root)\nfor name in names[:200]: writer.write(name, b'x')",
        "writer.drain()",
    ),
}


def best_milliseconds(code, runs):
    return min(float(python("-c", code)) for _ in range(runs)) * 1000


def test_import_time(bench):
    """`import briskfs`"""
    bench.figure(best_milliseconds(IMPORT, 9), "ms", at_most=10)


def test_patch_time(bench):
    """The first `patch()` of a process"""
    bench.figure(best_milliseconds(PATCH, 4), "ms", at_most=10, size="500 modules loaded")


def test_table_memory(bench, tree):
    """Resident memory of a `Table`, for each entry"""
    bench.figure(float(python("-c", TABLE, tree)), "bytes", at_most=150, size=entries_in(tree))


def test_streaming(bench, million):
    """Peak memory of iterating `scan(tree)`, above the bare interpreter"""
    peaks, large, small = [], [], []
    for _ in range(4):
        peak, seconds = map(float, python("-c", STREAM, million).split())
        peaks.append(peak)
        large.append(seconds)
        small.append(float(python("-c", STREAM, million / "0").split()[1]))
    count = bench.scaled(1_000_000)
    bench.figure(max(peaks) / 2**20, "MiB", at_most=50, size=f"{count:,} files")
    bench.figure(
        min(large) / min(small),
        RATIO,
        at_most=1.0,
        size=f"{count // 10:,} to {count:,} files",
        name="growth",
        work="Time for each entry of a scan, when the tree is ten times as large",
    )


def interrupt(place, prepare, call):
    """The seconds from a SIGINT in the middle of `call` to its KeyboardInterrupt."""
    code = INTERRUPT.format(prepare=prepare, call=call)
    with (
        place() as root,
        subprocess.Popen([sys.executable, "-c", code, root], stdout=subprocess.PIPE) as child,
    ):
        assert child.stdout.readline() == b"ready\n"
        time.sleep(0.05)
        sent = time.monotonic()
        child.send_signal(signal.SIGINT)
        reply = child.stdout.readline()
    assert reply != b"finished\n", f"{call} ended before the signal"
    return float(reply) - sent


@pytest.fixture(scope="session")
def directory(inputs):
    return inputs.flat(3580)


@columns(slow=(None, {"stat_us": 5000, "close_us": 20_000}))
def test_ctrl_c(bench, storage, directory):
    """From Ctrl-C to `KeyboardInterrupt`, in the call that is slowest to stop"""
    groups = [(storage.reading(directory), READING_CALLS), (storage.writing(), WRITING_CALLS)]
    waits = {
        name: interrupt(place, *code) for place, calls in groups for name, code in calls.items()
    }
    slowest = max(waits, key=waits.get)
    size = f"{len(waits)} calls; slowest: {slowest}"
    bench.figure(waits[slowest] * 1000, "ms", at_most=100, size=size)
