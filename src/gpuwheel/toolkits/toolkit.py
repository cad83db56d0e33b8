"""Names a GPU toolkit by its SDK and its version."""

from dataclasses import dataclass

from gpuwheel.core.platforms import Platform
from gpuwheel.gpus.cuda import CudaRelease, find_release, parse_version
from gpuwheel.toolkits.vendors import VENDORS

SdkName = str
"""The kind of a toolkit: `cuda`, `rocm` or `oneapi`. It is a key of the table, and of the registry of vendors."""
SDKS = VENDORS.keys()


@dataclass(frozen=True)
class Toolkit:
    """A vendor's SDK at one version, such as CUDA 12.8."""

    sdk: SdkName
    version: str

    @classmethod
    def parse(cls, sdk: SdkName, text: str) -> "Toolkit":
        return cls(sdk, VENDORS[sdk].parse_version(text))

    @classmethod
    def named(cls, name: str) -> "Toolkit":
        """Return the toolkit for a name such as `rocm6.4` or `cuda12.8`. A bare version is CUDA's."""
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
        """The catalogue's entry for this release of CUDA, or None for another SDK."""
        if self.sdk != "cuda":
            return None
        return find_release(self.version)

    @property
    def numbers(self) -> tuple[int, int]:
        """The major and minor version."""
        return parse_version(self.version)

    @property
    def title(self) -> str:
        return f"{VENDORS[self.sdk].title} {self.version}"

    def exists_for(self, platform: Platform) -> bool:
        return platform.name in VENDORS[self.sdk].platforms

    def __str__(self) -> str:
        return self.sdk + self.version
