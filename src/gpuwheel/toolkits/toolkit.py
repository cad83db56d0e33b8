"""A vendor's compiler stack at one version."""

import re
from dataclasses import dataclass
from typing import Literal, get_args

from gpuwheel.core.errors import InputError
from gpuwheel.gpus.cuda import CudaRelease, find_release, parse_version
from gpuwheel.gpus.models import Vendor

Backend = Literal["cuda", "rocm", "oneapi"]
BACKENDS: tuple[Backend, ...] = get_args(Backend)

TITLES = {"cuda": "CUDA", "rocm": "ROCm", "oneapi": "oneAPI"}
VENDORS: dict[Backend, Vendor] = {"cuda": "nvidia", "rocm": "amd", "oneapi": "intel"}
_EXAMPLES = {"rocm": "6.4", "oneapi": "2025.3"}


@dataclass(frozen=True)
class Toolkit:
    backend: Backend
    version: str

    @classmethod
    def parse(cls, backend: Backend, text: str) -> "Toolkit":
        if backend == "cuda":
            return cls(backend, str(find_release(text)))
        version = text.strip().lower().removeprefix(backend)
        if not re.fullmatch(r"[0-9]+\.[0-9]+", version):
            raise InputError(
                f"{text!r} is not a version of {TITLES[backend]}",
                remedy=f'Write major.minor, such as "{_EXAMPLES[backend]}".',
            )
        return cls(backend, version)

    @classmethod
    def named(cls, name: str) -> "Toolkit":
        """Understand `rocm6.4` and `cuda12.8`. A bare version is CUDA's."""
        return cls.parse(next((each for each in BACKENDS if name.lower().startswith(each)), "cuda"), name)

    @property
    def vendor(self) -> Vendor:
        return VENDORS[self.backend]

    @property
    def cuda(self) -> CudaRelease | None:
        return find_release(self.version) if self.backend == "cuda" else None

    @property
    def numbers(self) -> tuple[int, int]:
        return parse_version(self.version)

    @property
    def title(self) -> str:
        return f"{TITLES[self.backend]} {self.version}"

    def __str__(self) -> str:
        return self.backend + self.version
