"""Finds the commands in a script that need root, a container engine or GitHub, also in the scripts that it calls."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct

from gpuwheel.core import limits

Kind = Literal["root", "pip", "docker", "github"]
"""`pip` needs a Python that it may write to."""

_WORD_START = r"(?<![\w./-])"
_ENGINE = r"""(?:docker|podman|\$\{?DOCKER\w*\}?"?)"""
_ENGINE_COMMANDS = "run|build|buildx|compose|pull|push|login|exec|create|load|tag|images?|rmi?|system|ps|manifest"
_GH_COMMANDS = "api|auth|release|pr|issue|run|workflow|repo|cache|label|project|attestation|search"

_SHELL_COMMANDS: dict[Kind, str] = {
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
_PYTHON_PATTERNS: dict[Kind, re.Pattern[str]] = {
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


class NotableCommand(Struct, frozen=True):
    kind: Kind
    text: str
    file: str = ""
    """The script that it is in, unless it is in the step itself."""
    may_fail: bool = False
    """Whether the script goes on without it, as after `|| true`."""


class CommandFinder:
    """Reads the scripts of one repository, each only once."""

    def __init__(self, root: Path) -> None:
        self._root = root.resolve()
        self._found: dict[tuple[str, tuple[Path, ...]], list[NotableCommand]] = {}

    def find(self, script: str, folders: tuple[Path, ...]) -> list[NotableCommand]:
        """Return the notable commands of a step's script. The scripts that it names are looked for in `folders`."""
        if (script, folders) not in self._found:
            self._found[script, folders] = list(self._in_shell_script(script, "", folders, set(), depth=0))
        return self._found[script, folders]

    def _in_shell_script(
        self, script: str, name: str, folders: Sequence[Path], seen: set[Path], depth: int
    ) -> Iterator[NotableCommand]:
        for whole_line in script.replace("\\\n", " ").splitlines():
            line = _PRINTED_TEXT.sub("echo", _COMMENT.sub("", whole_line[:2000]))
            for kind, pattern in _SHELL_PATTERNS.items():
                # `pip install cibuildwheel` does not run it.
                searched = _PACKAGE_NAMES.sub("", line) if kind == "docker" else line
                if match := pattern.search(searched):
                    yield NotableCommand(kind, " ".join(match[0].split()), name, may_fail=bool(_MAY_FAIL.search(line)))
            if depth == _DEEPEST_CALL or _ONLY_HANDLES_FILES.match(line):
                continue
            for word in _SCRIPT_NAME.findall(line):
                file = self._locate(word, folders)
                if file and file not in seen:
                    seen.add(file)
                    yield from self._in_file(file, folders, seen, depth + 1)

    def _in_file(self, file: Path, folders: Sequence[Path], seen: set[Path], depth: int) -> Iterator[NotableCommand]:
        name = str(file.relative_to(self._root))
        text = file.read_text(encoding="utf-8", errors="replace")
        if file.suffix == ".py":
            yield from _in_python_script(text, name)
        elif file.suffix in (".sh", ".bash") or re.match(r"#!.*sh\b", text):
            yield from self._in_shell_script(text, name, [file.parent, *folders], seen, depth)

    def _locate(self, word: str, folders: Sequence[Path]) -> Path | None:
        """Return the repository's file that a word names. Its first parts may be a variable or a checkout's folder."""
        parts = [part for part in word.split("/") if part]
        for skipped in range(min(len(parts), 3)):
            for folder in folders:
                file = folder.joinpath(*parts[skipped:]).resolve()
                if file.is_relative_to(self._root) and file.is_file() and file.stat().st_size <= limits.YAML_BYTES:
                    return file
        return None


def _in_python_script(script: str, name: str) -> Iterator[NotableCommand]:
    for line in script.splitlines():
        for kind, pattern in _PYTHON_PATTERNS.items():
            if match := pattern.search(_COMMENT.sub("", line[:2000])):
                yield NotableCommand(kind, " ".join(re.findall(r"\w+", match[0])), name)
