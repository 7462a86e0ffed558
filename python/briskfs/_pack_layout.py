"""The order in which a Pack stores its rows. It affects only size and speed.

SQLite starts a new page when the next row does not fit, which leaves a seventh of a source tree's
pack empty. So smaller rows move up into the gaps, though never far: in the order of their names,
each page of the index is written once, and `extract` reads each page of the table once.
"""

from collections.abc import Iterator, Mapping, Sized

PAGE_SIZE = 65536
OPEN_PAGES = 8
ROW_OVERHEAD = 24
SMALLEST_GAP = PAGE_SIZE // 64  # A page with less room than this counts as full.
SMALLEST_HEAD = PAGE_SIZE // 8  # What stays in the table of a row that overflows.


def in_page_order(files: Mapping[bytes, Sized]) -> Iterator[bytes]:
    """Yields each name once."""
    if sum(map(len, files.values())) < len(files) * SMALLEST_GAP:  # They leave no gaps to speak of.
        yield from sorted(files)
        return
    pages: list[list[bytes]] = []
    rooms: list[int] = []
    for name in sorted(files):
        size = len(name) + len(files[name]) + ROW_OVERHEAD
        if size > PAGE_SIZE:
            size = max(size % PAGE_SIZE, SMALLEST_HEAD)
        index = 0
        for room in rooms:
            if size <= room:
                break
            index += 1
        else:
            pages.append([])
            rooms.append(PAGE_SIZE)
        pages[index].append(name)
        rooms[index] -= size
        if rooms[index] >= SMALLEST_GAP:
            if len(pages) <= OPEN_PAGES:
                continue
            index = 0
        del rooms[index]
        yield from pages.pop(index)
    for page in pages:
        yield from page
