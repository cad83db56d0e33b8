"""Builds an audit's grid of binaries and GPUs, and the notes below it, for the terminal and for Markdown."""

from dataclasses import dataclass
from typing import NamedTuple

from gpuwheel.core.wording import some_of
from gpuwheel.wheels.audit.report import BinaryReport, FileReport, FrameworkUse
from gpuwheel.wheels.audit.roles import Role
from gpuwheel.wheels.audit.verdicts import Verdict
from gpuwheel.wheels.frameworks import FRAMEWORKS

# If at least this many binaries have the same code and verdicts, they share one row.
_MIN_TO_SHARE_A_ROW = 4
_ROLE_SUFFIXES: dict[Role | None, str] = {"optional": " (optional)", "by-architecture": " (by architecture)"}
_WHY_NOT_COUNTED: dict[Role | None, str] = {
    "link-input": "for a linker",
    "fixture": "for tests",
    "tool": "a bundled tool",
}


@dataclass(frozen=True)
class Row:
    """One row of the grid: a binary or a group of like ones, with its device code and its verdicts."""

    name: str
    code: str
    statuses: list[str]
    """The verdict on each judged GPU. It is empty where the binary is not for that GPU's vendor."""


class _RowContents(NamedTuple):
    """All that a binary's row shows except its name."""

    code: str
    statuses: tuple[str, ...]
    role_suffix: str


def grid_rows(report: FileReport) -> list[Row]:
    """Return a row for each binary with device code and, if there are several, a last one for the whole file."""
    groups: dict[_RowContents, list[BinaryReport]] = {}
    names = []
    for entry in report.binaries:
        if (entry.binary.vendors or entry.binary.problems) and entry.is_counted:
            contents = _RowContents(_device_code(entry), _statuses(entry, report), _ROLE_SUFFIXES.get(entry.role, ""))
            groups.setdefault(contents, []).append(entry)
            names.append(entry.binary.name)
    names_are_unique = len(set(names)) == len(names)

    rows = []
    for contents, group in groups.items():
        for name in _row_names(group, names_are_unique=names_are_unique):
            rows.append(Row(name + contents.role_suffix, contents.code, list(contents.statuses)))
    if len(rows) > 1:
        rows.append(Row("as a whole", "", list(map(_label, report.verdicts.values()))))
    return rows


def _statuses(entry: BinaryReport, report: FileReport) -> tuple[str, ...]:
    """Return a binary's verdict on each judged GPU, or an empty string for a GPU of another vendor."""
    statuses = []
    for gpu in report.judged:
        if gpu.vendor in entry.binary.vendors or entry.binary.problems:
            statuses.append(_label(entry.verdicts[gpu.name]))
        else:
            statuses.append("")
    return tuple(statuses)


def _row_names(group: list[BinaryReport], *, names_are_unique: bool) -> list[str]:
    """Return the names of the rows for binaries that are alike: one for each, or a single one if they are many."""
    if names_are_unique:
        names = [entry.binary.name for entry in group]
    else:
        names = [entry.path for entry in group]

    if len(group) < _MIN_TO_SHARE_A_ROW:
        return names
    if group[0].binary.is_loose:
        return [f"{len(group)} {group[0].binary.format} files"]
    return [some_of(names, 1)]


def notes_below_grid(report: FileReport) -> list[str]:
    """Return the sentences that say where only a part runs, what was left out, and what the file needs to run."""
    by_reason: dict[str, list[str]] = {}
    for gpu, verdict in report.verdicts.items():
        if verdict.status == "partial":
            by_reason.setdefault(verdict.reason, []).append(gpu)
    lines = []
    for reason, gpus in by_reason.items():
        lines.append(f"On {', '.join(gpus)}, {reason}.")

    left_out = []
    for entry in report.binaries:
        if entry.binary.vendors and not entry.is_counted:
            why = _WHY_NOT_COUNTED.get(entry.role, "beside a compiler")
            left_out.append(f"{entry.binary.name} ({why})")
    if left_out:
        lines.append(f"Not counted: {some_of(left_out, 3)}.")

    lines += map(_framework_sentence, report.frameworks)
    if about_driver := _driver_sentence(report):
        lines.append(about_driver)
    return lines


def _framework_sentence(use: FrameworkUse) -> str:
    """Return the sentence that says which releases of a framework a file works with."""
    title = FRAMEWORKS[use.name].title
    build = ""
    if use.cuda:
        build = f", in a build for CUDA {use.cuda}"

    if use.abi == "stable":
        return f"It uses only the stable ABI of {title}, and needs {use.oldest} or later{build}."
    return f"It needs the release of {title} that it was built against{build}."


def _driver_sentence(report: FileReport) -> str:
    """Return the text that says which NVIDIA driver a file needs, and which GPUs need a newer one for JIT."""
    parts = []
    if report.min_driver:
        parts.append(f"Lowest NVIDIA driver: {report.min_driver}.")

    jit_gpus_by_driver: dict[int, list[str]] = {}
    for gpu, verdict in report.verdicts.items():
        if verdict.status == "jit" and verdict.driver:
            jit_gpus_by_driver.setdefault(verdict.driver, []).append(gpu)
    for driver, gpus in sorted(jit_gpus_by_driver.items()):
        if driver > (report.min_driver or 0):
            parts.append(f"JIT on {', '.join(gpus)} needs {driver}.")

    if report.driver:
        parts.append(f"Judged for driver {report.driver}.")
    return " ".join(parts)


def _label(verdict: Verdict) -> str:
    """Return the text of a verdict's cell: its status, or the driver that would make it run, such as `r580+`."""
    if verdict.cured_by_driver:
        return f"r{verdict.cured_by_driver}+"
    return verdict.status


def _device_code(entry: BinaryReport) -> str:
    """Describe the device code in a binary, such as "sm 80 90, ptx 90"."""
    binary = entry.binary
    if binary.problems:
        return "unreadable"

    targets = set()
    for containers in binary.alike_containers:
        # nvcc's link step adds an empty container for its default architecture.
        if containers.example.has_kernels:
            for code in containers.example.code:
                targets.add(code.target)

    parts = []
    for kind, label in (("sm", "sm"), ("compute", "ptx"), ("lto", "lto")):
        numbers = [target.number for target in sorted(targets) if target.kind == kind]
        if numbers:
            parts.append(" ".join([label, *numbers]))
    if amd_targets := " ".join(binary.amdgpu):
        parts.append(amd_targets)
    if binary.spirv:
        parts.append("spirv")
    if binary.intel_devices:
        parts.append(f"intel {' '.join(binary.intel_devices)}")
    return ", ".join(parts)
