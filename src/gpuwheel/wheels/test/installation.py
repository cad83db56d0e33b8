"""Installs wheels in a new environment, with the CUDA runtime and the framework that a test asks for."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement

from gpuwheel.core import process
from gpuwheel.core.ci_event import on_hosted_runner
from gpuwheel.core.errors import InputError, UnavailableError, suggest
from gpuwheel.core.files import make_empty
from gpuwheel.core.platforms import Python, this_platform
from gpuwheel.gpus.cuda import find_release
from gpuwheel.gpus.detect import driver_search_path
from gpuwheel.gpus.libraries import CudaLibrary, cuda_libraries
from gpuwheel.toolkits import toolchain
from gpuwheel.toolkits.emulation import emulated_environment
from gpuwheel.toolkits.pythons import VirtualEnv, find_interpreter
from gpuwheel.toolkits.recipes import toolchain_recipe
from gpuwheel.toolkits.store import obtain
from gpuwheel.toolkits.toolkit import Toolkit
from gpuwheel.toolkits.vendors import VENDORS
from gpuwheel.wheels.config.packages import normalised
from gpuwheel.wheels.formats.contents import Contents, read_contents
from gpuwheel.wheels.plan.cells import TestEnvironment
from gpuwheel.wheels.products import installable, project_of
from gpuwheel.wheels.siblings import Siblings
from gpuwheel.wheels.test.offline import pack_installed
from gpuwheel.wheels.test.requirements import TestRequirements

# Libraries with versions of their own, which NVIDIA's cuda-toolkit package does not pin.
_NOT_IN_THE_TOOLKIT = ("cudnn", "nccl", "cusparselt")


@dataclass(frozen=True)
class PackageSources:
    """Where the installer gets packages from."""

    offline: bool = False
    find_links: tuple[Path, ...] = ()
    index: str | None = None
    """An index to ask before the usual one, in place of the framework's. Empty for none at all."""


@dataclass
class Installation:
    """A virtual environment for one load check or test, into which wheels and requirements are installed."""

    venv: VirtualEnv
    environment: TestEnvironment
    sources: PackageSources
    local_toolkit: Path | None = None
    env: dict[str, str] = field(default_factory=dict)
    """The environment variables that select `local_toolkit`."""
    resolved: list[str] | None = None
    """For a dry run, a list that collects what each step would have installed. None to really install."""
    _wheels: Sequence[Contents] = ()
    _siblings: Siblings = field(default_factory=Siblings)
    _excluded: list[str] = field(default_factory=list)
    """The projects that are never installed, whatever requires them."""
    _constraints: list[str] = field(default_factory=list)

    @classmethod
    def create(cls, folder: Path, environment: TestEnvironment, sources: PackageSources, log: Path) -> "Installation":
        """Create an empty virtual environment in `folder`. For another platform, its Python is emulated."""
        if environment.platform != this_platform():
            venv = emulated_environment(folder / "venv", environment.platform, environment.python, log)
        else:
            interpreter = find_interpreter(environment.python, offline=sources.offline)
            venv = VirtualEnv.create(folder / "venv", interpreter, log)
        return cls(venv, environment, sources)

    def add_wheels(self, wheels: Sequence[Contents], siblings: Siblings, cuda_major: int | None) -> None:
        """Install wheels with their dependencies, and with their extra for one CUDA, such as `cu13`, if they have it.

        Only one such extra is installed, since a project's own extras may exclude each other.
        """
        self._wheels = wheels
        self._siblings = siblings
        self._constraints = siblings.constraints()
        if self.sources.offline:
            self.sources = replace(self.sources, find_links=(*self.sources.find_links, wheels[0].path.parent))

        own_wheels = [*wheels, *map(read_contents, siblings.files.values())]
        required = _requirements_of(own_wheels)
        self._excluded = _unsuffixed_names(own_wheels, required)

        items, extras = [], []
        for wheel in wheels:
            if cuda_major in majors_with_extras(wheel):
                extra = f"cu{cuda_major}"
                items.append(_with_extras(wheel, [extra]))
                extras.append(extra)
            else:
                items.append(_with_extras(wheel, []))

        dependencies = _requirements_of(wheels)
        pins = self._choose_runtime(dependencies)
        self._constraints += _as_constraints([*dependencies, *pins])
        self._install([*items, *map(str, pins)], [*required, *pins], extras, self.venv.log)

    def add_requirements(self, wanted: TestRequirements, log: Path) -> None:
        """Install what tests need, without replacing the wheels under test or taking their dependencies out of range.

        A requirement on one of those wheels, such as `package[test]`, brings the extras of the wheel itself.
        """
        if wanted.own_extras:
            self._check_has_extras(wanted.own_extras)
            self._add_extras(self._wheels[0], wanted.own_extras, log)

        others = []
        for requirement in wanted.requirements:
            wheel = self._wheel_named(requirement.name)
            if wheel is None:
                others.append(str(requirement))
            elif requirement.extras:
                self._add_extras(wheel, sorted(requirement.extras), log)

        under_test = [_name_of(wheel.path) for wheel in self._wheels]
        protected = replace(self, _excluded=[*self._excluded, *under_test])
        protected._install(self._siblings.in_place_of(others), wanted.all_requirements(), (), log, wanted.files)

    def installed_siblings(self) -> list[Path]:
        """Return the wheels of this build that something has required."""
        installed = self.venv.versions()
        return [wheel for wheel in self._siblings.wheels.values() if _name_of(wheel) in installed]

    def _choose_runtime(self, requirements: Sequence[Requirement]) -> list[Requirement]:
        """Set up the toolkit that the environment asks for, and return the requirements that pin its versions."""
        environment = self.environment
        pins = _framework_pins(environment)
        if environment.is_on_cpu_device:
            self._use_local_toolkit(Toolkit.named(str(environment.toolkit)), ())
        if not (environment.runtime or environment.source == "local"):
            return pins

        cuda = find_release(environment.cuda)
        used = _cuda_libraries_in(requirements, cuda.major)
        if environment.source == "local":
            self._use_local_toolkit(Toolkit("cuda", str(cuda)), used)
            for library in cuda_libraries():
                if library.entry.wheel:
                    self._excluded.append(library.project(cuda.major))
        elif not (environment.framework and environment.framework.framework.pins_cuda_wheels):
            parts = ",".join(library.name for library in used if library.name not in _NOT_IN_THE_TOOLKIT)
            pins.append(Requirement(f"cuda-toolkit[{parts}]=={cuda}.*"))
        return pins

    def _check_has_extras(self, names: Sequence[str]) -> None:
        """Raise InputError unless the wheel under test provides each of these extras."""
        offered = []
        advice = "Set wheel = true for the check."
        if self._wheels and (metadata := self._wheels[0].wheel):
            offered = [normalised(extra) for extra in metadata.fields("Provides-Extra")]
            advice = f"It has {', '.join(offered) or 'none'}."

        for name in names:
            if normalised(name) not in offered:
                raise InputError(f"the wheel has no extra {name!r}", remedy=suggest(name, offered, otherwise=advice))

    def _add_extras(self, wheel: Contents, extras: Sequence[str], log: Path) -> None:
        self._install([_with_extras(wheel, extras)], _requirements_of([wheel]), extras, log)

    def _wheel_named(self, name: str) -> Contents | None:
        """Return the wheel under test that has a name, with or without its suffix for the toolkit."""
        for wheel in self._wheels:
            if normalised(name) in (_name_of(wheel.path), project_of(_name_of(wheel.path))):
                return wheel
        return None

    def _use_local_toolkit(self, toolkit: Toolkit, used: Sequence[CudaLibrary]) -> None:
        """Fetch a toolkit and set the variables that select it, as for a user who has installed it."""
        if self.sources.offline and VENDORS[toolkit.sdk].runs_on_cpu:
            raise UnavailableError(f"needs {toolkit.title} for its CPU device, which is not fetched offline")

        recipe = toolchain_recipe(self.environment.platform, toolkit, libraries=[library.name for library in used])
        self.local_toolkit = obtain(recipe).prefix
        base = {"PATH": os.environ.get("PATH", "")} | driver_search_path()
        self.env = toolchain.runtime_environment(recipe, self.local_toolkit, base)

    def _install(
        self,
        items: Sequence[str],
        requirements: Sequence[Requirement],
        extras: Sequence[str],
        log: Path,
        files: Sequence[Path] = (),
    ) -> None:
        """Have uv install `items`, and what the requirement `files` list. In a dry run, it only resolves them.

        Offline, `requirements` with `extras` say which of the running Python's own packages uv may take.
        """
        if not (items or files):
            return

        # A test that writes into site-packages must not reach uv's cache, unless that ends with the job anyway.
        link_mode = "hardlink" if on_hosted_runner() else "copy"
        options = ["--link-mode", link_mode, *self._source_options(requirements, extras)]
        for file in files:
            options.append(f"--requirements={file.as_uri()}")
        for option, lines in (("excludes", self._excluded), ("constraints", self._constraints)):
            if lines:
                (self.venv.root / f"{option}.txt").write_text("\n".join(lines), encoding="utf-8")
                options += [f"--{option}", f"{option}.txt"]

        try:
            if self.resolved is not None:
                self.resolved += self.venv.would_install(items, options)
                return
            under_test = [installable(wheel.path) for wheel in self._wheels]
            replace(self.venv, log=log).run_install(items, options, under_test + self._siblings.to_install)
        except process.CommandError as error:
            if missing := self._siblings.missing_in(error.output):
                raise missing from None
            error.message = "cannot install " + ", ".join(Path(item).name for item in (*items, *map(str, files)))
            if self.sources.offline:
                error.remedy = "Put the missing wheels beside this one, or name their folder with --find-links."
            else:
                error.remedy = (
                    "Mend the requirement that uv names. If this machine cannot reach an index, use --offline."
                )
            raise

    def _source_options(self, requirements: Sequence[Requirement], extras: Sequence[str]) -> list[str]:
        """Return uv's options that say where to find packages.

        Offline, it first packs the running Python's copies of `requirements` into wheels that uv can find.
        """
        sources = self.sources
        folders = list(sources.find_links)
        options = []
        if sources.offline:
            options += ["--offline", "--no-index", "--no-cache"]
            local_wheels = make_empty(self.venv.root.with_name("local-wheels"))
            folders.append(local_wheels)
            if self.environment.python == Python.running():
                pack_installed(requirements, extras, local_wheels, leave_out=self.venv.versions())
        elif sources.index:
            # Whatever the user's settings say, a newer release elsewhere must not win over this index's build.
            options += [f"--index={sources.index}", "--index-strategy=first-index"]
        elif sources.index is None and self.environment.framework:
            options += self.environment.framework.index_options

        for folder in folders:
            # uv splits a plain path at commas, so it gets a URL.
            options.append(f"--find-links={folder.resolve().as_uri()}")
        return options


def majors_with_extras(wheel: Contents) -> list[int]:
    """Return the major versions of CUDA for which a wheel has an extra, such as `cu12`, oldest first."""
    if wheel.wheel is None:
        return []

    majors = set()
    for extra in wheel.wheel.fields("Provides-Extra"):
        if re.fullmatch(r"cu\d\d", extra):
            majors.add(int(extra.removeprefix("cu")))
    return sorted(majors)


def _unsuffixed_names(wheels: Sequence[Contents], required: Sequence[Requirement]) -> list[str]:
    """Return the names to keep from being installed, since an index's `name` would overwrite the wheel `name-cu13`.

    A name is not among them if one of the wheels has it, or if it is in `required`.
    """
    names = {_name_of(wheel.path) for wheel in wheels}
    required_names = {normalised(requirement.name) for requirement in required}
    return sorted(set(map(project_of, names)) - names - required_names)


def _framework_pins(environment: TestEnvironment) -> list[Requirement]:
    """Return the requirements for the environment's release of its framework, and for what that needs on a GPU."""
    release = environment.framework
    if release is None:
        return []

    pins = [Requirement(release.requirement)]
    if environment.gpu and environment.cuda:
        major = environment.cuda.partition(".")[0]
        pins += map(Requirement, release.framework.gpu_requirements(major))
    return pins


def _cuda_libraries_in(requirements: Sequence[Requirement], cuda_major: int) -> list[CudaLibrary]:
    """Return the CUDA libraries whose wheels some requirements name, and always the CUDA runtime."""
    names = {normalised(requirement.name) for requirement in requirements}
    libraries = []
    for library in cuda_libraries():
        if library.project(cuda_major) in names or library.name == "cudart":
            libraries.append(library)
    return libraries


def _with_extras(wheel: Contents, extras: Sequence[str]) -> str:
    """Return the argument with which uv installs a wheel with some of its extras."""
    argument = str(installable(wheel.path))
    if extras:
        argument += f"[{','.join(extras)}]"
    return argument


def _name_of(wheel: Path) -> str:
    """Return the normalised distribution name in a wheel's file name."""
    return normalised(wheel.name.partition("-")[0])


def _requirements_of(wheels: Sequence[Contents]) -> list[Requirement]:
    """Return all the requirements in the metadata of some wheels."""
    requirements: list[Requirement] = []
    for contents in wheels:
        if contents.wheel:
            requirements += contents.wheel.requirements
    return requirements


def _as_constraints(requirements: Sequence[Requirement]) -> list[str]:
    """Return the ranges of the requirements that belong to no extra, as the lines of a constraints file."""
    lines = []
    for requirement in requirements:
        marker = str(requirement.marker or "")
        if not requirement.specifier or "extra" in marker:
            continue
        line = f"{requirement.name}{requirement.specifier}"
        if marker:
            line += f"; {marker}"
        lines.append(line)

    return lines
