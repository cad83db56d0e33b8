"""The public Python API. Everything else in the package is private."""

import os
from collections.abc import Iterable
from pathlib import Path

from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.gpus.cuda import parse_driver
from gpuwheel.wheels.audit import run
from gpuwheel.wheels.audit.findings import Finding
from gpuwheel.wheels.audit.options import AuditOptions
from gpuwheel.wheels.audit.report import AuditReport, BinaryReport, FileReport
from gpuwheel.wheels.audit.verdicts import Verdict
from gpuwheel.wheels.config.values import parse_size

__all__ = [
    "AuditReport",
    "BinaryReport",
    "FileReport",
    "Finding",
    "GpuwheelError",
    "InputError",
    "Verdict",
    "audit",
]

_Place = str | os.PathLike[str]


def audit(
    *files: _Place,
    gpus: Iterable[str] = (),
    driver: int | str | None = None,
    against: _Place | None = None,
    waive: Iterable[str] = (),
    alternatives: Iterable[str] | None = None,
    system_libraries: Iterable[str] = (),
    max_size: int | str | None = None,
    match: str | None = None,
    strict: bool = False,
    table: _Place | None = None,
    optional: Iterable[str] = (),
    offline: bool = False,
    kernels: bool = False,
) -> AuditReport:
    """Audit wheels, binaries, folders, URLs or `name==version` releases, as `gpuwheel audit` does.

    `table` names a file with [tool.gpuwheel]; wheels built from it are held to its promise as well.
    A wrong argument raises InputError. A damaged file does not: it gets a finding.
    """
    options = AuditOptions(
        driver=None if driver is None else parse_driver(str(driver)),
        alternatives=None if alternatives is None else _names(alternatives),
        waivers=_names(waive),
        max_size=None if max_size is None else parse_size(str(max_size)),
        system_libraries=_names(system_libraries),
        optional=_names(optional),
        looks_into_dependencies=not offline,
        lists_kernels=kernels,
    )
    return run.audit(
        [os.fspath(file) for file in files],
        _names(gpus),
        options,
        table=Path(table) if table else None,
        against=os.fspath(against) if against else None,
        match=match,
        strict=strict,
    )


def _names(given: Iterable[str]) -> tuple[str, ...]:
    """Return names as a tuple. A single string counts as one name, and not as its characters."""
    if isinstance(given, str):
        return (given,)
    return tuple(given)
