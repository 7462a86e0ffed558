"""Names, sizes and times as text that is safe to show."""

import base64
import os
import re
import sys

# `str.isprintable` is too strict a test: it also refuses the spaces, joiners and direction marks
# that ordinary names have, and any character that is newer than this Python.
_HARMFUL = re.compile(
    r"[\x00-\x1f\x7f-\x9f"  # Controls.
    r"\u2028\u2029"  # Line and paragraph separators.
    r"\u202a-\u202e\u2066-\u2069"  # Embeddings, overrides and isolates, which reorder a line.
    r"\u206a-\u206f\ufff9-\ufffb"  # Switches of digit shapes and mirroring, and hidden annotations.
    r"\ud800-\udfff]"  # Undecodable bytes.
)
_ESCAPE = re.compile(
    r"\\(?:\\|x([89a-f][0-9a-f])|u([0-9a-f]{4})|U(000[0-9a-f]{5}|0010[0-9a-f]{4}))"
)


def printable(name: str) -> str:
    """`name`, or its Python literal if it has controls, bidi overrides or undecodable bytes."""
    if name.isprintable() or not _HARMFUL.search(name):
        return name
    return _with_fewer_escapes(repr(name))


def printable_message(message: str) -> str:
    """The same for the text of an exception, which has its names as Python literals."""
    return printable(_with_fewer_escapes(message))


def _with_fewer_escapes(literal: str) -> str:
    def restored(escape: re.Match[str]) -> str:
        if escape.lastindex is None:  # An escaped backslash.
            return escape[0]
        character = chr(int(escape[escape.lastindex], 16))
        return escape[0] if character.isprintable() or _HARMFUL.match(character) else character

    return _ESCAPE.sub(restored, literal)


def path_fields(path: str) -> dict[str, str]:
    """The JSON fields for `path`. Strict parsers refuse the surrogates of undecodable bytes."""
    try:
        path.encode()
    except UnicodeEncodeError:
        exact = os.fsencode(path)
        lossy = exact.decode(errors="replace")
        return {"path": lossy, "path_base64": base64.b64encode(exact).decode()}
    return {"path": path}


def write_records(records: list[str]) -> None:
    """Writes each record and a NUL: byte for byte, except to a terminal."""
    if sys.stdout.isatty():
        records = ["\t".join(map(printable, record.split("\t"))) for record in records]
    sys.stdout.buffer.write(os.fsencode("\0".join([*records, ""])))


def complaint(error: OSError) -> str:
    """One line for stderr."""
    reason = printable_message(error.strerror or str(error))
    if isinstance(error.filename, str | bytes):
        return f"briskfs: {printable(os.fsdecode(error.filename)) or repr('')}: {reason}"
    return f"briskfs: {reason}"


def size(count: float) -> str:
    if count < 1024:
        return f"{count} B"
    for unit in ("KiB", "MiB", "GiB", "TiB", "PiB", "EiB"):  # noqa: B007
        count /= 1024
        if count < 1023.95:
            break
    return f"{count:.1f} {unit}"


def duration(seconds: float) -> str:
    if seconds >= 0.99995:
        return f"{seconds:.2f} s"
    if seconds >= 0.00099995:
        return f"{seconds * 1e3:.1f} ms"
    return f"{seconds * 1e6:.1f} us"


def counted(count: int, singular: str, plural: str = "") -> str:
    return f"1 {singular}" if count == 1 else f"{count:,} {plural or singular + 's'}"


def bar(share: float, width: int, encoding: str) -> str:
    """`width` columns, of which `share` is filled."""
    eighths = round(min(share, 1) * width * 8)
    if not encoding.lower().startswith("utf"):
        return ("#" * round(eighths / 8)).ljust(width)
    return ("█" * (eighths // 8) + " ▏▎▍▌▋▊▉"[eighths % 8].strip()).ljust(width)
