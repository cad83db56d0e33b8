"""The cache of whole cells. It keeps a short list of earlier builds for each cell, with the facts of each.

A fact is a named input of a build, such as "the file a.cu", with the value that the input had.
"""

import importlib.metadata
import re
import tarfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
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
_ONE_OR_TWO_DIGESTS = re.compile("[0-9a-f]{64}([0-9a-f]{64})?")
_REQUIREMENT = "the build requirement "


class CachedBuild(msgspec.Struct, frozen=True):
    """The record of one earlier build of a cell: what it depended on, and where its files are stored."""

    facts: dict[str, str]
    requirements: tuple[str, ...]
    """The build requirements, as they were asked for."""
    versions: dict[str, str]
    """The version of each package that the requirements resolved to."""
    output: str
    """The digest of the blob that has the build's files."""
    findings: tuple[Finding, ...] = ()
    seconds: float = 0
    """How long the build would take with an empty cache."""
    objects: str = ""
    """For a shared cache, the digest of the blob that has all of the build's object files."""
    packed: dict[str, str] = {}
    """For each fact about a Python file that was only packed into the wheel, the file's name in there."""
    compiled: tuple[str, ...] = ()
    """The names of the sources that it compiled."""


@dataclass(frozen=True)
class CacheMiss:
    """Why the cache cannot supply a cell."""

    reason: str
    repackable: CachedBuild | None = None
    """An earlier build that is still valid except for some Python files, which it only packed into the wheel."""


@dataclass(frozen=True)
class CellCache:
    """Restores and saves the builds of one cell."""

    store: CacheStore
    sources: SourceFiles
    cell: BuildCell
    upfront: Mapping[str, str]
    """The facts that are known before the build."""
    resolve: Callable[[Sequence[str]], dict[str, str]]
    """Returns the versions that some requirements resolve to now."""

    def restore(self, out: Path) -> CachedBuild | CacheMiss:
        """Fill `out` from an earlier build that is still valid and return that build, or else the reason for a miss.

        The local cache is tried first, and then the shared one.
        """
        misses: list[tuple[int, CacheMiss]] = []
        for shared in (False, True):
            entries = self._entries(shared=shared)
            for entry in entries:
                changed = self._changes_since(entry)
                if not changed and self.unpack(entry, out):
                    if shared:
                        self._add(entry, shared=False)
                    return entry
                misses.append(_ranked_miss(entry, changed))
            if shared and entries and not any(miss.repackable for _, miss in misses):
                self._fetch_objects(entries[0].objects)

        if not misses:
            return CacheMiss("it has not been built before")
        _, closest = min(misses, key=itemgetter(0))  # The build that differs least explains the miss best.
        return closest

    def unpack(self, entry: CachedBuild, out: Path) -> bool:
        """Fill `out` with the files of an earlier build, and return whether they were still there and intact."""
        blob = self.store.get_blob(entry.output)
        if blob is None:
            return False
        try:
            unpack_tar(blob, make_empty(out))
        except (GpuwheelError, OSError):
            return False
        return True

    def save(self, entry: CachedBuild, out: Path, objects: Sequence[str]) -> None:
        """Store a build with its files in `out`. A shared cache also gets the wrapper's entries named in `objects`."""
        files = {}
        for file in sorted(out.rglob("*")):
            if file.is_file():
                files[file.relative_to(out).as_posix()] = file
        entry = msgspec.structs.replace(entry, facts={**self.upfront, **entry.facts}, output=self._pack(files))
        self._add(entry, shared=False)
        if not self.store.is_shared:
            return

        if not entry.objects:
            entry = msgspec.structs.replace(entry, objects=self._pack(self._object_files(objects)))
        self._add(entry, shared=True)

    def _object_files(self, names: Sequence[str]) -> dict[str, Path]:
        """Return the local file of each of the wrapper's entries that still exists."""
        files = {}
        for name in names:
            for folder in self.store.readable:
                if (folder / name).exists():
                    files[name] = folder / name
        return files

    def _entries(self, *, shared: bool) -> list[CachedBuild]:
        """Return the cell's earlier builds from every readable scope of the local or the shared cache."""
        entries = []
        for content in self.store.read_entries(self._name, shared=shared):
            entries += _decode_entries(content)
        return entries

    @property
    def _name(self) -> str:
        return f"cells/{short_digest(project_key(self.cell.package), self.cell.id)}"

    def _changes_since(self, entry: CachedBuild) -> list[str]:
        """Return the names of the facts that have changed since an earlier build."""
        observed = {fact for fact in entry.facts if fact.startswith(OBSERVED)}
        upfront = (entry.facts.keys() - observed) | self.upfront.keys()

        changed = []
        for fact in sorted(upfront):
            if self.upfront.get(fact) != entry.facts.get(fact):
                changed.append(fact)
        for fact in sorted(observed):
            if self.sources.value_of(fact) != entry.facts[fact]:
                changed.append(fact)

        # Resolving asks an index, so it is done only if the entry may still be usable.
        if not entry.requirements or set(changed) - entry.packed.keys():
            return changed
        versions = self.resolve(entry.requirements)
        for name in sorted(versions | entry.versions):
            if versions.get(name) != entry.versions.get(name):
                changed.append(_REQUIREMENT + name)
        return changed

    def _add(self, entry: CachedBuild, *, shared: bool) -> None:
        """Put a build at the front of the cell's list, in place of any with the same inputs."""
        entries = [entry]
        for other in _decode_entries(self.store.read_own_entry(self._name, shared=shared) or b"[]"):
            if other.facts != entry.facts or other.versions != entry.versions:
                entries.append(other)
        self.store.write_entry(self._name, msgspec.json.encode(entries[:_BUILDS_KEPT]), shared=shared)

    def _pack(self, files: Mapping[str, Path]) -> str:
        """Store some files as one tar blob, and return its digest."""
        with scratch_folder() as scratch:
            with tarfile.open(scratch / "blob", "w") as archive:
                for name, file in files.items():
                    archive.add(file, name)
            return self.store.put_blob(scratch / "blob")

    def _fetch_objects(self, digest: str) -> None:
        """Copy the object files of another machine's build into the local cache. Most of them suit this build too."""
        if not digest:
            return
        blob = self.store.get_blob(digest)
        if blob is None:
            return

        with tarfile.open(blob) as archive:
            for member in archive:
                if not re.fullmatch(r"objects/\w+/\w+", member.name):
                    continue
                stream = archive.extractfile(member)
                if stream and (content := unseal(member.name, stream.read())) is not None:
                    write_sealed(str(self.store.writable), member.name, content)


def _ranked_miss(entry: CachedBuild, changed: list[str]) -> tuple[int, CacheMiss]:
    """Return how far an unusable build is from being usable, and the miss that says why. A repackable one has 0."""
    if not changed:
        return 1, CacheMiss("its entry is damaged or gone")

    names = [fact.removeprefix(FILE) for fact in changed]
    reason = f"changed: {some_of(names, 3)}"
    if entry.packed.keys() >= set(changed):
        return 0, CacheMiss(reason, entry)
    return len(changed) + 1, CacheMiss(reason)


def upfront_facts(
    cell: BuildCell, toolchains: Sequence[str], inputs: Mapping[str, Path], variables: Mapping[str, str], table: Path
) -> dict[str, str]:
    """Return the facts about a cell's build that are known before it runs.

    `inputs` are the files from other cells, `variables` are those of the caller that the build gets, and `table` is the
    folder that `{table}` stands for.
    """
    facts = {}
    for key, value in _output_settings(cell).items():
        facts[f"the setting {key}"] = short_digest(repr(value))
    if "{table}" in repr((cell.settings.build, cell.settings.library)):
        facts["the table's folder"] = short_digest(str(table))

    variants = [cell.variant, *(sibling.variant for sibling in cell.siblings)]
    promises = [repr((code.toolkit, list(code.reasons), code.gpus)) for code in cell.promised_code]
    facts["the plan"] = short_digest(*variants, *promises)
    facts["the toolchain"] = short_digest(*toolchains)
    facts["gpuwheel"] = short_digest(own_code_digest(), importlib.metadata.version(this_host().repair_tool))

    for name, file in inputs.items():
        facts[f"the output {name}"] = file_digest(file)
    for name, value in variables.items():
        facts[f"the variable {name}"] = short_digest(value)
    return facts


def _output_settings(cell: BuildCell) -> dict[str, object]:
    """Return a cell's settings by their keys in the configuration, without those that cannot change what is built."""
    settings = dict(msgspec.to_builtins(cell.settings))
    settings.pop("audit", None)
    if cell.kind == "library":
        settings.pop("test", None)  # Only a wheel records how it is tested.

    settings["build"] = dict(settings.get("build", {}))
    settings["build"].pop("jobs", None)
    settings["build"].pop("memory-per-job", None)
    return settings


def _decode_entries(content: bytes) -> list[CachedBuild]:
    """Return the builds in a stored list, without any whose blob names are not digests. A damaged list has none."""
    try:
        entries = msgspec.json.decode(content, type=list[CachedBuild])
    except msgspec.DecodeError:
        return []
    return [entry for entry in entries if _ONE_OR_TWO_DIGESTS.fullmatch(entry.output + entry.objects)]
