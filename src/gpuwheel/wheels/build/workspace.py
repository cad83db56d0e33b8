"""One cell's copy of the source, its toolchain, and the environment in which its commands run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpuwheel.core import process, progress
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.platforms import Python
from gpuwheel.toolkits import layout, toolchain
from gpuwheel.toolkits.hosts import this_host
from gpuwheel.toolkits.pythons import VirtualEnv, find_interpreter, interpreter_in
from gpuwheel.toolkits.recipes import Recipe
from gpuwheel.toolkits.store import InstalledEnvironment
from gpuwheel.wheels.build import variables
from gpuwheel.wheels.build.build_requirements import own_requirements
from gpuwheel.wheels.build.cache.compilers import toolchain_folders, wrap_compilers
from gpuwheel.wheels.build.cache.requirements import local_distributions
from gpuwheel.wheels.build.cache.store import CacheStore
from gpuwheel.wheels.build.environments import Environments
from gpuwheel.wheels.build.parallelism import knobs
from gpuwheel.wheels.build.promised_gpus import show_promised_gpus
from gpuwheel.wheels.build.trace.session import TraceSession
from gpuwheel.wheels.config.project import BuildSystem, ProjectFacts
from gpuwheel.wheels.plan.cells import BuildCell
from gpuwheel.wheels.siblings import Siblings


@dataclass(frozen=True)
class BuildAttempt:
    """Where one attempt at a cell takes place, and with what."""

    cell: BuildCell
    scratch: Path
    log: Path
    siblings: Siblings
    store: CacheStore | None
    jobs: int
    environments: Environments
    session: TraceSession | None = None
    """What observes the commands of the attempt, once it has begun."""

    @property
    def index_options(self) -> list[str]:
        """The options that tell uv where build requirements come from, and which versions the lock allows."""
        options = list(self.environments.requirements_of(self.cell).options)
        locked = self.environments.locked_requirements(self.cell)
        if constraints := [*self.siblings.constraints(), *(locked.constraints() if locked else ())]:
            file = self.log.with_name("constraints.txt")
            file.write_text("\n".join(constraints), encoding="utf-8")
            options.append(f"--constraints={file.as_uri()}")  # uv splits a plain path at spaces.
        return options


@dataclass(frozen=True)
class Workspace:
    site: BuildAttempt
    project: Path
    """The package's folder in the copy."""
    recipe: Recipe | None
    toolchain: InstalledEnvironment | None
    """None for a pure wheel."""
    venv: VirtualEnv | None
    env: dict[str, str]
    placeholders: dict[str, str]
    build_system: BuildSystem
    requirements: list[str] = field(default_factory=list)
    """All that has been installed."""

    @property
    def cell(self) -> BuildCell:
        return self.site.cell

    @property
    def scratch(self) -> Path:
        return self.site.scratch

    @property
    def log(self) -> Path:
        return self.site.log

    @property
    def facts(self) -> ProjectFacts:
        return self.site.environments.facts_of(self.cell.package)

    @property
    def runtime_folder(self) -> Path:
        assert self.recipe is not None
        assert self.toolchain is not None
        return layout.runtime_folder(self.recipe, self.toolchain.prefix)

    def install(self, requirements: Sequence[str]) -> None:
        assert self.venv is not None
        wanted = self.site.siblings.in_place_of(requirements)
        # uv would take its own earlier copy of a local wheel that has been built again. Offline, it refuses --refresh.
        refreshed = [f"--reinstall-package={name}" for name in self._note_local_distributions(wanted)]
        try:
            self.venv.install(wanted, [*self.site.index_options, *refreshed], self.site.siblings.to_install)
        except process.CommandError as error:
            if missing := self.site.siblings.missing_in(error.output):
                raise GpuwheelError(f"its build {missing.message}", remedy=missing.remedy) from None
            raise
        self.requirements.extend(each for each in requirements if each not in self.requirements)

    def _note_local_distributions(self, wanted: Sequence[str | Path]) -> list[str]:
        """Count the requirements that come from a folder as inputs, and return their names."""
        assert self.venv is not None
        try:
            files = local_distributions(wanted, self.venv.python, self.site.index_options) if wanted else {}
        except process.CommandError:
            self.session.gaps.append("uv cannot tell where its build requirements come from")
            return []  # Installing them will most likely fail too, and say why.
        others = files.keys() - self.site.siblings.to_install
        for file in others:
            self.session.note_read(file)
        return sorted({files[file] for file in others})

    @property
    def session(self) -> TraceSession:
        assert self.site.session is not None
        return self.site.session

    def run(self, command: process.Command) -> None:
        """Run a command of the build. One that is started in any other way is hidden from the cache."""
        self.session.run(command, env=self.env, cwd=self.project, log=self.log)

    def run_script(self, script: str) -> None:
        self.run(this_host().shell(script, self.placeholders))

    def fill(self, text: str) -> str:
        return process.fill(text, self.placeholders)


def prepare(site: BuildAttempt, project: Path) -> Workspace:
    """`project` is the package's folder in a copy of the sources, below the site's scratch folder."""
    cell, scratch, settings, environments = site.cell, site.scratch, site.cell.settings.build, site.environments
    env = variables.base_variables(settings, scratch) | variables.version_variables(cell)
    recipes = environments.recipes_of(cell)
    recipe = recipes[0] if recipes else None
    installed = environments.install(recipe) if recipe else None
    if recipe and installed:
        env = toolchain.environment(recipe, installed.prefix, env)
        env = wrap_compilers(env, cell, scratch, installed.prefix, site.store, site.jobs)
        env |= variables.platform_variables(cell, is_cross=bool(recipe.cross_target))
    venv = None
    if len(recipes) != 1:  # A library without build requirements has a toolchain alone.
        if recipes:
            interpreter = interpreter_in(environments.install(recipes[1]))
        else:
            interpreter = find_interpreter(Python.running())
        venv = VirtualEnv.create(scratch / "venv", interpreter, site.log)
        env = venv.activated(env)
    env = show_promised_gpus(cell, env, scratch, venv)

    described = variables.description(cell)
    folders = {"project": project, "build": scratch / "build", "table": environments.table_folder}
    folders |= {"toolchain": installed.prefix} if installed else {}
    placeholders = described | {name: str(folder) for name, folder in folders.items()}
    system = _build_system(cell, environments.facts_of(cell.package).build_system)

    env |= {f"GPUWHEEL_{name.upper()}": value for name, value in described.items()}
    env |= {"CMAKE_POLICY_VERSION_MINIMUM": "3.5"}  # CMake 4 refuses a project that asks for less.
    env |= {"MATURIN_NO_INSTALL_RUST": "1"}  # The toolchain has it.
    # A backend would take a folder of a random name, which ends up in what it builds.
    env |= {"GPUWHEEL_CELL": cell.id, "SKBUILD_BUILD_DIR": str(scratch / "build")}
    env |= variables.with_users(variables.architecture_variables(cell, system), variables.passed_flags(settings))
    parallel = knobs(site.jobs, settings)
    from_table = {name: process.fill(text, placeholders) for name, text in settings.env.items()}
    env = variables.with_users(env | parallel, from_table)
    env["NVCC_THREADS"] = parallel["NVCC_THREADS"]

    workspace = Workspace(site, project, recipe, installed, venv, env, placeholders, system)
    if installed:
        workspace.session.toolchain_folders += toolchain_folders(installed.prefix)
    if venv and (requirements := own_requirements(cell)):
        with progress.task(f"{cell.id}: installing {', '.join(requirements)}"):
            workspace.install(requirements)
    if settings.before:
        with progress.task(f"{cell.id}: running build.before"):
            workspace.run_script(settings.before)
    return workspace


def _build_system(cell: BuildCell, of_backend: BuildSystem) -> BuildSystem:
    library = cell.settings.library
    if cell.kind != "library" or library is None:
        return of_backend
    if library.command is None or "cmake" in library.command:
        return "cmake"
    return "meson" if "meson" in library.command else "plain"
