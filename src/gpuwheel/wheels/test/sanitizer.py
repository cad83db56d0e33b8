"""Runs a test under NVIDIA's compute-sanitizer, and reads what that found."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gpuwheel.core import process
from gpuwheel.core.errors import GpuwheelError, UnavailableError
from gpuwheel.core.platforms import this_platform
from gpuwheel.gpus.cuda import parse_version
from gpuwheel.toolkits.recipes import tool_recipe
from gpuwheel.toolkits.store import installed_environments, obtain
from gpuwheel.wheels.results import SanitizerFinding

MAX_FINDINGS = 50

_PROGRAM = "compute-sanitizer"
_PACKAGE = "cuda-sanitizer-api"
_REPORT = "sanitizer.log"
_USUAL_TOOLKIT = "/usr/local/cuda"

# The sanitizer's own version in each release of CUDA.
_VERSIONS = {
    (11, 8): (2022, 3),
    (12, 0): (2022, 4),
    (12, 1): (2023, 1),
    (12, 2): (2023, 2),
    (12, 3): (2023, 3),
    (12, 4): (2024, 1),
    (12, 5): (2024, 2),
    (12, 6): (2024, 3),
    (12, 8): (2025, 1),
    (12, 9): (2025, 2),
    (13, 0): (2025, 3),
    (13, 1): (2025, 4),
    (13, 2): (2026, 1),
}

_PREFIX = "========= "
_SUMMARY = re.compile(r"ERROR SUMMARY: (\d+) errors?$|RACECHECK SUMMARY: (\d+) hazards? displayed")
# The headings that report no mistake. The command's exit status is judged apart from the report.
_NO_FINDING = re.compile(r"COMPUTE-SANITIZER|\w+ SUMMARY|Target application returned an error|(Warning|Info): (?!Race)")
_UNUSED_GPU = "Target application terminated before first instrumented API call"
_FRAME = re.compile(r"(?:\bat |Device Frame: ?)(?P<function>.+)\+0x[0-9a-f]+(?: in (?P<file>.+):(?P<line>\d+))?")
# In older releases, such as that of CUDA 12.2, the function comes last.
_OLD_FRAME = re.compile(r"(?:\bat 0x[0-9a-f]+ in |Device Frame:)(?:(?P<file>.+?):(?P<line>\d+):)?(?P<function>.+)")


@dataclass(frozen=True)
class _Frame:
    """One frame of a backtrace in device code."""

    function: str
    file: str
    line: int | None


def find_sanitizer(cuda: str, *, offline: bool) -> Path:
    """Return the machine's own sanitizer if it is as new as this version of CUDA, or else one from conda-forge."""
    version = parse_version(cuda)
    needed = (0, 0)
    for cuda_release, sanitizer_version in _VERSIONS.items():
        if cuda_release <= version:
            needed = max(needed, sanitizer_version)

    for installed in _installed_sanitizers():
        if _version_of(installed) >= needed:
            return installed

    return _fetch_sanitizer(cuda, offline=offline)


def _fetch_sanitizer(cuda: str, *, offline: bool) -> Path:
    """Return conda-forge's sanitizer for a version of CUDA, which it downloads unless that was done before."""
    # The newest one of a major version serves all of its releases, and runs on the same drivers.
    recipe = tool_recipe(this_platform(), _PACKAGE, str(parse_version(cuda)[0]))
    fetched = []
    for installed in installed_environments():
        if installed.environment.name == recipe.name:
            fetched.append(installed.prefix)

    remedy = f"Put the {_PROGRAM} of CUDA {cuda} or later on PATH"
    if offline and not fetched:
        raise UnavailableError(
            f"this machine has no {_PROGRAM} for CUDA {cuda}", remedy=f"{remedy}, or run once without --offline."
        )
    try:
        prefix = fetched[0] if fetched else obtain(recipe).prefix
    except GpuwheelError as error:
        raise UnavailableError(
            f"cannot fetch {_PROGRAM}: {error.message}", detail=error.detail, remedy=f"{remedy}."
        ) from error

    program = _sanitizer_in(prefix) or _sanitizer_in(prefix / "Library")
    if program is None:
        raise UnavailableError(f"{prefix} holds no {_PROGRAM}", remedy=f"{remedy}, or delete that folder.")
    return program


def under_sanitizer(command: Sequence[str], program: Path, tool: str, folder: Path) -> list[str]:
    """Return the command that runs another with all its child processes checked, and reports into `folder`."""
    report = str(folder.absolute() / _REPORT).replace("%", "%%")
    options = ["--tool", tool, "--log-file", report, "--target-processes", "all"]
    # A test may take any time to reach its first CUDA call.
    options += ["--launch-timeout", "0"]
    # Frameworks probe the driver with calls that fail, and tests check that bad calls do.
    options += ["--report-api-errors", "no"]
    options += ["--show-backtrace", "device", "--print-limit", "1000"]
    # Older releases always give whole paths, and refuse the option.
    if "--strip-paths" in process.capture([program, "--help"], env=os.environ):
        options += ["--strip-paths", "no"]
    if tool == "memcheck":
        # Without a gap after each allocation, an overrun that lands in the next one looks valid.
        options += ["--padding", "256"]
    # `--require-cuda-init no` must not be added: with it, a command that fails before it uses CUDA exits with 0.
    return [str(program), *options, *command]


def read_findings(folder: Path, project: Path | None = None) -> list[SanitizerFinding]:
    """Return the distinct findings in a run's report. A report that is missing or cut short is a finding too.

    With `project`, a finding lies in the innermost function whose file the project has, and its path is relative to it.
    """
    try:
        text = (folder / _REPORT).read_text(encoding="utf-8", errors="replace")
    except FileNotFoundError:
        return [SanitizerFinding(f"{_PROGRAM} left no report, so nothing was checked")]

    findings: dict[SanitizerFinding, None] = {}
    for record in _split_records(text):
        if len(findings) < MAX_FINDINGS and not _NO_FINDING.match(record[0]):
            findings[_parse_finding(record, project)] = None
    if findings:
        return list(findings)

    counts = []
    for line in text.splitlines():
        if summary := _SUMMARY.search(line):
            counts.append(int(summary[1] or summary[2]))
    if not counts:
        return [SanitizerFinding(f"the report of {_PROGRAM} is cut short, so not everything was checked")]
    if any(counts):
        return [SanitizerFinding(f"{_PROGRAM} counted {sum(counts)} errors, but described none")]
    return []


def _installed_sanitizers() -> Iterator[Path]:
    """Yield the machine's own sanitizers: the one on PATH, then those of the toolkits in the usual places."""
    if on_path := shutil.which(_PROGRAM):
        yield Path(on_path)
    for root in (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), _USUAL_TOOLKIT):
        if root and (program := _sanitizer_in(Path(root))):
            yield program


def _sanitizer_in(toolkit: Path) -> Path | None:
    """Return the sanitizer in a toolkit's folder, if it has one."""
    if found := shutil.which(_PROGRAM, path=toolkit / _PROGRAM):
        return Path(found)
    return None


def _version_of(program: Path) -> tuple[int, int]:
    """Ask a sanitizer for its version. One that does not start counts as older than any."""
    try:
        banner = process.capture([program, "--version"], env=os.environ)
    except process.CommandError:
        return (-1, 0)

    if match := re.search(r"Version (\d+)\.(\d+)", banner):
        return (int(match[1]), int(match[2]))
    return (-1, 0)


def _split_records(text: str) -> list[list[str]]:
    """Split a report into records, each of which is a heading and the indented lines below it."""
    records: list[list[str]] = []
    for line in text.splitlines():
        content = line.removeprefix(_PREFIX)
        if not line.startswith(_PREFIX) or not content.strip():
            continue
        if content.startswith(" ") and records:
            records[-1].append(content.strip())
        else:
            records.append([content.strip()])
    return records


def _parse_finding(record: list[str], project: Path | None) -> SanitizerFinding:
    """Return the finding in one record of a report, with its kernel and its place in the sources."""
    message = _describe_record(record)
    stack = record[1:]
    if "Race reported" in record[0]:
        # The other lines of a race are about the second access, and not about callers.
        stack = record[:1]

    frames = []
    for line in stack:
        if frame := _parse_frame(line):
            frames.append(frame)
    if not frames:
        return SanitizerFinding(message)

    kernel = frames[-1].function
    for frame in frames:
        if project and (file := _path_in_project(frame.file, project)):
            return SanitizerFinding(message, kernel, file, frame.line)
    return SanitizerFinding(message, kernel, frames[0].file, frames[0].line)


def _describe_record(record: list[str]) -> str:
    """Describe a record without the threads, addresses and counts by which its repeats differ."""
    heading = re.sub(r"^(Error|Warning): ", "", record[0], flags=re.IGNORECASE).rstrip(".")
    if heading == _UNUSED_GPU:
        return f"the command ended without using the GPU, so {_PROGRAM} checked nothing"
    if race := re.match(r"Race reported between (\w+) access", heading):
        others = set()
        for line in record[1:]:
            if line.startswith("and "):
                others.add(_describe_racing_access(line))
        return f"Race in shared memory between a {race[1].lower()} here and {' and '.join(sorted(others))}"

    if heading.startswith("Host API"):
        heading = ": ".join([heading, *record[1:2]])
    heading = re.sub(r" (at|to) 0x[0-9a-f]+", "", heading)
    for line in record[1:]:
        if fault := re.fullmatch(r"(?:Access (?:at|to)|Address) 0x[0-9a-f]+ is (.+)", line):
            return f"{heading}: the address is {fault[1]}"
    return heading


def _describe_racing_access(line: str) -> str:
    """Describe the second access of a race, such as "a write at kernel.cu:12"."""
    access = f"a {line.split()[1].lower()}"
    frame = _parse_frame(line)
    if frame and frame.file:
        return f"{access} at {_as_posix(frame.file).name}:{frame.line}"
    return access


def _parse_frame(line: str) -> _Frame | None:
    """Return the frame that a line of a report names, or None if it names none."""
    line = re.sub(r" \[(\d+ hazards?|0x[0-9a-f]+)\]$", "", line)
    match = _FRAME.search(line) or _OLD_FRAME.search(line)
    if not match:
        return None

    line_number = None
    if match["line"]:
        line_number = int(match["line"])
    return _Frame(match["function"], match["file"] or "", line_number)


def _path_in_project(file: str, project: Path) -> str:
    """Return the longest end of a path that names a file of the project, or an empty string.

    The start of the path differs, since wheels are compiled in a copy of the project.
    """
    parts = _as_posix(os.path.normpath(file)).parts
    for start in range(len(parts)):
        ending = PurePosixPath(*parts[start:])
        is_inside = not ending.is_absolute() and ".." not in ending.parts and ":" not in ending.parts[0]
        if is_inside and (project / ending).is_file():
            return str(ending)
    return ""


def _as_posix(file: str) -> PurePosixPath:
    return PurePosixPath(file.replace("\\", "/"))
