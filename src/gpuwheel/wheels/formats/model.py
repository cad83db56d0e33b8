"""What the readers find in a binary."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.gpus.cuda import Version
from gpuwheel.gpus.libraries import cuda_major_of, library_of
from gpuwheel.gpus.models import Vendor
from gpuwheel.gpus.targets import Target
from gpuwheel.toolkits.vendors import VENDORS

Format = Literal["elf", "pe", "macho", "archive", "cubin", "fatbin", "ptx", "amdgpu", "unknown"]


class MalformedError(GpuwheelError):
    """A file is not what its own headers say, or is past a limit."""


@dataclass(frozen=True)
class Section:
    name: str
    offset: int
    size: int
    address: int = 0


@dataclass(frozen=True, slots=True)
class Code:
    """One entry of a container."""

    target: Target
    size: int
    isa: Version | None = None
    """The PTX ISA version, for PTX."""


@dataclass(frozen=True, slots=True)
class Container:
    """A fatbin: normally one source file, compiled for several targets. The driver picks from each alone."""

    offset: int
    size: int
    code: tuple[Code, ...]
    has_kernels: bool = True
    role: Literal["plain", "relocatable", "linked"] = "plain"
    """With separable compilation, the relocatable containers are the inputs of a linked one."""


@dataclass(frozen=True, slots=True)
class AlikeContainers:
    """The containers of a binary that fare the same on every GPU. Thousands are often of a few dozen kinds."""

    example: Container
    count: int


@dataclass(frozen=True)
class SyclImage:
    size: int
    devices: tuple[str, ...] | None
    """The Intel hardware versions that it was compiled for ahead of time. None for SPIR-V."""
    has_kernels: bool = True


@dataclass(frozen=True)
class Host:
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
    """Left empty for libraries with very many."""
    macos_versions: Mapping[str, Version] = field(default_factory=dict)
    """The oldest macOS that it runs on, by machine."""


@dataclass(frozen=True)
class Binary:
    path: str
    size: int
    format: Format
    host: Host | None = None
    containers: tuple[Container, ...] = ()
    amd_bundles: tuple[Mapping[str, int], ...] = ()
    """Each bundle's targets, with the bytes that they take."""
    sycl_images: tuple[SyclImage, ...] = ()
    cuda: Version | None = None
    """The newest toolkit seen in the device code."""
    family: Target | None = None
    """The `f` target that a loose cubin's note names. Its header says only the plain one."""
    named_libraries: tuple[str, ...] = ()
    """NVIDIA libraries that its constants name, presumably in order to load them at run time."""
    problems: tuple[str, ...] = ()
    """Why part or all of it could not be read."""
    unknown_kinds: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def needed(self) -> tuple[str, ...]:
        return self.host.needed if self.host else ()

    @property
    def is_loose(self) -> bool:
        """Whether this is bare device code, which a package loads by hand."""
        return self.format in ("cubin", "fatbin", "ptx", "amdgpu")

    @property
    def is_nvidia_library(self) -> bool:
        return library_of(self.name) is not None

    @cached_property
    def vendors(self) -> frozenset[Vendor]:
        """Whose GPUs it holds kernels for."""
        has_kernels = {
            "fatbin": any(container.has_kernels for container in self.containers),
            "offload-bundle": any(self.amd_bundles),
            "sycl-image": any(image.has_kernels for image in self.sycl_images),
        }
        return frozenset(vendor.name for vendor in VENDORS.values() if has_kernels[vendor.code_format])

    @cached_property
    def cuda_majors(self) -> frozenset[int]:
        """The CUDA major versions that the libraries it links, and its device code, belong to."""
        majors = {cuda_major_of(name) for name in self.needed} | {self.cuda[0] if self.cuda else None}
        return frozenset(major for major in majors if major)

    @cached_property
    def alike_containers(self) -> list[AlikeContainers]:
        groups: dict[object, list[Container]] = {}
        for container in self.containers:
            code = tuple((each.target, each.isa) for each in container.code)
            groups.setdefault((code, container.has_kernels, container.role), []).append(container)
        return [AlikeContainers(group[0], len(group)) for group in groups.values()]

    @property
    def amdgpu(self) -> list[str]:
        return sorted({target for bundle in self.amd_bundles for target in bundle})

    @property
    def spirv(self) -> bool:
        return any(image.devices is None for image in self.sycl_images)

    @property
    def intel_devices(self) -> list[str]:
        return sorted({device for image in self.sycl_images for device in image.devices or ()})

    def targets(self, kind: str) -> list[Target]:
        found = {code.target for each in self.alike_containers for code in each.example.code}
        return sorted(target for target in found if target.kind == kind)

    def bytes_by_architecture(self) -> Counter[str]:
        sizes: Counter[str] = Counter()
        for container in self.containers:
            for code in container.code:
                sizes[str(code.target)] += code.size
        for bundle in self.amd_bundles:
            sizes.update(bundle)
        for image in self.sycl_images:
            sizes["spirv" if image.devices is None else "intel"] += image.size
        return sizes
