"""Gets one cell's files into a folder: from the cache, or by building them."""

import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from msgspec import structs

from gpuwheel.core import process, progress
from gpuwheel.core.digests import short_digest
from gpuwheel.core.files import make_empty
from gpuwheel.core.locations import cache_folder
from gpuwheel.core.platforms import Python
from gpuwheel.core.resources import GIB, require_space
from gpuwheel.toolkits.hosts import host_of
from gpuwheel.toolkits.pythons import resolve_versions
from gpuwheel.wheels.audit.findings import Finding
from gpuwheel.wheels.build.backend import run_backend
from gpuwheel.wheels.build.build_requirements import is_url_or_path
from gpuwheel.wheels.build.cache.cells import CachedBuild, CacheMiss, CellCache, settled_facts
from gpuwheel.wheels.build.cache.compilers import toolchain_folders
from gpuwheel.wheels.build.cache.inputs import SourceCopy, SourceFiles, date_files
from gpuwheel.wheels.build.cache.journal import Journal
from gpuwheel.wheels.build.cache.notices import relaying_notices
from gpuwheel.wheels.build.cache.outside import UncacheableError
from gpuwheel.wheels.build.cache.packed_files import only_packed
from gpuwheel.wheels.build.cache.store import CacheStore
from gpuwheel.wheels.build.environments import Environments
from gpuwheel.wheels.build.folders import building_in, folder_of
from gpuwheel.wheels.build.library import BuiltLibraries, build_libraries
from gpuwheel.wheels.build.origins import BuiltBinary, Origins, read_outputs
from gpuwheel.wheels.build.parallelism import usual_jobs, was_short_of_memory
from gpuwheel.wheels.build.remedies import BuildFailure
from gpuwheel.wheels.build.repacking import repack
from gpuwheel.wheels.build.sdist import leave_out_kept_wheel, unpack_sdist
from gpuwheel.wheels.build.shared_requirements import foreseen_suppliers
from gpuwheel.wheels.build.trace.session import HinderedError, Trace, session_in
from gpuwheel.wheels.build.variables import declared_variables
from gpuwheel.wheels.build.wheel import make_extras, make_wheel, named_pythons
from gpuwheel.wheels.build.workspace import BuildAttempt, Workspace, prepare
from gpuwheel.wheels.config.packages import Package, name_in
from gpuwheel.wheels.plan.cells import BuildCell, Plan
from gpuwheel.wheels.siblings import Siblings

_ROOM_TO_BUILD = GIB // 2


@dataclass(frozen=True)
class BuildProduct:
    findings: Sequence[Finding]
    miss: str = ""
    """Why it was built. Empty if it came from the cache."""
    journal: Journal = field(default_factory=Journal)
    used_files: frozenset[Path] | None = None
    """The project's files that went into it. None if that is not known."""


@dataclass
class CellBuilder:
    plan: Plan
    environments: Environments
    store: CacheStore | None
    sdists_folder: Path | None = None
    """If set, each package is first made into an sdist there, and built from that."""
    sdists: dict[Package, Path] = field(default_factory=dict)
    _resolved: dict[tuple[object, ...], dict[str, str]] = field(default_factory=dict)

    def make(
        self, cell: BuildCell, libraries: Sequence[BuiltLibraries], siblings: Siblings, out: Path, log: Path
    ) -> BuildProduct:
        scratch = folder_of(cell)
        settings = cell.settings.build
        store = self.store if settings.cache else None
        site = BuildAttempt(cell, scratch, log, siblings, store, usual_jobs(settings), self.environments)
        cache = self._cache_of(site, libraries)
        why_unused = "it is built from the sdist" if site.store else "the cache is off"
        found = cache.restore(out) if cache else CacheMiss(why_unused)
        if isinstance(found, CachedBuild):
            return BuildProduct(
                found.findings, "", Journal(saved_seconds=found.seconds), self._sources.files_in(found.facts)
            )
        progress.say(f"{cell.id}: not cached; {found.reason}")
        if cache and found.nearly and (entry := repack(cache, found.nearly, out)):
            journal = Journal(saved_seconds=entry.seconds)
            return BuildProduct(entry.findings, found.reason, journal, self._sources.files_in(entry.facts))
        room = cell.built_against.framework.disk_bytes if cell.built_against else _ROOM_TO_BUILD
        require_space(scratch, room, f"building {cell.id}")
        with building_in(scratch, cell):
            made = self._build_within_memory(site, libraries, out, cache)
        return replace(made, miss=found.reason)

    def _build_within_memory(
        self, site: BuildAttempt, libraries: Sequence[BuiltLibraries], out: Path, cache: CellCache | None
    ) -> BuildProduct:
        why_untraced = ""
        while True:
            try:
                return self._build(site, libraries, out, cache, why_untraced)
            except HinderedError as error:
                why_untraced = str(error)
                progress.say(f"{site.cell.id}: starting again without observing the build, since {why_untraced}")
                continue
            except process.CommandError as error:
                if not was_short_of_memory(error):
                    raise self._failure_at(site).explain(error) from None
                if site.jobs == 1:
                    error.message = "a compiler was killed, probably for lack of memory, even when it ran alone"
                    error.remedy = "Use a machine with more memory, or split the file."
                    raise
            site = replace(site, jobs=site.jobs // 2)
            progress.say(
                f"{site.cell.id}: a compiler was killed, probably for lack of memory; trying {site.jobs} at a time"
            )

    def _failure_at(self, site: BuildAttempt) -> BuildFailure:
        libraries = [name for recipe in self.environments.recipes_of(site.cell) for name in recipe.libraries]
        is_from_sdist = site.cell.package in self.sdists
        return BuildFailure(site.cell, site.scratch, self._sources.tree, libraries, is_from_sdist)

    def _build(
        self,
        site: BuildAttempt,
        libraries: Sequence[BuiltLibraries],
        out: Path,
        cache: CellCache | None,
        why_untraced: str,
    ) -> BuildProduct:
        cell, config = site.cell, self.plan.config
        with session_in(site.scratch, why_untraced) as session, relaying_notices(site.scratch, cell.id):
            project = self._copy_sources(site, why_untraced)
            copy = SourceCopy(self._sources, site.scratch / "source")
            workspace = prepare(replace(site, session=session), project)
            started = time.monotonic()
            findings: list[Finding] = []
            if cell.kind == "library":
                with progress.task(f"{cell.id}: compiling"):
                    build_libraries(workspace, out)
                outputs = read_outputs({file.name: file for file in out.iterdir() if file.is_file()})
            else:
                wheel, findings, outputs = make_wheel(workspace, libraries, named_pythons(config), out)
            versions = _without(workspace.venv.versions() if workspace.venv else {}, site.siblings)
            if cell.kind != "library":
                make_extras(workspace, wheel, out / cell.id)
            trace = session.finish()
        findings += _check_origins(workspace, trace, copy, outputs)
        journal, used_files = Journal.read(site.scratch), None
        if cache:
            seconds = time.monotonic() - started + journal.saved_seconds
            try:
                _check_have_versions(workspace.requirements)
                facts = copy.facts(trace, [out, *session.own_folders, *self._known_folders(site)])
                used_files = self._sources.files_in(facts)
                entry = CachedBuild(facts, tuple(workspace.requirements), versions, "", tuple(findings), seconds)
                if cell.kind != "library" and not cell.settings.build.extra_command:
                    packed = only_packed(site.scratch, trace.accesses, copy.originals, wheel)
                    by_fact = {self._sources.fact_of(file): member for file, member in packed.items()}
                    entry = structs.replace(entry, packed=by_fact, compiled=(*journal.compiled, *journal.reused))
                cache.save(entry, out, journal.entries)
            except (UncacheableError, OSError) as error:
                progress.say(f"{cell.id}: not kept in the cache: {error}")
        return BuildProduct(findings, journal=journal, used_files=used_files)

    def _copy_sources(self, site: BuildAttempt, why_untraced: str) -> Path:
        """Return the package's folder in the copy. An sdist takes the same place, so that its objects are the same."""
        package, tree = site.cell.package, self._sources.tree
        folder = site.scratch / "source" / package.folder.relative_to(tree.root)
        if self.sdists_folder and package not in self.sdists:
            tree.copy(make_empty(site.scratch) / "source")
            leave_out_kept_wheel(site.scratch / "source")
            # A library's cell runs no backend, and a merged wheel's has no toolchain.
            of_backend = (each for each in self.plan.builds if each.package == package and each.kind != "library")
            wheel_site = replace(site, cell=next(of_backend))
            with progress.task(f"{site.cell.id}: making the sdist"), session_in(site.scratch, why_untraced) as session:
                sdist = run_backend(prepare(replace(wheel_site, session=session), folder), "sdist")
            self.sdists[package] = Path(shutil.move(sdist, self.sdists_folder))
        make_empty(site.scratch)
        if package in self.sdists:
            folder.parent.mkdir(parents=True, exist_ok=True)
            date_files(unpack_sdist(self.sdists[package], site.scratch / "sdist").rename(folder))
        else:
            tree.copy(site.scratch / "source")
        return folder

    @cached_property
    def _sources(self) -> SourceFiles:
        return SourceFiles(self.plan.config.project, [package.folder for package in self.plan.config.packages])

    def _cache_of(self, site: BuildAttempt, libraries: Sequence[BuiltLibraries]) -> CellCache | None:
        if site.store is None or self.sdists_folder:
            return None
        cell, config = site.cell, self.plan.config
        recipes = self.environments.recipes_of(cell)
        toolchains = [self.environments.identity_of(recipe) for recipe in recipes] or [str(Python.running())]
        if recipes and (compiler := host_of(cell.platform).unlocked_compiler(cell.platform, recipes[0].msvc)):
            toolchains.append(compiler)
        toolchains += config.table.python if cell.kind != "library" else ()  # The wheel records them.
        inputs = {f"{each.cell.id}/{file.name}": file for each in libraries for file in each.all_files}
        variables = declared_variables(cell.settings.build)
        facts = settled_facts(
            cell, toolchains, {**inputs, **site.siblings.files}, variables, self.environments.table_folder
        )
        facts["the package's folder"] = cell.package.folder.relative_to(config.project).as_posix()
        if cell.cuda_peers:
            facts["the release's other platforms"] = short_digest(repr(foreseen_suppliers(cell, self.environments)))
        return CellCache(site.store, self._sources, cell, facts, partial(self._resolve, site))

    def _resolve(self, site: BuildAttempt, requirements: Sequence[str]) -> dict[str, str]:
        cell = site.cell
        python = Python.running() if cell.abi == "pure" else cell.python or self.plan.config.pythons[0]
        wanted = site.siblings.in_place_of(requirements)
        key = (python, *site.index_options, *wanted)
        if key not in self._resolved:
            versions = resolve_versions(wanted, python, site.index_options)
            self._resolved[key] = _without(versions, site.siblings)
        return self._resolved[key]

    def _known_folders(self, site: BuildAttempt) -> list[Path]:
        """Return the folders that hold no input of a build but those which its settled facts cover."""
        assert site.store is not None
        folders = [site.scratch, *site.store.readable, cache_folder("slots")]
        for recipe in self.environments.recipes_of(site.cell):
            folders += toolchain_folders(self.environments.install(recipe).prefix)
        return folders


def _check_origins(workspace: Workspace, trace: Trace, copy: SourceCopy, outputs: list[BuiltBinary]) -> list[Finding]:
    cell = workspace.cell
    if trace.why_untraced:
        progress.say(
            f"{cell.id}: the build was not observed, since {trace.why_untraced}. "
            "So its result is not cached, and where its code comes from is not checked."
        )
        return []
    if workspace.toolchain is None:
        return []
    toolkit = cell.code.toolkit if cell.code else None
    toolchain = toolchain_folders(workspace.toolchain.prefix)
    origins = Origins(trace, toolkit, toolchain, workspace.scratch / "venv", copy.holds)
    return origins.check(outputs, has_libraries=bool(cell.libraries))


def _check_have_versions(requirements: Sequence[str]) -> None:
    for requirement in requirements:
        if is_url_or_path(requirement):
            raise UncacheableError(f"no version tells what {requirement} holds")


def _without(versions: Mapping[str, str], siblings: Siblings) -> dict[str, str]:
    """The repository's own wheels count by their content."""
    own = {name_in(wheel.name.partition("-")[0]) for wheel in siblings.files.values()}
    return {name_in(name): version for name, version in versions.items() if name_in(name) not in own}
