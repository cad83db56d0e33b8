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
from gpuwheel.wheels.formats.contents import Contents, read_contents
from gpuwheel.wheels.plan.cells import Environment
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

    @classmethod
    def create(cls, folder: Path, environment: Environment, sources: Sources, log: Path) -> "Installation":
        python = environment.python
        if environment.platform != this_platform():
            return cls(emulated_environment(folder / "venv", environment.platform, python, log), python, sources)
        interpreter = find_interpreter(python, offline=sources.offline)
        return cls(VirtualEnv.create(folder / "venv", interpreter, log), python, sources)

    def add_wheel(self, contents: Contents, companions: Sequence[Path], environment: Environment) -> None:
        self._flags = environment.framework.index_options if environment.framework else []
        if environment.is_on_cpu_device:
            self._use_local_toolkit(Toolkit.named(str(environment.toolkit)), (), environment)
        wheels = [each.wheel for each in (contents, *map(read_contents, companions)) if each.wheel]
        requirements = [requirement for wheel in wheels for requirement in wheel.requirements]
        is_chosen = environment.runtime or environment.source == "local"
        cuda = find_release(environment.cuda) if is_chosen else None

        extras = _cuda_extras(contents, cuda)
        items: list[str | Path] = [f"{contents.path}[{','.join(extras)}]" if extras else contents.path, *companions]
        if cuda:
            names = {normalised(requirement.name) for requirement in requirements}
            used = [each for each in cuda_libraries() if each.project(cuda.major) in names or each.name == "cudart"]
            if environment.source == "local":
                self._use_local_toolkit(Toolkit("cuda", str(cuda)), used, environment)
                excluded = (each.project(cuda.major) for each in cuda_libraries() if each.entry.wheel)
                (self.venv.root / "excluded.txt").write_text("\n".join(excluded))
                self._flags += ["--excludes", "excluded.txt"]
            else:
                pinned = ",".join(each.name for each in used if each.name not in _NOT_IN_THE_TOOLKIT)
                items.append(f"cuda-toolkit[{pinned}]=={cuda}.*")
                requirements.append(Requirement(str(items[-1])))
        if self.sources.offline:
            self.sources = replace(self.sources, find_links=(*self.sources.find_links, contents.path.parent))
        self._install(items, requirements, extras, self.venv.log)

    def add(self, requirements: Sequence[str], log: Path) -> None:
        self._install(requirements, list(map(Requirement, requirements)), (), log)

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


def _cuda_extras(contents: Contents, cuda: CudaRelease | None) -> list[str]:
    """Return the wheel's extras that bring NVIDIA's libraries, such as cu12: for one CUDA if it is chosen."""
    wheel = contents.wheel
    assert wheel is not None
    pattern = f"cu{cuda.major}" if cuda else r"cu\d\d"
    extras = [extra for extra in wheel.fields("Provides-Extra") if re.fullmatch(pattern, extra)]
    # Those that gpuwheel did not write may exclude each other.
    return extras if wheel.stamp else sorted(extras)[-1:]
