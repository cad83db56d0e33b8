"""A vendor's compiler stack at one version."""

from dataclasses import dataclass

from gpuwheel.core.platforms import Platform
from gpuwheel.gpus.cuda import CudaRelease, find_release, parse_version
from gpuwheel.toolkits.vendors import VENDORS

SdkName = str
"""The kind of a toolkit, as a key of the table names it: `cuda`, `rocm` or `oneapi`."""
"""A key of the registry of vendors."""
SDKS = VENDORS.keys()


@dataclass(frozen=True)
class Toolkit:
    sdk: SdkName
    version: str

    @classmethod
    def parse(cls, sdk: SdkName, text: str) -> "Toolkit":
        return cls(sdk, VENDORS[sdk].parse_version(text))

    @classmethod
    def named(cls, name: str) -> "Toolkit":
        """Understand `rocm6.4` and `cuda12.8`. A bare version is CUDA's."""
        for sdk in VENDORS:
            if name.lower().startswith(sdk):
                return cls.parse(sdk, name)
        return cls.parse("cuda", name)

    @property
    def vendor(self) -> str:
        """The vendor of the GPUs that it compiles for."""
        return VENDORS[self.sdk].name

    @property
    def cuda(self) -> CudaRelease | None:
        return find_release(self.version) if self.sdk == "cuda" else None

    @property
    def numbers(self) -> tuple[int, int]:
        return parse_version(self.version)

    @property
    def title(self) -> str:
        return f"{VENDORS[self.sdk].title} {self.version}"

    def exists_for(self, platform: Platform) -> bool:
        return platform.name in VENDORS[self.sdk].platforms

    def __str__(self) -> str:
        return self.sdk + self.version
