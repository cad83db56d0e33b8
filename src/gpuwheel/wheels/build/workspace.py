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
from gpuwheel.wheels.build.build_requirements import table_requirements
from gpuwheel.wheels.build.cache.compilers import toolchain_folders, wrap_compilers
from gpuwheel.wheels.build.cache.requirements import local_distributions
from gpuwheel.wheels.build.cache.store import CacheStore
from gpuwheel.wheels.build.environments import Environments
from gpuwheel.wheels.build.parallelism import job_variables
from gpuwheel.wheels.build.promised_gpus import show_promised_gpus
from gpuwheel.wheels.build.trace.session import TraceSession
from gpuwheel.wheels.config.project import BuildSystem, ProjectFacts
from gpuwheel.wheels.plan.cells import BuildCell
from gpuwheel.wheels.siblings import Siblings


@dataclass(frozen=True)
class BuildAttempt:
    """One attempt at building a cell: its folder, its log, and the resources that it may use."""

    cell: BuildCell
    scratch: Path
    log: Path
    siblings: Siblings
    store: CacheStore | None
    jobs: int
    environments: Environments
    session: TraceSession | None = None
    """The session that traces the commands of the attempt, once it has begun."""

    @property
    def index_options(self) -> list[str]:
        """The options that tell uv where build requirements come from, and which versions the lock allows."""
        options = list(self.environments.requirements_of(self.cell).options)
        locked = self.environments.locked_requirements(self.cell)
        constraints = list(self.siblings.constraints())
        if locked:
            constraints += locked.constraints()

        if constraints:
            file = self.log.with_name("constraints.txt")
            file.write_text("\n".join(constraints), encoding="utf-8")
            options.append(f"--constraints={file.as_uri()}")  # uv splits a plain path at spaces.
        return options


@dataclass(frozen=True)
class Workspace:
    """A prepared build of one cell: its copy of the sources, its toolchain, and the environment of its commands."""

    attempt: BuildAttempt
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
    """The build requirements that have been installed so far."""

    @property
    def cell(self) -> BuildCell:
        return self.attempt.cell

    @property
    def scratch(self) -> Path:
        return self.attempt.scratch

    @property
    def log(self) -> Path:
        return self.attempt.log

    @property
    def facts(self) -> ProjectFacts:
        return self.attempt.environments.facts_of(self.cell.package)

    @property
    def runtime_folder(self) -> Path:
        """The toolchain's folder of shared libraries for the target platform."""
        assert self.recipe is not None
        assert self.toolchain is not None
        return layout.runtime_folder(self.recipe, self.toolchain.prefix)

    def install(self, requirements: Sequence[str]) -> None:
        """Install build requirements into the build's environment, with the repository's own wheels where they fit."""
        assert self.venv is not None
        wanted = self.attempt.siblings.in_place_of(requirements)
        # uv would take its own earlier copy of a local wheel that has been built again. Offline, it refuses --refresh.
        refreshed = [f"--reinstall-package={name}" for name in self._note_local_distributions(wanted)]
        try:
            self.venv.install(wanted, [*self.attempt.index_options, *refreshed], self.attempt.siblings.to_install)
        except process.CommandError as error:
            if missing := self.attempt.siblings.missing_in(error.output):
                raise GpuwheelError(f"its build {missing.message}", remedy=missing.remedy) from None
            raise

        for requirement in requirements:
            if requirement not in self.requirements:
                self.requirements.append(requirement)

    def _note_local_distributions(self, wanted: Sequence[str | Path]) -> list[str]:
        """Record the requirements that come from a folder as inputs of the build, and return their names."""
        assert self.venv is not None
        if not wanted:
            return []
        try:
            files = local_distributions(wanted, self.venv.python, self.attempt.index_options)
        except process.CommandError:
            self.session.gaps.append("uv cannot tell where its build requirements come from")
            return []  # Installing them will most likely fail too, and say why.

        others = files.keys() - self.attempt.siblings.to_install
        for file in others:
            self.session.note_read(file)
        return sorted({files[file] for file in others})

    @property
    def session(self) -> TraceSession:
        assert self.attempt.session is not None
        return self.attempt.session

    def run(self, command: process.Command) -> None:
        """Run a command of the build. One that is started in any other way is hidden from the cache."""
        self.session.run(command, env=self.env, cwd=self.project, log=self.log)

    def run_script(self, script: str) -> None:
        """Run a shell script from the configuration, with its placeholders filled in."""
        self.run(this_host().shell(script, self.placeholders))

    def fill(self, text: str) -> str:
        """Return a text with placeholders such as `{project}` filled in."""
        return process.fill(text, self.placeholders)


def prepare(attempt: BuildAttempt, project: Path) -> Workspace:
    """Return a workspace that is ready to build: its toolchain and requirements installed, and `build.before` run.

    `project` is the package's folder in a copy of the sources, below the attempt's scratch folder.
    """
    workspace = _create_workspace(attempt, project)
    cell = attempt.cell
    if workspace.toolchain:
        workspace.session.toolchain_folders += toolchain_folders(workspace.toolchain.prefix)

    if workspace.venv and (requirements := table_requirements(cell)):
        with progress.task(f"{cell.id}: installing {', '.join(requirements)}"):
            workspace.install(requirements)
    if cell.settings.build.before:
        with progress.task(f"{cell.id}: running build.before"):
            workspace.run_script(cell.settings.build.before)
    return workspace


def _create_workspace(attempt: BuildAttempt, project: Path) -> Workspace:
    """Install a cell's toolchain, create its virtual environment, and work out the variables of its commands."""
    cell, scratch, environments = attempt.cell, attempt.scratch, attempt.environments
    env = variables.base_variables(cell.settings.build, scratch) | variables.version_variables(cell)

    recipes = environments.recipes_of(cell)
    recipe = installed = None
    if recipes:
        recipe = recipes[0]
        installed = environments.install(recipe)
        env = toolchain.environment(recipe, installed.prefix, env)
        env = wrap_compilers(env, cell, scratch, installed.prefix, attempt.store, attempt.jobs)
        env |= variables.platform_variables(cell, is_cross=bool(recipe.cross_target))

    venv = _create_venv(attempt, recipes)
    if venv:
        env = venv.activated(env)
    env = show_promised_gpus(cell, env, scratch, venv)

    placeholders = variables.cell_placeholders(cell)
    env |= {f"GPUWHEEL_{name.upper()}": value for name, value in placeholders.items()}
    placeholders |= {"project": str(project), "build": str(scratch / "build"), "table": str(environments.table_folder)}
    if installed:
        placeholders["toolchain"] = str(installed.prefix)

    system = _build_system(cell, environments.facts_of(cell.package).build_system)
    env = _with_build_variables(env, attempt, system, placeholders)
    return Workspace(attempt, project, recipe, installed, venv, env, placeholders, system)


def _create_venv(attempt: BuildAttempt, recipes: Sequence[Recipe]) -> VirtualEnv | None:
    """Create the virtual environment of a build. A library without build requirements gets none."""
    if len(recipes) == 1:  # It has only a toolchain.
        return None
    if recipes:
        interpreter = interpreter_in(attempt.environments.install(recipes[1]))
    else:
        interpreter = find_interpreter(Python.running())
    return VirtualEnv.create(attempt.scratch / "venv", interpreter, attempt.log)


def _with_build_variables(
    env: dict[str, str], attempt: BuildAttempt, system: BuildSystem, placeholders: dict[str, str]
) -> dict[str, str]:
    """Return `env` with the variables for build tools, the architectures, the number of jobs, and `build.env`."""
    cell = attempt.cell
    settings = cell.settings.build
    env = env | {
        "CMAKE_POLICY_VERSION_MINIMUM": "3.5",  # CMake 4 refuses a project that asks for less.
        "MATURIN_NO_INSTALL_RUST": "1",  # The toolchain has Rust.
        "GPUWHEEL_CELL": cell.id,
        # The backend would otherwise take a folder of a random name, which ends up in what it builds.
        "SKBUILD_BUILD_DIR": str(attempt.scratch / "build"),
    }
    architectures = variables.architecture_variables(cell, system)
    env |= variables.merge_user_variables(architectures, variables.passed_flags(settings))

    jobs = job_variables(attempt.jobs, settings)
    from_table = {name: process.fill(text, placeholders) for name, text in settings.env.items()}
    env = variables.merge_user_variables(env | jobs, from_table)
    env["NVCC_THREADS"] = jobs["NVCC_THREADS"]  # The table's value has been limited to the number of jobs.
    return env


def _build_system(cell: BuildCell, of_backend: BuildSystem) -> BuildSystem:
    """Return the build system that compiles a cell: that of the library's command, or else the backend's."""
    library = cell.settings.library
    if cell.kind != "library" or library is None:
        return of_backend
    if library.command is None or "cmake" in library.command:
        return "cmake"
    if "meson" in library.command:
        return "meson"
    return "plain"
