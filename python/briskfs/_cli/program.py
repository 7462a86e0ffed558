"""Runs a script, directory, zip file, module or command in this process, as `python` would.

This module is on the start-up path of `briskfs run`, so it imports only what is loaded already.
"""

import builtins
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib import machinery
    from types import CodeType, ModuleType, TracebackType
    from typing import Any, NoReturn
else:
    import _frozen_importlib_external as machinery

# The interpreter goes on using the launcher's globals, and holds no reference to them.
_LAUNCHER = sys.modules.get("__main__")


def split(arguments: list[str], with_value: tuple[str, ...] = ()) -> tuple[list[str], list[str]]:
    """Separates our options from the program and its own arguments.

    The program is `[script, ...]`, `["-m", module, ...]`, `["-c", code, ...]`, or empty.
    """
    index = 0
    while index < len(arguments):
        word = arguments[index]
        options, rest = arguments[:index], arguments[index + 1 :]
        if word == "--":
            return options, rest if rest not in (["-m"], ["-c"]) else []
        if word in ("-m", "-c"):
            return options, [word, *rest] if rest else []
        if word.startswith(("-m", "-c")):
            return options, [word[:2], word[2:], *rest]
        if not word.startswith("-"):
            return options, [word, *rest]
        index += 2 if word in with_value else 1
    return arguments, []


def locate(program: list[str]) -> tuple[list[str], str]:
    """Turns the name of a tool into its path. Also gives its Python, if that is not this one."""
    name = program[0]
    if name in ("-m", "-c", "", ".") or os.path.dirname(name) or _is_program(name):
        return program, ""
    from briskfs._cli import tools

    if (path := tools.find(name)) is None:
        if not os.path.exists(name) and "." not in name:
            refuse(f"can't open file {_absolute(name)!r}, and PATH has no tool {name!r}")
        return program, ""
    try:
        with open(path, "rb") as file:
            python = tools.interpreter_of(path, file.read(tools.HEAD_SIZE))
    except OSError as error:
        refuse(f"can't open file {path!r}: {error.strerror}")
    if sys.platform != "win32" and tools.is_python(python):
        return [path, *program[1:]], "" if tools.is_this_python(python) else " ".join(python)
    # A console script for Windows is a launcher with a zip file at its end.
    if not (tools.is_python(python) or path.endswith(".py") or _has_main(path)):
        _refuse_foreign(path)
    return [path, *program[1:]], ""


def refuse(problem: str) -> "NoReturn":
    print(f"briskfs: {problem}", file=sys.stderr)
    raise SystemExit(2) from None


def _refuse_foreign(path: str) -> "NoReturn":
    refuse(
        f"{path!r} is not a Python program. "
        "To speed up any Python that it starts, run it with BRISKFS=1 in the environment"
    )


def _is_program(name: str) -> bool:
    """A folder that happens to have a tool's name does not hide the tool."""
    return _has_main(name) if os.path.isdir(name) else os.path.exists(name)


def _has_main(path: str) -> bool:
    return machinery.PathFinder.find_spec("__main__", [_absolute(path)]) is not None


def execute(program: list[str], on_start: "Callable[[], None]" = lambda: None) -> None:
    """Runs `program` as `__main__`, and calls `on_start` once our own use of files is over.

    Whatever it raises must reach the interpreter, which alone knows how to end the process for
    each exception: by SIGINT after a KeyboardInterrupt, for one.
    """
    main = type(sys)("__main__")
    vars(main)["__builtins__"] = builtins
    if sys.version_info < (3, 14):
        main.__annotations__ = {}
    sys.modules["__main__"] = main
    if _path_starts_with_program():
        del sys.path[0]
    try:
        if program[0] == "-m":
            sys.argv[:] = ["-m", *program[2:]]
            if _path_starts_with_program():
                sys.path[:0] = _working_directory()
            on_start()
            if not _run_archiver(program[1], main):
                _run_module(program[1], set_argv=True)
            return
        if program[0] == "-c":
            sys.argv[:] = ["-c", *program[2:]]
            code = _load_command(program[1], vars(main))
            on_start()
            exec(code, vars(main))
            return
        sys.argv[:] = program
        path = _absolute(program[0])
        if _is_importable(path):
            sys.path.insert(0, path)
            on_start()
            _run_module("__main__", set_argv=False)
        else:
            code = _load_file(path, vars(main))
            on_start()
            exec(code, vars(main))
    except SystemExit:
        raise
    except BaseException as error:
        _report_from(error.__traceback__)
        raise


def _path_starts_with_program() -> bool:
    return not (sys.flags.isolated or getattr(sys.flags, "safe_path", False))


def _working_directory() -> list[str]:
    try:
        return [os.getcwd()]
    except FileNotFoundError:
        return []


def _absolute(path: str) -> str:
    if sys.platform == "win32":
        return os.path.abspath(path)
    if os.path.isabs(path):
        return path
    if path in ("", ".") and sys.version_info >= (3, 11):
        return os.getcwd()
    return os.getcwd() + os.sep + path  # Python leaves "." and ".." in place.


def _is_importable(path: str) -> bool:
    for hook in sys.path_hooks:
        try:
            hook(path)
        except ImportError:
            continue
        return True
    return False


def _run_module(name: str, *, set_argv: bool) -> None:
    import runpy

    # The function that the interpreter calls. The public ones restore `__main__` on return, while
    # threads and exit handlers still need it.
    runpy._run_module_as_main(name, set_argv)  # type: ignore[attr-defined]


def _run_archiver(name: str, main: "ModuleType") -> bool:
    """As `__main__`, these would define their classes a second time, out of the patch's reach."""
    if name not in ("tarfile", "zipfile"):
        return False
    spec = machinery.PathFinder.find_spec(name)
    if spec is None or spec.origin != os.path.join(os.path.dirname(os.__file__), f"{name}.py"):
        return False  # The program's own, or a package, whose `__main__` imports it.
    main.__spec__ = spec
    sys.argv[0] = main.__file__ = spec.origin
    __import__(name).main()
    return True


def _load_command(source: str, namespace: "dict[str, Any]") -> "CodeType":
    if sys.version_info >= (3, 14) and source.lstrip("\n")[:1].isspace():
        import textwrap

        source = textwrap.dedent(source)
    if _path_starts_with_program():
        sys.path.insert(0, "")
    namespace["__loader__"] = sys.__loader__
    return compile(source, "<string>", "exec")


def _load_file(path: str, namespace: "dict[str, Any]") -> "CodeType":
    compiled = path.endswith(".pyc")
    kind = machinery.SourcelessFileLoader if compiled else machinery.SourceFileLoader
    loader = kind("__main__", path)
    try:
        source = loader.get_data(path)
    except OSError as error:
        refuse(f"can't open file {path!r}: {error.strerror}")
    if _path_starts_with_program():
        sys.path.insert(0, os.path.dirname(path if os.name == "nt" else os.path.realpath(path)))
    namespace.update(__file__=path, __loader__=loader)
    if sys.version_info < (3, 15):
        namespace["__cached__"] = None
    try:
        code = loader.get_code("__main__") if compiled else compile(source, path, "exec")
    except (SyntaxError, ValueError):
        from briskfs._cli import tools

        python = tools.interpreter_of(path, head := source[: tools.HEAD_SIZE])
        if not path.endswith((".py", ".pyc")) and (
            not tools.is_python(python) if python else b"\0" in head
        ):
            _refuse_foreign(path)
        raise
    assert code is not None
    return code


def _report_from(traceback: "TracebackType | None") -> None:
    """Makes the coming call of `sys.excepthook` see the program's frames and none of ours."""
    while traceback is not None and traceback.tb_frame.f_globals is globals():
        traceback = traceback.tb_next
    hook = sys.excepthook

    def report(kind: type[BaseException], error: BaseException, _: object) -> None:
        sys.excepthook = hook
        sys.last_traceback = traceback
        hook(kind, error.with_traceback(traceback), traceback)

    sys.excepthook = report
