"""What each binary is to its package: something that has to load, or something that it can do without."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

from gpuwheel.gpus.libraries import is_driver, library_of
from gpuwheel.toolkits.vendors import VENDORS
from gpuwheel.wheels.audit.findings import matches_glob
from gpuwheel.wheels.audit.options import AuditOptions
from gpuwheel.wheels.audit.python_code import PythonCode
from gpuwheel.wheels.formats.contents import Contents
from gpuwheel.wheels.formats.model import Binary
from gpuwheel.wheels.formats.wheels import WheelMetadata

Role = Literal["required", "optional", "by-architecture", "link-input", "fixture", "tool"]

_LOOSE = "loose kernels"
_FIXTURE_FOLDERS = {"test", "tests", "testing", "testdata", "test_data", "examples", "samples", "benchmarks"}
_COMPILER_FILE = re.compile(r"(ptxas|nvcc|tileiras)(-\w+)?(\.exe)?|\w*libdevice\..*bc|lib(nvrtc|nvvm)[.-].*|nvrtc64.*")
_COMPILER_PROJECT = re.compile(r"nvidia-(cuda-(nvrtc|nvcc|tileiras)|nvvm)")
_COMPILING_CODE = re.compile(
    r"^\s*@(triton|cuda|cute|ct|wp|tilelang)\.(jit|kernel)\b|\b(RawKernel|SourceModule|load_inline)\(", re.MULTILINE
)


class Roles:
    """Tells the role of each binary of a file. In a wheel that gpuwheel builds, only the table makes one optional."""

    def __init__(self, contents: Contents, options: AuditOptions) -> None:
        self.code = PythonCode(contents)
        self._contents = contents
        self._options = options
        self._roles: dict[str, Role] = {}
        groups: dict[str, list[Binary]] = {}
        for binary in contents.binaries:
            if not self.is_accessory(binary):
                groups.setdefault(_group_of(binary, options.alternatives), []).append(binary)
        self.groups = list(groups.values())
        """The package's own libraries. Those in one group are alternatives, of which one has to run."""

    def of(self, binary: Binary) -> Role:
        if binary.path not in self._roles:
            self._roles[binary.path] = self._accessory_role(binary) or self._library_role(binary)
        return self._roles[binary.path]

    def is_accessory(self, binary: Binary) -> bool:
        """Say whether a binary is no part of what the package runs, so that its device code counts for nothing."""
        return self._accessory_role(binary) is not None

    def is_declared_optional(self, binary: Binary) -> bool:
        return any(_matches(binary, glob) for glob in self._options.optional)

    @cached_property
    def compiler(self) -> str | None:
        """What shows that the package compiles kernels at run time, if anything does."""
        contents = self._contents
        if self._options.is_own_build or contents.wheel is None or self._is_nvidias_library:
            return None
        if found := _compiler_in_binaries(contents):
            return found
        if any(binary.vendors and binary.host and not _is_in_fixtures(binary) for binary in contents.binaries):
            return None
        if found := _required_compiler(contents, contents.wheel):
            return found
        # A compiled wheel that has its sources and no kernels is more likely to have been built without CUDA.
        is_pure = contents.wheel.name and contents.wheel.name.platforms == ["any"]
        if is_pure and any(member.name.endswith(".cu") for member in contents.members):
            return "it holds CUDA sources"
        if is_pure and self.code.has(_COMPILING_CODE):
            return "it has kernels in Python"
        return None

    @cached_property
    def _is_nvidias_library(self) -> bool:
        binaries = self._contents.binaries
        is_in_its_folders = all(each.path.startswith("nvidia/") or each.is_nvidia_library for each in binaries)
        return is_in_its_folders and any(each.is_nvidia_library for each in binaries)

    def _accessory_role(self, binary: Binary) -> Role | None:
        role = _looks_like(binary, is_own_build=self._options.is_own_build)
        return role if role and self._has_more_than_accessories else None

    @cached_property
    def _has_more_than_accessories(self) -> bool:
        """A file that has kernels only in a static library or a program is judged by those."""
        is_own_build = self._options.is_own_build
        with_kernels = [each for each in self._contents.binaries if each.vendors]
        if not with_kernels or any(_looks_like(each, is_own_build=is_own_build) is None for each in with_kernels):
            return True
        is_python_package = any(each.is_extension for each in self._contents.binaries) and not is_own_build
        return is_python_package or self.compiler is not None

    def _library_role(self, binary: Binary) -> Role:
        if self.is_declared_optional(binary):
            return "optional"
        if self._options.is_own_build or binary.is_loose or len(self.groups) == 1:
            return "required"
        is_specific = bool(binary.containers) and all(
            code.target.suffix for each in binary.containers if each.has_kernels for code in each.code
        )
        if _is_in_plug_ins(binary) and not self.code.loads_at_import(binary):
            return "optional"
        if binary.path in self._main_libraries and not is_specific:
            return "required"
        if not self._is_loaded_on_demand(binary, set()):
            return "required"
        if binary.vendors and is_specific:
            return "by-architecture"
        return "optional"

    @cached_property
    def _main_libraries(self) -> set[str]:
        """The largest library, and those that come in variants. However they are loaded, the package needs them."""
        largest = max(self.groups, key=lambda group: max(binary.size for binary in group))
        return {binary.path for group in self.groups if group is largest or len(group) > 1 for binary in group}

    def _is_loaded_on_demand(self, binary: Binary, seen: set[str]) -> bool:
        """Say whether something is seen to load a binary, and nothing to do so when the package is imported."""
        if self.code.loads_at_import(binary):
            return False
        if _is_in_plug_ins(binary):
            return True
        others = [each for each in self._contents.binaries if each.path != binary.path]
        names = {binary.name, binary.host.soname if binary.host else None}
        users = [each for each in others if not names.isdisjoint(each.needed) and not self.is_accessory(each)]
        for user in users:
            if user.path in self._main_libraries:
                return False
            if user.path not in seen:
                seen.add(user.path)
                if not self._is_loaded_on_demand(user, seen):
                    return False
        stem = binary.name.partition(".")[0]
        is_plug_in = any(
            name.partition(".")[0] == stem
            for each in others
            if not each.name.startswith(f"{stem}.")
            for name in each.named
        )
        return bool(users) or is_plug_in or self.code.uses(binary) or self._is_vendors_extra(binary)

    def _is_vendors_extra(self, binary: Binary) -> bool:
        """NVIDIA's wheels of libraries have no Python. Beside the library itself lie its plug-ins."""
        return binary.path.startswith("nvidia/") and not binary.is_extension and not binary.is_nvidia_library


def _compiler_in_binaries(contents: Contents) -> str | None:
    names = [member.name.rpartition("/")[2] for member in contents.members]
    if bundled := next(filter(_COMPILER_FILE.fullmatch, names), None):
        return f"it holds {bundled}"
    used = sorted(name for binary in contents.binaries for name in (*binary.needed, *binary.named))
    library = next(filter(_COMPILER_FILE.fullmatch, used), None)
    return f"it loads {library}" if library else None


def _required_compiler(contents: Contents, wheel: WheelMetadata) -> str | None:
    is_for_windows = any(binary.format == "pe" for binary in contents.binaries)
    for requirement in wheel.requirements:
        is_compiler = _COMPILER_PROJECT.match(requirement.name) or {"nvrtc", "nvvm", "nvcc"} & requirement.extras
        if is_compiler and not (is_for_windows and "linux" in str(requirement.marker).lower()):
            return f"it requires {requirement.name}"
    return None


def _looks_like(binary: Binary, *, is_own_build: bool) -> Role | None:
    """Return the role that a binary's kind or place suggests, if it suggests that the package does not load it."""
    targets = [code.target for each in binary.alike_containers for code in each.example.code]
    if targets and all(target.kind == "lto" for target in targets):
        return "link-input"
    if is_own_build or binary.problems or is_driver(binary.name):
        return None
    if binary.format == "archive" or (binary.format == "elf" and binary.host is None):
        return "link-input"
    if _is_in_fixtures(binary):
        return "fixture"
    library = library_of(binary.name)
    is_profiler = library is not None and library.name == "cupti"
    is_program = binary.host is not None and binary.host.is_program and ".so" not in binary.name
    return "tool" if is_profiler or is_program else None


def _is_in_fixtures(binary: Binary) -> bool:
    return not _FIXTURE_FOLDERS.isdisjoint(binary.path.split("/")[:-1])


def _is_in_plug_ins(binary: Binary) -> bool:
    return "plugins" in binary.path.split("/")[:-1] or "plugin_" in binary.name


def _matches(binary: Binary, glob: str) -> bool:
    return matches_glob(binary.path, glob) or matches_glob(binary.name, glob)


def _variant_pattern() -> re.Pattern[str]:
    """Return the pattern of the part of a path that names a variant: _cuda128, /cu12/, _sm90a, _cuda118_nocublaslt."""
    words = ["cpu", "sm"]
    for vendor in VENDORS.values():
        words += filter(None, [vendor.sdk, vendor.abbreviation, *vendor.synonyms, *vendor.related_words])
    return re.compile(rf"(?<![a-z])({'|'.join(words)})([_-]?\d+([._]\d+)?[afx]?)?(_no(cu|avx)\w+)?(?![a-z])")


def _group_of(binary: Binary, alternatives: Sequence[str] | None) -> str:
    if alternatives is not None:
        return next((glob for glob in alternatives if _matches(binary, glob)), binary.path)
    if binary.is_loose:
        return _LOOSE  # A package picks among these at run time.
    stem, marked = _variant_pattern().subn("*", binary.path.lower())
    return re.sub(r"(\.so)[.\d]+$", r"\1", stem) if marked else binary.path
