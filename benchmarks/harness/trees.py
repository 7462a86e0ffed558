"""Builds the trees that the benchmarks read. The same arguments always give the same tree."""

import os
import random
import shutil
from pathlib import Path

OLD_MTIME = 1_600_000_000
SUFFIXES = [".c"] * 8 + [".h"] * 6 + [".rst", ".yaml", ".S", ".o"]
TOP_RULES = [
    ".*",
    "!.gitignore",
    "*.o",
    "*.o.*",
    "*.[ch].orig",
    "*~",
    *(f"*.out{number}" for number in range(50)),
    *(f"/generated{number}/" for number in range(25)),
    *(f"cache{number}.db" for number in range(20)),
]
DEBIAN_RULES = b"\n/*\n!/debian/\n"


def files_below(root):
    """The regular files below `root`, as sorted relative paths."""
    paths = (path for path in Path(root).rglob("*") if path.is_file() and not path.is_symlink())
    return sorted(path.relative_to(root).as_posix() for path in paths)


def _source_text(generator):
    words = [f"{generator.getrandbits(24):x}_name" for _ in range(400)]
    lines = ("\t" + " ".join(generator.choices(words, k=4)) + ";\n" for _ in range(20_000))
    return "".join(lines).encode()


def generate(root, count, *, contents):
    """Makes `count` files, shaped like a C project. Without `contents` they are sparse."""
    generator = random.Random(count)
    text = _source_text(generator)
    directories = [root]
    (root / ".gitignore").write_text("\n".join(TOP_RULES) + "\n")
    while count > 0:
        parent = generator.choice([path for path in directories[-200:] if _depth(path, root) < 6])
        directory = parent / f"part{len(directories)}"
        directory.mkdir()
        directories += [directory, root] if len(directories) % 100 == 0 else [directory]
        if generator.random() < 0.06:
            (directory / ".gitignore").write_text("*.yaml\n!*1.yaml\n/unit_0*\n")
        here = min(count, 1 + int(generator.lognormvariate(2, 1.25)), 1500)
        count -= here
        for number in range(here):
            path = directory / f"unit_{number}_{count % 997}{generator.choice(SUFFIXES)}"
            size = min(int(generator.lognormvariate(9, 1.25)) + 1, len(text) // 2)
            start = generator.randrange(len(text) // 2)
            with path.open("wb") as file:
                file.write(text[start : start + size]) if contents else file.truncate(size)
            os.utime(path, (OLD_MTIME, OLD_MTIME + count))


def _depth(path, root):
    return len(path.parts) - len(root.parts)


def copy_files(source, names, root):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(source / name, root / name)


def skeleton(source, root):
    """Copies `source` with its ignore rules, and with every other file sparse.

    Debian ends the kernel's top-level .gitignore with rules that hide the whole tree. They are
    dropped, which leaves the kernel's own.
    """

    def copy(original, duplicate):
        with open(duplicate, "wb") as file:
            if os.path.basename(original) == ".gitignore":
                file.write(Path(original).read_bytes().replace(DEBIAN_RULES, b"\n"))
            else:
                file.truncate(os.path.getsize(original))

    shutil.copytree(
        source,
        root,
        symlinks=True,
        ignore=shutil.ignore_patterns(".git"),
        copy_function=copy,
        dirs_exist_ok=True,
    )


def flat(root, count):
    """Makes `count` empty files in one directory."""
    for number in range(count):
        os.close(os.open(f"{root}/file-{number:06}.dat", os.O_WRONLY | os.O_CREAT, 0o644))


def nested(root, count):
    """Makes `count` empty files, a thousand to a directory. Each "0" holds a tenth of them."""
    if count <= 1000:
        flat(root, count)
        return
    for number in range(10):
        (root / str(number)).mkdir()
        nested(root / str(number), count // 10)
