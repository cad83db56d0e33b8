"""Picks the cause out of a failed build's output."""

import re
from collections.abc import Iterator
from pathlib import Path

from gpuwheel.core.process import last_lines

# gcc, nvcc and its tools, the linker, CMake, meson, Cython, rustc, and a shell that lacks a program.
_CAUSE = re.compile(
    r"^\S.*?[:)] ?(fatal |catastrophic )?error( #?[\w-]+)? ?:|^(nvcc|ptxas|nvlink).* (fatal|error) *:"
    r"|undefined reference to|cannot find -l|^CMake Error|^\S+: ERROR:|^\S+\.(pyx|pxd|pxi):\d+:\d+: "
    r"|^error\[E\d+\]|^\S.*: (command )?not found$|^error: command '.*' failed: No such file"
    r"|^make(\[\d+\])?: \S+: No such file"
)
# What a tool says when another has failed, and has said why.
_ECHO = re.compile(
    r"collect2|ninja|error: command .* with exit|make(\[\d+\])?: \*\*\*"
    r"|subprocess\.CalledProcessError|RuntimeError: Error compiling objects|\S*(Compile|Link|Exec)Error\b"
)
_CONTINUATION = re.compile(r"\s|$")
_TRACEBACK = re.compile(r"Traceback \(most recent call last\):\n((?: .*\n)+)(\S.*(?:\n(?!\n|Traceback).+){0,5})")
_FRAME = re.compile(r'  File "([^"]*)", line .*\n(?:    .*\n)*')
_MOST_LINES = 30
_LONGEST_LINE = 400


def cause_in(output: str, copy: Path) -> str:
    """Return the lines that name the cause, with paths as they are in the user's tree and not in its `copy`."""
    # Meson names the copy as it is seen from the build folder.
    output = output.replace(f"{copy}/", "").replace(f"../{copy.name}/", "")
    picked = [*_python_errors(output), *_tool_errors(output)]
    # nvcc repeats each error for every architecture.
    shown = [line[:_LONGEST_LINE] for line in dict.fromkeys(picked) if line.strip()]
    return "\n".join(shown[:_MOST_LINES]) or last_lines(_FRAME.sub(_unless_in_backend, output))


def _python_errors(output: str) -> Iterator[str]:
    """Yield the end of each traceback, after the last frame that is in the project's own code."""
    for frames, error in _TRACEBACK.findall(output):
        if not _ECHO.match(error):
            own = [frame[0] for frame in _FRAME.finditer(frames) if _unless_in_backend(frame)]
            message = re.split(r"\n(?=-- |CMake |\*\*\* )", error)[0]
            yield from "".join([*own[-1:], message]).splitlines()


def _unless_in_backend(frame: re.Match[str]) -> str:
    return "" if re.search(r"site-packages|[/\\]lib[/\\]python3|<frozen", frame[1]) else frame[0]


def _tool_errors(output: str) -> Iterator[str]:
    following = 0
    for line in output.splitlines():
        if _CAUSE.search(line) and not _ECHO.match(line):
            following = 8
        elif following and _CONTINUATION.match(line):
            following -= 1
        else:
            following = 0
            continue
        yield line
