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
# These errors only report that another tool has failed, which has already printed the cause.
_FOLLOW_UP_ERROR = re.compile(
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
    if shown:
        return "\n".join(shown[:_MOST_LINES])
    return last_lines(_FRAME.sub(_project_frame_text, output))


def _python_errors(output: str) -> Iterator[str]:
    """Yield the lines of each traceback's error, preceded by its last frame in the project's own code."""
    for frames, error in _TRACEBACK.findall(output):
        if not _FOLLOW_UP_ERROR.match(error):
            own = [frame[0] for frame in _FRAME.finditer(frames) if _project_frame_text(frame)]
            message = re.split(r"\n(?=-- |CMake |\*\*\* )", error)[0]
            yield from "".join([*own[-1:], message]).splitlines()


def _project_frame_text(frame: re.Match[str]) -> str:
    """Return the text of a traceback's frame, or an empty string if it is in Python itself or an installed package."""
    if re.search(r"site-packages|[/\\]lib[/\\]python3|<frozen", frame[1]):
        return ""
    return frame[0]


def _tool_errors(output: str) -> Iterator[str]:
    """Yield each error of a compiler or a build tool, with up to eight indented or empty lines that follow it."""
    context_left = 0
    for line in output.splitlines():
        if _CAUSE.search(line) and not _FOLLOW_UP_ERROR.match(line):
            context_left = 8
        elif context_left and _CONTINUATION.match(line):
            context_left -= 1
        else:
            context_left = 0
            continue
        yield line
