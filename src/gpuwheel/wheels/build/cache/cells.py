"""Whole cells in the cache. Each has a short list of earlier builds, with the facts under which they were made."""

import importlib.metadata
import re
import tarfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from gpuwheel.core.digests import file_digest, short_digest
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import make_empty, unpack_tar
from gpuwheel.core.own_code import own_code_digest
from gpuwheel.core.scratch import scratch_folder
from gpuwheel.core.wording import some_of
from gpuwheel.toolkits.hosts import this_host
from gpuwheel.wheels.audit.findings import Finding
from gpuwheel.wheels.build.cache.inputs import FILE, OBSERVED, SourceFiles
from gpuwheel.wheels.build.cache.project_key import project_key
from gpuwheel.wheels.build.cache.store import CacheStore
from gpuwheel.wheels.build.wrapper.sealed import unseal, write_sealed
from gpuwheel.wheels.plan.cells import BuildCell

_BUILDS_KEPT = 20
_REQUIREMENT = "the build requirement "


class CachedBuild(msgspec.Struct, frozen=True):
    facts: dict[str, str]
    requirements: tuple[str, ...]
    """As they were asked for."""
    versions: dict[str, str]
    """What they came to."""
    output: str
    findings: tuple[Finding, ...] = ()
    seconds: float = 0
    """What it would take to build with an empty cache."""
    objects: str = ""
    """For a shared cache, all of the build's object files in one."""
    packed: dict[str, str] = {}
    """For each fact about a Python file that was only packed into the wheel, the file's name in there."""
    compiled: tuple[str, ...] = ()
    """The names of the sources that it compiled."""


@dataclass(frozen=True)
class CacheMiss:
    reason: str
    nearly: CachedBuild | None = None
    """An earlier build that holds but for some Python files which it only packed."""


@dataclass(frozen=True)
class CellCache:
    store: CacheStore
    sources: SourceFiles
    cell: BuildCell
    settled: Mapping[str, str]
    """The facts that are known before the build."""
    resolve: Callable[[Sequence[str]], dict[str, str]]
    """Returns the versions that requirements come to today."""

    def restore(self, out: Path) -> CachedBuild | CacheMiss:
        """Fill `out` from an earlier build that still holds, or else say why there is none."""
        misses: list[tuple[int, CacheMiss]] = []
        for shared in (False, True):
            entries = [entry for note in self.store.notes(self._name, shared=shared) for entry in _decoded(note)]
            for entry in entries:
                changed = self._changes_since(entry)
                if not changed and self.unpack(entry, out):
                    if shared:
                        self._add(entry, shared=False)
                    return entry
                names = [fact.removeprefix(FILE) for fact in changed]
                reason = f"changed: {some_of(names, 3)}" if changed else "its entry is damaged or gone"
                if changed and entry.packed.keys() >= set(changed):
                    misses.append((0, CacheMiss(reason, entry)))
                else:
                    misses.append((len(changed) + 1, CacheMiss(reason)))
            if shared and entries and not any(miss.nearly for _, miss in misses):
                self._fetch_objects(entries[0].objects)
        # The build that differs least explains it best.
        _, miss = min(misses, key=lambda each: each[0], default=(0, CacheMiss("it has not been built before")))
        return miss

    def unpack(self, entry: CachedBuild, out: Path) -> bool:
        """Fill `out` with the files of an earlier build. Return whether they were still there."""
        return _unpack(self.store.blob(entry.output), out)

    def save(self, entry: CachedBuild, out: Path, objects: Sequence[str]) -> None:
        files = {file.relative_to(out).as_posix(): file for file in sorted(out.rglob("*")) if file.is_file()}
        entry = msgspec.structs.replace(entry, facts={**self.settled, **entry.facts}, output=self._pack(files))
        self._add(entry, shared=False)
        if self.store.is_shared:
            found = {
                name: folder / name for name in objects for folder in self.store.readable if (folder / name).exists()
            }
            self._add(msgspec.structs.replace(entry, objects=entry.objects or self._pack(found)), shared=True)

    @property
    def _name(self) -> str:
        return f"cells/{short_digest(project_key(self.cell.package), self.cell.id)}"

    def _changes_since(self, entry: CachedBuild) -> list[str]:
        """Return the facts that no longer hold. Requirements are resolved only if the entry may still serve."""
        tracked = {fact for fact in entry.facts if fact.startswith(OBSERVED)}
        fixed = sorted(entry.facts.keys() - tracked | self.settled.keys())
        changed = [fact for fact in fixed if self.settled.get(fact) != entry.facts.get(fact)]
        changed += [fact for fact in sorted(tracked) if self.sources.value_of(fact) != entry.facts[fact]]
        if not entry.requirements or set(changed) - entry.packed.keys():
            return changed
        today = self.resolve(entry.requirements)
        return changed + [
            _REQUIREMENT + name
            for name in sorted(today | entry.versions)
            if today.get(name) != entry.versions.get(name)
        ]

    def _add(self, entry: CachedBuild, *, shared: bool) -> None:
        others = _decoded(self.store.own_note(self._name, shared=shared) or b"[]")
        kept = [each for each in others if (each.facts, each.versions) != (entry.facts, entry.versions)]
        self.store.put_note(self._name, msgspec.json.encode([entry, *kept][:_BUILDS_KEPT]), shared=shared)

    def _pack(self, files: Mapping[str, Path]) -> str:
        with scratch_folder() as scratch:
            with tarfile.open(scratch / "blob", "w") as archive:
                for name, file in files.items():
                    archive.add(file, name)
            return self.store.put_blob(scratch / "blob")

    def _fetch_objects(self, digest: str) -> None:
        """Most of what another machine compiled for a like build serves this one too."""
        if digest and (blob := self.store.blob(digest)):
            with tarfile.open(blob) as archive:
                for member in archive:
                    stream = archive.extractfile(member) if re.fullmatch(r"objects/\w+/\w+", member.name) else None
                    if stream and (content := unseal(member.name, stream.read())) is not None:
                        write_sealed(str(self.store.writable), member.name, content)


def settled_facts(
    cell: BuildCell, toolchains: Sequence[str], inputs: Mapping[str, Path], variables: Mapping[str, str], table: Path
) -> dict[str, str]:
    """`inputs` are the files from other cells, and `variables` those of the caller that the build gets.

    `table` is the folder that `{table}` stands for.
    """
    settings = msgspec.to_builtins(cell.settings)
    # Only a wheel records how it is tested.
    relevant = {
        key: value for key, value in settings.items() if key != "audit" and (key != "test" or cell.kind != "library")
    }
    relevant["build"] = {
        key: value for key, value in settings.get("build", {}).items() if key not in ("jobs", "memory-per-job")
    }
    facts = {f"the setting {key}": short_digest(repr(value)) for key, value in relevant.items()}
    if "{table}" in repr((cell.settings.build, cell.settings.library)):
        facts["the table's folder"] = short_digest(str(table))
    facts["the plan"] = short_digest(
        *(each.variant for each in (cell, *cell.siblings)),
        *(repr((each.toolkit, list(each.reasons), each.gpus)) for each in cell.promised_code),
    )
    facts["the toolchain"] = short_digest(*toolchains)
    facts["gpuwheel"] = short_digest(own_code_digest(), importlib.metadata.version(this_host().repair_tool))
    facts |= {f"the output {name}": file_digest(file) for name, file in inputs.items()}
    return facts | {f"the variable {name}": short_digest(value) for name, value in variables.items()}


def _decoded(note: bytes) -> list[CachedBuild]:
    try:
        entries = msgspec.json.decode(note, type=list[CachedBuild])
    except msgspec.DecodeError:
        return []
    return [each for each in entries if re.fullmatch("[0-9a-f]{64}([0-9a-f]{64})?", each.output + each.objects)]


def _unpack(blob: Path | None, out: Path) -> bool:
    if blob is None:
        return False
    try:
        unpack_tar(blob, make_empty(out))
    except (GpuwheelError, OSError):
        return False
    return True
