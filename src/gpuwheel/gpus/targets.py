"""What a piece of device code was compiled for, and which GPUs can run it."""

import re
from dataclasses import dataclass
from typing import Literal

from gpuwheel.core.errors import InputError
from gpuwheel.gpus.catalogue import catalogue

Kind = Literal["sm", "compute", "lto"]

_TARGET = re.compile(r"(sm_?|compute_?)?([3-9]|1\d)\.?(\d)([af]?)")


@dataclass(frozen=True, order=True)
class Target:
    """An NVIDIA target: machine code (`sm_90`), PTX (`compute_90`) or LTO-IR (`lto_90`)."""

    capability: int
    suffix: str = ""
    """`a` for one capability alone, `f` for its family."""
    kind: Kind = "sm"

    @staticmethod
    def is_valid(text: str) -> bool:
        """Say whether `parse` understands a text."""
        return bool(_TARGET.fullmatch(text.strip().lower()))

    @classmethod
    def parse(cls, text: str) -> "Target":
        """Parse a target such as `sm_90a`, `compute_90` or `9.0`. Raises InputError for anything else."""
        match = _TARGET.fullmatch(text.strip().lower())
        if not match:
            raise InputError(
                f"{text!r} is not a CUDA architecture",
                remedy='Write "sm_90" or "sm_90a" for machine code, and "compute_90" for PTX.',
            )
        is_ptx = (match[1] or "").startswith("compute")
        return cls(int(match[2] + match[3]), match[4], "compute" if is_ptx else "sm")

    @property
    def number(self) -> str:
        return f"{self.capability}{self.suffix}"

    @property
    def dotted(self) -> str:
        return f"{self.capability // 10}.{self.capability % 10}{self.suffix}"

    def runs_on(self, capability: int) -> bool:
        """Say whether a GPU can run this code, given a driver that is new enough."""
        rules = catalogue()
        own = rules.renamed.get(self.capability, self.capability)
        if self.kind == "lto":
            return False  # The driver does not link LTO-IR.
        if self.suffix == "a":
            return capability == own
        if self.kind == "compute" and not self.suffix:
            return capability >= self.capability
        if own in rules.tegra or capability in rules.tegra:
            return capability == own
        return capability // 10 == own // 10 and capability >= own

    def is_older_than(self, capability: int) -> bool:
        """Say whether this code was compiled for an earlier compute capability than a GPU's."""
        return catalogue().renamed.get(self.capability, self.capability) < capability

    def gencode(self) -> str:
        """Return the nvcc flag that produces this target."""
        return f"-gencode=arch=compute_{self.number},code={self}"

    def __str__(self) -> str:
        return f"{self.kind}_{self.number}"


def amd_warp_width(target: str) -> int:
    """Return the number of threads in a wavefront, AMD's warp, when HIP compiles for a target."""
    return 32 if re.match(r"gfx1[0-2]", target) else 64


def amd_target_runs_on(target: str, gpu: str) -> bool:
    """Say whether code for an AMD target id, such as `gfx90a:xnack-`, runs on a GPU.

    A feature that either side leaves out matches whether it is on or off.
    """
    processor, *features = target.split(":")
    gpu_processor, *gpu_features = gpu.split(":")
    if gpu_processor != processor and gpu_processor not in catalogue().amd_generic.get(processor, ()):
        return False
    for feature in features:
        opposite_sign = "-" if feature.endswith("+") else "+"
        if feature[:-1] + opposite_sign in gpu_features:
            return False
    return True
