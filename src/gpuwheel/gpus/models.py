"""Resolves the names that people give to GPUs, such as `H100` or `sm_90`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from gpuwheel.core.errors import InputError, suggest
from gpuwheel.gpus.catalogue import catalogue

Vendor = str
"""A key of the catalogue's [vendors] table."""

_BRANDS = {
    *("nvidia", "geforce", "tesla", "jetson", "agx", "amd", "instinct", "radeon", "intel", "data", "center", "gpu"),
    *("r", "tm"),  # As in "Intel(R) Arc(TM)".
}
# What may follow a model's name without making it another chip: memory, form factor, trim.
# A size starts with no zero, or "P1000 4GB" would be a P100.
_TRIM = re.compile(
    r"([1-9]\d*gb|sxm\d?|pcie|nvl|hbm\d?e?|ti|super|xtx?|nx|nano|laptop|blackwell|generation"
    r"|server|workstation|maxq|edition|graphics)+"
)


@dataclass(frozen=True)
class Gpu:
    """A GPU model, or a bare architecture, that a package can promise to run on."""

    name: str
    vendor: Vendor
    architecture: str
    """As the vendor's compiler spells it: sm_90, gfx90a, or an Intel hardware version."""

    @property
    def capability(self) -> int:
        """An NVIDIA GPU's compute capability without its dot."""
        return int(self.architecture.removeprefix("sm_"))

    def __str__(self) -> str:
        return self.name if self.name == self.architecture else f"{self.name} ({self.architecture})"


def find_gpu(text: str, extra: Mapping[str, str] | None = None) -> Gpu:
    """Resolve a name such as `H100`, `RTX 5090`, `sm_90`, `9.0` or `gfx90a`. `extra` adds names."""
    known = {_squash(name): value for name, value in {**catalogue().gpus, **(extra or {})}.items()}
    if name := _model_name(text, known):
        if gpu := gpu_of_architecture(known[name]):
            return Gpu(name, gpu.vendor, gpu.architecture)
        raise InputError(
            f"the catalogue gives {known[name]!r} for {name}, which is no architecture",
            remedy='Give a compute capability such as "9.0", or an AMD processor such as "gfx942".',
        )
    if gpu := gpu_of_architecture(text):
        return gpu
    remedy = 'Give its compute capability instead, such as "9.0", or add the name to the catalogue.'
    raise InputError(f"unknown GPU {text!r}", remedy=suggest(_squash(text), known, otherwise=remedy))


def common_gpus() -> list[Gpu]:
    """Return the GPUs that an audit reports on when none are named."""
    return [find_gpu(name) for name in catalogue().common]


def _words(text: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", text.lower())


def _squash(text: str) -> str:
    """Reduce a name to its letters and digits, in lower case."""
    return "".join(_words(text))


def _model_name(text: str, known: Mapping[str, str]) -> str | None:
    """Return the known model that a product name stands for, ignoring its brand, memory size and form factor."""
    unbranded = "".join(word for word in _words(text) if word not in _BRANDS)
    for spelling in (_squash(text), unbranded, "rtx" + unbranded):
        for name in sorted(known, key=len, reverse=True):
            if spelling == name or (spelling.startswith(name) and _TRIM.fullmatch(spelling[len(name) :])):
                return name
    return None


def gpu_of_architecture(text: str) -> Gpu | None:
    """Return a GPU for an architecture such as `sm_90`, `9.0` or `gfx90a`, or None if the text is none."""
    text = text.strip().lower()
    if match := re.fullmatch(r"(?:sm|cc|compute)?[ _-]?([3-9]|1\d)\.?(\d)[af]?", text):
        capability = int(match[1] + match[2])
        name = f"sm_{catalogue().renamed.get(capability, capability)}"
        return Gpu(name, "nvidia", name)
    vendor = vendor_of_architecture(text)
    if vendor and vendor != "nvidia":  # Each of NVIDIA's that exists has matched above.
        return Gpu(text, vendor, text)
    return None


def vendor_of_architecture(architecture: str) -> Vendor | None:
    """Return the vendor who spells architectures in this way, or None."""
    for vendor, entry in catalogue().vendors.items():
        if entry.architectures.fullmatch(architecture):
            return vendor
    return None
