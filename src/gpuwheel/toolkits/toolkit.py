"""A vendor's compiler stack at one version."""

from dataclasses import dataclass

from gpuwheel.core.platforms import Platform
from gpuwheel.gpus.cuda import CudaRelease, find_release, parse_version
from gpuwheel.toolkits.vendors import VENDORS

Backend = str
"""A key of the registry of vendors."""
BACKENDS = VENDORS.keys()


@dataclass(frozen=True)
class Toolkit:
    backend: Backend
    version: str

    @classmethod
    def parse(cls, backend: Backend, text: str) -> "Toolkit":
        return cls(backend, VENDORS[backend].parse_version(text))

    @classmethod
    def named(cls, name: str) -> "Toolkit":
        """Understand `rocm6.4` and `cuda12.8`. A bare version is CUDA's."""
        for backend in VENDORS:
            if name.lower().startswith(backend):
                return cls.parse(backend, name)
        return cls.parse("cuda", name)

    @property
    def vendor(self) -> str:
        """The vendor of the GPUs that it compiles for."""
        return VENDORS[self.backend].name

    @property
    def cuda(self) -> CudaRelease | None:
        return find_release(self.version) if self.backend == "cuda" else None

    @property
    def numbers(self) -> tuple[int, int]:
        return parse_version(self.version)

    @property
    def title(self) -> str:
        return f"{VENDORS[self.backend].title} {self.version}"

    def exists_for(self, platform: Platform) -> bool:
        return platform.name in VENDORS[self.backend].platforms

    def __str__(self) -> str:
        return self.backend + self.version
