"""The parts of briskfs that the extension uses. Import this only once it will pay."""

import hgdemandimport

# Mercurial's lazy modules are not safe to load from two threads at once.
with hgdemandimport.deactivated():
    from briskfs import Closer, Writer, stat_many
    from briskfs._core import list_many

__all__ = ["Closer", "Writer", "list_many", "stat_many"]
