"""Installs a wheel in a new environment, with the CUDA runtime that a test asks for."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement

from gpuwheel.core import process
from gpuwheel.core.errors import UnavailableError
from gpuwheel.core.files import make_empty
from gpuwheel.core.platforms import Python, this_platform
from gpuwheel.gpus.cuda import CudaRelease, find_release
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
from gpuwheel.wheels.formats.contents import Contents
from gpuwheel.wheels.plan.cells import Environment
from gpuwheel.wheels.products import project_of
from gpuwheel.wheels.test.offline import pack_installed

# Libraries with versions of their own, which NVIDIA's cuda-toolkit package does not pin.
_NOT_IN_THE_TOOLKIT = ("cudnn", "nccl", "cusparselt")


@dataclass(frozen=True)
class Sources:
    """Where packages come from."""

    offline: bool = False
    find_links: tuple[Path, ...] = ()


@dataclass
class Installation:
    venv: VirtualEnv
    python: Python
    sources: Sources
    local_toolkit: Path | None = None
    env: dict[str, str] = field(default_factory=dict)
    """What makes the local toolkit the one in use."""
    _flags: list[str] = field(default_factory=list)
    _excluded: list[str] = field(default_factory=list)
    """The projects that are never installed, whatever requires them."""
    _wheels: Sequence[Contents] = ()

    @classmethod
    def create(cls, folder: Path, environment: Environment, sources: Sources, log: Path) -> "Installation":
        python = environment.python
        if environment.platform != this_platform():
            return cls(emulated_environment(folder / "venv", environment.platform, python, log), python, sources)
        interpreter = find_interpreter(python, offline=sources.offline)
        return cls(VirtualEnv.create(folder / "venv", interpreter, log), python, sources)

    def add_wheels(self, own_wheels: Sequence[Contents], environment: Environment) -> None:
        """Install the wheel under test, which is the first, with the wheels of the repository's other packages."""
        self._wheels = own_wheels
        contents, companions = own_wheels[0], [each.path for each in own_wheels[1:]]
        # Under its plain name, an index may have a release of the package that would overwrite `name-cu13`.
        own_names = {_name_of(each) for each in own_wheels}
        self._excluded = sorted({project_of(name) for name in own_names} - own_names - _required_by(own_wheels))
        self._flags = environment.framework.index_options if environment.framework else []
        if environment.is_on_cpu_device:
            self._use_local_toolkit(Toolkit.named(str(environment.toolkit)), (), environment)
        requirements = _requirements_of(own_wheels)
        is_chosen = environment.runtime or environment.source == "local"
        cuda = find_release(environment.cuda) if is_chosen else None

        extras = _cuda_extras(contents, cuda)
        items: list[str | Path] = [f"{contents.path}[{','.join(extras)}]" if extras else contents.path, *companions]
        if cuda:
            names = {normalised(requirement.name) for requirement in requirements}
            used = [each for each in cuda_libraries() if each.project(cuda.major) in names or each.name == "cudart"]
            if environment.source == "local":
                self._use_local_toolkit(Toolkit("cuda", str(cuda)), used, environment)
                self._excluded += [each.project(cuda.major) for each in cuda_libraries() if each.entry.wheel]
            else:
                pinned = ",".join(each.name for each in used if each.name not in _NOT_IN_THE_TOOLKIT)
                items.append(f"cuda-toolkit[{pinned}]=={cuda}.*")
                requirements.append(Requirement(str(items[-1])))
        if self.sources.offline:
            self.sources = replace(self.sources, find_links=(*self.sources.find_links, contents.path.parent))
        self._install(items, requirements, extras, self.venv.log)

    def add(self, requirements: Sequence[str], log: Path) -> None:
        """Install what tests need, without replacing the wheels under test or moving their dependencies out of range.

        A requirement on one of those wheels, such as `package[test]`, brings the extras of the wheel itself.
        """
        others = []
        for requirement in map(Requirement, requirements):
            wheel = self._wheel_named(requirement.name)
            if wheel is None:
                others.append(requirement)
            elif requirement.extras and wheel.wheel:
                extras = sorted(requirement.extras)
                self._install([f"{wheel.path}[{','.join(extras)}]"], wheel.wheel.requirements, extras, log)
        constraints = self.venv.root / "constraints.txt"
        constraints.write_text("\n".join(_ranges_required_by(self._wheels)), encoding="utf-8")
        own_names = [_name_of(each) for each in self._wheels]
        protected = replace(
            self, _excluded=[*self._excluded, *own_names], _flags=[*self._flags, "--constraints", constraints.name]
        )
        protected._install(list(map(str, others)), others, (), log)

    def versions(self) -> dict[str, str]:
        """Return the version of each installed package, by name."""
        stems = (folder.stem.rpartition("-") for folder in sorted(self.venv.site_packages.glob("*.dist-info")))
        return {normalised(name): version for name, _, version in stems}

    def _wheel_named(self, name: str) -> Contents | None:
        """Return the wheel under test that has a name, with or without its suffix for the toolkit."""
        for wheel in self._wheels:
            if normalised(name) in (_name_of(wheel), project_of(_name_of(wheel))):
                return wheel
        return None

    def _use_local_toolkit(self, toolkit: Toolkit, used: Sequence[CudaLibrary], environment: Environment) -> None:
        """Stand for a user who has installed the toolkit."""
        if self.sources.offline and VENDORS[toolkit.backend].runs_on_cpu:
            raise UnavailableError(f"needs {toolkit.title} for its CPU device, which is not fetched offline")
        recipe = toolchain_recipe(environment.platform, toolkit, libraries=[library.name for library in used])
        self.local_toolkit = obtain(recipe).prefix
        base = {"PATH": os.environ.get("PATH", "")} | driver_search_path()
        self.env = toolchain.runtime_environment(recipe, self.local_toolkit, base)

    def _install(
        self, items: Sequence[str | Path], requirements: list[Requirement], extras: Sequence[str], log: Path
    ) -> None:
        if not items:
            return
        links = list(self.sources.find_links)
        # Copies, so that a test that writes into site-packages cannot reach uv's cache.
        flags = ["--link-mode", "copy", *self._flags]
        if self._excluded:
            (self.venv.root / "excluded.txt").write_text("\n".join(self._excluded), encoding="utf-8")
            flags += ["--excludes", "excluded.txt"]
        if self.sources.offline:
            links.append(make_empty(self.venv.root.with_name("local-wheels")))
            if self.python == Python.running():
                pack_installed(requirements, extras, links[-1])
            flags += ["--offline", "--no-index", "--no-cache"]
        flags += [f"--find-links={each.resolve().as_uri()}" for each in links]  # uv splits a plain path at commas.
        try:
            replace(self.venv, log=log).install(items, flags)
        except process.CommandError as error:
            error.message = "cannot install " + ", ".join(Path(item).name for item in items)
            error.remedy = (
                "Put the missing wheels beside this one, or name their folder with --find-links."
                if self.sources.offline
                else "Mend the requirement that uv names. If this machine cannot reach an index, use --offline."
            )
            raise


def _name_of(wheel: Contents) -> str:
    return normalised(wheel.path.name.partition("-")[0])


def _requirements_of(wheels: Sequence[Contents]) -> list[Requirement]:
    return [requirement for each in wheels if each.wheel for requirement in each.wheel.requirements]


def _required_by(wheels: Sequence[Contents]) -> set[str]:
    return {normalised(requirement.name) for requirement in _requirements_of(wheels)}


def _ranges_required_by(wheels: Sequence[Contents]) -> list[str]:
    """Return the ranges of versions that wheels always require, as the lines of a constraints file."""
    lines = []
    for requirement in _requirements_of(wheels):
        marker = str(requirement.marker or "")
        if requirement.specifier and "extra" not in marker:
            lines.append(f"{requirement.name}{requirement.specifier}" + (f"; {marker}" if marker else ""))
    return lines


def _cuda_extras(contents: Contents, cuda: CudaRelease | None) -> list[str]:
    """Return the wheel's extras that bring NVIDIA's libraries, such as cu12: for one CUDA if it is chosen."""
    wheel = contents.wheel
    assert wheel is not None
    pattern = f"cu{cuda.major}" if cuda else r"cu\d\d"
    extras = [extra for extra in wheel.fields("Provides-Extra") if re.fullmatch(pattern, extra)]
    # Those that gpuwheel did not write may exclude each other.
    return extras if wheel.stamp else sorted(extras)[-1:]
