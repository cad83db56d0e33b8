"""Runs `gpuwheel audit`: gets the files that the user names, chooses the options for each, and audits them."""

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
    """Audit the files that some paths, URLs or `name==version` texts name.

    A wheel that was built from `table` is also checked against its cell's promise and settings. `against` names an
    earlier release to compare with, and `match` is a glob that chooses among a release's wheels.
    """
    if not targets:
        raise InputError("there is nothing to audit", remedy="Name a file.")
    check_waivers(options.waivers)
    options = replace(options, gpus=_find_gpus(gpu_names, table))

    with tempfile.TemporaryDirectory(prefix="gpuwheel-") as scratch:
        sources = []
        for target in targets:
            sources += resolve(target, Path(scratch), match)
        old = None
        if against:
            old = _read_baseline(against, Path(scratch), match)

        files = []
        for source in sources:
            file_options = _options_from_table(table, source.path).overlaid_with(options)
            report = audit_file(source.path, file_options, old=old, is_published=source.is_published)
            files.append(replace(report, path=source.label))
    return AuditReport(tuple(files), strict)


def _load_table(table: Path | None) -> Config | None:
    """Load the project's configuration, if there is one.

    Call this only when the configuration is needed: a mistake in it must not stop the audit of someone else's wheel.
    """
    if table is None:
        return None
    return load_config_if_any(Path(), table)


def _find_gpus(names: Sequence[str], table: Path | None) -> tuple[Gpu, ...]:
    """Look up the GPUs given with `--gpu`. The project's own catalogue is consulted only if a name is unknown."""
    wanted = []
    for text in names:
        wanted += text.split(",")
    try:
        return parse_each(wanted, find_gpu, "--gpu")
    except InputError:
        if config := _load_table(table):
            return parse_each(wanted, lambda name: find_gpu(name, config.table.catalogue), "--gpu")
        raise


def _options_from_table(table: Path | None, path: Path) -> AuditOptions:
    """Return the options of the configured cell that built a wheel, or the default options if no cell of it did."""
    if table is None or not table.is_file():
        return AuditOptions()
    stamp = read_stamp(path)
    if stamp is None:
        return AuditOptions()
    config = _load_table(table)
    if config is None or not config.package_named(stamp.project):
        return AuditOptions()

    # A table that names no Python plans for the running one, and the wheel may come from another.
    if python := stamp.coordinates.python:
        config = replace(config, pythons=(*config.pythons, python))
    for cell in make_plan(config).wheels:
        if cell.package.name == stamp.project and cell.coordinates == stamp.coordinates:
            return AuditOptions.for_file(cell, path)
    return AuditOptions()


def _read_baseline(text: str, downloads: Path, match: str | None) -> Contents:
    """Read the earlier release that `--against` names. Raise InputError unless it is one fully readable file."""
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
