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
from gpuwheel.wheels.build.cache.cells import CachedBuild, CacheMiss, CellCache, upfront_facts
from gpuwheel.wheels.build.cache.compilers import toolchain_folders
from gpuwheel.wheels.build.cache.inputs import SourceCopy, SourceFiles, backdate_files
from gpuwheel.wheels.build.cache.journal import Journal
from gpuwheel.wheels.build.cache.notices import relaying_notices
from gpuwheel.wheels.build.cache.outside import UncacheableError
from gpuwheel.wheels.build.cache.packed_files import only_packed
from gpuwheel.wheels.build.cache.store import CacheStore
from gpuwheel.wheels.build.environments import Environments
from gpuwheel.wheels.build.folders import building_in, folder_of
from gpuwheel.wheels.build.library import BuiltLibraries, build_libraries
from gpuwheel.wheels.build.origins import BuiltBinary, OriginChecker, read_outputs
from gpuwheel.wheels.build.parallelism import usual_jobs, was_short_of_memory
from gpuwheel.wheels.build.remedies import BuildFailure
from gpuwheel.wheels.build.repacking import repack
from gpuwheel.wheels.build.sdist import leave_out_kept_wheel, unpack_sdist
from gpuwheel.wheels.build.shared_requirements import predict_suppliers
from gpuwheel.wheels.build.trace.session import Trace, UntraceableError, session_in
from gpuwheel.wheels.build.variables import declared_variables
from gpuwheel.wheels.build.wheel import make_extras, make_wheel, named_pythons
from gpuwheel.wheels.build.workspace import BuildAttempt, Workspace, prepare
from gpuwheel.wheels.config.packages import Package, name_in
from gpuwheel.wheels.plan.cells import BuildCell, Plan
from gpuwheel.wheels.siblings import Siblings

_DISK_BYTES_TO_BUILD = GIB // 2


@dataclass(frozen=True)
class BuildProduct:
    """What building a cell, or restoring it from the cache, gave besides its files."""

    findings: Sequence[Finding]
    miss: str = ""
    """Why the cache could not supply it. Empty if it came from the cache."""
    journal: Journal = field(default_factory=Journal)
    used_files: frozenset[Path] | None = None
    """The project's files that went into it. None if that is not known."""


@dataclass(frozen=True)
class _BuildOutput:
    """What the commands of one build made."""

    binaries: list[BuiltBinary]
    versions: dict[str, str]
    """The versions of the build requirements that were installed."""
    wheel: Path | None = None
    """None for a library cell."""
    findings: Sequence[Finding] = ()


@dataclass
class CellBuilder:
    """Builds the cells of a plan, or restores them from the cache."""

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
        """Fill `out` with a cell's files: from the cache, by repacking an earlier wheel, or else by building."""
        scratch = folder_of(cell)
        settings = cell.settings.build
        store = self.store if settings.cache else None
        attempt = BuildAttempt(cell, scratch, log, siblings, store, usual_jobs(settings), self.environments)

        cache = self._cache_of(attempt, libraries)
        if cache:
            found = cache.restore(out)
        elif store:
            found = CacheMiss("it is built from the sdist")
        else:
            found = CacheMiss("the cache is off")
        if isinstance(found, CachedBuild):
            return self._product_of(found)

        progress.say(f"{cell.id}: not cached; {found.reason}")
        if cache and found.repackable and (entry := repack(cache, found.repackable, out)):
            return self._product_of(entry, found.reason)

        disk_bytes = _DISK_BYTES_TO_BUILD
        if cell.built_against:
            disk_bytes = cell.built_against.framework.disk_bytes
        require_space(scratch, disk_bytes, f"building {cell.id}")
        with building_in(scratch, cell):
            product = self._build_with_retries(attempt, libraries, out, cache)
        return replace(product, miss=found.reason)

    def _product_of(self, entry: CachedBuild, miss: str = "") -> BuildProduct:
        """Return the product of a cell whose files came from a cache entry."""
        journal = Journal(saved_seconds=entry.seconds)
        return BuildProduct(entry.findings, miss, journal, self._sources.files_in(entry.facts))

    def _build_with_retries(
        self, attempt: BuildAttempt, libraries: Sequence[BuiltLibraries], out: Path, cache: CellCache | None
    ) -> BuildProduct:
        """Build a cell, and start again after the two kinds of failure that a retry can cure.

        A build that does not work under the tracer runs again without it. One that runs out of memory runs again with
        half as many jobs.
        """
        why_untraced = ""
        while True:
            try:
                return self._build(attempt, libraries, out, cache, why_untraced)
            except UntraceableError as error:
                why_untraced = str(error)
                progress.say(f"{attempt.cell.id}: starting again without observing the build, since {why_untraced}")
                continue
            except process.CommandError as error:
                if not was_short_of_memory(error):
                    raise self._failure_of(attempt).explain(error) from None
                if attempt.jobs == 1:
                    error.message = "a compiler was killed, probably for lack of memory, even when it ran alone"
                    error.remedy = "Use a machine with more memory, or split the file."
                    raise
            attempt = replace(attempt, jobs=attempt.jobs // 2)
            progress.say(
                f"{attempt.cell.id}: a compiler was killed, probably for lack of memory; "
                f"trying {attempt.jobs} at a time"
            )

    def _failure_of(self, attempt: BuildAttempt) -> BuildFailure:
        """Return what is needed to explain why an attempt has failed."""
        libraries: list[str] = []
        for recipe in self.environments.recipes_of(attempt.cell):
            libraries += recipe.libraries
        is_from_sdist = attempt.cell.package in self.sdists
        return BuildFailure(attempt.cell, attempt.scratch, self._sources.tree, libraries, is_from_sdist)

    def _build(
        self,
        attempt: BuildAttempt,
        libraries: Sequence[BuiltLibraries],
        out: Path,
        cache: CellCache | None,
        why_untraced: str,
    ) -> BuildProduct:
        """Build a cell once from a fresh copy of the sources, check where its code came from, and cache it."""
        cell = attempt.cell
        with session_in(attempt.scratch, why_untraced) as session, relaying_notices(attempt.scratch, cell.id):
            project = self._copy_sources(attempt, why_untraced)
            copy = SourceCopy(self._sources, attempt.scratch / "source")
            workspace = prepare(replace(attempt, session=session), project)
            started = time.monotonic()
            built = self._run_build(workspace, libraries, out)
            trace = session.finish()

        findings = [*built.findings, *_check_origins(workspace, trace, copy, built.binaries)]
        journal = Journal.read(attempt.scratch)
        if cache is None:
            return BuildProduct(findings, journal=journal)

        seconds = time.monotonic() - started + journal.saved_seconds
        used_files = None
        try:
            _check_have_versions(workspace.requirements)
            facts = copy.facts(trace, [out, *session.own_folders, *self._known_folders(attempt)])
            used_files = self._sources.files_in(facts)
            entry = CachedBuild(facts, tuple(workspace.requirements), built.versions, "", tuple(findings), seconds)
            if built.wheel and not cell.settings.build.extra_command:
                packed = only_packed(attempt.scratch, trace.accesses, copy.originals, built.wheel)
                by_fact = {self._sources.fact_of(file): member for file, member in packed.items()}
                entry = structs.replace(entry, packed=by_fact, compiled=(*journal.compiled, *journal.reused))
            cache.save(entry, out, journal.entries)
        except (UncacheableError, OSError) as error:
            progress.say(f"{cell.id}: not kept in the cache: {error}")
        return BuildProduct(findings, journal=journal, used_files=used_files)

    def _run_build(self, workspace: Workspace, libraries: Sequence[BuiltLibraries], out: Path) -> _BuildOutput:
        """Run the commands that make a cell's libraries, or its wheel and extra files, in `out`."""
        cell = workspace.cell
        if cell.kind == "library":
            with progress.task(f"{cell.id}: compiling"):
                build_libraries(workspace, out)
            binaries = read_outputs({file.name: file for file in out.iterdir() if file.is_file()})
            return _BuildOutput(binaries, _installed_versions(workspace))

        wheel = make_wheel(workspace, libraries, named_pythons(self.plan.config), out)
        versions = _installed_versions(workspace)  # The extra command installs more.
        make_extras(workspace, wheel.path, out / cell.id)
        return _BuildOutput(wheel.binaries, versions, wheel.path, wheel.findings)

    def _copy_sources(self, attempt: BuildAttempt, why_untraced: str) -> Path:
        """Copy the sources into the cell's folder, and return the package's folder in the copy.

        An sdist is unpacked into the same place, so that it gives the same object files.
        """
        package, tree = attempt.cell.package, self._sources.tree
        folder = attempt.scratch / "source" / package.folder.relative_to(tree.root)
        if self.sdists_folder and package not in self.sdists:
            sdist = self._make_sdist(attempt, folder, why_untraced)
            self.sdists[package] = Path(shutil.move(sdist, self.sdists_folder))

        make_empty(attempt.scratch)
        if package in self.sdists:
            folder.parent.mkdir(parents=True, exist_ok=True)
            unpack_sdist(self.sdists[package], attempt.scratch / "sdist").rename(folder)
            backdate_files(folder)
        else:
            tree.copy(attempt.scratch / "source")
        return folder

    def _make_sdist(self, attempt: BuildAttempt, folder: Path, why_untraced: str) -> Path:
        """Make the sdist of a cell's package and return it. `folder` is the package's folder in the copied sources."""
        self._sources.tree.copy(make_empty(attempt.scratch) / "source")
        leave_out_kept_wheel(attempt.scratch / "source")

        # The sdist is made in the environment of the package's first cell that runs the build backend.
        # A library cell never runs it, and a merged wheel's cell, which comes after its parts, has no toolchain.
        cells = [cell for cell in self.plan.builds if cell.package == attempt.cell.package and cell.kind != "library"]
        with (
            progress.task(f"{attempt.cell.id}: making the sdist"),
            session_in(attempt.scratch, why_untraced) as session,
        ):
            workspace = prepare(replace(attempt, cell=cells[0], session=session), folder)
            return run_backend(workspace, "sdist")

    @cached_property
    def _sources(self) -> SourceFiles:
        return SourceFiles(self.plan.config.project, [package.folder for package in self.plan.config.packages])

    def _cache_of(self, attempt: BuildAttempt, libraries: Sequence[BuiltLibraries]) -> CellCache | None:
        """Return the cache of a cell's whole result, or None if the cache is off or it is built from an sdist."""
        if attempt.store is None or self.sdists_folder:
            return None
        cell = attempt.cell
        toolchains = self._toolchain_identities(cell)

        inputs = {}
        for built in libraries:
            for file in built.all_files:
                inputs[f"{built.cell.id}/{file.name}"] = file
        inputs.update(attempt.siblings.files)

        variables = declared_variables(cell.settings.build)
        facts = upfront_facts(cell, toolchains, inputs, variables, self.environments.table_folder)
        facts["the package's folder"] = cell.package.folder.relative_to(self.plan.config.project).as_posix()
        if cell.cuda_peers:
            facts["the release's other platforms"] = short_digest(repr(predict_suppliers(cell, self.environments)))
        return CellCache(attempt.store, self._sources, cell, facts, partial(self._resolve, attempt))

    def _toolchain_identities(self, cell: BuildCell) -> list[str]:
        """Return the strings that identify the compilers and the Pythons with which a cell is built."""
        recipes = self.environments.recipes_of(cell)
        if recipes:
            identities = [self.environments.identity_of(recipe) for recipe in recipes]
            if compiler := host_of(cell.platform).unlocked_compiler(cell.platform, recipes[0].msvc):
                identities.append(compiler)
        else:
            identities = [str(Python.running())]

        if cell.kind != "library":
            identities += self.plan.config.table.python  # The wheel records the table's Pythons.
        return identities

    def _resolve(self, attempt: BuildAttempt, requirements: Sequence[str]) -> dict[str, str]:
        """Return the versions that build requirements resolve to now. Each question is asked once in a run."""
        python = self.environments.python_of(attempt.cell)
        wanted = attempt.siblings.in_place_of(requirements)
        key = (python, *attempt.index_options, *wanted)
        if key not in self._resolved:
            versions = resolve_versions(wanted, python, attempt.index_options)
            self._resolved[key] = _without_siblings(versions, attempt.siblings)
        return self._resolved[key]

    def _known_folders(self, attempt: BuildAttempt) -> list[Path]:
        """Return the folders whose paths need no observed facts, since the upfront facts cover them."""
        assert attempt.store is not None
        folders = [attempt.scratch, *attempt.store.readable, cache_folder("slots")]
        for recipe in self.environments.recipes_of(attempt.cell):
            folders += toolchain_folders(self.environments.install(recipe).prefix)
        return folders


def _check_origins(workspace: Workspace, trace: Trace, copy: SourceCopy, outputs: list[BuiltBinary]) -> list[Finding]:
    """Report code that did not come from the cell's toolkit. If the build was not traced, it says so instead."""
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
    checker = OriginChecker(trace, toolkit, toolchain, workspace.scratch / "venv", copy.contains)
    return checker.check(outputs, has_libraries=bool(cell.libraries))


def _installed_versions(workspace: Workspace) -> dict[str, str]:
    """Return the versions of the packages in a build's environment, without the repository's own."""
    if workspace.venv is None:
        return {}
    return _without_siblings(workspace.venv.versions(), workspace.attempt.siblings)


def _check_have_versions(requirements: Sequence[str]) -> None:
    """Raise UncacheableError for a requirement on a URL or a path, whose contents no version identifies."""
    for requirement in requirements:
        if is_url_or_path(requirement):
            raise UncacheableError(f"no version tells what {requirement} holds")


def _without_siblings(versions: Mapping[str, str], siblings: Siblings) -> dict[str, str]:
    """Return `versions` by normalised name, without the repository's own wheels, which count by content."""
    own = {name_in(wheel.name.partition("-")[0]) for wheel in siblings.files.values()}
    others = {}
    for name, version in versions.items():
        if name_in(name) not in own:
            others[name_in(name)] = version
    return others
