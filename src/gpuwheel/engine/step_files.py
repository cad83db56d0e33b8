"""The files through which a step talks back: GITHUB_OUTPUT, GITHUB_ENV and their like."""

import os
import stat
from pathlib import Path

from gpuwheel.errors import GpuwheelError

_NAMES = ("GITHUB_OUTPUT", "GITHUB_ENV", "GITHUB_PATH", "GITHUB_STATE", "GITHUB_STEP_SUMMARY")
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_LARGEST = 16 * 2**20


class StepFiles:
    """The job can write in this folder, so nothing in it is followed if it is a link."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.variables = {name: self.write(name.lower(), "") for name in _NAMES}

    def write(self, name: str, text: str) -> str:
        path = f"{self._folder}/{name}"
        try:
            descriptor = os.open(path, _CREATE)
        except FileExistsError:
            Path(path).unlink()
            descriptor = os.open(path, _CREATE)
        with os.fdopen(descriptor, "wb") as file:
            file.write(text.encode(errors="replace"))
            os.fchmod(descriptor, 0o777)  # A container may run as any user.
        return path

    def take(self) -> dict[str, str]:
        """Return what the step wrote, and leave the files empty for the next."""
        written = {}
        for name, path in self.variables.items():
            try:
                status = os.lstat(path)
                if stat.S_ISREG(status.st_mode) and status.st_size == 0:
                    continue
                with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                    written[name] = (file.read(_LARGEST) or b"").decode("utf-8-sig", errors="replace")
            except OSError:
                pass  # Removed, or no longer a file.
            self.write(name.lower(), "")
        return written


def parse_assignments(text: str, file: str) -> dict[str, str]:
    """Read NAME=VALUE lines, and NAME<<END blocks."""
    values = {}
    lines = iter(text.split("\n"))
    for line in filter(None, lines):
        name, equals, value = line.partition("=")
        if "<<" in name:
            name, _, end = line.partition("<<")
            block = []
            while (part := next(lines, None)) != end:
                if part is None:
                    raise GpuwheelError(
                        f"{file} has no closing {end!r}", remedy="End the value with it, on a line of its own."
                    )
                block.append(part)
            value = "\n".join(block)
        elif not equals or not name:
            raise GpuwheelError(
                f"{file} has the line {line!r}", remedy="Write NAME=VALUE, or NAME<<END for several lines."
            )
        values[name] = value
    return values
