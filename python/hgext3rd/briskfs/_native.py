"""The parts of briskfs that the extension uses. Import this only once storage has proved slow."""

import hgdemandimport

# Mercurial's lazy modules are not safe to load from two threads at once.
with hgdemandimport.deactivated():
    from briskfs import Closer, stat_many, statdir

__all__ = ["Closer", "stat_many", "statdir"]
