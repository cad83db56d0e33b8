"""Which build of PyTorch goes with a toolkit."""

import re

from gpuwheel.core.errors import InputError
from gpuwheel.core.platforms import Platform
from gpuwheel.gpus.catalogue import catalogue
from gpuwheel.gpus.cuda import parse_version
from gpuwheel.toolkits.toolkit import Toolkit


def cuda_builds_of(torch: str) -> tuple[str, ...]:
    known = sorted(catalogue().torch, key=parse_version)
    older = [each for each in known if re.fullmatch(r"\d+\.\d+", torch) and parse_version(each) <= parse_version(torch)]
    if not older:
        raise InputError(f"{torch!r} is not a PyTorch release", remedy=f'Write major.minor, from "{known[0]}" on.')
    return catalogue().torch[older[-1]]


def torch_backend(torch: str, toolkit: Toolkit | None, platform: Platform) -> str | None:
    """Return uv's name for the index of PyTorch's that has the build, "" for PyPI, or None if there is no build.

    An extension needs only the major version of CUDA to agree.
    """
    if toolkit is None:
        return ""
    if toolkit.backend != "cuda":
        return str(toolkit) if toolkit.backend == "rocm" else "xpu"
    builds = cuda_builds_of(torch)
    alike = [each for each in builds if parse_version(each)[0] == toolkit.numbers[0]]
    if builds[0] in alike and platform.name == "linux-x86_64":
        return ""
    nearest = min(alike, key=lambda each: abs(parse_version(each)[1] - toolkit.numbers[1]), default=None)
    return nearest and "cu" + nearest.replace(".", "")
