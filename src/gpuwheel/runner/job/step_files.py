"""The files through which a step talks back: GITHUB_OUTPUT, GITHUB_ENV and their like."""

import os
import stat
import sys
from pathlib import Path

from gpuwheel.core import limits
from gpuwheel.core.errors import GpuwheelError

_NAMES = ("GITHUB_OUTPUT", "GITHUB_ENV", "GITHUB_PATH", "GITHUB_STATE", "GITHUB_STEP_SUMMARY")
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
if sys.platform == "win32":  # No job runs there, but a dry run imports this.
    _READ = _FOLDER = os.O_RDONLY
else:
    _READ, _FOLDER = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, os.O_RDONLY | os.O_DIRECTORY


class StepFiles:
    """The job can write in this folder, or swap it. So it is held open, and no link in it is followed."""

    def __init__(self, folder: Path) -> None:
        self._path = folder
        self._folder = os.open(folder, _FOLDER)
        self.paths = {name.removeprefix("GITHUB_").lower(): self.write(name, "") for name in _NAMES}
        """By their names in the `github` context."""

    def close(self) -> None:
        os.close(self._folder)

    def write(self, name: str, text: str) -> str:
        try:
            descriptor = os.open(name, _CREATE, dir_fd=self._folder)
        except FileExistsError:
            os.unlink(name, dir_fd=self._folder)
            descriptor = os.open(name, _CREATE, dir_fd=self._folder)
        try:
            os.chmod(descriptor, 0o777)  # noqa: PTH101  # A container may run as any user.
            data = text.encode(errors="replace")
            while data:
                data = data[os.write(descriptor, data) :]
        finally:
            os.close(descriptor)
        return f"{self._path}/{name}"

    def take(self) -> dict[str, str]:
        """Return what the step wrote, and leave the files empty for the next."""
        written = {}
        for name in _NAMES:
            try:
                status = os.lstat(name, dir_fd=self._folder)
                if stat.S_ISREG(status.st_mode) and status.st_size == 0:
                    continue
                with os.fdopen(os.open(name, _READ, dir_fd=self._folder), "rb") as file:
                    written[name] = file.read(limits.STEP_FILE_BYTES + 1) or b""
            except OSError:
                pass  # Removed, or no longer a file.
            self.write(name, "")
        for name, content in written.items():
            if len(content) > limits.STEP_FILE_BYTES:
                raise GpuwheelError(
                    f"the step wrote over {limits.STEP_FILE_BYTES >> 20} MiB to {name}",
                    remedy="Pass that much in an artifact.",
                )
        return {name: content.decode("utf-8-sig", errors="replace") for name, content in written.items()}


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
