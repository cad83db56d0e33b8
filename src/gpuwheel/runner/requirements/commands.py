"""Finds the commands in a script that need root, a container engine or GitHub, also in the scripts that it calls."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct

from gpuwheel.core import limits

CommandKind = Literal["root", "pip", "docker", "github"]
"""What a command needs. `pip` means a Python that it may install into."""

_WORD_START = r"(?<![\w./-])"
_ENGINE = r"""(?:docker|podman|\$\{?DOCKER\w*\}?"?)"""
_ENGINE_COMMANDS = "run|build|buildx|compose|pull|push|login|exec|create|load|tag|images?|rmi?|system|ps|manifest"
_GH_COMMANDS = "api|auth|release|pr|issue|run|workflow|repo|cache|label|project|attestation|search"

_SHELL_COMMANDS: dict[CommandKind, str] = {
    "root": r"sudo\b|(?:apt|apt-get|dnf|yum) .*\b(?:install|update)\b|dpkg +-i|npm .*(?:-g|--global)\b"
    r"|(?:cp|mv|ln|install|mkdir|tar|unzip|curl|wget) .*[ =\"']/(?:usr/local|opt)\b|make\b.* install\b",
    "pip": r"pip3? +install\b",
    "docker": rf"{_ENGINE} +(?:{_ENGINE_COMMANDS})\b|docker-compose +\w+|cibuildwheel\b(?![=<>~\[_.-]|.*--print)",
    "github": rf"gh +(?:(?:-R|--repo) +\S+ +)?(?:{_GH_COMMANDS})\b(?: +[a-z]+\b)?|git +(?:-[cC] +\S+ +)*push\b"
    r"|mkdocs +gh-deploy|ghp-import\b.* -\w*p"
    r"|curl\b(?=.*Authorization)(?=.*(?:(?:api|uploads)\.github\.com|(?i:api_url|GH_TOKEN|GITHUB.TOKEN)))",
}
_SHELL_PATTERNS = {kind: re.compile(f"{_WORD_START}(?:{text})") for kind, text in _SHELL_COMMANDS.items()}
# In Python, a command is a string or a list of strings.
_PYTHON_PATTERNS: dict[CommandKind, re.Pattern[str]] = {
    "root": re.compile(r"""(?<=["'])sudo\b"""),
    "docker": re.compile(rf"""(?<=["'])docker["', ]+(?:{_ENGINE_COMMANDS})\b"""),
    "github": re.compile(
        rf"""(?<=["'])(?:gh["', ]+(?:{_GH_COMMANDS})|git["', ]+push)\b"""
        r"""|^ *(?:import|from) github\b|GITHUB_TOKEN|GH_TOKEN"""
    ),
}

_COMMENT = re.compile(r"(?:^|\s)#.*")
_PRINTED_TEXT = re.compile(r"""\b(?:echo|printf)\s+(?:-\w+\s+)?(?:"(?:\\.|\$(?!\()|[^"\\$])*"|'[^']*')""")
_PACKAGE_NAMES = re.compile(r"(?<=\binstall )[^;&|]*")
_MAY_FAIL = re.compile(r"\|\|\s*(?:true|:|echo)(?!\w)")
_SCRIPT_NAME = re.compile(r"[\w./-]*\.(?:sh|bash|py)\b|(?<![\w.])\./[\w./-]+")
_ONLY_HANDLES_FILES = re.compile(r"\s*(?:chmod|cat|cp|mv|rm|ls|sed|grep|git|shellcheck|ruff|flake8|mypy|pytest)\b")
_DEEPEST_CALL = 3
_LONGEST_LINE = 2000


class NotableCommand(Struct, frozen=True):
    """A command that needs something that a sandboxed job does not have."""

    kind: CommandKind
    text: str
    file: str = ""
    """The script that it is in. It is empty for a command in the step itself."""
    may_fail: bool = False
    """Whether the script goes on without it, as after `|| true`."""


class CommandFinder:
    """Finds notable commands in the scripts of one repository, and remembers the results."""

    def __init__(self, root: Path) -> None:
        self._root = root.resolve()
        self._cache: dict[tuple[str, tuple[Path, ...]], list[NotableCommand]] = {}

    def find(self, script: str, folders: tuple[Path, ...]) -> list[NotableCommand]:
        """Return the notable commands of a step's script. The scripts that it names are looked for in `folders`."""
        if (script, folders) not in self._cache:
            self._cache[script, folders] = list(self._scan_shell_script(script, "", folders, set(), depth=0))
        return self._cache[script, folders]

    def _scan_shell_script(
        self, script: str, name: str, folders: Sequence[Path], seen: set[Path], depth: int
    ) -> Iterator[NotableCommand]:
        """Yield the notable commands of a shell script, and of the scripts that it calls which are not in `seen`."""
        for whole_line in script.replace("\\\n", " ").splitlines():
            line = _COMMENT.sub("", whole_line[:_LONGEST_LINE])
            line = _PRINTED_TEXT.sub("echo", line)
            yield from _scan_shell_line(line, name)

            if depth == _DEEPEST_CALL or _ONLY_HANDLES_FILES.match(line):
                continue
            for word in _SCRIPT_NAME.findall(line):
                file = self._locate(word, folders)
                if file and file not in seen:
                    seen.add(file)
                    yield from self._scan_file(file, folders, seen, depth + 1)

    def _scan_file(self, file: Path, folders: Sequence[Path], seen: set[Path], depth: int) -> Iterator[NotableCommand]:
        """Yield the notable commands of a file, if it is a Python or shell script."""
        name = str(file.relative_to(self._root))
        text = file.read_text(encoding="utf-8", errors="replace")
        if file.suffix == ".py":
            yield from _scan_python_script(text, name)
        elif file.suffix in (".sh", ".bash") or re.match(r"#!.*sh\b", text):
            yield from self._scan_shell_script(text, name, [file.parent, *folders], seen, depth)

    def _locate(self, word: str, folders: Sequence[Path]) -> Path | None:
        """Return the repository's file that a word names. Its first parts may be a variable or a checkout's folder."""
        parts = [part for part in word.split("/") if part]
        for skipped in range(min(len(parts), 3)):
            for folder in folders:
                file = folder.joinpath(*parts[skipped:]).resolve()
                if file.is_relative_to(self._root) and file.is_file() and file.stat().st_size <= limits.YAML_BYTES:
                    return file
        return None


def _scan_shell_line(line: str, script_name: str) -> Iterator[NotableCommand]:
    """Yield at most one notable command of each kind for a line of a shell script."""
    for kind, pattern in _SHELL_PATTERNS.items():
        searched = line
        if kind == "docker":
            searched = _PACKAGE_NAMES.sub("", line)  # `pip install cibuildwheel` does not run it.
        if match := pattern.search(searched):
            text = " ".join(match[0].split())
            yield NotableCommand(kind, text, script_name, may_fail=bool(_MAY_FAIL.search(line)))


def _scan_python_script(script: str, name: str) -> Iterator[NotableCommand]:
    """Yield the notable commands that a Python script seems to run, by the strings and imports in it."""
    for line in script.splitlines():
        for kind, pattern in _PYTHON_PATTERNS.items():
            if match := pattern.search(_COMMENT.sub("", line[:_LONGEST_LINE])):
                yield NotableCommand(kind, " ".join(re.findall(r"\w+", match[0])), name)
