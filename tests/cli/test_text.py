import ast
import sys
import unicodedata

import pytest

from briskfs._cli import text
from cli.names import ORDINARY_NAMES


@pytest.mark.parametrize(
    ("count", "expected"),
    [(0, "0 B"), (1023, "1023 B"), (1024, "1.0 KiB"), (2**20 - 1, "1.0 MiB"), (2**63, "8.0 EiB")],
)
def test_size(count, expected):
    assert text.size(count) == expected


@pytest.mark.parametrize(
    ("seconds", "expected"), [(2.5e-6, "2.5 us"), (0.00099999, "1.0 ms"), (0.99999, "1.00 s")]
)
def test_duration(seconds, expected):
    assert text.duration(seconds) == expected


def test_a_bar_keeps_its_width_in_any_encoding():
    assert [text.bar(share, 2, "UTF-8") for share in (0, 0.75, 3)] == ["  ", "█▌", "██"]
    assert text.bar(0.5, 4, "cp1252") == "##  "


def test_only_names_that_need_it_are_escaped():
    assert text.printable("caf\xe9 \u732b\\") == "caf\xe9 \u732b\\"
    assert text.printable("gpj.\u202eexe") == "'gpj.\\u202eexe'"


@pytest.mark.parametrize("name", ORDINARY_NAMES, ids=ascii)
def test_an_ordinary_name_stays_as_it_is(name):
    assert text.printable(name) == name
    assert text.printable(f"{name}\n") == f"'{name}\\n'"
    assert text.printable_message(str(OSError(2, "Gone", name))) == f"[Errno 2] Gone: '{name}'"


def test_whatever_unicode_calls_a_control_or_an_override_is_escaped():
    reordering = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
    harmful = [
        character
        for character in map(chr, range(sys.maxunicode + 1))
        if unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp")
        or unicodedata.bidirectional(character) in reordering
    ]
    assert len(harmful) > 2048
    for character in harmful:
        name = f"\\xa0\\{character}'"
        assert text.printable(name).isprintable()
        assert ast.literal_eval(text.printable(name)) == name
        assert text.printable_message(repr(name)) == repr(name)
