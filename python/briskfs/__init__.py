"""Removes the per-file costs of stat, reopen and close.

Speed up a program as it is:

    with briskfs.patch():
        main()

Or use the bulk calls: `scan`, `statdir`, `stat_many` and `StatCache` to read, and `Appender`,
`Writer`, `Closer` and `Pack` to write.
"""

from __future__ import annotations

from briskfs._core import CloseError, Entry, Scan, StatCache
from briskfs._reading import scan, stat_many, statdir
from briskfs._shims.dropins import drain, open, scandir
from briskfs._shims.patching import Patch, patch
from briskfs._shims.walking import walk
from briskfs._table import Diff, Table
from briskfs._writing import Appender, Closer, Writer

__all__ = [
    "Appender",
    "CloseError",
    "Closer",
    "Diff",
    "Entry",
    "Pack",
    "Patch",
    "Scan",
    "StatCache",
    "Table",
    "Writer",
    "drain",
    "open",
    "patch",
    "scan",
    "scandir",
    "stat_many",
    "statdir",
    "walk",
]
__version__ = "0.1.0"

# Importing typing would take longer than all of briskfs. Type checkers know this name anyway.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from briskfs._pack import Pack
else:

    def __getattr__(name: str) -> object:
        if name != "Pack":
            raise AttributeError(f"module 'briskfs' has no attribute {name!r}")
        from briskfs._pack import Pack  # Loads sqlite3.

        return Pack

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


del TYPE_CHECKING, annotations
