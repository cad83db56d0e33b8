"""Parses `runs-on` labels into what they require of a runner, without looking at any machine."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpuwheel.core.errors import InputError
from gpuwheel.gpus.catalogue import catalogue
from gpuwheel.gpus.detect import Device
from gpuwheel.gpus.models import Gpu, find_gpu

_SYSTEMS = {"ubuntu": "Linux", "linux": "Linux", "windows": "Windows", "win": "Windows", "macos": "macOS"}
_ARM = {"arm", "arm64", "aarch64"}
_X64 = {"x64", "amd64", "x86"}
_DRIVER_MODES = ("tcc", "wddm", "mcdm")
_OTHER_PROCESSORS = {"ppc64", "ppc64le", "s390x", "riscv", "riscv64", "loongarch64"}
_VENDORS = {"rocm": "amd", "xpu": "intel"}
_ARCHITECTURE = re.compile(r"sm_|sm\d+$|gfx|intel-\d")
_KNOWN = {*_SYSTEMS, *_ARM, *_X64, "gpu"}

Sizes = dict[str, int]
"""The numbers that a label stands for, under the keys `cores`, `memory`, `gpus` and `driver`."""


@dataclass(frozen=True)
class RunnerRequirements:
    """The system, processor, size and GPUs that a job's labels require."""

    system: str
    is_arm: bool | None
    """None if either will do."""
    cores: int
    memory: int
    gpus: int
    driver: int
    models: Sequence[Gpu]
    vendor: str
    unknown: Sequence[str]
    """The labels that gpuwheel does not recognise, and that the user has not given to the machine."""

    @property
    def architecture(self) -> str:
        """The architecture of the first GPU model that the labels name, or "" if they name none."""
        if not self.models:
            return ""
        return _architecture(self.models[0])

    def accepts(self, device: Device) -> bool:
        """Check whether a GPU has the required architecture or, if no model is named, the required vendor."""
        if not self.models:
            return device.vendor == self.vendor
        return all(_architecture(model) == device.architecture for model in self.models)


def requirements_of_labels(labels: Sequence[str], own: Mapping[str, Sizes]) -> RunnerRequirements:
    """Return what a job's `runs-on` labels require. `own` are the labels that the user has given to the machine."""
    sizes = {"cores": 1, "memory": 0, "gpus": 0, "driver": 0}
    words: list[str] = []
    unknown = []
    for label in map(str.lower, labels):
        parts = re.findall(r"[a-z0-9]+", label)
        if label in own:
            sizes |= own[label]
        elif match := re.fullmatch(r"driver-(\d+)", label):
            sizes["driver"] = int(match[1])
        elif label in _DRIVER_MODES or _ARCHITECTURE.match(label):
            words.append(label)
        elif _OTHER_PROCESSORS.intersection(parts):
            unknown.append(label)
        elif label == "self-hosted" or any(word in _KNOWN or _is_gpu_model(word) for word in parts):
            sizes |= _sizes_in(label, parts)
            words += parts
        else:
            unknown.append(label)

    models = [find_gpu(word) for word in words if _is_gpu_model(word) or _ARCHITECTURE.match(word)]
    vendors = [model.vendor for model in models] + [_VENDORS[word] for word in words if word in _VENDORS]
    if vendors and not sizes["gpus"]:
        sizes["gpus"] = 1

    return RunnerRequirements(
        system=_system_named(words),
        is_arm=_wants_arm(set(words)),
        cores=max(sizes["cores"], 1),
        memory=sizes["memory"],
        gpus=sizes["gpus"],
        driver=sizes["driver"],
        models=models,
        vendor=vendors[0] if vendors else "nvidia",
        unknown=unknown,
    )


def _system_named(words: Sequence[str]) -> str:
    """Return the first operating system that the words of some labels name, or else Linux."""
    for word in words:
        if word in _SYSTEMS:
            return _SYSTEMS[word]
    return "Linux"


def _wants_arm(words: set[str]) -> bool | None:
    """Return True if the words of some labels ask for Arm, False for x64, and None if either will do.

    GitHub's own images are x64 unless they say otherwise, but a bare `linux` is any machine.
    """
    if words & _ARM:
        return True
    if "ubuntu" in words or words & _X64:
        return False
    return None


def split_label_option(text: str) -> tuple[str, str]:
    """Return the name and the sizes in a value of --label. A name may have a = of its own, as in `runs-on=123`."""
    name, equals, sizes = text.rpartition("=")
    if equals and re.match(r"cores|memory|gpus|$", sizes):
        return name, sizes
    return text, ""


def parse_own(labels: Mapping[str, str]) -> dict[str, Sizes]:
    """Parse the values of --label into the sizes that each label stands for, keyed by its name in lower case."""
    parsed = {}
    for name, text in labels.items():
        if not re.fullmatch(r"((cores|memory|gpus):\d+(,|$))*", text):
            remedy = "Write NAME, or NAME=cores:8,memory:16,gpus:1."
            raise InputError(f"cannot read {text!r}", where=f"--label {name}", remedy=remedy)
        parsed[name.lower()] = {key: int(number) for key, number in re.findall(r"(\w+):(\d+)", text)}
    return parsed


def _architecture(model: Gpu) -> str:
    return model.architecture.partition(":")[0]


def _is_gpu_model(word: str) -> bool:
    # Most labels have no word of letters and digits, and need no catalogue.
    return not word.isalpha() and not word.isdigit() and word in catalogue().gpus


def _sizes_in(label: str, words: list[str]) -> Sizes:
    """Return the numbers of cores and GPUs that a label's name implies.

    Examples are ubuntu-latest-8-cores, linux-amd64-cpu8, linux-amd64-gpu-l4-latest-2 and aws-h100-4.
    """
    sizes = {}
    if match := re.search(r"(\d+)[-_]?(?:cores?|v?cpus?)\b|\bcpu(\d+)", label):
        sizes["cores"] = int(match[1] or match[2])
    if "gpu" in words or (len(words) > 1 and _is_gpu_model(words[-2])):
        sizes["gpus"] = 1
        if count := re.fullmatch(r"x(\d+)|([248])", words[-1]):
            sizes["gpus"] = int(count[1] or count[2])
    return sizes
