"""The types that describe a binary: its host code, and its device code for each vendor."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.gpus.cuda import Version
from gpuwheel.gpus.libraries import cuda_major_of, is_outside_toolkit, library_of
from gpuwheel.gpus.models import Vendor
from gpuwheel.gpus.targets import Target
from gpuwheel.toolkits.vendors import VENDORS

Format = Literal["elf", "pe", "macho", "archive", "cubin", "fatbin", "ptx", "amdgpu", "unknown"]
Kernels = dict[str, bool]
"""The mangled names of kernels, each with whether it does anything before it returns."""


class MalformedError(GpuwheelError):
    """Raised for a file that is not what its own headers say, or that exceeds a limit."""


@dataclass(frozen=True)
class Section:
    """A section of an ELF or PE file: where it lies in the file, and the address at which it is loaded."""

    name: str
    offset: int
    size: int
    address: int = 0


@dataclass(frozen=True, slots=True)
class DeviceImage:
    """One entry of a container: the code for a single target."""

    target: Target
    size: int
    isa: Version | None = None
    """The PTX ISA version, for PTX."""
    is_zstd: bool = False
    """Whether it is compressed with Zstandard, which older drivers cannot unpack."""


@dataclass(frozen=True, slots=True)
class Container:
    """A fatbin, which is normally one source file compiled for several targets.

    The driver picks a target from each container separately.
    """

    offset: int
    size: int
    code: tuple[DeviceImage, ...]
    has_kernels: bool = True
    role: Literal["plain", "relocatable", "linked", "text"] = "plain"
    """With separable compilation, the relocatable containers are the inputs of a linked one.

    A `text` container is not a fatbin but PTX in a string, which the binary hands to the driver itself.
    """


@dataclass(frozen=True, slots=True)
class AlikeContainers:
    """A group of a binary's containers that have the same targets, and so get the same verdict on every GPU.

    Thousands of containers often fall into a few dozen groups.
    """

    example: Container
    count: int
    size: int


@dataclass(frozen=True)
class SyclImage:
    """One SYCL device image: SPIR-V, or code that was compiled for Intel GPUs."""

    size: int
    devices: tuple[str, ...] | None
    """The Intel hardware versions that it was compiled for ahead of time. None for SPIR-V."""
    has_kernels: bool = True


@dataclass(frozen=True)
class HostCode:
    """The CPU side of a shared library or program."""

    machines: tuple[str, ...]
    needed: tuple[str, ...] = ()
    soname: str | None = None
    rpaths: tuple[str, ...] = ()
    versions: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The symbol versions that it needs, by library."""
    imports: Mapping[str, str] = field(default_factory=dict)
    """The symbols that it needs, each with its version, or with its DLL on Windows."""
    exports: frozenset[str] = frozenset()
    """The symbols that it defines. This is left empty for a library with very many."""
    macos_versions: Mapping[str, Version] = field(default_factory=dict)
    """The oldest macOS that it runs on, by machine."""
    passes_on_rpaths: bool = False
    """Whether `rpaths` also serve the libraries that it loads, as an RPATH does and a RUNPATH does not."""
    is_program: bool = False
    has_executable_stack: bool = False
    page_size: int | None = None
    """The largest size of memory pages, up to 64 KiB, at which its segments can be mapped."""
    static_tls: int = 0
    """The bytes of thread-local variables that have to fit into the space that glibc reserves at start."""
    instructions: str | None = None
    """An instruction set above the processor's baseline, such as `AVX-512`, that it uses without a test."""


@dataclass(frozen=True)
class Binary:
    """A library, a program, a static archive or a file of device code, with all that was read from it."""

    path: str
    size: int
    format: Format
    host: HostCode | None = None
    containers: tuple[Container, ...] = ()
    amd_bundles: tuple[Mapping[str, int], ...] = ()
    """Each bundle's targets, with the bytes that they take."""
    sycl_images: tuple[SyclImage, ...] = ()
    cuda: Version | None = None
    """The newest toolkit seen in the device code."""
    family: Target | None = None
    """The `f` target that a loose cubin's note names. Its header says only the plain one."""
    named: frozenset[str] = frozenset()
    """The shared libraries that its constants name, presumably in order to load them at run time."""
    problems: tuple[str, ...] = ()
    """Why part or all of it could not be read."""
    unknown_kinds: tuple[int, ...] = ()
    """The numbers of the kinds of fatbin entries in it that gpuwheel does not know."""

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def needed(self) -> tuple[str, ...]:
        """The shared libraries that it links."""
        return self.host.needed if self.host else ()

    @property
    def is_loose(self) -> bool:
        """Whether this is bare device code, which a package loads by hand."""
        return self.format in ("cubin", "fatbin", "ptx", "amdgpu")

    @property
    def has_only_ptx_text(self) -> bool:
        """Whether all its NVIDIA kernels are PTX in string constants."""
        return {container.role for container in self.containers if container.has_kernels} == {"text"}

    @property
    def is_extension(self) -> bool:
        """Whether Python imports it as a module."""
        return bool(self.host and f"PyInit_{self.name.partition('.')[0]}" in self.host.exports)

    @property
    def named_libraries(self) -> list[str]:
        """The CUDA libraries among `named`, if they are named with a version."""
        return sorted(name for name in self.named if library_of(name) and re.search(r"\.so\.\d|_\d+\.dll", name))

    @property
    def is_nvidia_library(self) -> bool:
        """Whether it is named like one of NVIDIA's own libraries, such as cuBLAS."""
        return library_of(self.name) is not None or is_outside_toolkit(self.name)

    @cached_property
    def vendors(self) -> frozenset[Vendor]:
        """The vendors whose GPUs it has kernels for."""
        has_kernels = {
            "fatbin": any(container.has_kernels for container in self.containers),
            "offload-bundle": any(self.amd_bundles),
            "sycl-image": any(image.has_kernels for image in self.sycl_images),
        }
        return frozenset(vendor.name for vendor in VENDORS.values() if has_kernels[vendor.code_format])

    @cached_property
    def cuda_majors(self) -> frozenset[int]:
        """The major versions of CUDA that its linked libraries and its device code belong to."""
        majors = {cuda_major_of(name) for name in self.needed}
        if self.cuda:
            majors.add(self.cuda[0])
        return frozenset(major for major in majors if major)

    @cached_property
    def alike_containers(self) -> list[AlikeContainers]:
        """Its containers, grouped by everything that a verdict depends on."""
        groups: dict[object, list[Container]] = {}
        for container in self.containers:
            images = tuple((image.target, image.isa, image.is_zstd) for image in container.code)
            groups.setdefault((images, container.has_kernels, container.role), []).append(container)

        alike = []
        for group in groups.values():
            size = sum(container.size for container in group)
            alike.append(AlikeContainers(group[0], len(group), size))
        return alike

    @property
    def imports(self) -> Mapping[str, str]:
        """The symbols that its host code needs, each with its version, or with its DLL on Windows."""
        return self.host.imports if self.host else {}

    @property
    def amdgpu(self) -> list[str]:
        """The AMD targets that it has code for, sorted."""
        targets: set[str] = set()
        for bundle in self.amd_bundles:
            targets.update(bundle)
        return sorted(targets)

    @property
    def spirv(self) -> bool:
        """Whether it has a SYCL image in SPIR-V."""
        return any(image.devices is None for image in self.sycl_images)

    @property
    def intel_devices(self) -> list[str]:
        """The Intel hardware versions that it has compiled code for, sorted."""
        devices: set[str] = set()
        for image in self.sycl_images:
            devices.update(image.devices or ())
        return sorted(devices)

    def targets(self, kind: str) -> list[Target]:
        """Return its sorted NVIDIA targets of one kind: `sm`, `compute` or `lto`."""
        targets = set()
        for group in self.alike_containers:
            for image in group.example.code:
                if image.target.kind == kind:
                    targets.add(image.target)
        return sorted(targets)

    def bytes_by_architecture(self) -> Counter[str]:
        """Return how many bytes of the file the device code for each target takes."""
        sizes: Counter[str] = Counter()
        for container in self.containers:
            for code in container.code:
                sizes[str(code.target)] += code.size
        for bundle in self.amd_bundles:
            sizes.update(bundle)
        for image in self.sycl_images:
            sizes["spirv" if image.devices is None else "intel"] += image.size
        return sizes
