import os
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import pytest

import briskfs
from support.arrow import Stream, exported_paths
from support.helpers import fill, linux_only, posix_only, run

# Each makes `columns`, a dict of lists, from `table`. They run in a process of their own, because
# their threads would stay for the tests that fork.
READERS = {
    "pyarrow": "found = pyarrow.table(table); found.validate(full=True); "
    "columns = found.to_pydict()",
    "polars": "columns = polars.DataFrame(table).to_dict(as_series=False)",
    "duckdb": "found = duckdb.sql('FROM \"table\"'); rows = found.fetchall(); "
    "columns = {name: [row[at] for row in rows] for at, name in enumerate(found.columns)}",
}


def table_of(root, **options):
    return briskfs.scan(root, **options).table()


def run_with(library, code, *arguments):
    if not find_spec(library):
        pytest.skip(f"needs {library}")
    return run(code, *arguments)


def link_many_times(top, directory, count):
    """Makes a large table from a few files, for a scan that follows links."""
    top.mkdir()
    for number in range(count):
        (top / f"{number:0200}").symlink_to(directory)
    return top


@pytest.mark.parametrize("library", READERS)
def test_each_library_takes_a_table(tree, tmp_path, library):
    (tree / "caf\xe9 \U0001f600").touch()
    (tmp_path / "empty").mkdir()
    if sys.platform == "linux":
        (tree / "undecodable \udcff").touch()
    code = f"""
        import {library}

        def as_text(path):
            return os.fsencode(path).decode("utf-8", "backslashreplace")

        for root in sys.argv[1:]:
            for kind, exported in [(str, as_text), (os.fsencode, bytes)]:
                for stat in (True, False):
                    table = briskfs.scan(kind(root), stat=stat).table()
                    expected = {{"path": list(map(exported, table.paths))}}
                    for name, column in table.columns().items() if stat else ():
                        expected[name] = column.tolist()
                    {READERS[library]}
                    assert list(columns.items()) == list(expected.items())
    """
    run_with(library, code, tree, tmp_path / "empty")


@posix_only
@pytest.mark.parametrize("library", READERS)
def test_each_library_takes_several_batches(tmp_path, library):
    top = link_many_times(tmp_path / "top", fill(tmp_path / "files", 700), 100)
    code = f"""
        import {library}
        table = briskfs.scan(sys.argv[1], follow_symlinks=True).table()
        {READERS[library]}
        assert (columns["path"], columns["inode"]) == (table.paths, table.inode.tolist())
        assert len(table) == 70_100
    """
    run_with(library, code, top)


def test_pyarrow_shares_the_columns_and_converts_to_a_schema(tree):
    code = """
        import pyarrow
        table = briskfs.scan(sys.argv[1]).table()
        found, sizes = pyarrow.table(table), table.size.tolist()
        assert found["size"].chunk(0).buffers()[1].address == pyarrow.py_buffer(table.size).address
        wanted = found.schema.set(0, pyarrow.field("path", pyarrow.large_string()))
        assert pyarrow.table(table, schema=wanted).schema == wanted
        del table
        assert found["size"].to_pylist() == sizes
    """
    run_with("pyarrow", code, tree)


def test_exporting_imports_nothing(tree):
    code = """
        table, before = briskfs.statdir(sys.argv[1]), set(sys.modules)
        table.__arrow_c_stream__()
        assert set(sys.modules) == before
    """
    run(code, tree)


@linux_only
def test_names_are_escaped_as_python_decodes_them(tmp_path):
    generator = random.Random(1)
    edges = b"a\x7f\x80\x8f\x90\x9f\xa0\xbf\xc0\xc1\xc2\xdf\xe0\xed\xef\xf0\xf4\xf5\xf8\xff"
    root = os.fsencode(tmp_path) + b"/root \xe2\x82"
    os.makedirs(root + b"/\xac")
    for _ in range(3000):
        tail = generator.choices(edges + edges[2:8] * 5, k=generator.randrange(6))
        name = bytes([generator.choice(edges), *tail])
        open(os.path.join(root, b"\xac", name), "wb").close()
    table = table_of(root, sort=True)
    assert exported_paths(table) == table.paths
    assert exported_paths(table_of(os.fsdecode(root), sort=True)) == [
        path.decode("utf-8", "backslashreplace").encode() for path in table.paths
    ]


def test_characters_of_each_length_are_exported_as_utf8(tmp_path):
    for name in ("a", "\xdf", "\u20ac", "\U0001f600"):
        (tmp_path / name).touch()
    for table in (table_of(tmp_path), table_of(os.fsencode(tmp_path))):
        assert exported_paths(table) == [os.fsdecode(path).encode() for path in table.paths]


@pytest.mark.skipif(os.name != "nt", reason="Windows-only feature")
def test_half_a_utf16_pair_is_escaped(tmp_path):
    try:
        (tmp_path / "a\ud800b\udc00").touch()
    except OSError:
        pytest.skip("this filesystem refuses the name")
    text, raw = table_of(tmp_path), table_of(os.fsencode(tmp_path))
    assert exported_paths(text) == [text.paths[0].encode("utf-8", "backslashreplace")]
    assert exported_paths(raw) == raw.paths


@posix_only
def test_long_paths_make_smaller_batches(tmp_path):
    top = link_many_times(tmp_path / "top", fill(tmp_path / "files", 300), 10)
    table = table_of(link_many_times(tmp_path / "above", top, 15), follow_symlinks=True)
    stream, inodes = Stream.of(table), []
    for batch in stream.batches():
        assert batch.length < len(table) < 65536
        inodes += batch.children[5].contents.integers()
        batch.free()
    stream.free()
    assert inodes == table.inode.tolist()
    assert exported_paths(table) == list(map(os.fsencode, table.paths))


def test_each_part_outlives_the_rest_and_is_released_on_any_thread(tree):
    table = table_of(tree)
    expected = list(map(os.fsencode, table.paths)), table.size.tolist()
    stream = Stream.of(table)
    del table
    with ThreadPoolExecutor(4) as threads:
        schema, (batch,) = stream.schema(), threads.submit(list, stream.batches()).result()
        field = schema.children[1].contents.moved()
        paths, sizes = (batch.children[index].contents.moved() for index in (0, 1))
        list(threads.map(lambda part: part.free(), [stream, schema, batch]))
        table_of(tree / "dir0")  # Would reuse any memory that was freed.
        assert (field.name, field.format) == (b"size", b"l")
        assert (paths.strings(), sizes.integers()) == expected
        list(threads.map(lambda part: part.free(), [field, paths, sizes]))
