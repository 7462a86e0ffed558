import pytest

from briskfs._cli import text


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
