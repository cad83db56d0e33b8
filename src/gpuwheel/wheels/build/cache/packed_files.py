"""Finds the Python files that a build only packed into its wheel. An edit to those needs no new build."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from zipfile import ZipFile

import msgspec

from gpuwheel.toolkits.pythons import VirtualEnv
from gpuwheel.wheels.build.trace import copies_hook
from gpuwheel.wheels.build.trace.accesses import HANDLE, MOVE, Accesses, is_below

_HOOK_MODULE = "_gpuwheel_copies"
_RECORD = "copies.jsonl"
_SUFFIXES = (".py", ".pyi")


def watch_copies(venv: VirtualEnv, scratch: Path) -> dict[str, str]:
    """Put the hook into a build's environment, and return the variables that switch it on."""
    shutil.copy(copies_hook.__file__, venv.site_packages / f"{_HOOK_MODULE}.py")
    (venv.site_packages / f"{_HOOK_MODULE}.pth").write_text(f"import {_HOOK_MODULE}\n", encoding="utf-8")
    return {copies_hook.VARIABLE: str(scratch / _RECORD)}


def only_packed(scratch: Path, seen: Accesses, sources: Mapping[str, Path], wheel: Path) -> dict[Path, str]:
    """Return the Python files that went into a wheel unchanged and served nothing else, each with its name in there.

    `sources` gives the project's file for each path in the build's copy.
    """
    routes = _Routes(scratch / _RECORD, seen)
    packed = {}
    with ZipFile(wheel) as archive:
        members = set(archive.namelist())
        for copy, source in sources.items():
            member = routes.member_from(copy) if source.suffix in _SUFFIXES and not source.is_symlink() else None
            if member in members and member.endswith(_SUFFIXES) and archive.read(member) == source.read_bytes():
                packed[source] = member
    return packed


class _Routes:
    """The ways by which files got into the wheel."""

    def __init__(self, record: Path, seen: Accesses) -> None:
        lines = record.read_bytes() if record.exists() else b""
        self._steps: dict[str, list[tuple[str, str]]] = defaultdict(list)
        self._arrivals: Counter[str] = Counter()
        for kind, path, target in msgspec.json.Decoder(tuple[str, str, str]).decode_lines(lines):
            self._steps[path].append((kind, target))
            self._arrivals[target] += 1
        self._uses = seen.uses
        self._moved = tuple(f"{path}/" for path, use in seen.uses.items() if use & MOVE)

    def member_from(self, path: str) -> str | None:
        """Return the member that a file became, if one chain of copies leads there and nothing else touched any."""
        if self._arrivals[path]:
            return None
        while len(self._steps[path]) == 1 and not self._uses.get(path, HANDLE) & HANDLE:
            ((kind, target),) = self._steps[path]
            if self._arrivals[target] != 1 or is_below(path, self._moved):
                return None
            if kind == "pack":
                return target
            path = target
        return None
