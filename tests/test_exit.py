"""However a process ends, unfinished work is finished, or its loss is reported."""

import subprocess
import sys

import pytest

import briskfs
from support.helpers import posix_only, run

LATE = """
import atexit, threading, time
@atexit.register  # Before the import, so it runs after briskfs's own handler.
def late():
    appender.append("log", b"late")
    writer.write("directory", b"")
import briskfs
appender, writer = briskfs.Appender(), briskfs.Writer(".")
appender.append("log", b"early ")
threading.Thread(target=lambda: time.sleep(100), daemon=True).start()
"""

WORKERS = """
import multiprocessing, sys
from concurrent.futures import ProcessPoolExecutor

def start():
    global appender, pack
    import briskfs
    appender, pack = briskfs.Appender(), briskfs.Pack("pack")

def job(_):
    appender.append("log", b"x"), pack.append("log", b"x")

if __name__ == "__main__":
    context, made_in = multiprocessing.get_context(sys.argv[1]), sys.argv[2]
    if made_in == "parent":
        start()
    with ProcessPoolExecutor(2, context, None if made_in == "parent" else start) as pool:
        list(pool.map(job, range(20)))
"""


def test_a_late_exit_handler_beside_a_daemon_thread(tmp_path):
    (tmp_path / "directory").mkdir()
    done = subprocess.run(
        [sys.executable, "-c", LATE], cwd=tmp_path, capture_output=True, text=True
    )
    assert (tmp_path / "log").read_text() == "early late"
    assert done.returncode == 1
    assert "data may be lost" in done.stderr and "directory" in done.stderr


@posix_only
@pytest.mark.parametrize("how", ["fork parent", "fork worker", "forkserver worker", "spawn worker"])
def test_a_multiprocessing_worker_finishes_its_work(tmp_path, how):
    (tmp_path / "main.py").write_text(WORKERS)
    subprocess.run([sys.executable, "main.py", *how.split()], cwd=tmp_path, check=True)
    with briskfs.Pack(tmp_path / "pack") as pack:
        assert (tmp_path / "log").read_bytes() == pack.read("log") == b"x" * 20


@posix_only
def test_a_worker_finishes_after_its_last_thread(tmp_path):
    code = """
        import multiprocessing, threading
        appender = briskfs.Appender()
        work = threading.Timer(0.2, appender.append, ["log", b"late"]).start
        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start(), worker.join()
    """
    run(code, cwd=tmp_path)
    assert (tmp_path / "log").read_text() == "late"


@pytest.mark.parametrize(
    ("handler", "size"),
    [("writer.drain()", 64 << 20), ("writer.write('file', b'x')", 1), ("pass", 64 << 20)],
)
def test_a_signal_handler_may_wait_for_the_write_that_it_cut_into(slowfs, handler, size):
    code = f"""
        import signal
        briskfs.patch()
        writer = briskfs.Writer(".", threads=1)
        def handle(*_):
            {handler}
            os._exit(3)
        signal.signal(signal.SIGALRM, handle)
        data = bytes(64 << 20)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        writer.write("file", data)
    """
    root = slowfs(open_us=400_000)
    done = run(code, cwd=root, check=False)
    assert (done.returncode, done.stderr) == (3, "")
    assert (root / "file").stat().st_size == size


@posix_only
def test_leaving_from_a_signal_handler_inside_a_packs_flush_is_reported(tmp_path):
    code = """
        import signal, sqlite3
        briskfs.patch()
        pack = briskfs.Pack("pack")
        pack.append("name", b"data")
        other = sqlite3.connect("pack")
        other.execute("BEGIN EXCLUSIVE")
        signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        pack.flush()
    """
    done = run(code, cwd=tmp_path, check=False)
    assert done.returncode == 1
    assert "data may be lost" in done.stderr and "interrupted before its flush" in done.stderr
