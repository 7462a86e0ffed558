"""The hardware and versions that a run records."""

import importlib.metadata
import os
import platform
import shutil
import subprocess
from pathlib import Path

PACKAGES = ["briskfs", "mercurial", "scandir-rs", "watchdog", "pathspec", "dulwich", "pip"]


def find_fd():
    """The path of fd, which Debian calls fdfind, or None."""
    return shutil.which("fdfind") or shutil.which("fd")


def _first_line(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.stdout.partition("\n")[0].strip()


def _processor():
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()


def describe(work):
    """Facts about this machine and the filesystem of the directory `work`, by label."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    installed = {each.name.lower(): each.version for each in importlib.metadata.distributions()}
    peers = [f"{name} {installed[name]}" for name in PACKAGES if name in installed]
    if fd := find_fd():
        peers.append(_first_line(fd, "--version"))
    return {
        "Processor": f"{_processor()}, {len(os.sched_getaffinity(0))} cores",
        "Memory": f"{memory / 2**30:.0f} GiB",
        "Kernel": f"Linux {platform.release().partition('-')[0]}",
        "Filesystem": _first_line("findmnt", "--noheadings", "-o", "FSTYPE", "--target", work),
        "Python": f"{platform.python_implementation()} {platform.python_version()}",
        "Compiler": _first_line("c++", "--version"),
        "Packages and tools": ", ".join(peers),
    }
