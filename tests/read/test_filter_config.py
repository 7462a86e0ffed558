import os
import subprocess

import pytest

from support import wine
from support.git import agreed, git, git_version, init, isolate, scanned, write
from support.helpers import is_wine, posix_only

CHOSEN = "[core]\nexcludesFile = ~/chosen\n"
OTHER = "[core]\nexcludesFile = ~/other\n"
FILES = {"chosen", "other", "default"}


@pytest.fixture
def home(monkeypatch, tmp_path):
    """Holds a repository with FILES, and for each of them an excludes file that names it."""
    isolate(monkeypatch, tmp_path)
    write(tmp_path, {"chosen": "chosen", "other": "other", ".config/git/ignore": "default"})
    init(tmp_path / "work", " ".join(FILES))
    return tmp_path


def ignored(home, root="work", since=(0, 0)):
    """Git must agree, unless it is older than the feature."""
    show = agreed if not any(since) or git_version(home) >= since else scanned
    return " ".join(FILES - show(home / root))


def refused(home):
    """The names in the scan's errors, for a configuration that git refuses too."""
    errors = []
    scanned(home / "work", on_error=errors.append)
    assert all("git configuration" in str(error) for error in errors)
    with pytest.raises(subprocess.CalledProcessError):
        git(home / "work", "ls-files", "--others", "--exclude-standard")
    return [error.filename for error in errors]


def include_if(home, condition, rest=""):
    write(home, {".gitconfig": f'[includeIf "{condition}"]\npath = more\n{rest}', "more": CHOSEN})


def test_each_source_overrides_those_before_it(home, monkeypatch):
    assert ignored(home) == "default"
    monkeypatch.setenv("GIT_CONFIG_SYSTEM", str(home / "system"))
    write(home, {"system": OTHER})
    assert ignored(home) == "default"
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "false")
    assert ignored(home) == "other"
    write(home, {".config/git/config": CHOSEN})
    assert ignored(home) == "chosen"
    write(home, {".gitconfig": OTHER})
    assert ignored(home) == "other"
    write(home, {"work/.git/config": CHOSEN, "work/.git/config.worktree": OTHER})
    assert ignored(home) == "chosen"
    git(home / "work", "config", "core.repositoryFormatVersion", "1")
    git(home / "work", "config", "extensions.worktreeConfig", "true")
    assert ignored(home) == "other"
    monkeypatch.setenv("GIT_CONFIG_COUNT", "1")
    monkeypatch.setenv("GIT_CONFIG_KEY_0", "Core.excludesFile")
    monkeypatch.setenv("GIT_CONFIG_VALUE_0", "~/chosen")
    assert ignored(home) == "chosen"
    write(home, {"it's": "other"})
    monkeypatch.setenv("GIT_CONFIG_PARAMETERS", r"'a.b'='c d' 'core.excludesFile'='~/it'\''s'")
    assert ignored(home) == "other"


def test_variables_move_the_users_files(home, monkeypatch):
    write(home, {"xdg/git/ignore": "other", "global": CHOSEN})
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / "xdg"))
    assert ignored(home) == "other"
    write(home, {".gitconfig": CHOSEN})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    assert ignored(home) == "other"
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(home / "global"))
    assert ignored(home) == "chosen"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\ufeff# note\r\n\r\n[CORE]\r\n\tEXCLUDESFILE=~/chosen  \r\n", "chosen"),
        ('[core] bare = false ; note\n excludesfile = "~/cho"sen # note', "chosen"),
        ("[core]\nexcludesFile = ~/cho\\\nsen", "chosen"),
        ("[core]\nexcludesFile = ../chosen", "chosen"),
        ('[core]\nexcludesFile = "~/a; é"', "other"),
        ("[core]\nexcludesFile =", ""),
        ("[core]\nexcludesFile = ~/missing", ""),
        ('[core "x\\"]"]\nexcludesFile = ~/chosen\n[core.y]\nexcludesFile = ~/chosen', "default"),
        ('[alias]\nx = "!f() { \\"a\\"; \\\n[core] excludesFile = ~/chosen; }"', "default"),
        (OTHER + "[include]\npath = more/first\npath = missing", "chosen"),
        ("[include]\npath = ~/more/first\n" + OTHER, "other"),
    ],
    ids=range(11),
)
def test_config_syntax(home, text, expected):
    write(home, {"more/first": "[include]\npath = second", "more/second": CHOSEN, "a; é": "other"})
    write(home, {".gitconfig": text})
    assert ignored(home) == expected


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ("gitdir:~/work/", True),
        ("gitdir:./work/.git", True),
        ("gitdir:w*k/", True),
        ("gitdir:~/work", False),
        ("gitdir:WORK/", False),
        ("gitdir/i:WORK/", True),
        ("onbranch:ma*", True),
        ("onbranch:main/", False),
        ("unknown:x", False),
        ("gitdir", False),
        ("gitdir:~no-such-user/", False),
    ],
)
def test_conditional_includes(home, condition, holds):
    include_if(home, condition)
    assert ignored(home) == ("chosen" if holds else "default")


def test_a_condition_may_name_an_absolute_path(home):
    # Under Wine, git runs on Linux and knows the directory by another path.
    spellings = [home.resolve().as_posix()]
    if is_wine:
        spellings.append(wine.run_on_host(["realpath", "."], home, ()).decode().strip())
    text = "".join(f'[includeIf "gitdir:{path}/"]\npath = more\n' for path in spellings)
    write(home, {".gitconfig": text, "more": CHOSEN})
    assert ignored(home) == "chosen"


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ("worktree:~/work", True),
        ("worktree:~/", True),
        ("worktree:./w*k", True),
        ("worktree:~/work/", False),
        ("worktree:.git", False),
        ("worktree:WORK", False),
        ("worktree/i:WORK", True),
    ],
)
def test_a_condition_on_the_work_tree(home, condition, holds):
    include_if(home, condition)
    assert ignored(home, since=(2, 56)) == ("chosen" if holds else "default")


@pytest.mark.parametrize(
    ("pattern", "holds"),
    [
        ("https://example.invalid/**", True),
        ("https://*/team/*.git", True),
        ("git@example.invalid:*/**", True),
        ("https://example.invalid/*", False),
        ("https://example.invalid/", False),
        ("https://EXAMPLE.invalid/**", False),
        ("pushed", False),
    ],
)
def test_a_condition_on_a_remote_that_comes_later(home, pattern, holds):
    first = '[remote "a"]\nurl = https://example.invalid/team/x.git\npushurl = pushed\n'
    second = '[remote "b"]\nurl = git@example.invalid:me/x\n'
    write(home / "work/.git", {"config": first + "[include]\npath = b", "b": second})
    include_if(home, f"hasconfig:remote.*.url:{pattern}")
    assert ignored(home, since=(2, 36)) == ("chosen" if holds else "default")


def test_a_file_that_depends_on_the_remotes_may_not_add_one(home):
    include_if(home, "hasconfig:remote.*.url:x", '[remote "a"]\nurl = x')
    write(home, {"more": '[remote "b"]\nurl = y'})
    assert refused(home) == [str(home / "more")]


def test_too_many_comparisons_of_urls_are_an_error(home):
    condition = '[includeIf "hasconfig:remote.*.url:x"]\npath = more\n'
    write(home, {".gitconfig": condition * 100 + '[remote "a"]\n' + "url = y\n" * 100})
    assert ignored(home) == "default"
    write(home, {"work/.git/config": '[remote "b"]\nurl = z'})
    with pytest.raises(OSError, match="git configuration"):
        scanned(home / "work")


@posix_only
@pytest.mark.parametrize("spelling", ["~/link/", "./link/r/.git", "link/r/", "~/disk/"])
def test_a_condition_sees_the_links_that_led_to_the_repository(home, monkeypatch, spelling):
    init(home / "disk/r", " ".join([*FILES, *(f"d/{name}" for name in FILES)]))
    (home / "link").symlink_to("disk")
    include_if(home, f"gitdir:{spelling}")
    assert ignored(home, "link/r") == "chosen"
    assert ignored(home, "disk/r") == ("chosen" if "disk" in spelling else "default")
    # Git itself forgets the link when it starts in a subdirectory, against its manual.
    assert scanned(home / "link/r/d") == FILES - {"chosen"}
    assert scanned(home / "link") == {f"r/{name}" for name in agreed(home / "link/r")}
    monkeypatch.chdir(home / "link/r/d")
    monkeypatch.setenv("PWD", str(home / "link/r/d"))
    assert FILES - scanned(".") == FILES - scanned("..") == {"chosen"}
    monkeypatch.setenv("PWD", str(home / "work"))
    assert FILES - scanned("..") == {"chosen" if "disk" in spelling else "default"}


@posix_only
def test_a_home_may_be_a_link(home, monkeypatch):
    (home / "alias").symlink_to(".")
    monkeypatch.setenv("HOME", str(home / "alias"))
    include_if(home, "gitdir:~/work/")
    assert ignored(home) == ignored(home, "alias/work") == "chosen"


# What `git init --ref-format=reftable --initial-branch=topic/x` of git 2.56 wrote.
REFTABLE = bytes.fromhex(
    "5245465401001000000000000000000100000000000000017200003b0023484541440012726566732f68656164732f"
    "746f7069632f7800001c0001524546540100100000000000000000010000000000000001"
    + "00" * 40
    + "b6bff78a"
)


def test_the_branch_is_read_from_a_reftable(home):
    config = "[core]\nrepositoryFormatVersion = 1\n[extensions]\nrefStorage = reftable"
    files = {"HEAD": "ref: refs/heads/.invalid\n", "config": config, "reftable/tables.list": "t\n"}
    write(home / "work/.git", files)
    table = home / "work/.git/reftable/t"
    table.write_bytes(REFTABLE)
    include_if(home, "onbranch:topic/x")
    assert ignored(home, since=(2, 45)) == "chosen"
    for length in range(REFTABLE.index(b"/x") + 2):
        table.write_bytes(REFTABLE[:length])
        assert scanned(home / "work") == FILES - {"default"}


@pytest.mark.parametrize("hashes", ["sha1", "sha256"])
def test_the_branch_follows_the_changes_of_a_reftable(home, hashes):
    if git_version(home) < (2, 45):
        pytest.skip("needs a git that writes reftables")
    root = home / "tables"
    write(root, " ".join(FILES))
    git(root, "init", "--ref-format=reftable", f"--object-format={hashes}", "--initial-branch=a")
    include_if(home, "onbranch:topic/")
    for step, expected in [
        ("commit --allow-empty --message=start", "default"),
        (f"switch --create topic/{'x' * 200}", "chosen"),
        ("update-ref CHERRY_PICK_HEAD HEAD", "chosen"),
        ("update-ref BISECT_HEAD HEAD", "chosen"),
        ("pack-refs", "chosen"),
        ("tag v1", "chosen"),
        ("update-ref --no-deref HEAD HEAD", "default"),
    ]:
        git(root, *step.split())
        assert ignored(home, "tables") == expected, step


@pytest.mark.parametrize(
    ("value", "expected"),
    [("~/chosen", "chosen"), ("../chosen", "chosen"), ("~/missing", "default"), ("~/empty", "")],
)
def test_an_optional_path(home, value, expected):
    write(home, {".gitconfig": f"{OTHER}excludesFile = :(optional){value}", "empty": ""})
    assert ignored(home, since=(2, 52)) == expected


@posix_only
def test_a_path_may_start_at_the_home_of_a_user(home):
    import pwd

    user = pwd.getpwuid(os.geteuid())
    if not os.path.isdir(user.pw_dir):
        pytest.skip("this user has no home")
    start = f"~{user.pw_name}/{os.path.relpath(home, os.path.realpath(user.pw_dir))}"
    write(home, {".gitconfig": f"[include]\npath = {start}/more"})
    write(home, {"more": f"[core]\nexcludesFile = {start}/chosen"})
    assert ignored(home) == "chosen"


@posix_only
def test_a_path_may_start_where_git_is_installed(home):
    prefix = git(home, "config", "--type=path", "--default=%(prefix)/", "a.b").decode().strip()
    rest = os.path.relpath(home, os.path.realpath(prefix))
    write(home, {".gitconfig": f"[core]\nexcludesFile = %(prefix)/{rest}/chosen"})
    assert ignored(home, since=(2, 34)) == "chosen"


def test_the_systems_file_is_that_of_the_git_on_the_path(home, monkeypatch):
    write(home / "env", {"bin/git": "", "bin/git.exe": "", "etc/gitconfig": CHOSEN})
    monkeypatch.delenv("GIT_CONFIG_NOSYSTEM")
    monkeypatch.setenv("PATH", os.pathsep.join([str(home / "work"), str(home / "env/bin")]))
    assert scanned(home / "work") == FILES - {"chosen"}


@posix_only
def test_an_empty_variable_names_no_file(home, monkeypatch):
    write(home, {".gitconfig": CHOSEN})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", "")
    assert ignored(home) == "default"


def test_only_the_repositorys_own_file_turns_on_an_extension(home):
    version, extension = "[core]\nrepositoryFormatVersion = 0\n", "[extensions]\nworktreeConfig\n"
    write(home / "work/.git", {"config.worktree": CHOSEN, "more": extension})
    for config, expected in [
        (extension, "default"),
        (version + "[include]\npath = more", "default"),
        (version + extension, "chosen"),
    ]:
        write(home, {"work/.git/config": config})
        assert ignored(home) == expected


@pytest.mark.parametrize(
    ("setting", "expected"),
    [(true, "chosen") for true in ["", "= On", "= 2", "= -1", "= 0xA", "= 1k"]]
    + [(false, "") for false in ["= 0", "=", "= 0x0", "= 00M"]],
)
def test_ignore_case(home, setting, expected):
    write(home / "work/.git", {"config": f"[core]\nignoreCase {setting}", "info/exclude": "CH*N"})
    write(home, {".config/git/ignore": ""})
    assert ignored(home) == expected
    assert "other" in scanned(home / "work", exclude=["OTHER"])


@pytest.mark.parametrize(
    "text",
    [
        "[core",
        '[core]\nexcludesFile = "open',
        "[core]\nexcludesFile = C:\\Users",
        "[core]\nexcludesFile",
        "[core]\nignoreCase = perhaps",
        "[core]\nignoreCase = 08",
        "[core]\nignoreCase = 3g",
        "[core]\nexcludesFile = ~no-such-user/x",
        "[include]\npath = ~no-such-user/x",
        "[include]\n" + "path = .gitconfig\n" * 9,
    ],
    ids=range(10),
)
def test_a_config_that_git_refuses_is_one_error_that_names_it(home, text):
    write(home, {".gitconfig": text})
    assert refused(home) == [str(home / ".gitconfig")]


@pytest.mark.parametrize(
    ("count", "key", "culprit"),
    [
        ("many", "a.b", "GIT_CONFIG_COUNT"),
        ("2", "a.b", "GIT_CONFIG_KEY_1"),
        ("1", "include.path", "include.path"),
    ],
)
def test_a_variable_that_git_refuses_is_an_error_that_names_it(
    home, monkeypatch, count, key, culprit
):
    for name, value in {"COUNT": count, "KEY_0": key, "VALUE_0": "relative"}.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    assert refused(home) == [culprit]
