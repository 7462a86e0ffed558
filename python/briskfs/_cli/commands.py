"""Parses the command line and hands it to a command."""

import argparse
import errno
import importlib
import io
import os
import sys
from collections.abc import Callable

import briskfs
from briskfs import _checks, _launch
from briskfs._cli import program, text

_CLOSED_PIPE = 141  # What a shell reports for a process that SIGPIPE ended.
_PROFILE_FILES = ("-o", "--output", "--trace")
# For the commands that take options among their operands: those that they need, and the most.
_OPERANDS: dict[str, tuple[list[str], int | None]] = {
    "scan": ([], None),
    "du": ([], None),
    "cp": (["SOURCE", "TARGET"], None),
    "rm": (["PATH"], None),
    "extract": (["ARCHIVE"], 2),
}


def dispatch(arguments: list[str]) -> int:
    command: list[str] = []
    if arguments[:1] in (["run"], ["profile"]):
        ours, command = program.split(arguments[1:], _PROFILE_FILES)
        arguments = [arguments[0], *ours]
    parser = _parser()
    if arguments and arguments[0] in _OPERANDS:
        options, unknown = _parse_with_operands(parser, arguments)
    else:
        options, unknown = parser.parse_known_args(arguments)
    if unknown:
        options.parser.error(f"unrecognized arguments: {' '.join(map(text.printable, unknown))}")
    if options.name is None:
        parser.print_help(sys.stderr)
        return 2
    if options.name in ("run", "profile") and not command:
        options.parser.error("name a script or a tool, a module after -m, or code after -c")
    module = importlib.import_module(f"briskfs._cli.{options.name}")
    if options.name == "profile":
        return int(module.main(options, command))
    return _as_a_tool(module.main, options)


def _parse_with_operands(
    parser: argparse.ArgumentParser, arguments: list[str]
) -> tuple[argparse.Namespace, list[str]]:
    """As `parse_known_args`, which takes only the operands that stand together.

    `parse_intermixed_args` refuses subcommands, and what it does after `--` varies with Python.
    """
    end = arguments.index("--") if "--" in arguments else len(arguments)
    options, rest = parser.parse_known_args(arguments[:end])
    if unknown := [word for word in rest if word.startswith("-") and word != "-"]:
        return options, unknown
    options.operands = [*options.operands, *rest, *arguments[end + 1 :]]
    needed, most = _OPERANDS[options.name]
    if missing := needed[len(options.operands) :]:
        options.parser.error(f"the following arguments are required: {', '.join(missing)}")
    return options, [] if most is None else options.operands[most:]


def _as_a_tool(main: Callable[[argparse.Namespace], int], options: argparse.Namespace) -> int:
    """Runs a command of our own, which never ends in a traceback."""
    if sys.stderr is None:
        sys.stderr = io.StringIO()
    if sys.stdout is None:
        print("briskfs: the standard output is closed", file=sys.stderr)
        return 1
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = main(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        _discard_output()
        sys.excepthook = lambda *_: None
        raise  # The interpreter then dies by SIGINT, which also stops a calling shell's loop.
    except OSError as error:
        _discard_output()
        closed = errno.EINVAL if sys.platform == "win32" else errno.EPIPE
        if error.errno in (closed, errno.EPIPE) and error.filename is None:
            return _CLOSED_PIPE
        print(text.complaint(error), file=sys.stderr)
        return 1
    except ValueError as error:
        print(f"briskfs: {text.printable(str(error))}", file=sys.stderr)
        return 2
    return status


def _discard_output() -> None:
    """Keeps the flush at exit from failing again, or from waiting for a reader."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _within(lowest: int, highest: int = 2**31 - 1) -> Callable[[str], int]:
    def number(word: str) -> int:
        if not lowest <= int(word) <= highest:
            raise argparse.ArgumentTypeError(f"must be from {lowest} to {highest}")
        return int(word)

    return number


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="briskfs",
        description="Faster file operations for Python programs.",
        epilog="'briskfs COMMAND --help' lists the options of a command.",
    )
    parser.add_argument("--version", action="version", version=f"briskfs {briskfs.__version__}")
    parser.set_defaults(parser=parser)
    commands = parser.add_subparsers(dest="name", metavar="COMMAND")
    program_words = "(SCRIPT | TOOL | -m MODULE | -c CODE) [ARGUMENT ...]"
    for name, summary, operands, add_options in (
        ("run", "run a Python program with faster file operations", program_words, _run),
        ("scan", "list everything below a directory", "[PATH ...]", _scan),
        ("du", "show what takes up the space below a directory", "[PATH ...]", _du),
        ("cp", "copy a directory and all that is in it", "SOURCE ... TARGET", _cp),
        ("rm", "remove files and whole directories", "PATH ...", _rm),
        ("extract", "extract a tar or zip archive, safely", "ARCHIVE [DIR]", _extract),
        ("profile", "show where a program's file time goes", program_words, _profile),
        ("doctor", "measure a filesystem with and without briskfs", "[DIR]", _doctor),
    ):
        command = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            usage=f"%(prog)s [options] {operands}",
            allow_abbrev=False,
        )
        command.set_defaults(parser=command)
        add_options(command)
    return parser


def _run(parser: argparse.ArgumentParser) -> None:
    for flag, meaning in _launch.FLAGS.items():
        parser.add_argument(flag, action="store_true", help=meaning)


def _scan(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="print one JSON object a line")
    add("-0", "--null", action="store_true", help="print only paths, each followed by a NUL")
    add = parser.add_argument
    add("--no-stat", action="store_true", help="print only paths, and stat nothing")
    add("-s", "--sort", action="store_true", help="go depth first, with names in byte order")
    add(
        "-d",
        "--max-depth",
        type=_within(1),
        metavar="N",
        help="go N levels down; 1 is the entries of PATH itself",
    )
    _tree(parser)


def _du(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="print one JSON object a line")
    add("-0", "--null", action="store_true", help="print bytes, a tab, the path and a NUL")
    add = parser.add_argument
    add(
        "-d",
        "--depth",
        "--max-depth",
        type=_within(0),
        default=1,
        metavar="N",
        help="show N levels (default: 1); deeper ones still count",
    )
    add(
        "-n",
        "--top",
        type=_within(1),
        metavar="N",
        help="show the N largest in each directory (default: 20; all with --json or -0)",
    )
    add("--apparent-size", action="store_true", help="add up file lengths instead of disk blocks")
    _tree(parser)


def _cp(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    _operands(
        parser,
        "SOURCE ... TARGET",
        "directories or files, and then the copy or an existing directory to copy into",
    )
    add("-T", "--no-target-directory", action="store_true", help="TARGET is always the copy itself")
    add("-L", "--follow-symlinks", action="store_true", help="copy what links lead to")
    _changing(parser)


def _rm(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    _operands(parser, "PATH", "a directory, a file or a link")
    add("-n", "--dry-run", action="store_true", help="list what would go, and remove nothing")
    add("-f", "--force", action="store_true", help="a missing PATH is no error")
    _changing(parser)


def _extract(parser: argparse.ArgumentParser) -> None:
    _operands(
        parser,
        "ARCHIVE [DIR]",
        "a zip file or a tar file of any kind, and where it goes (default: the current directory)",
    )
    _changing(parser)


def _operands(parser: argparse.ArgumentParser, name: str, meaning: str) -> None:
    parser.add_argument("operands", nargs="*", default=[], metavar=name, help=meaning)


def _changing(parser: argparse.ArgumentParser) -> None:
    _threads(parser)
    parser.add_argument("-q", "--quiet", action="store_true", help="print no summary")
    _no_progress(parser)


def _threads(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-j",
        "--threads",
        type=_within(1, _checks.MAX_THREADS),
        metavar="N",
        help="use N threads (default: follow the storage's latency)",
    )


def _tree(parser: argparse.ArgumentParser) -> None:
    _operands(parser, "PATH", "a directory or a file (default: the current directory)")
    _no_progress(parser)
    _threads(parser)
    add = parser.add_argument_group("filters").add_argument
    add(
        "-e",
        "--exclude",
        action="append",
        default=[],
        metavar="PATTERN",
        help="leave out what matches, in gitignore syntax; may be repeated",
    )
    add("-g", "--gitignore", action="store_true", help="leave out .git and what git ignores")
    add("-L", "--follow-symlinks", action="store_true", help="follow symbolic links")
    add("-x", "--same-filesystem", action="store_true", help="stay on the filesystem of each PATH")


def _profile(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--json", action="store_true", help="write the figures as one line of JSON, on stdout")
    add("-o", "--output", metavar="FILE", help="write the report or the JSON to FILE instead")
    add("--trace", metavar="FILE", help="also write a timeline of the calls, for Perfetto")


def _doctor(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--json", action="store_true", help="print the figures as JSON")
    add("directory", nargs="?", default=".", metavar="DIR", help="default: the current directory")
    _no_progress(parser)


def _no_progress(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-progress", action="store_true", help="never show progress on the terminal"
    )
