"""The reports that an audit returns, and their form in JSON."""

from dataclasses import dataclass, field
from typing import Any, Literal

from gpuwheel.gpus.cuda import Version, dotted
from gpuwheel.gpus.models import Gpu
from gpuwheel.gpus.targets import Target
from gpuwheel.wheels.audit.drivers import driver_floor
from gpuwheel.wheels.audit.findings import Finding
from gpuwheel.wheels.audit.roles import Role
from gpuwheel.wheels.audit.verdicts import Verdict
from gpuwheel.wheels.formats.demangling import demangle
from gpuwheel.wheels.formats.model import Binary, HostCode, Kernels


@dataclass(frozen=True)
class BinaryReport:
    """What an audit found out about one binary: its device code, and its verdict on file GPU."""

    binary: Binary
    verdicts: dict[str, Verdict]
    """Its verdict on file GPU, by the GPU's name."""
    role: Role | None = None
    """Its role in the package, if that affects a verdict."""
    is_counted: bool = True
    """Whether its device code counts for the verdict of the file."""
    kernels: dict[Target, Kernels] | None = None
    """Its kernels for file target, if they were asked for."""

    @property
    def path(self) -> str:
        return self.binary.path

    @property
    def sass(self) -> list[str]:
        """The NVIDIA targets that it has machine code for, such as `sm_90`."""
        return self._target_names("sm")

    @property
    def ptx(self) -> list[str]:
        """The NVIDIA targets that it has PTX for, such as `compute_90`."""
        return self._target_names("compute")

    @property
    def amdgpu(self) -> list[str]:
        return self.binary.amdgpu

    @property
    def spirv(self) -> bool:
        return self.binary.spirv

    @property
    def needed(self) -> list[str]:
        return sorted(set(self.binary.needed))

    @property
    def gpus(self) -> dict[str, str]:
        """The status of its verdict on file GPU, by the GPU's name."""
        return {name: verdict.status for name, verdict in self.verdicts.items()}

    def to_json(self) -> dict[str, Any]:
        """Return the binary's entry in the output of `gpuwheel audit --json`."""
        binary = self.binary
        host = binary.host or HostCode(machines=())
        return {
            "path": self.path,
            "format": binary.format,
            "size": binary.size,
            "readable": not binary.problems,
            "sass": self.sass,
            "ptx": self.ptx,
            "ptx_isa": _version_json(_newest_ptx_isa(binary)),
            "lto": self._target_names("lto"),
            "family": str(binary.family) if binary.family else None,
            "amdgpu": self.amdgpu,
            "spirv": self.spirv,
            "intel": binary.intel_devices,
            "cuda": _version_json(binary.cuda),
            "min_driver": driver_floor(binary),
            "machines": list(host.machines),
            "needed": self.needed,
            "rpaths": list(host.rpaths),
            "gpus": self.gpus,
            "role": self.role,
            "kernels": self.kernel_states,
        }

    @property
    def kernel_states(self) -> dict[str, dict[str, str]] | None:
        """For file kernel, by its C++ name, whether file target has it `present`, `empty` or `missing`."""
        if self.kernels is None:
            return None

        all_names: set[str] = set()
        for kernels in self.kernels.values():
            all_names.update(kernels)
        names = sorted(all_names)

        labels = {True: "present", False: "empty", None: "missing"}
        states = {}
        for name, demangled in zip(names, demangle(names), strict=True):
            states[demangled] = {str(target): labels[kernels.get(name)] for target, kernels in self.kernels.items()}
        return states

    def _target_names(self, kind: str) -> list[str]:
        return sorted(map(str, self.binary.targets(kind)))


@dataclass(frozen=True)
class FrameworkUse:
    """How a file depends on a framework that it links, such as PyTorch, going by its symbols."""

    name: str
    abi: Literal["stable", "release"]
    """Whether it keeps to the stable ABI, or is tied to the release that it was built against."""
    oldest: str | None
    """With the stable ABI, the first release that has all its symbols."""
    cuda: int | None
    """The major version of CUDA that the framework should be built for."""


@dataclass(frozen=True)
class FileReport:
    """The result of auditing one wheel, folder or binary: its findings, and its verdict on file GPU."""

    path: str
    findings: tuple[Finding, ...]
    size: int = 0
    binaries: tuple[BinaryReport, ...] = ()
    judged: tuple[Gpu, ...] = ()
    """The promised GPUs, or common ones of the vendors that the file has code for."""
    is_promise: bool = False
    driver: int | None = None
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    """The verdict of the file as a whole on file GPU, by the GPU's name."""
    min_driver: int | None = None
    alternatives: tuple[tuple[str, ...], ...] = ()
    """The paths in file group of libraries of which only one has to run."""
    bytes_by_architecture: dict[str, int] = field(default_factory=dict)
    frameworks: tuple[FrameworkUse, ...] = ()

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    @property
    def gpus(self) -> dict[str, str]:
        """The status of the file's verdict on file GPU, by the GPU's name."""
        return {name: verdict.status for name, verdict in self.verdicts.items()}

    def to_json(self) -> dict[str, Any]:
        """Return the file's entry in the output of `gpuwheel audit --json`."""
        return {
            "path": self.path,
            "size": self.size,
            "promised": [gpu.name for gpu in self.judged if self.is_promise],
            "driver": self.driver,
            "gpus": self.gpus,
            "verdicts": {name: _verdict_json(verdict) for name, verdict in self.verdicts.items()},
            "min_driver": self.min_driver,
            "alternatives": self.alternatives,
            "bytes_by_architecture": self.bytes_by_architecture,
            "frameworks": [vars(use) for use in self.frameworks],
            "binaries": [binary.to_json() for binary in self.binaries],
            "findings": [vars(finding) for finding in self.findings],
        }


@dataclass(frozen=True)
class AuditReport:
    """The result of auditing one or more files."""

    files: tuple[FileReport, ...]
    strict: bool = False
    """Whether warnings fail too."""

    @property
    def ok(self) -> bool:
        """Whether the audit has passed: no file has an error, nor a warning if the audit is strict."""
        for file in self.files:
            for finding in file.findings:
                if finding.severity == "error" or (self.strict and finding.severity == "warning"):
                    return False
        return True

    def to_json(self) -> dict[str, Any]:
        """Return the output of `gpuwheel audit --json`."""
        return {
            "conclusion": "success" if self.ok else "failure",
            "files": [file.to_json() for file in self.files],
        }


def _newest_ptx_isa(binary: Binary) -> Version | None:
    """Return the newest ISA version among a binary's PTX, or None if it has no PTX."""
    isas = set()
    for group in binary.alike_containers:
        for image in group.example.code:
            if image.isa:
                isas.add(image.isa)
    return max(isas, default=None)


def _version_json(version: Version | None) -> str | None:
    return dotted(version) if version else None


def _verdict_json(verdict: Verdict) -> dict[str, Any]:
    return {key: getattr(verdict, key) for key in ("status", "reason", "error", "remedy", "driver")}
