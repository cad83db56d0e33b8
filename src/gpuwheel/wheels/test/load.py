"""The load check, which shows that an installed wheel loads with only its declared dependencies."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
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
    """What a load check found, if the wheel was not at fault."""

    missing: tuple[str, ...]
    """What only the user's system can supply, and this one does not have: libraries such as the driver, or a GPU."""
    imported: bool
    """Whether the top-level modules can be imported here, without stubs."""
    used_stubs: bool = False
    warnings: tuple[str, ...] = ()


def top_level_modules(contents: Contents) -> list[str]:
    """Return the names of a wheel's top-level modules and packages, without `test` and `tests`."""
    # A file such as libdemo.so at the top of the wheel looks like an extension module, but is none.
    plain_libraries = set()
    for binary in contents.binaries:
        if "/" not in binary.path and binary.name.startswith("lib"):
            plain_libraries.add(binary.path)

    names = set()
    for member in contents.members:
        match = _MODULE.fullmatch(member.name)
        if match and member.name not in plain_libraries:
            names.add(match[1])
    return sorted(names - {"test", "tests"})


def libraries_to_load(contents: Contents, cuda_major: int | None) -> list[Binary]:
    """Return a wheel's shared libraries, without those that need the extra for another major version of CUDA."""
    other_majors = set(majors_with_extras(contents)) - {cuda_major}
    libraries = []
    for binary in contents.binaries:
        is_shared_library = binary.host and re.search(r"\.(so[.\d]*|dylib|dll)$", binary.name)
        if is_shared_library and other_majors.isdisjoint(map(cuda_major_of, binary.needed)):
            libraries.append(binary)
    return libraries


@dataclass(frozen=True)
class LoadCheck:
    """Imports the modules and opens the libraries of an installed wheel, with the installation's Python."""

    contents: Contents
    libraries: Sequence[Binary]
    installation: Installation
    settings: TestSettings
    has_gpu: bool

    def run(self, env: Mapping[str, str]) -> LoadResult:
        """Load everything, and try again with stubs if NVIDIA's driver is missing.

        Raises GpuwheelError if something fails to load through a fault of the wheel.
        """
        venv = self.installation.venv
        is_offline = self.installation.sources.offline
        prober = Prober(venv, env, 60 * self.settings.timeout_minutes)
        errors = self._load_errors(prober)
        modules_import = all(item.kind == "library" for item in errors)
        loaded = LoadResult(self._missing_from_system(errors), imported=modules_import)

        is_native = self.installation.environment.platform == this_platform()
        stubs_folder = venv.root / "driver-stubs"
        if is_native and (stubbed := with_driver_stubs(env, loaded.missing, stubs_folder, offline=is_offline)):
            prober = replace(prober, env=stubbed)
            errors = self._load_errors(prober)
            loaded = replace(loaded, missing=self._missing_from_system(errors, has_stubs=True), used_stubs=True)

        expected_folder = self.installation.local_toolkit or venv.root
        _check_library_origins(prober.mapped, self._cuda_libraries_from_dependencies(), expected_folder)

        if self.settings.imports is None and is_native:
            packages = [item.name for item in self._modules() if item not in errors]
            loaded = replace(loaded, warnings=tuple(check_submodules(self.contents, packages, prober)))
        return loaded

    def _modules(self) -> list[Item]:
        """Return the modules to import: those of test.imports, or else all the wheel's top-level ones."""
        names: Sequence[str] | None = self.settings.imports
        if names is None:
            names = top_level_modules(self.contents)
        return [Item("module", name) for name in names]

    def _cuda_libraries_from_dependencies(self) -> set[str]:
        """Return the CUDA libraries that the wheel links to, except those that it leaves to the user's system."""
        names = set()
        for binary in self.libraries:
            for name in binary.needed:
                if library_of(name) and not self._is_system_library(name):
                    names.add(name)
        return names

    def _load_errors(self, prober: Prober) -> dict[Item, str]:
        """Try to load the modules and the libraries, and return the error of each that fails."""
        libraries = []
        for binary in self.libraries:
            path = self.installation.venv.site_packages / installed_path(binary.path)
            if path.exists():
                libraries.append(Item("library", str(path)))

        try:
            # Modules first: a package may prepare the ground for its libraries, as by importing torch.
            errors = prober.errors_of([*self._modules(), *libraries])

            # Two libraries may exclude each other, as the CPU's and the GPU's do if both register the same operators.
            # So one that failed is tried again alone, and then after just the modules.
            good_modules = [module for module in self._modules() if module not in errors]
            for library in libraries:
                if library not in errors or _LOADER_ERROR.search(errors[library]):
                    continue
                if not prober.errors_of([library]) or not prober.errors_of([*good_modules, library]):
                    del errors[library]
        except TimedOutError as timeout:
            timeout.remedy = "Find why it hangs, or raise test.timeout-minutes."
            raise
        return errors

    def _missing_from_system(self, errors: Mapping[Item, str], *, has_stubs: bool = False) -> tuple[str, ...]:
        """Return the system libraries, or the GPU, whose absence from this machine explains the errors.

        Raises GpuwheelError for an error that nothing of the kind explains, since the wheel is then at fault.
        """
        needed: set[str] = set()
        for binary in self.contents.binaries:
            needed.update(binary.needed)
        system_libraries = sorted(filter(self._is_system_library, needed))

        missing = []
        for item, error in errors.items():
            if has_stubs:
                # The stubs load but do nothing, so any error but the loader's may come from the lack of a GPU.
                needs_gpu = not _LOADER_ERROR.search(error)
            else:
                needs_gpu = bool(_NO_GPU.search(error))

            not_found = this_host().missing_libraries(error, system_libraries)
            if absent := list(filter(self._is_system_library, not_found)):
                missing += absent
            elif item.kind == "module" and needs_gpu and not self.has_gpu:
                missing.append(_A_GPU)
            else:
                raise GpuwheelError(
                    f"{Path(item.name).name} does not load with the wheel's declared dependencies alone",
                    detail=error.strip(),
                    remedy=_remedy(error, self.contents),
                )
        return tuple(dict.fromkeys(missing))

    def _is_system_library(self, name: str) -> bool:
        """Say whether a library is one that the user's system has to supply, such as the driver."""
        assert self.contents.wheel is not None
        return is_users_library(name) or any(fnmatchcase(name, pattern) for pattern in self.contents.wheel.system_needs)


def _remedy(error: str, contents: Contents) -> str:
    """Return advice for an import or a library that failed to load, chosen by the text of its error."""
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

    if re.search(r"(?i)(cannot|could not|unable to) (find|locate|open)|not found", error):
        for library in libraries_to_load(contents, None):
            if library.name.startswith("lib") and ".libs/" not in library.path:
                return (
                    f"If it is looking for {library.path}, load that file by its path, starting from __file__. "
                    "ctypes.util.find_library and a bare name do not search the package."
                )
    return "If it cannot be imported on this machine, name the modules that can in test.imports."


def _check_library_origins(mapped: Iterable[str], names: Collection[str], expected: Path) -> None:
    """Raise an error if one of the named libraries was loaded from outside the `expected` folder.

    `mapped` are the files that the process had in memory. A toolkit that this machine happens to have must not stand in
    for a missing dependency.
    """
    for path in map(Path, mapped):
        if path.name.startswith(tuple(names)) and not path.is_relative_to(expected.resolve()):
            raise GpuwheelError(
                f"it loads {path} from this machine's own CUDA, which its users need not have",
                remedy="Depend on NVIDIA's wheel of that library and put its folder in the RPATH, "
                "or name the library in wheel.system-libraries.",
            )
