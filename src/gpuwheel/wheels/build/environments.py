"""Which toolchain, interpreter and build requirements each cell gets, and the lock that pins them."""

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
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.table_folder = plan.config.file.resolve().parent
        self._facts: dict[Package, ProjectFacts] = {}
        self._lock = read_lock(plan.config.lock_file)

    def facts_of(self, package: Package) -> ProjectFacts:
        if package not in self._facts:
            self._facts[package] = inspect_project(package.folder)
        return self._facts[package]

    def recipes_of(self, cell: BuildCell, machine: Platform | None = None) -> list[Recipe]:
        """Return the toolchain, and then the Python if it needs one. A pure or a merged wheel needs neither."""
        if cell.abi == "pure" or cell.parts:
            return []
        toolchain = self._toolchain_of(cell, machine)
        # Builds use conda-forge's Python even if the machine has one: its headers suit the old sysroot.
        python = python_recipe(toolchain.platform, cell.python or self._plan.config.pythons[0])
        return [toolchain, *([python] if cell.kind != "library" or cell.settings.build.requires else [])]

    def install(self, recipe: Recipe) -> InstalledEnvironment:
        return obtain(recipe, self.locked(recipe))

    def identity_of(self, recipe: Recipe) -> str:
        """This does not install it."""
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
        """Return the pins of a cell's build requirements. A lock of format 1 has none."""
        wanted, config = self.requirements_of(cell), self._plan.config
        if not (self._lock and self._lock.requirements and wanted.specs):
            return None
        found = next(filter(wanted.is_answered_by, self._lock.requirements), None)
        if found is None:
            raise self._out_of_date(f"it does not pin the build requirements {', '.join(wanted.specs)}")
        python = Python.running() if cell.abi == "pure" else cell.python or config.pythons[0]
        if python.minor >= Python.parse(found.python).minor:
            return found
        if config.table.python and cell.abi != "pure":
            raise self._out_of_date(f"it does not pin the build requirements for Python {python}")
        return None  # Where the table does not choose the Python, it differs from machine to machine.

    def _out_of_date(self, reason: str) -> InputError:
        where = str(self._plan.config.lock_file)
        return InputError(f"is out of date: {reason}", where=where, remedy="Run `gpuwheel lock`.")

    def lockable(self) -> list[Recipe]:
        """Return the recipes for building natively, and for cross-compiling where that can be done."""
        machines = (
            (cell, each) for cell in self._plan.builds for each in (cell.platform, find_platform("linux-x86_64"))
        )
        recipes = (recipe for cell, machine in machines for recipe in self.recipes_of(cell, machine))
        return list({(each.platform, each.specs): each for each in recipes if self._is_lockable(each)}.values())

    def _toolchain_of(self, cell: BuildCell, machine: Platform | None) -> Recipe:
        settings, toolkit = cell.settings.toolchain, cell.code.toolkit if cell.code else None
        version = {"version": toolkit.version if toolkit else ""}
        path, image = (text and process.fill(text, version) for text in (settings.path, settings.image))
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
        """Return the conda-forge packages that the table names, and the tools that the project shows it needs."""
        named, facts = cell.settings.toolchain.packages, self.facts_of(cell.package)
        needed = ["rust"] if facts.uses_rust else []
        if cell.code:
            scripts = "\n".join([*facts.files.scripts.values(), repr((cell.settings.library, cell.settings.build))])
            needed += VENDORS[cell.code.toolkit.sdk].tools_for(scripts, cell.platform)
        return (*named, *(name for name in needed if name not in map(name_in, named)))

    def _libraries_of(self, cell: BuildCell) -> Sequence[str]:
        """Return the toolkit's libraries that the table names, or else those that the sources use on this system."""
        settings, facts = cell.settings.toolchain, self.facts_of(cell.package)
        names = settings.libraries
        if names is None:
            names = tuple(name for name in facts.cuda_libraries if find_library(name).exists_for(cell.platform.system))
        # A list of CUDA's libraries alone says nothing of ROCm's.
        is_rocm_settled = settings.path or settings.image or not catalogue().rocm_libraries.keys().isdisjoint(names)
        return names if is_rocm_settled else (*names, *facts.rocm_libraries)

    def _is_lockable(self, recipe: Recipe) -> bool:
        # A Python that the table does not name differs from machine to machine.
        return recipe.kind == "toolchain" or bool(self._plan.config.table.python)


def _with_more_libraries(lock: Lock, recipe: Recipe) -> LockedEnvironment | None:
    """Return a locked toolchain that differs from a recipe only by further CUDA libraries, which do a build no harm."""
    allowed = {*recipe.specs, *(library.entry.conda for library in cuda_libraries())}
    same_platform = (
        each for each in lock.environments if (each.name, each.platform) == (recipe.name, recipe.platform.name)
    )
    return next((each for each in same_platform if set(recipe.specs) <= set(each.specs) <= allowed), None)


@dataclass(frozen=True)
class LockResult:
    lock: Lock
    changed: bool
    unlocked: tuple[str, ...] = ()
    """What other machines need and could not be solved from here, with why."""


def update_lock(plan: Plan, *, upgrade: bool = False) -> LockResult:
    """Solve what the lock lacks, or everything, and drop what no cell uses. A failure leaves it as it was."""
    from gpuwheel.toolkits import providers

    old = read_lock(plan.config.lock_file)
    environments: list[LockedEnvironment] = []
    unlocked, failures = [], []
    for recipe in Environments(plan).lockable():
        kept = old.find(recipe) if old else None
        try:
            environments.append(kept if kept and not upgrade else providers.solve(recipe))
        except GpuwheelError as error:
            if recipe.platform == recipe.target == this_platform():
                failures.append(error)
            environments += [kept] if kept else []
            unlocked.append(f"{recipe.name} on {recipe.platform}: {error.message}")
    if failures:
        raise _all_of(failures)
    new = Lock(tuple(environments), _pin_requirements(plan, () if upgrade or not old else old.requirements))
    if new != old:
        write_lock(plan.config.lock_file, new)
    return LockResult(new, new != old, tuple(unlocked))


def _all_of(failures: Sequence[GpuwheelError]) -> GpuwheelError:
    """Return one error that names every toolchain that cannot be had, so that the table is mended in one go."""
    if len(failures) == 1:
        return failures[0]
    detail = "\n".join(f"{each.message}\n{textwrap.indent(each.detail, '  ')}" for each in failures)
    return GpuwheelError(f"{len(failures)} toolchains cannot be had", detail=detail, remedy=failures[0].remedy)


def _pin_requirements(plan: Plan, old: Sequence[LockedRequirements]) -> tuple[LockedRequirements, ...]:
    oldest = min(plan.config.pythons, key=lambda python: python.minor)
    usable = [each for each in old if not plan.config.table.python or Python.parse(each.python).minor <= oldest.minor]
    pinned = []
    for wanted in dict.fromkeys(BuildRequirements.of(cell, plan.config) for cell in plan.builds):
        if wanted.specs:
            pinned.append(next(filter(wanted.is_answered_by, usable), None) or wanted.solve(oldest))
    return tuple(pinned)


def check_lock(plan: Plan) -> LockResult:
    """Every cell must be locked for some machine, and those of this platform for this one."""
    lock = read_lock(plan.config.lock_file)
    if lock is None:
        raise InputError("does not exist", where=str(plan.config.lock_file), remedy="Run `gpuwheel lock`.")
    environments = Environments(plan)
    for cell in plan.builds:
        is_native = all(map(lock.find, environments.recipes_of(cell, cell.platform)[:1]))
        for recipe in environments.recipes_of(cell, cell.platform if is_native else builder_of(cell.platform)):
            environments.locked(recipe)
        environments.locked_requirements(cell)
    return LockResult(lock, changed=False)
