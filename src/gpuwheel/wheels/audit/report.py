"""The result of an audit."""

from dataclasses import dataclass, field
from typing import Any, Literal

from gpuwheel.gpus.cuda import dotted
from gpuwheel.gpus.models import Gpu
from gpuwheel.gpus.targets import Target
from gpuwheel.wheels.audit.drivers import driver_floor
from gpuwheel.wheels.audit.findings import Finding
from gpuwheel.wheels.audit.roles import Role
from gpuwheel.wheels.audit.verdicts import Verdict
from gpuwheel.wheels.formats.demangling import demangle
from gpuwheel.wheels.formats.model import Binary, Kernels


@dataclass(frozen=True)
class BinaryReport:
    binary: Binary
    verdicts: dict[str, Verdict]
    """By GPU name."""
    role: Role | None = None
    """What it is to the package, where that bears on a verdict."""
    is_counted: bool = True
    """Whether its device code counts for the verdict of the file."""
    kernels: dict[Target, Kernels] | None = None
    """Its kernels for each target, if they were asked for."""

    @property
    def path(self) -> str:
        return self.binary.path

    @property
    def sass(self) -> list[str]:
        return self._target_names("sm")

    @property
    def ptx(self) -> list[str]:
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
        return {name: verdict.status for name, verdict in self.verdicts.items()}

    def to_json(self) -> dict[str, Any]:
        binary = self.binary
        isa = max((code.isa for each in binary.containers for code in each.code if code.isa), default=None)
        return {
            "path": self.path,
            "format": binary.format,
            "size": binary.size,
            "readable": not binary.problems,
            "sass": self.sass,
            "ptx": self.ptx,
            "ptx_isa": dotted(isa) if isa else None,
            "lto": self._target_names("lto"),
            "family": str(binary.family) if binary.family else None,
            "amdgpu": self.amdgpu,
            "spirv": self.spirv,
            "intel": binary.intel_devices,
            "cuda": dotted(binary.cuda) if binary.cuda else None,
            "min_driver": driver_floor(binary),
            "machines": list(binary.host.machines) if binary.host else [],
            "needed": self.needed,
            "rpaths": list(binary.host.rpaths) if binary.host else [],
            "gpus": self.gpus,
            "role": self.role,
            "kernels": self.kernel_states,
        }

    @property
    def kernel_states(self) -> dict[str, dict[str, str]] | None:
        """For each kernel, by its C++ name, whether each target has it `present`, `empty` or `missing`."""
        if self.kernels is None:
            return None
        names = sorted({name for kernels in self.kernels.values() for name in kernels})
        states = {True: "present", False: "empty", None: "missing"}
        return {
            shown: {str(target): states[kernels.get(name)] for target, kernels in self.kernels.items()}
            for name, shown in zip(names, demangle(names), strict=True)
        }

    def _target_names(self, kind: str) -> list[str]:
        return sorted(map(str, self.binary.targets(kind)))


@dataclass(frozen=True)
class FrameworkUse:
    """What a file's symbols show about a framework that it links."""

    name: str
    abi: Literal["stable", "release"]
    oldest: str | None
    """With the stable ABI, the first release that has all its symbols."""
    cuda: int | None
    """The major version of CUDA that the framework should be built for."""


@dataclass(frozen=True)
class FileReport:
    path: str
    findings: tuple[Finding, ...]
    size: int = 0
    binaries: tuple[BinaryReport, ...] = ()
    judged: tuple[Gpu, ...] = ()
    """The promised GPUs, or common ones of the vendors that the file has code for."""
    is_promise: bool = False
    driver: int | None = None
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    """For the file as a whole, by GPU name."""
    min_driver: int | None = None
    alternatives: tuple[tuple[str, ...], ...] = ()
    bytes_by_architecture: dict[str, int] = field(default_factory=dict)
    frameworks: tuple[FrameworkUse, ...] = ()

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    @property
    def gpus(self) -> dict[str, str]:
        return {name: verdict.status for name, verdict in self.verdicts.items()}

    def to_json(self) -> dict[str, Any]:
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
    files: tuple[FileReport, ...]
    strict: bool = False
    """Whether warnings fail too."""

    @property
    def ok(self) -> bool:
        fatal = ("error", "warning") if self.strict else ("error",)
        return not any(finding.severity in fatal for file in self.files for finding in file.findings)

    def to_json(self) -> dict[str, Any]:
        return {
            "conclusion": "success" if self.ok else "failure",
            "files": [each.to_json() for each in self.files],
        }


def _verdict_json(verdict: Verdict) -> dict[str, Any]:
    return {key: getattr(verdict, key) for key in ("status", "reason", "error", "remedy", "driver")}
