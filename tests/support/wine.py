"""Runs a Linux program from Python under Wine, where `subprocess` cannot wait for one."""

import ctypes
import os
import shlex
import subprocess
import tempfile
from pathlib import Path


def host_path(text):
    """An absolute Windows path as Linux spells it. Other text stays as it is."""
    text = os.fspath(text)
    if text == os.devnull:
        return "/dev/null"
    if text[1:3] not in (":\\", ":/"):
        return text
    convert = ctypes.cdll.kernel32.wine_get_unix_file_name
    convert.restype = ctypes.c_char_p
    return convert(text[:2] + "\\").decode().rstrip("/") + text[2:].replace("\\", "/")


def run_on_host(command, directory, variables):
    """The output of `command`, which sees only the variables whose names start as given."""
    settings = [f"{k}={host_path(v)}" for k, v in os.environ.items() if k.startswith(variables)]
    words = ["/usr/bin/env", "-i", "-C", host_path(directory), *settings, *map(host_path, command)]
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "output")
        script = f"{shlex.join(words)} >{shlex.quote(host_path(output))} 2>/dev/null"
        arguments = (ctypes.c_char_p * 4)(b"/bin/sh", b"-c", script.encode(), None)
        if status := ctypes.windll.ntdll["__wine_unix_spawnvp"](arguments, True):
            raise subprocess.CalledProcessError(status, command)
        return output.read_bytes()
