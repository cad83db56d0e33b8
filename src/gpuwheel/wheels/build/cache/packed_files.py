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
    """Install `copies_hook` in a build's environment, and return the variables that switch it on."""
    shutil.copy(copies_hook.__file__, venv.site_packages / f"{_HOOK_MODULE}.py")
    (venv.site_packages / f"{_HOOK_MODULE}.pth").write_text(f"import {_HOOK_MODULE}\n", encoding="utf-8")
    return {copies_hook.VARIABLE: str(scratch / _RECORD)}


def only_packed(scratch: Path, seen: Accesses, sources: Mapping[str, Path], wheel: Path) -> dict[Path, str]:
    """Return the Python files that went into a wheel unchanged and were not used otherwise, with their names in it.

    `sources` gives the project's file for each path in the build's copy.
    """
    chains = _CopyChains(scratch / _RECORD, seen)
    packed = {}
    with ZipFile(wheel) as archive:
        members = set(archive.namelist())
        for copy, source in sources.items():
            if source.suffix not in _SUFFIXES or source.is_symlink():
                continue
            member = chains.member_from(copy)
            if member in members and member.endswith(_SUFFIXES) and archive.read(member) == source.read_bytes():
                packed[source] = member
    return packed


class _CopyChains:
    """The chains of copies by which files got into the wheel, as `copies_hook` recorded them."""

    def __init__(self, record: Path, seen: Accesses) -> None:
        lines = b""
        if record.exists():
            lines = record.read_bytes()

        self._steps: dict[str, list[tuple[str, str]]] = defaultdict(list)
        """What was done with each file: `copy` or `pack`, and the destination."""
        self._arrivals: Counter[str] = Counter()
        """How often each path was a destination."""
        for kind, path, target in msgspec.json.Decoder(tuple[str, str, str]).decode_lines(lines):
            self._steps[path].append((kind, target))
            self._arrivals[target] += 1
        self._uses = seen.uses
        self._moved = tuple(f"{path}/" for path, use in seen.uses.items() if use & MOVE)

    def member_from(self, path: str) -> str | None:
        """Return the wheel member that a file became, if exactly one chain of copies leads there.

        Returns None if anything else read, wrote or moved a file of that chain.
        """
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
