"""Names, sizes and times as text that is safe to show."""

import base64
import os
import sys


def printable(name: str) -> str:
    """`name`, or its Python literal if it has control characters or undecodable bytes."""
    return name if name.isprintable() else repr(name)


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
    reason = printable(error.strerror or str(error))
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
