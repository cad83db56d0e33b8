"""Decides which toolchain, interpreter and build requirements each cell gets, and keeps the lock that pins them."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from gpuwheel.core import process
from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.core.platforms import Platform, Python, builder_of, find_platform, this_platform
from gpuwheel.gpus.catalogue import catalogue
from gpuwheel.gpus.libraries import cuda_libraries, find_library
from gpuwheel.toolkits.lockfile import Lock, LockedEnvironment, LockedRequirements, read_lock, write_lock
from gpuwheel.toolkits.recipes import Recipe, ToolkitOrigin, python_recipe, toolchain_recipe
from gpuwheel.toolkits.store import InstalledEnvironment, identity, obtain, solve_once
from gpuwheel.toolkits.vendors import VENDORS
from gpuwheel.wheels.build.build_requirements import BuildRequirements
from gpuwheel.wheels.config.packages import Package, name_in
from gpuwheel.wheels.config.project import ProjectFacts, inspect_project
from gpuwheel.wheels.config.values import parse_manylinux
from gpuwheel.wheels.plan.cells import BuildCell, Plan


class Environments:
    """Finds and installs the build environments of a plan's cells, as the lock pins them if there is one."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.table_folder = plan.config.file.resolve().parent
        self._facts: dict[Package, ProjectFacts] = {}
        self._lock = read_lock(plan.config.lock_file)

    def facts_of(self, package: Package) -> ProjectFacts:
        """Return what a package's build files say about it. Each package is inspected only once."""
        if package not in self._facts:
            self._facts[package] = inspect_project(package.folder)
        return self._facts[package]

    def recipes_of(self, cell: BuildCell, machine: Platform | None = None) -> list[Recipe]:
        """Return the recipe of a cell's toolchain, and then that of its Python if it needs one.

        A pure or a merged wheel needs neither. `machine` is the platform that builds, if that is not this one.
        """
        if cell.abi == "pure" or cell.parts:
            return []

        toolchain = self._toolchain_of(cell, machine)
        # Builds use conda-forge's Python even if the machine has one: its headers suit the old sysroot.
        python = python_recipe(toolchain.platform, cell.python or self._plan.config.pythons[0])
        if cell.kind == "library" and not cell.settings.build.requires:
            return [toolchain]
        return [toolchain, python]

    def python_of(self, cell: BuildCell) -> Python:
        """Return the Python for which a cell's build requirements are resolved."""
        if cell.abi == "pure":
            return Python.running()
        return cell.python or self._plan.config.pythons[0]

    def install(self, recipe: Recipe) -> InstalledEnvironment:
        """Install a recipe's environment unless it is there already, and return it."""
        return obtain(recipe, self.locked(recipe))

    def identity_of(self, recipe: Recipe) -> str:
        """Return the string that identifies a recipe's exact packages, without installing them."""
        return identity(recipe, self.locked(recipe) or solve_once(recipe))

    def locked(self, recipe: Recipe) -> LockedEnvironment | None:
        """Return what the lock pins for a recipe. A lock that is out of date is an error, never ignored."""
        if self._lock is None or not self._is_lockable(recipe):
            return None
        if found := self._lock.find(recipe) or _with_more_libraries(self._lock, recipe):
            return found
        raise self._out_of_date(f"it has no {recipe.name} for {recipe.platform} with {' '.join(recipe.specs)}")

    def requirements_of(self, cell: BuildCell) -> BuildRequirements:
        return BuildRequirements.of(cell, self._plan.config)

    def locked_requirements(self, cell: BuildCell) -> LockedRequirements | None:
        """Return the lock's pins for a cell's build requirements, or None. A lock of format 1 has none."""
        wanted = self.requirements_of(cell)
        if not (self._lock and self._lock.requirements and wanted.specs):
            return None
        found = wanted.find_in(self._lock.requirements)
        if found is None:
            raise self._out_of_date(f"it does not pin the build requirements {', '.join(wanted.specs)}")

        python = self.python_of(cell)
        if python.minor >= Python.parse(found.python).minor:
            return found
        if self._plan.config.table.python and cell.abi != "pure":
            raise self._out_of_date(f"it does not pin the build requirements for Python {python}")
        return None  # Where the table does not choose the Python, it differs from machine to machine.

    def _out_of_date(self, reason: str) -> InputError:
        where = str(self._plan.config.lock_file)
        return InputError(f"is out of date: {reason}", where=where, remedy="Run `gpuwheel lock`.")

    def lockable(self) -> list[Recipe]:
        """Return the recipes that the lock pins: for building natively, and for cross-compiling where possible."""
        recipes = {}
        for cell in self._plan.builds:
            for machine in (cell.platform, find_platform("linux-x86_64")):
                for recipe in self.recipes_of(cell, machine):
                    if self._is_lockable(recipe):
                        recipes[recipe.platform, recipe.specs] = recipe
        return list(recipes.values())

    def _toolchain_of(self, cell: BuildCell, machine: Platform | None) -> Recipe:
        """Return the recipe of the toolchain that builds a cell on `machine`."""
        settings = cell.settings.toolchain
        toolkit = None
        placeholders = {"version": ""}
        if cell.code:
            toolkit = cell.code.toolkit
            placeholders["version"] = toolkit.version

        path, image = settings.path, settings.image
        if path:
            path = process.fill(path, placeholders)
        if image:
            image = process.fill(image, placeholders)

        return toolchain_recipe(
            cell.platform,
            toolkit,
            machine=machine,
            manylinux=parse_manylinux(cell.settings.manylinux),
            gcc=settings.gcc,
            msvc=settings.msvc,
            static_libstdcxx=settings.libstdcxx == "static",
            libraries=self._libraries_of(cell),
            packages=self._packages_of(cell),
            origin=ToolkitOrigin(settings.providers, path, image),
        )

    def _packages_of(self, cell: BuildCell) -> Sequence[str]:
        """Return the conda-forge packages that are configured, and the tools that the project shows it needs."""
        named = cell.settings.toolchain.packages
        facts = self.facts_of(cell.package)
        needed = []
        if facts.uses_rust:
            needed.append("rust")
        if cell.code:
            scripts = "\n".join([*facts.files.scripts.values(), repr((cell.settings.library, cell.settings.build))])
            needed += VENDORS[cell.code.toolkit.sdk].tools_for(scripts, cell.platform)

        packages = list(named)
        for name in needed:
            if name not in map(name_in, named):
                packages.append(name)
        return tuple(packages)

    def _libraries_of(self, cell: BuildCell) -> Sequence[str]:
        """Return the toolkit's libraries that the configuration names, or else those that the sources use on this
        system.
        """
        settings, facts = cell.settings.toolchain, self.facts_of(cell.package)
        names = settings.libraries
        if names is None:
            names = tuple(name for name in facts.cuda_libraries if find_library(name).exists_for(cell.platform.system))

        # A list that has only CUDA's libraries says nothing about ROCm's, so those still come from the sources.
        has_rocm_library = not catalogue().rocm_libraries.keys().isdisjoint(names)
        if settings.path or settings.image or has_rocm_library:
            return names
        return (*names, *facts.rocm_libraries)

    def _is_lockable(self, recipe: Recipe) -> bool:
        """Return whether the lock pins a recipe. A Python that the configuration does not name differs between
        machines.
        """
        return recipe.kind == "toolchain" or bool(self._plan.config.table.python)


def _with_more_libraries(lock: Lock, recipe: Recipe) -> LockedEnvironment | None:
    """Return a locked toolchain that differs from a recipe only by extra CUDA libraries, which do no harm."""
    allowed = {*recipe.specs, *(library.entry.conda for library in cuda_libraries())}
    for environment in lock.environments:
        if environment.name != recipe.name or environment.platform != recipe.platform.name:
            continue
        if set(recipe.specs) <= set(environment.specs) <= allowed:
            return environment
    return None


@dataclass(frozen=True)
class LockResult:
    """The lock after it has been updated or checked, and whether its file was rewritten."""

    lock: Lock
    changed: bool
    unlocked: tuple[str, ...] = ()
    """The environments for other machines that could not be solved from here, each with the reason."""


def update_lock(plan: Plan, *, upgrade: bool = False) -> LockResult:
    """Update the lock file: solve what is missing, or everything with `upgrade`, and drop what no cell uses.

    A failure leaves the file as it was.
    """
    from gpuwheel.toolkits import providers

    old = read_lock(plan.config.lock_file)
    environments: list[LockedEnvironment] = []
    unlocked, failures = [], []
    for recipe in Environments(plan).lockable():
        kept = old.find(recipe) if old else None
        if kept and not upgrade:
            environments.append(kept)
            continue
        try:
            environments.append(providers.solve(recipe))
        except GpuwheelError as error:
            if recipe.platform == recipe.target == this_platform():
                failures.append(error)
            if kept:
                environments.append(kept)
            unlocked.append(f"{recipe.name} on {recipe.platform}: {error.message}")
    if failures:
        raise _combine_errors(failures)

    old_pins: Sequence[LockedRequirements] = ()
    if old and not upgrade:
        old_pins = old.requirements
    new = Lock(tuple(environments), _pin_requirements(plan, old_pins))
    if new != old:
        write_lock(plan.config.lock_file, new)
    return LockResult(new, new != old, tuple(unlocked))


def _combine_errors(failures: Sequence[GpuwheelError]) -> GpuwheelError:
    """Return one error that names every unavailable toolchain, so that the user can fix them all at once."""
    if len(failures) == 1:
        return failures[0]
    sections = []
    for error in failures:
        sections.append(f"{error.message}\n{textwrap.indent(error.detail, '  ')}")
    detail = "\n".join(sections)
    return GpuwheelError(f"{len(failures)} toolchains cannot be had", detail=detail, remedy=failures[0].remedy)


def _pin_requirements(plan: Plan, old: Sequence[LockedRequirements]) -> tuple[LockedRequirements, ...]:
    """Return the pins of all cells' build requirements. Those in `old` are kept if they cover the oldest Python."""
    oldest = min(plan.config.pythons, key=lambda python: python.minor)
    usable = old
    if plan.config.table.python:
        usable = [locked for locked in old if Python.parse(locked.python).minor <= oldest.minor]

    pinned = []
    for wanted in dict.fromkeys(BuildRequirements.of(cell, plan.config) for cell in plan.builds):
        if wanted.specs:
            pinned.append(wanted.find_in(usable) or wanted.solve(oldest))
    return tuple(pinned)


def check_lock(plan: Plan) -> LockResult:
    """Check that the lock is up to date, and raise InputError if not.

    Every cell must be locked for some machine, and the cells of this platform for this one.
    """
    lock = read_lock(plan.config.lock_file)
    if lock is None:
        raise InputError("does not exist", where=str(plan.config.lock_file), remedy="Run `gpuwheel lock`.")

    environments = Environments(plan)
    for cell in plan.builds:
        recipes = environments.recipes_of(cell, cell.platform)
        if recipes and not lock.find(recipes[0]):  # It has no native toolchain, so it has to be cross-compiled.
            recipes = environments.recipes_of(cell, builder_of(cell.platform))
        for recipe in recipes:
            environments.locked(recipe)
        environments.locked_requirements(cell)
    return LockResult(lock, changed=False)
