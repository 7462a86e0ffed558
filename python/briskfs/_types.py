"""Names for annotations. Only type checkers import this."""

import os
from typing import TypeAlias, TypeVar

AnyPath: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Name = TypeVar("Name", str, bytes)
