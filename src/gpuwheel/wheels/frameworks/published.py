"""Finds the CUDA versions that a framework's release is built for, in the catalogue or on the package index."""

import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from gpuwheel.core import process
from gpuwheel.core.digests import short_digest
from gpuwheel.core.errors import InputError
from gpuwheel.core.files import replacing
from gpuwheel.core.locations import cache_folder
from gpuwheel.core.scratch import scratch_folder
from gpuwheel.gpus.cuda import parse_version
from gpuwheel.toolkits.uv import ask_uv

_RUNTIME = re.compile(r"^nvidia-cuda-runtime(?:-cu\d+)?==(\d+\.\d+)", re.MULTILINE)
_NEWEST_PYTHON = "3.14"


def cuda_builds_of(
    title: str, table: Mapping[str, tuple[str, ...]], version: str, ask: Callable[[str], list[str]]
) -> tuple[str, ...]:
    """Return the CUDA versions of a release. `ask` finds them for one that is newer than the catalogue's `table`."""
    if version in table:
        return table[version]
    known = sorted(table, key=parse_version)
    if not re.fullmatch(r"\d+\.\d+", version) or parse_version(version) < parse_version(known[-1]):
        raise InputError(f"{version!r} is not a {title} release", remedy=f'Write major.minor, from "{known[0]}" on.')
    if builds := ask(version):
        return tuple(builds)
    raise InputError(
        f"gpuwheel knows {title} up to {known[-1]}, and the package index shows no build of {version} for CUDA",
        remedy="Check the version and the network. For a release on another index, add it to GPUWHEEL_CATALOGUE.",
    )


def runtime_required_by(requirement: str) -> list[str]:
    """Return the version of the CUDA runtime that a requirement installs on Linux, if any. Answers are cached."""
    cached = cache_folder("solved") / f"runtime-{short_digest(requirement)}.txt"
    if not cached.is_file():
        options = ["--quiet", "--only-binary=:all:", "--python", sys.executable, "--python-version", _NEWEST_PYTHON]
        options += ["--python-platform", "x86_64-manylinux_2_39"]
        with scratch_folder() as scratch:
            Path(scratch, "wanted.txt").write_text(requirement, encoding="utf-8")
            try:
                pins = ask_uv(["pip", "compile", *options, "wanted.txt"], scratch)
            except process.CommandError:
                return []
        with replacing(cached) as file:
            file.write_text(" ".join(_RUNTIME.findall(pins)), encoding="utf-8")
    return cached.read_text(encoding="utf-8").split()
