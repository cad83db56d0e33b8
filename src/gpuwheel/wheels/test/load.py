"""Shows that an installed wheel loads with nothing but what it declares."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.platforms import this_platform
from gpuwheel.core.supervision import TimedOutError
from gpuwheel.gpus.libraries import cuda_major_of, library_of
from gpuwheel.toolkits.hosts import this_host
from gpuwheel.toolkits.vendors import is_users_library
from gpuwheel.wheels.config.packages import normalised
from gpuwheel.wheels.config.schema import TestSettings
from gpuwheel.wheels.formats.contents import Contents
from gpuwheel.wheels.formats.model import Binary
from gpuwheel.wheels.formats.wheels import installed_path
from gpuwheel.wheels.test.driver_stub import with_driver_stubs
from gpuwheel.wheels.test.installation import Installation, majors_with_extras
from gpuwheel.wheels.test.probing import Item, Prober
from gpuwheel.wheels.test.submodules import check_submodules

_NO_METADATA = re.compile(r"No package metadata was found for ([\w.-]+)")
_LOADER_ERROR = re.compile(
    r"undefined symbol|cannot open shared object|version `\S+' not found|No module named"
    r"|DLL load failed|Could not find module"
)
# What CUDA, PyTorch, Triton and others say to a package that uses the GPU as it is imported, where there is none.
_NO_GPU = re.compile(
    r"no NVIDIA driver|No CUDA GPUs|no CUDA-capable device|0 active drivers|driver version is insufficient"
    r"|cudaError(InsufficientDriver|NoDevice)"
)
_A_GPU = "a GPU"
_MODULE = re.compile(
    r"(?:[^/]+\.data/(?:platlib|purelib)/)?([A-Za-z]\w*|_\w+)(?:/.*\.py|(?:/.*|\.[\w-]+)?\.(?:so|pyd)|\.py)"
)


@dataclass(frozen=True)
class LoadResult:
    lacking: tuple[str, ...]
    """What only the user's system can supply, and this one has not: libraries such as the driver, or a GPU."""
    imported: bool
    """Whether the top-level modules can be imported here, without stubs."""
    used_stubs: bool = False
    warnings: tuple[str, ...] = ()


def top_level_modules(contents: Contents) -> list[str]:
    matches = (_MODULE.fullmatch(member.name) for member in contents.members)
    bare_libraries = {each.path for each in contents.binaries if "/" not in each.path and each.name.startswith("lib")}
    return sorted({match[1] for match in matches if match and match[0] not in bare_libraries} - {"test", "tests"})


def libraries_to_load(contents: Contents, cuda_major: int | None) -> list[Binary]:
    """Return a wheel's shared libraries, without those that need the extra for another major version of CUDA."""
    others = set(majors_with_extras(contents)) - {cuda_major}
    shared = [each for each in contents.binaries if each.host and re.search(r"\.(so[.\d]*|dylib|dll)$", each.name)]
    return [binary for binary in shared if others.isdisjoint(map(cuda_major_of, binary.needed))]


@dataclass(frozen=True)
class LoadCheck:
    """Imports the modules and opens the libraries of an installed wheel, with the installation's Python."""

    contents: Contents
    libraries: Sequence[Binary]
    installation: Installation
    settings: TestSettings
    has_gpu: bool

    def run(self, env: Mapping[str, str]) -> LoadResult:
        venv, is_offline = self.installation.venv, self.installation.sources.offline
        prober = Prober(venv, env, 60 * self.settings.timeout_minutes)
        errors = self._errors(prober)
        loaded = LoadResult(self._lacking(errors), imported=all(item.kind == "library" for item in errors))

        is_native = self.installation.environment.platform == this_platform()
        stubs_folder = venv.root / "driver-stubs"
        if is_native and (stubbed := with_driver_stubs(env, loaded.lacking, stubs_folder, offline=is_offline)):
            prober = replace(prober, env=stubbed)
            errors = self._errors(prober)
            loaded = replace(loaded, lacking=self._lacking(errors, has_stubs=True), used_stubs=True)

        needed = {name for binary in self.libraries for name in binary.needed if library_of(name)}
        declared = [name for name in needed if not self._is_users_own(name)]
        _check_origins(prober.mapped, declared, self.installation.local_toolkit or venv.root)
        if self.settings.imports is None and is_native:
            packages = [item.name for item in self._modules() if item not in errors]
            loaded = replace(loaded, warnings=tuple(check_submodules(self.contents, packages, prober)))
        return loaded

    def _modules(self) -> list[Item]:
        names = top_level_modules(self.contents) if self.settings.imports is None else self.settings.imports
        return [Item("module", name) for name in names]

    def _errors(self, prober: Prober) -> dict[Item, str]:
        """Return what fails to load, with its error."""
        paths = (self.installation.venv.site_packages / installed_path(binary.path) for binary in self.libraries)
        libraries = [Item("library", str(path)) for path in paths if path.exists()]
        try:
            # Modules first: a package may prepare the ground for its libraries, as by importing torch.
            errors = prober.errors_of([*self._modules(), *libraries])
            # Two libraries may exclude each other, as the CPU's and the GPU's do if both register the same operators.
            modules = [each for each in self._modules() if each not in errors]
            for library in [each for each in libraries if each in errors and not _LOADER_ERROR.search(errors[each])]:
                if not prober.errors_of([library]) or not prober.errors_of([*modules, library]):
                    del errors[library]
        except TimedOutError as timeout:
            timeout.remedy = "Find why it hangs, or raise test.timeout-minutes."
            raise
        return errors

    def _lacking(self, errors: Mapping[Item, str], *, has_stubs: bool = False) -> tuple[str, ...]:
        """Return what this machine lacks to load the failed items. Raise if the wheel is at fault for one."""
        lacking = []
        of_system = sorted(
            {name for each in self.contents.binaries for name in each.needed if self._is_users_own(name)}
        )
        for item, error in errors.items():
            needs_gpu = not _LOADER_ERROR.search(error) if has_stubs else _NO_GPU.search(error)
            if absent := list(filter(self._is_users_own, this_host().missing_libraries(error, of_system))):
                lacking += absent
            elif item.kind == "module" and needs_gpu and not self.has_gpu:
                lacking.append(_A_GPU)
            else:
                raise GpuwheelError(
                    f"{Path(item.name).name} does not load with the wheel's declared dependencies alone",
                    detail=error.strip(),
                    remedy=_remedy(error, self.contents),
                )
        return tuple(dict.fromkeys(lacking))

    def _is_users_own(self, name: str) -> bool:
        assert self.contents.wheel is not None
        return is_users_library(name) or any(fnmatchcase(name, each) for each in self.contents.wheel.system_needs)


def _remedy(error: str, contents: Contents) -> str:
    asked_for = _NO_METADATA.search(error)
    if asked_for and normalised(contents.path.name).startswith(f"{normalised(asked_for[1])}-"):
        return (
            f"The package looks itself up as {asked_for[1]}, but its wheel's name has a suffix for the toolkit. "
            'Have it use importlib.metadata.packages_distributions(), or set wheel.naming = "local".'
        )
    if missing := re.search(r"(?:No module named '|ImportError: (?=numpy\S+ failed to import))(\w+)", error):
        return (
            f"Add what provides {missing[1]} to the package's dependencies, or to wheel.requires. "
            "If only an optional part needs it, name the other modules in test.imports."
        )
    if dropped := re.search(r"cannot import name '\w+' from '(\w+)|module '(\w+)[\w.]*' has no attribute", error):
        name = dropped[1] or dropped[2]
        if name not in top_level_modules(contents):
            return (
                f"The newest {name} no longer has that name. Give {name} an upper bound in the package's dependencies."
            )
    if symbol := re.search(r"undefined symbol: (\S+)", error):
        if symbol[1].startswith(("__cudaRegisterLinkedBinary", "__fatbinwrap")):
            return "It was compiled with -rdc=true and has had no device link. Link it with nvcc, or add nvcc -dlink."
        return "Link the library or the source file that defines this symbol."
    return "If it cannot be imported on this machine, name the modules that can in test.imports."


def _check_origins(mapped: Iterable[str], names: Sequence[str], expected: Path) -> None:
    """A toolkit that this machine happens to have must not stand in for a missing dependency."""
    for path in map(Path, mapped):
        if path.name.startswith(tuple(names)) and not path.is_relative_to(expected.resolve()):
            raise GpuwheelError(
                f"it loads {path} from this machine's own CUDA, which its users need not have",
                remedy="Depend on NVIDIA's wheel of that library and put its folder in the RPATH, "
                "or name the library in wheel.system-libraries.",
            )
