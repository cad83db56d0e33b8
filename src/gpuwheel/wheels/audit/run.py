"""The audit stage."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuwheel.core.errors import InputError
from gpuwheel.gpus.models import Gpu, find_gpu
from gpuwheel.wheels.audit.inspection import audit_file
from gpuwheel.wheels.audit.options import AuditOptions
from gpuwheel.wheels.audit.report import AuditReport
from gpuwheel.wheels.audit.sources import resolve
from gpuwheel.wheels.config.load import Config, load_config_if_any
from gpuwheel.wheels.config.values import parse_each
from gpuwheel.wheels.config.waivers import check_waivers
from gpuwheel.wheels.formats.contents import Contents, read_contents
from gpuwheel.wheels.formats.model import MalformedError
from gpuwheel.wheels.plan.planner import make_plan
from gpuwheel.wheels.stamp import read_stamp


def audit(
    targets: Sequence[str],
    gpu_names: Sequence[str],
    options: AuditOptions,
    *,
    table: Path | None = None,
    against: str | None = None,
    match: str | None = None,
    strict: bool = False,
) -> AuditReport:
    """Audit files. Those that were built from `table` are held to their cell's promise and settings as well."""
    if not targets:
        raise InputError("there is nothing to audit", remedy="Name a file.")
    check_waivers(options.waivers)
    options = replace(options, gpus=_find_gpus(gpu_names, table))
    with tempfile.TemporaryDirectory(prefix="gpuwheel-") as scratch:
        sources = [source for text in targets for source in resolve(text, Path(scratch), match)]
        old = _read_baseline(against, Path(scratch), match) if against else None
        files = []
        for source in sources:
            own = _options_from(table, source.path).overlaid_with(options)
            report = audit_file(source.path, own, old=old, is_published=source.is_published)
            files.append(replace(report, path=source.label))
    return AuditReport(tuple(files), strict)


def _config(table: Path | None) -> Config | None:
    """Read only when needed: a mistake in the table must not stop the audit of someone else's wheel."""
    return load_config_if_any(Path(), table) if table else None


def _find_gpus(names: Sequence[str], table: Path | None) -> tuple[Gpu, ...]:
    wanted = [name for text in names for name in text.split(",")]
    try:
        return parse_each(wanted, find_gpu, "--gpu")
    except InputError:
        if config := _config(table):
            return parse_each(wanted, lambda name: find_gpu(name, config.table.catalogue), "--gpu")
        raise


def _options_from(table: Path | None, path: Path) -> AuditOptions:
    stamp = read_stamp(path) if table and table.is_file() else None
    config = _config(table) if stamp else None
    if stamp and config and config.package_named(stamp.project):
        # A table that names no Python plans for the running one, and the wheel may come from another.
        if python := stamp.coordinates.python:
            config = replace(config, pythons=(*config.pythons, python))
        for cell in make_plan(config).wheels:
            if (cell.package.name, cell.coordinates) == (stamp.project, stamp.coordinates):
                return AuditOptions.for_file(cell, path)
    return AuditOptions()


def _read_baseline(text: str, downloads: Path, match: str | None) -> Contents:
    sources = resolve(text, downloads, match)
    if len(sources) != 1:
        raise InputError(f"names {len(sources)} wheels", where=text, remedy="--against takes one file.")
    remedy = "--against needs a file that can be read whole."
    try:
        contents = read_contents(sources[0].path)
    except (MalformedError, OSError) as error:
        raise InputError(f"cannot be read: {error}", where=text, remedy=remedy) from error
    for binary in contents.binaries:
        if binary.problems:
            raise InputError(f"{binary.path} cannot be read: {binary.problems[0]}", where=text, remedy=remedy)
    return contents
