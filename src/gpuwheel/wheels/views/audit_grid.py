"""The rows of an audit's grid, shared by its views."""

from dataclasses import dataclass

from gpuwheel.core.wording import some_of
from gpuwheel.wheels.audit.report import BinaryReport, FileReport, FrameworkUse
from gpuwheel.wheels.audit.roles import Role
from gpuwheel.wheels.audit.verdicts import Verdict
from gpuwheel.wheels.frameworks import FRAMEWORKS

# From this many binaries with the same code on, they share one row.
_CROWD = 4
_ROLES: dict[Role | None, str] = {"optional": " (optional)", "by-architecture": " (by architecture)"}
_ACCESSORIES: dict[Role | None, str] = {"link-input": "for a linker", "fixture": "for tests", "tool": "a bundled tool"}


@dataclass(frozen=True)
class Row:
    name: str
    code: str
    statuses: list[str]
    """One for each judged GPU; empty where the binary is not for that vendor."""


def grid_rows(report: FileReport) -> list[Row]:
    alike: dict[tuple[str, tuple[str, ...], str], list[BinaryReport]] = {}
    for each in report.binaries:
        binary = each.binary
        if (binary.vendors or binary.problems) and each.is_counted:
            statuses = tuple(
                _label(each.verdicts[gpu.name]) if gpu.vendor in binary.vendors or binary.problems else ""
                for gpu in report.judged
            )
            alike.setdefault((_code(each), statuses, _ROLES.get(each.role, "")), []).append(each)

    names = [each.binary.name for group in alike.values() for each in group]
    unique = len(set(names)) == len(names)
    rows = []
    for (code, statuses, role), group in alike.items():
        labels = [each.binary.name if unique else each.path for each in group]
        if len(group) >= _CROWD and group[0].binary.is_loose:
            labels = [f"{len(group)} {group[0].binary.format} files"]
        elif len(group) >= _CROWD:
            labels = [some_of(labels, 1)]
        rows += [Row(label + role, code, list(statuses)) for label in labels]
    if len(rows) > 1:
        rows.append(Row("as a whole", "", list(map(_label, report.verdicts.values()))))
    return rows


def sentences(report: FileReport) -> list[str]:
    """Return what is to be said below the grid: where only a part runs, what was left out, and the driver."""
    by_reason: dict[str, list[str]] = {}
    for gpu, verdict in report.verdicts.items():
        if verdict.status == "partial":
            by_reason.setdefault(verdict.reason, []).append(gpu)
    lines = [f"On {', '.join(gpus)}, {reason}." for reason, gpus in by_reason.items()]
    left_out = [each for each in report.binaries if each.binary.vendors and not each.is_counted]
    if left_out:
        names = (f"{each.binary.name} ({_ACCESSORIES.get(each.role, 'beside a compiler')})" for each in left_out)
        lines.append(f"Not counted: {some_of(names, 3)}.")
    return list(filter(None, [*lines, *map(_framework_sentence, report.frameworks), _driver_sentence(report)]))


def _framework_sentence(use: FrameworkUse) -> str:
    title, build = FRAMEWORKS[use.name].title, f", in a build for CUDA {use.cuda}" if use.cuda else ""
    if use.abi == "stable":
        return f"It uses only the stable ABI of {title}, and needs {use.oldest} or later{build}."
    return f"It needs the release of {title} that it was built against{build}."


def _driver_sentence(report: FileReport) -> str:
    parts = [f"Lowest NVIDIA driver: {report.min_driver}."] if report.min_driver else []
    jit = {name: each.driver for name, each in report.verdicts.items() if each.status == "jit" and each.driver}
    for driver in sorted(set(jit.values())):
        if driver > (report.min_driver or 0):
            parts.append(f"JIT on {', '.join(name for name in jit if jit[name] == driver)} needs {driver}.")
    if report.driver:
        parts.append(f"Judged for driver {report.driver}.")
    return " ".join(parts)


def _label(verdict: Verdict) -> str:
    return f"r{verdict.cured_by_driver}+" if verdict.cured_by_driver else verdict.status


def _code(each: BinaryReport) -> str:
    binary = each.binary
    if binary.problems:
        return "unreadable"
    kinds = {"sm": "sm", "compute": "ptx", "lto": "lto"}
    # nvcc's link step adds an empty container for its default architecture.
    loaded = [alike.example for alike in binary.alike_containers if alike.example.has_kernels]
    targets = sorted({code.target for container in loaded for code in container.code})
    numbers = {label: [target.number for target in targets if target.kind == kind] for kind, label in kinds.items()}
    parts = [" ".join([label, *found]) for label, found in numbers.items() if found]
    parts += [" ".join(binary.amdgpu), "spirv" if binary.spirv else ""]
    parts += [f"intel {' '.join(binary.intel_devices)}"] if binary.intel_devices else []
    return ", ".join(filter(None, parts))
