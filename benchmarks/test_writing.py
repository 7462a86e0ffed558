"""`Appender`, `Writer` and `Pack`."""

import os
import zlib
from functools import partial

import briskfs
from harness import trees
from harness.storage import SLOW_CLOSE, SLOW_CREATE, behind, columns
from harness.workloads import (
    PAGE,
    append_by_reopening,
    append_with_appender,
    contents,
    layout,
    records,
    write_files,
    write_files_on_threads,
)


def race_appender(bench, storage, files, each, **options):
    appends = records(files, each)
    contenders = {
        "reopening": partial(append_by_reopening, appends=appends),
        "briskfs": partial(append_with_appender, appends=appends, **options),
    }
    size = f"{files:,} files, {each} records each"
    bench.race(contenders, storage.writing(), answer=contents, size=size)


@columns(local=25)
def test_appender_long(bench, storage):
    """`Appender`, many 100-byte records to each file"""
    race_appender(bench, storage, bench.scaled(100), 500)


@columns(local=25, slow=(100, SLOW_CLOSE))
def test_appender_short(bench, storage):
    """`Appender`, a few 100-byte records to each file"""
    race_appender(bench, storage, bench.scaled(100), 50)


@columns(local=5)
def test_appender_evicting(bench, storage):
    """`Appender(max_open=128)`, with far more files than handles"""
    race_appender(bench, storage, bench.scaled(10_000), 20, max_open=128)


@columns(local=1.8, slow=(15, SLOW_CREATE))
def test_writer(bench, storage):
    """`Writer`, files of 4 KiB"""
    count = bench.scaled(2000 if storage.slow else 4000)
    names = layout(count)

    def writer(root):
        with briskfs.Writer(root) as writer:
            for group in names.values():
                for name in group:
                    writer.write(name, PAGE)

    contenders = {
        "a plain loop": partial(write_files, names_by_directory=names),
        "16 Python threads": partial(write_files_on_threads, names_by_directory=names),
        "briskfs": writer,
    }
    bench.race(contenders, storage.writing(), answer=contents, size=f"{count:,} files")


@columns(local=2, slow=(20, SLOW_CLOSE))
def test_pack(bench, storage, sample):
    """`Pack`, storing source files"""
    files = {name: (sample / name).read_bytes() for name in trees.files_below(sample)}
    directories = sorted({os.path.dirname(name) for name in files})

    def loose(root):
        for directory in directories:
            os.makedirs(f"{root}/{directory}", exist_ok=True)
        for name, data in files.items():
            with open(f"{root}/{name}", "wb") as file:
                file.write(data)
        return lambda: {name: zlib.crc32((behind(root) / name).read_bytes()) for name in files}

    def read_back(root):
        with briskfs.Pack(behind(root) / "files.pack") as pack:
            return {name: zlib.crc32(pack.read(name)) for name in pack.names()}

    def packed(root):
        with briskfs.Pack(f"{root}/files.pack") as pack:
            for name, data in files.items():
                pack.append(name, data)
        return lambda: read_back(root)

    megabytes = sum(map(len, files.values())) / 1e6
    size = f"{len(files):,} files, {megabytes:.0f} MB"
    row = bench.race({"loose files": loose, "briskfs": packed}, storage.writing(), size=size)
    if storage.slow:
        rate = megabytes / row.seconds["briskfs"]
        bench.figure(rate, "MB/s", at_least=100, size=size, name="rate", work="`Pack`, throughput")
