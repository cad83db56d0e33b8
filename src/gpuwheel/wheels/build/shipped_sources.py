"""Finds sources that a package compiles at run time, and that its wheel has left out."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath
from typing import Final

from gpuwheel.core.source_tree import project_files
from gpuwheel.wheels.audit.findings import Finding
from gpuwheel.wheels.formats.wheel_tree import WheelTree

MISSING_SOURCE: Final = "source-missing"

_SOURCES = (".cu", ".cuh", ".hip", ".cl", ".ptx", ".h", ".hh", ".hpp", ".inl", ".c", ".cc", ".cpp")
_QUOTED_NAME = re.compile(r"""["'/]([\w.+-]+\.[a-z]{1,3})["']""")
_INCLUDE = re.compile(r'^\s*#\s*include\s*"(?:[^"]*/)?([^"/]+)"', re.MULTILINE)


def missing_sources(tree: WheelTree, project: Path, compiled: Collection[str]) -> Iterator[Finding]:
    """Report source files that the wheel refers to, and that are in the package's folder but not in the wheel.

    The search starts with the file names in the wheel's Python code, and follows the includes of the sources named
    there. `compiled` are the names of the files that the build has compiled. Code that names one is only a fallback.
    """
    shipped = tree.files()
    left_out = _left_out_sources(shipped.keys(), project, compiled)
    if not left_out:
        return

    sources = {file.name: path for path, file in shipped.items() if file.suffix in _SOURCES}
    queue = [path for path in sorted(shipped) if path.endswith(".py") and not path.endswith("setup.py")]
    for path in queue:
        pattern = _QUOTED_NAME if path.endswith(".py") else _INCLUDE
        text = shipped[path].read_text(encoding="utf-8", errors="replace")
        for name in dict.fromkeys(pattern.findall(text)):
            if name in sources:
                queue.append(sources.pop(name))
            elif name in left_out:
                remedy = "If it is compiled at run time, add it to the package's data. If not, waive this."
                message = f"names {left_out.pop(name)}, which the wheel does not hold"
                yield Finding(MISSING_SOURCE, "error", message, path, remedy)


def _left_out_sources(members: Collection[str], project: Path, compiled: Collection[str]) -> dict[str, str]:
    """Return the path of each source in the package's folders that was neither shipped nor compiled, by file name."""
    in_wheel = {PurePosixPath(path).name for path in members}
    top_level = {path.partition("/")[0] for path in members}
    package_folders = []
    for parent in (".", "src", "python"):
        package_folders += [Path(parent, name) for name in top_level]

    left_out = {}
    for file in project_files(project):
        is_left_out = file.suffix in _SOURCES and file.name not in in_wheel and file.name not in compiled
        if is_left_out and any(folder in file.parents for folder in package_folders):
            left_out[file.name] = file.as_posix()
    return left_out
