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
    """Where packages come from."""

    offline: bool = False
    find_links: tuple[Path, ...] = ()
    index: str | None = None
    """An index to ask before the usual one, in place of the framework's. Empty for none at all."""


@dataclass
class Installation:
    venv: VirtualEnv
    environment: TestEnvironment
    sources: PackageSources
    local_toolkit: Path | None = None
    env: dict[str, str] = field(default_factory=dict)
    """What makes the local toolkit the one in use."""
    resolved: list[str] | None = None
    """If this is a list, nothing is installed, and it gets what each step would have installed."""
    _wheels: Sequence[Contents] = ()
    _siblings: Siblings = field(default_factory=Siblings)
    _excluded: list[str] = field(default_factory=list)
    """The projects that are never installed, whatever requires them."""
    _constraints: list[str] = field(default_factory=list)

    @classmethod
    def create(cls, folder: Path, environment: TestEnvironment, sources: PackageSources, log: Path) -> "Installation":
        if environment.platform != this_platform():
            venv = emulated_environment(folder / "venv", environment.platform, environment.python, log)
        else:
            venv = VirtualEnv.create(
                folder / "venv", find_interpreter(environment.python, offline=sources.offline), log
            )
        return cls(venv, environment, sources)

    def add_wheels(self, wheels: Sequence[Contents], siblings: Siblings, cuda_major: int | None) -> None:
        """Install wheels with their dependencies, and with their extra for one CUDA, such as `cu13`, if they have it.

        It is only one, since a project's own extras may exclude each other.
        """
        self._wheels, self._siblings = wheels, siblings
        self._constraints = siblings.constraints()
        # Under its plain name, an index may have a release of a package that would overwrite `name-cu13`.
        names = {_name_of(path) for path in (*(wheel.path for wheel in wheels), *siblings.files.values())}
        required = _requirements_of([*wheels, *map(read_contents, siblings.files.values())])
        self._excluded = sorted(set(map(project_of, names)) - names - {normalised(each.name) for each in required})
        if self.sources.offline:
            self.sources = replace(self.sources, find_links=(*self.sources.find_links, wheels[0].path.parent))

        items, extras = [], []
        for wheel in wheels:
            own = [f"cu{cuda_major}"] if cuda_major in majors_with_extras(wheel) else []
            items.append(_with_extras(wheel, own))
            extras += own
        pins = self._choose_runtime(_requirements_of(wheels))
        self._constraints += [*_ranges(_requirements_of(wheels)), *_ranges(pins)]
        self._install([*items, *map(str, pins)], [*required, *pins], extras, self.venv.log)

    def add(self, wanted: TestRequirements, log: Path) -> None:
        """Install what tests need, without replacing the wheels under test or moving their dependencies out of range.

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
        protected = replace(self, _excluded=[*self._excluded, *(_name_of(wheel.path) for wheel in self._wheels)])
        protected._install(self._siblings.in_place_of(others), wanted.all_requirements(), (), log, wanted.files)

    def installed_siblings(self) -> list[Path]:
        """Return the wheels of this build that something has required."""
        installed = self.venv.versions()
        return [wheel for wheel in self._siblings.wheels.values() if _name_of(wheel) in installed]

    def _choose_runtime(self, requirements: Sequence[Requirement]) -> list[Requirement]:
        """Set up the toolkit that the environment asks for, and return the requirements that pin its versions."""
        environment = self.environment
        pins = [Requirement(environment.framework.requirement)] if environment.framework else []
        if environment.framework and environment.gpu and environment.cuda:
            major = environment.cuda.partition(".")[0]
            pins += map(Requirement, environment.framework.framework.gpu_requirements(major))
        if environment.is_on_cpu_device:
            self._use_local_toolkit(Toolkit.named(str(environment.toolkit)), ())
        if not (environment.runtime or environment.source == "local"):
            return pins
        cuda = find_release(environment.cuda)
        names = {normalised(requirement.name) for requirement in requirements}
        used = [each for each in cuda_libraries() if each.project(cuda.major) in names or each.name == "cudart"]
        if environment.source == "local":
            self._use_local_toolkit(Toolkit("cuda", str(cuda)), used)
            self._excluded += [each.project(cuda.major) for each in cuda_libraries() if each.entry.wheel]
        elif not (environment.framework and environment.framework.framework.pins_cuda_wheels):
            parts = ",".join(each.name for each in used if each.name not in _NOT_IN_THE_TOOLKIT)
            pins.append(Requirement(f"cuda-toolkit[{parts}]=={cuda}.*"))
        return pins

    def _check_has_extras(self, names: Sequence[str]) -> None:
        metadata = self._wheels[0].wheel if self._wheels else None
        offered = [normalised(extra) for extra in metadata.fields("Provides-Extra")] if metadata else []
        for name in names:
            if normalised(name) not in offered:
                otherwise = f"It has {', '.join(offered) or 'none'}." if metadata else "Set wheel = true for the check."
                raise InputError(f"the wheel has no extra {name!r}", remedy=suggest(name, offered, otherwise=otherwise))

    def _add_extras(self, wheel: Contents, extras: Sequence[str], log: Path) -> None:
        self._install([_with_extras(wheel, extras)], _requirements_of([wheel]), extras, log)

    def _wheel_named(self, name: str) -> Contents | None:
        """Return the wheel under test that has a name, with or without its suffix for the toolkit."""
        for wheel in self._wheels:
            if normalised(name) in (_name_of(wheel.path), project_of(_name_of(wheel.path))):
                return wheel
        return None

    def _use_local_toolkit(self, toolkit: Toolkit, used: Sequence[CudaLibrary]) -> None:
        """Stand for a user who has installed the toolkit."""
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
        """Run uv. Offline, `requirements` with `extras` say which of this Python's own packages it may take."""
        if not (items or files):
            return
        # A test that writes into site-packages must not reach uv's cache, unless that ends with the job anyway.
        link_mode = "hardlink" if on_hosted_runner() else "copy"
        options = ["--link-mode", link_mode, *self._source_options(requirements, extras)]
        options += [f"--requirements={file.as_uri()}" for file in files]
        for option, lines in (("excludes", self._excluded), ("constraints", self._constraints)):
            if lines:
                (self.venv.root / f"{option}.txt").write_text("\n".join(lines), encoding="utf-8")
                options += [f"--{option}", f"{option}.txt"]
        try:
            if self.resolved is not None:
                self.resolved += self.venv.would_install(items, options)
                return
            own_wheels = [*(installable(wheel.path) for wheel in self._wheels), *self._siblings.to_install]
            replace(self.venv, log=log).run_install(items, options, own_wheels)
        except process.CommandError as error:
            if missing := self._siblings.missing_in(error.output):
                raise missing from None
            error.message = "cannot install " + ", ".join(Path(item).name for item in (*items, *map(str, files)))
            error.remedy = (
                "Put the missing wheels beside this one, or name their folder with --find-links."
                if self.sources.offline
                else "Mend the requirement that uv names. If this machine cannot reach an index, use --offline."
            )
            raise

    def _source_options(self, requirements: Sequence[Requirement], extras: Sequence[str]) -> list[str]:
        sources, release = self.sources, self.environment.framework
        links = list(sources.find_links)
        if sources.offline:
            options = ["--offline", "--no-index", "--no-cache"]
            links.append(self.venv.root.with_name("local-wheels"))
            make_empty(links[-1])
            if self.environment.python == Python.running():
                pack_installed(requirements, extras, links[-1], leave_out=self.venv.versions())
        elif sources.index is not None:
            # Whatever the user's settings say, a newer release elsewhere must not win over this index's build.
            options = [f"--index={sources.index}", "--index-strategy=first-index"] if sources.index else []
        else:
            options = release.index_options if release else []
        # uv splits a plain path at commas.
        return options + [f"--find-links={each.resolve().as_uri()}" for each in links]


def majors_with_extras(wheel: Contents) -> list[int]:
    """Return the major versions of CUDA for which a wheel has an extra, such as `cu12`, oldest first."""
    extras = wheel.wheel.fields("Provides-Extra") if wheel.wheel else []
    return sorted({int(extra[2:]) for extra in extras if re.fullmatch(r"cu\d\d", extra)})


def _with_extras(wheel: Contents, extras: Sequence[str]) -> str:
    return str(installable(wheel.path)) + (f"[{','.join(extras)}]" if extras else "")


def _name_of(wheel: Path) -> str:
    return normalised(wheel.name.partition("-")[0])


def _requirements_of(wheels: Sequence[Contents]) -> list[Requirement]:
    return [requirement for each in wheels if each.wheel for requirement in each.wheel.requirements]


def _ranges(requirements: Sequence[Requirement]) -> list[str]:
    """Return the ranges of the requirements that belong to no extra, as the lines of a constraints file."""
    lines = []
    for requirement in requirements:
        marker = str(requirement.marker or "")
        if requirement.specifier and "extra" not in marker:
            lines.append(f"{requirement.name}{requirement.specifier}" + (f"; {marker}" if marker else ""))
    return lines
