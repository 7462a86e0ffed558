import contextlib

import pytest

from support.slowfs import mount, require


@pytest.fixture
def slowfs(tmp_path_factory):
    """A factory of slowfs mounts that last for the test: `root = slowfs(close_us=1000)`.

    `support.slowfs.backing(root)` is the directory behind one, and `counts(root)` its requests.
    """
    require()
    with contextlib.ExitStack() as mounts:
        yield lambda **options: mounts.enter_context(
            mount(tmp_path_factory.mktemp("slowfs"), **options)
        )
