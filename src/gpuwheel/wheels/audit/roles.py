"""Works out the role of each binary in its package: whether it has to load, or the package can do without it."""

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
"""A binary's role in its package. The last three are accessories: the package ships them, but does not load them."""

_LOOSE = "loose kernels"
_FIXTURE_FOLDERS = {"test", "tests", "testing", "testdata", "test_data", "examples", "samples", "benchmarks"}
_COMPILER_FILE = re.compile(r"(ptxas|nvcc|tileiras)(-\w+)?(\.exe)?|\w*libdevice\..*bc|lib(nvrtc|nvvm)[.-].*|nvrtc64.*")
_COMPILER_PROJECT = re.compile(r"nvidia-(cuda-(nvrtc|nvcc|tileiras)|nvvm)")
_COMPILING_CODE = re.compile(
    r"^\s*@(triton|cuda|cute|ct|wp|tilelang)\.(jit|kernel)\b|\b(RawKernel|SourceModule|load_inline)\(", re.MULTILINE
)


class Roles:
    """Determines the role of each binary of a file.

    In a wheel that gpuwheel builds, a library is optional only if the configuration says so. In others, the role is
    inferred.
    """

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
        """Return a binary's role. This may have to read the package's Python code, so the answer is cached."""
        if binary.path not in self._roles:
            self._roles[binary.path] = self._accessory_role(binary) or self._library_role(binary)
        return self._roles[binary.path]

    def is_accessory(self, binary: Binary) -> bool:
        """Return whether a binary is a linker input, a test fixture or a tool, whose device code does not count."""
        return self._accessory_role(binary) is not None

    def is_declared_optional(self, binary: Binary) -> bool:
        """Return whether the user has listed a binary as optional."""
        return any(_matches(binary, glob) for glob in self._options.optional)

    @cached_property
    def compiler(self) -> str | None:
        """The evidence that the package compiles kernels at run time, as a phrase, or None if there is none."""
        contents = self._contents
        if self._options.is_own_build or contents.wheel is None or self._is_nvidia_package:
            return None
        if evidence := _compiler_in_binaries(contents):
            return evidence

        # The weaker signs count only in a package without compiled kernels of its own.
        if any(binary.vendors and binary.host and not _is_in_fixtures(binary) for binary in contents.binaries):
            return None
        if evidence := _required_compiler(contents, contents.wheel):
            return evidence

        # A compiled wheel that has its sources and no kernels is more likely to have been built without CUDA.
        is_pure = contents.wheel.name and contents.wheel.name.platforms == ["any"]
        if is_pure and any(member.name.endswith(".cu") for member in contents.members):
            return "it holds CUDA sources"
        if is_pure and self.code.has(_COMPILING_CODE):
            return "it has kernels in Python"
        return None

    @cached_property
    def _is_nvidia_package(self) -> bool:
        """Whether the file is one of NVIDIA's packages of libraries, such as nvidia-cublas."""
        has_nvidia_library = False
        for binary in self._contents.binaries:
            if binary.is_nvidia_library:
                has_nvidia_library = True
            elif not binary.path.startswith("nvidia/"):
                return False
        return has_nvidia_library

    def _accessory_role(self, binary: Binary) -> Role | None:
        """Return a binary's role if it is an accessory, or None if it is one of the package's own libraries."""
        role = _apparent_accessory_role(binary, is_own_build=self._options.is_own_build)
        if role and self._has_more_than_accessories:
            return role
        return None

    @cached_property
    def _has_more_than_accessories(self) -> bool:
        """Whether there is anything else to judge the file by, if its accessories are left out.

        A file that has kernels only in a static library or a program is judged by those.
        """
        is_own_build = self._options.is_own_build
        with_kernels = [binary for binary in self._contents.binaries if binary.vendors]
        if not with_kernels:
            return True
        if any(_apparent_accessory_role(binary, is_own_build=is_own_build) is None for binary in with_kernels):
            return True

        is_python_package = any(binary.is_extension for binary in self._contents.binaries) and not is_own_build
        return is_python_package or self.compiler is not None

    def _library_role(self, binary: Binary) -> Role:
        """Return the role of one of the package's own libraries. It is required unless there is evidence against."""
        if self.is_declared_optional(binary):
            return "optional"
        if self._options.is_own_build or binary.is_loose or len(self.groups) == 1:
            return "required"
        if _is_in_plug_ins(binary) and not self.code.loads_at_import(binary):
            return "optional"

        is_specific = _has_only_specific_targets(binary)
        if binary.path in self._main_libraries and not is_specific:
            return "required"
        if not self._is_loaded_on_demand(binary, seen=set()):
            return "required"
        if binary.vendors and is_specific:
            return "by-architecture"
        return "optional"

    @cached_property
    def _main_libraries(self) -> set[str]:
        """The paths of the largest library, and of those with alternatives. The package needs these in any case."""
        largest = max(self.groups, key=lambda group: max(binary.size for binary in group))
        paths: set[str] = set()
        for group in self.groups:
            if group is largest or len(group) > 1:
                paths.update(binary.path for binary in group)
        return paths

    def _is_loaded_on_demand(self, binary: Binary, seen: set[str]) -> bool:
        """Return whether something is seen to load a binary, but nothing does so when the package is imported.

        `seen` has the paths of the libraries that were followed already, since libraries may link each other.
        """
        if self.code.loads_at_import(binary):
            return False
        if _is_in_plug_ins(binary):
            return True

        dependents = self._libraries_linking(binary)
        for dependent in dependents:
            if dependent.path in self._main_libraries:
                return False
            if dependent.path not in seen:
                seen.add(dependent.path)
                if not self._is_loaded_on_demand(dependent, seen):
                    return False

        if dependents or self._is_named_by_another_binary(binary):
            return True
        return self.code.uses(binary) or self._is_nvidia_plug_in(binary)

    def _libraries_linking(self, binary: Binary) -> list[Binary]:
        """Return the package's other libraries that link a binary, by its file name or its soname."""
        names = {binary.name}
        if binary.host and binary.host.soname is not None:
            names.add(binary.host.soname)

        dependents = []
        for other in self._contents.binaries:
            if other.path != binary.path and not names.isdisjoint(other.needed) and not self.is_accessory(other):
                dependents.append(other)
        return dependents

    def _is_named_by_another_binary(self, binary: Binary) -> bool:
        """Return whether another binary has this one's name among its strings, as it would to call `dlopen`."""
        stem = binary.name.partition(".")[0]
        for other in self._contents.binaries:
            if other.path == binary.path or other.name.startswith(f"{stem}."):
                continue
            if any(name.partition(".")[0] == stem for name in other.named):
                return True
        return False

    def _is_nvidia_plug_in(self, binary: Binary) -> bool:
        """Return whether a binary is a plug-in beside an NVIDIA library. Those wheels have no Python that loads it."""
        return binary.path.startswith("nvidia/") and not binary.is_extension and not binary.is_nvidia_library


def _has_only_specific_targets(binary: Binary) -> bool:
    """Return whether a binary has NVIDIA code, and all its kernels are for `a` or `f` targets such as `sm_90a`."""
    if not binary.containers:
        return False
    for container in binary.containers:
        if container.has_kernels and not all(image.target.suffix for image in container.code):
            return False
    return True


def _compiler_in_binaries(contents: Contents) -> str | None:
    """Return a phrase that names a CUDA compiler which the wheel contains or loads, or None if there is none."""
    for member in contents.members:
        file_name = member.name.rpartition("/")[2]
        if _COMPILER_FILE.fullmatch(file_name):
            return f"it holds {file_name}"

    libraries: set[str] = set()
    for binary in contents.binaries:
        libraries.update(binary.needed, binary.named)
    for library in sorted(libraries):
        if _COMPILER_FILE.fullmatch(library):
            return f"it loads {library}"
    return None


def _required_compiler(contents: Contents, wheel: WheelMetadata) -> str | None:
    """Return a phrase that names a CUDA compiler which the wheel requires on its platform, or None."""
    is_for_windows = any(binary.format == "pe" for binary in contents.binaries)
    for requirement in wheel.requirements:
        is_compiler = _COMPILER_PROJECT.match(requirement.name) or {"nvrtc", "nvvm", "nvcc"} & requirement.extras
        if is_compiler and not (is_for_windows and "linux" in str(requirement.marker).lower()):
            return f"it requires {requirement.name}"
    return None


def _apparent_accessory_role(binary: Binary, *, is_own_build: bool) -> Role | None:
    """Return the accessory role that a binary's kind or folder suggests, or None if the package seems to load it."""
    if _has_only_lto(binary):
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
    if is_profiler or is_program:
        return "tool"
    return None


def _has_only_lto(binary: Binary) -> bool:
    """Return whether a binary has NVIDIA code, all of which is LTO-IR and so has to be linked before it can run."""
    kinds = set()
    for group in binary.alike_containers:
        for image in group.example.code:
            kinds.add(image.target.kind)
    return kinds == {"lto"}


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
        spellings = [vendor.sdk, vendor.abbreviation, *vendor.synonyms, *vendor.related_words]
        words += [word for word in spellings if word]
    return re.compile(rf"(?<![a-z])({'|'.join(words)})([_-]?\d+([._]\d+)?[afx]?)?(_no(cu|avx)\w+)?(?![a-z])")


def _group_of(binary: Binary, alternatives: Sequence[str] | None) -> str:
    """Return a key that is the same for binaries that are alternatives to each other.

    The user's `alternatives` globs decide, if there are any. Otherwise, paths that differ only in the part that names
    a variant, such as `_cuda118` and `_cuda128`, get the same key.
    """
    if alternatives is not None:
        for glob in alternatives:
            if _matches(binary, glob):
                return glob
        return binary.path
    if binary.is_loose:
        return _LOOSE  # A package picks among these at run time.

    generic_path, variant_count = _variant_pattern().subn("*", binary.path.lower())
    if not variant_count:
        return binary.path
    return re.sub(r"(\.so)[.\d]+$", r"\1", generic_path)
