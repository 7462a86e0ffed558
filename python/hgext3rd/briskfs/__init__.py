"""speed up slow storage with bulk stat and background close

On storage where each stat or close is slow, such as a network mount or a disk
under a virus scanner, this reads directories in parallel for :hg:`status` and
closes written files on other threads. It measures both, and leaves fast
storage to Mercurial. Each part can be turned off::

  [briskfs]
  status = no
  close = no
"""

# Mercurial looks here before it tries the briskfs package itself. Living outside that package
# means that a command on fast storage never pays for loading it.

from __future__ import annotations

from typing import Any

from mercurial import registrar

testedwith = b"7.2"

configtable: dict[bytes, Any] = {}
_declare = registrar.configitem(configtable)
_declare(b"briskfs", b"status", default=True)
_declare(b"briskfs", b"close", default=True)


def reposetup(ui: Any, repo: Any) -> None:
    """Mercurial calls this for each repository that it opens."""
    if not repo.local():
        return
    from . import _hooks

    _hooks.install(ui)
