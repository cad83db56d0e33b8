"""The files through which a step passes values back to the runner: GITHUB_OUTPUT, GITHUB_ENV and the like."""

import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

from gpuwheel.core import limits
from gpuwheel.core.errors import GpuwheelError

_NAMES = ("GITHUB_OUTPUT", "GITHUB_ENV", "GITHUB_PATH", "GITHUB_STATE", "GITHUB_STEP_SUMMARY")
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
if sys.platform == "win32":  # No job runs there, but a dry run imports this.
    _READ = _FOLDER = os.O_RDONLY
else:
    _READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    _FOLDER = os.O_RDONLY | os.O_DIRECTORY


class StepFiles:
    """The folder with a job's scripts and its steps' output files.

    The job can write in this folder, or swap it for another. So it is kept open, and no link in it is followed.
    """

    def __init__(self, folder: Path) -> None:
        self._path = folder
        self._folder = os.open(folder, _FOLDER)
        self.paths = {name.removeprefix("GITHUB_").lower(): self.write(name, "") for name in _NAMES}
        """The paths of the files, by their names in the `github` context."""

    def close(self) -> None:
        os.close(self._folder)

    def write(self, name: str, text: str) -> str:
        """Make a new file with this text, in place of whatever has its name, and return its path."""
        try:
            descriptor = os.open(name, _CREATE, dir_fd=self._folder)
        except FileExistsError:
            os.unlink(name, dir_fd=self._folder)
            descriptor = os.open(name, _CREATE, dir_fd=self._folder)

        try:
            os.chmod(descriptor, 0o777)  # noqa: PTH101  # A container may run as any user.
            data = text.encode(errors="replace")
            while data:
                written = os.write(descriptor, data)
                data = data[written:]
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
                pass  # The step has removed it, or has put something else in its place.
            self.write(name, "")

        for name, content in written.items():
            if len(content) > limits.STEP_FILE_BYTES:
                raise GpuwheelError(
                    f"the step wrote over {limits.STEP_FILE_BYTES >> 20} MiB to {name}",
                    remedy="Pass that much in an artifact.",
                )
        return {name: content.decode("utf-8-sig", errors="replace") for name, content in written.items()}


def parse_assignments(text: str, file: str) -> dict[str, str]:
    """Parse the NAME=VALUE lines and NAME<<END blocks of a step's file. Errors name it `file`."""
    values = {}
    lines = iter(text.split("\n"))
    for line in lines:
        if not line:
            continue
        name, equals, value = line.partition("=")
        if "<<" in name:
            name, _, delimiter = line.partition("<<")
            value = _read_block(lines, delimiter, file)
        elif not equals or not name:
            raise GpuwheelError(
                f"{file} has the line {line!r}", remedy="Write NAME=VALUE, or NAME<<END for several lines."
            )
        values[name] = value
    return values


def _read_block(lines: Iterator[str], delimiter: str, file: str) -> str:
    """Consume lines up to the delimiter, and return those before it as one text."""
    block: list[str] = []
    for line in lines:
        if line == delimiter:
            return "\n".join(block)
        block.append(line)
    raise GpuwheelError(f"{file} has no closing {delimiter!r}", remedy="End the value with it, on a line of its own.")
