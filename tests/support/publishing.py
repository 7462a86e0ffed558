"""Seeded programs that write files and put them in place, as installers and compilers do.

They need nothing but the standard library, so they are quick to start beside a real mount.
"""

import os
import random
import stat
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

NAMES = ["a", "b", "d/a", "d/b", "e/a", "d/t", "t"]
OLD = 10**9  # Seconds. Times near this were set by the program.


def with_open(path, data, mode="wb"):
    with open(path, mode) as file:
        file.write(data)


def with_descriptor(path, data):
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
    os.write(descriptor, data)
    os.close(descriptor)


def with_fdopen(path, data):
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666), "wb") as file:
        file.write(data)


def with_opener(path, data):
    with open(path, "w", opener=lambda name, flags: os.open(name, flags, 0o640)) as file:
        file.write(data.decode())


def with_mkstemp(path, data):
    descriptor, name = tempfile.mkstemp(dir=os.path.dirname(path))
    os.write(descriptor, data)
    os.close(descriptor)
    return name


def with_named_temporary(path, data):
    with tempfile.NamedTemporaryFile(dir=os.path.dirname(path), delete=False) as file:
        file.write(data)
    return file.name


WRITERS = [with_open, with_descriptor, with_fdopen, with_opener]


def describe(status):
    if not stat.S_ISREG(status.st_mode):
        return stat.S_IFMT(status.st_mode)
    modified = status.st_mtime if status.st_mtime < 1.5 * OLD else "recent"
    return status.st_mode, status.st_size, status.st_gid, modified


def tree(root):
    found = {}
    for parent, directories, files in os.walk(root):
        for path in (Path(parent, name) for name in directories + files):
            is_file = path.is_file() and not path.is_symlink()
            found[str(path.relative_to(root))] = (
                describe(path.lstat()),
                is_file and path.read_bytes(),
            )
    return found


class Program:
    """Random steps on a few names, so that they collide. `run` gives all that it could see."""

    def __init__(self, root, seed, *, has_links=True):
        self.root = str(root)
        self.random = random.Random(seed)
        self.has_links = has_links
        self.latest = NAMES[:1]
        for directory in "de":
            os.makedirs(f"{root}/{directory}")
        if has_links:
            os.symlink("d", f"{root}/to-d")
            for name in NAMES:
                os.symlink(name, f"{root}/to-{name.replace('/', '-')}")

    def name(self):
        return self.random.choice(self.latest if self.random.random() < 0.6 else NAMES)

    def spell(self, name, *, may_follow=False):
        ways = [name, f"{self.root}/{name}", f"./e/../{name}"]
        if self.has_links:
            ways.append(name.replace("d/", "to-d/"))
        if self.has_links and may_follow:
            ways.append(f"to-{name.replace('/', '-')}")
        return self.random.choice([str, str, os.fsencode, Path])(self.random.choice(ways))

    def attempt(self, function, *arguments, **options):
        try:
            return function(*arguments, **options)
        except OSError as error:
            return type(error), str(error).replace(self.root, "ROOT")

    def publish(self):
        name, choice = self.random.choice(NAMES), self.random.choice
        data = b"%d" % self.random.randrange(10**9) * choice([1, 1, 2000])
        seen = [self.attempt(choice(WRITERS), self.spell(name, may_follow=True), data)]
        self.latest = [name]
        for _ in range(self.random.randrange(4)):
            path = choice([name, name, self.spell(name)])
            moment = OLD + self.random.randrange(1000)
            target = choice([*NAMES, *NAMES, "d", "missing/a"])
            call = choice(
                [
                    (os.chmod, path, choice([0o600, 0o640, 0o755])),
                    (os.utime, path, (moment, moment)),
                    (os.chown, path, -1, os.getegid()),
                    (os.replace, path, choice([target, self.spell(target)])),
                    (os.rename, path, target),
                ]
            )
            seen.append((call[0].__name__, self.attempt(*call)))
            if call[0] in (os.replace, os.rename) and target in NAMES:
                self.latest.append(name := target)
        return seen

    def append(self):
        self.latest = [self.name()]
        path = self.spell(self.latest[0], may_follow=True)
        for _ in range(3):
            with open(path, "ab") as file:
                file.write(b"more")
                end = file.tell()
        return end

    def look(self):
        path = self.spell(self.name() + self.random.choice(["", "", "", "/x"]), may_follow=True)
        looks = [
            lambda: describe(os.stat(path)),
            lambda: describe(os.lstat(path)),
            lambda: Path(os.fsdecode(path)).read_bytes(),
            lambda: (os.access(path, os.F_OK), os.access(path, os.X_OK)),
            lambda: (os.path.exists(path), os.path.isfile(path)),
            lambda: os.readlink(path),
            lambda: os.close(os.open(path, os.O_RDONLY)),
        ]
        return self.random.choice(looks)()

    def look_from_directory(self):
        directory = os.open(".", os.O_RDONLY)
        try:
            return describe(os.stat(self.name(), dir_fd=directory))
        finally:
            os.close(directory)

    def list(self):
        directory = self.spell(os.path.dirname(self.name()) or ".")
        if self.random.random() < 0.5:
            return sorted(os.listdir(directory))
        entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
        seen = [self.publish()] if self.random.random() < 0.3 else []
        return seen + [(e.name, self.attempt(lambda e=e: describe(e.stat()))) for e in entries]

    def change(self):
        path, other = self.spell(self.name()), self.spell(self.random.choice(NAMES))
        changes = [
            lambda: os.remove(path),
            lambda: os.truncate(path, 3),
            lambda: (os.mkdir(path), os.rmdir(path)),
            lambda: (os.rename("d", "f"), sorted(os.listdir("f")), os.rename("f", "d")),
            lambda: os.replace(path, other),
            lambda: os.chmod(path, 0o700),
        ]
        if self.has_links:
            changes += [
                lambda: os.link(path, other),
                lambda: (os.symlink("x", path), os.remove(path)),
            ]
        return self.random.choice(changes)()

    def look_on_a_thread(self):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(self.attempt, self.look).result()

    def run(self, count):
        steps = [self.publish] * 6 + [self.look] * 4 + [self.list, self.change] * 2
        steps += [self.append, self.look_from_directory, self.look_on_a_thread]
        before = os.getcwd()
        os.chdir(self.root)
        try:
            chosen = (self.random.choice(steps) for _ in range(count))
            return [(step.__name__, self.attempt(step)) for step in chosen]
        finally:
            os.chdir(before)


# ---- Releases: some files, and then a marker that says that they are all there ----

RELEASE_MODE = 0o755


def release_files(number):
    """The contents of one release, by name."""
    generator = random.Random(number)
    return {
        f"{'xy'[index % 2]}/{number}-{index}": generator.randbytes(generator.randrange(1, 9000))
        for index in range(3)
    }


def release(root, number, draft="{}.new".format):
    """The first file is written in place, and the others under the name `draft` gives."""
    for index, (name, data) in enumerate(release_files(number).items()):
        path = f"{root}/{draft(name) if index else name}"
        with_open(path, data)
        if index:
            os.chmod(path, RELEASE_MODE)
            os.replace(path, f"{root}/{name}")
    with_open(f"{root}/log", b"%04d" % number, "ab")
    with_open(f"{root}/done{number}.new", b"%d" % number)
    os.replace(f"{root}/done{number}.new", f"{root}/done{number}")


def check_releases(root, count, *, has_modes=True):
    """How many markers there are. Each must have all its data, and no file be in place in part."""
    marked = max((n + 1 for n in range(count) if os.path.exists(f"{root}/done{n}")), default=0)
    for number in range(count):
        for index, (name, data) in enumerate(release_files(number).items()):
            path = Path(root, name)
            if number < marked or (index and path.exists()):
                assert path.read_bytes() == data, name
                assert not (index and has_modes) or path.stat().st_mode & 0o777 == RELEASE_MODE
        if number < marked:
            assert Path(root, f"done{number}").read_bytes() == b"%d" % number
            assert Path(root, "log").read_bytes()[4 * number :].startswith(b"%04d" % number)
    return marked
