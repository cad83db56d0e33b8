"""Reports which files a build backend only copies, or packs into the wheel unchanged.

This file runs in the build's own Python, which may be as old as 3.8 and does not have gpuwheel. It knows the routines
of the standard library and of the usual backends that move a file's bytes without looking at them. Whatever else opens
a file is taken to have used its contents.
"""

from __future__ import annotations

import json
import os
import sys
from types import FrameType

VARIABLE = "GPUWHEEL_COPIES"
"""Names the file that gets a line for each copy."""
COPY_REQUEST = "/proc/gpuwheel/copy"
"""Looking for this path tells the tracer that the next file which the thread opens is for a plain copy."""

# These map (last part of the module's name, function) to the function's local variable that holds the destination.
_COPYING = {("shutil", "copyfile"): "dst", ("file_util", "_copy_file_contents"): "dst"}
_PACKING = {
    ("wheelfile", "write"): "arcname",  # setuptools
    ("_wheelfile", "write"): "arcname",  # scikit-build-core and meson-python
    ("wheel", "add_file"): "relative_path",  # hatchling
    ("wheel", "_add_file"): "rel_path",  # flit and Poetry
}
_PACKAGES = (
    "shutil",
    "distutils",
    "setuptools",
    "wheel",
    "scikit_build_core",
    "mesonpy",
    "hatchling",
    "flit_core",
    "poetry",
)


def _caller(frame: FrameType | None) -> FrameType | None:
    """Return the frame that opens a file, looking past pathlib."""
    while frame and str(frame.f_globals.get("__name__")).startswith("pathlib"):
        frame = frame.f_back
    return frame


def _watch(record: int) -> None:
    """Install an audit hook that writes a line to the descriptor `record` for each file that is copied or packed."""

    def on_event(event: str, arguments: tuple[object, ...]) -> None:
        """Handle an audit event. Only `open` in one of the known routines is of interest."""
        if event != "open":
            return
        frame = _caller(sys._getframe().f_back)
        if frame is None:
            return

        path, _, flags = arguments
        module = str(frame.f_globals.get("__name__")).split(".")
        routine = module[-1], frame.f_code.co_name
        variable = _COPYING.get(routine) or _PACKING.get(routine)
        if not variable or module[0] not in _PACKAGES:
            return
        target = frame.f_locals.get(variable)
        if not (isinstance(target, (str, os.PathLike)) and isinstance(path, (str, os.PathLike))):
            return

        is_read_only = isinstance(flags, int) and not flags & (os.O_WRONLY | os.O_RDWR)
        if is_read_only:
            if routine in _COPYING:
                line = ["copy", os.path.realpath(path), os.path.realpath(target)]
            else:
                line = ["pack", os.path.realpath(path), os.fspath(target)]
            os.write(record, json.dumps(line).encode() + b"\n")
        os.access(COPY_REQUEST, os.F_OK)

    sys.addaudithook(on_event)


if VARIABLE in os.environ and not __name__.startswith("gpuwheel."):
    # The variable is removed so that the backend's children do not install the hook.
    _watch(os.open(os.environ.pop(VARIABLE), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644))
