"""Picks the cause out of a failed build's output."""

import re
from collections.abc import Sequence
from pathlib import Path

from gpuwheel.core.process import CommandError, last_lines
from gpuwheel.gpus.libraries import library_of, library_of_header

# gcc, nvcc and its tools, the linker, CMake, meson, Cython.
_CAUSE = re.compile(
    r"^\S.*?[:)] ?(fatal |catastrophic )?error( #?[\w-]+)? ?:|^(nvcc|ptxas|nvlink).* (fatal|error) *:"
    r"|undefined reference to|cannot find -l|^CMake Error|^\S+: ERROR:|^\S+\.(pyx|pxd|pxi):\d+:\d+: "
)
_ECHO = re.compile(r"^(collect2|ninja|error: command|make(\[\d+\])?:)")
_CONTINUATION = re.compile(r"\s|$")
# A frame of a Python traceback with its lines of code, in a build backend and not in the project.
_BACKEND_FRAME = re.compile(r'^  File "[^"]*site-packages[^"]*", line .*\n(    .*\n)*', re.MULTILINE)
_MOST_LINES = 30
_LONGEST_LINE = 400


def explain(error: CommandError, copy: Path, empty_submodules: Sequence[str]) -> CommandError:
    """Put the compiler's own error first, with paths as they are in the user's tree."""
    # Meson names the copy as it is seen from the build folder.
    output = error.output.replace(f"{copy}/", "").replace(f"../{copy.name}/", "")
    output = _BACKEND_FRAME.sub("", output)
    picked: list[str] = []
    following = 0
    for line in output.splitlines():
        if _CAUSE.search(line) and not _ECHO.match(line):
            picked.append(line)
            following = 8
        elif following and _CONTINUATION.match(line):
            picked.append(line)
            following -= 1
        else:
            following = 0
    if picked:
        # nvcc repeats each error for every architecture.
        shown = [line[:_LONGEST_LINE] for line in dict.fromkeys(picked) if line.strip()]
        error.detail = "\n".join(shown[:_MOST_LINES])
    else:
        error.detail = last_lines(output)
    error.remedy = error.remedy or _remedy(error.output)
    if empty_submodules:
        advice = f"The submodule {empty_submodules[0]} is empty: `git submodule update --init --recursive` fills it."
        error.remedy = f"{advice} {error.remedy}".strip()
    return error


def _remedy(output: str) -> str:
    headers = re.findall(r"fatal error: (\S+): No such file", output)
    linked = re.findall(r"(?:cannot find -l|CUDA::)(\w+?)(?:_static)?\b", output)
    for library in [*map(library_of_header, headers), *(library_of(f"lib{name}.so") for name in linked)]:
        if library and library.name != "cudart":
            return f'If the toolchain lacks it, add "{library.name}" to toolchain.libraries.'
    if missing := re.search(r'library "([^"]+)" could not be located', output):
        return (
            f"{missing[1]} is in neither the toolchain nor the build requirements. Add its conda-forge package "
            "to toolchain.packages, or name it in wheel.system-libraries if users have it."
        )
    if "No CMAKE_CUDA_COMPILER" in output or "Failed to find nvcc" in output:
        return "This cell has no toolkit. If the library cannot be built without CUDA, set library.cpu = false."
    if "does not appear to contain CMakeLists.txt" in output:
        return "If this build is from the sdist, that lacks the CMake files. With setuptools, list them in MANIFEST.in."
    if module := re.search(r"No module named '(\w+)", output):
        return f"Add what provides {module[1]} to build.requires."
    if headers:
        return f"If a library provides {headers[0]}, add its conda-forge package to toolchain.packages."
    return ""
