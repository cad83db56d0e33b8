"""Reads a project's table, and answers what the settings of a cell are."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from gpuwheel.core.errors import InputError
from gpuwheel.core.platforms import Platform, Python, find_platform, this_platform
from gpuwheel.gpus.models import Gpu, find_gpu
from gpuwheel.toolkits.toolkit import SDKS, Toolkit
from gpuwheel.wheels.config.decode import convert, located, normalise, read_toml
from gpuwheel.wheels.config.matrix import MatrixTable
from gpuwheel.wheels.config.packages import Package, read_packages
from gpuwheel.wheels.config.pyproject import value_at
from gpuwheel.wheels.config.release_values import check_release
from gpuwheel.wheels.config.runners import check_runners
from gpuwheel.wheels.config.schema import Settings, Table
from gpuwheel.wheels.config.siblings import check_are_packages
from gpuwheel.wheels.config.values import check_settings, check_table, parse_each
from gpuwheel.wheels.config.workflow_values import check_workflow
from gpuwheel.wheels.frameworks import FRAMEWORKS
from gpuwheel.wheels.frameworks.protocol import FrameworkRelease


@dataclass(frozen=True)
class Config:
    """A project's checked `[tool.gpuwheel]` table, with its platforms, Pythons, toolkits and packages parsed."""

    project: Path
    """The folder that holds the sources."""
    file: Path
    table: Table
    platforms: tuple[Platform, ...]
    pythons: tuple[Python, ...]
    toolkits: tuple[Toolkit, ...]
    packages: tuple[Package, ...]
    values: dict[str, Any]
    """The table as written. Overrides are merged at this level, where an absent key is still absent."""

    @property
    def lock_file(self) -> Path:
        return self.file.with_name("gpuwheel.lock")

    def package_named(self, name: str | None) -> Package | None:
        """Return the package with this `[project]` name, or None."""
        for package in self.packages:
            if package.name == name:
                return package
        return None

    def with_run_needs(self, labels: Iterable[str]) -> list[str]:
        """Return the labels of some packages, and of all that these may need in order to run."""
        run_needs = {package.label: package.run_needs for package in self.packages}
        found = list(labels)
        for label in found:
            found += [other for other in run_needs[label] if other not in found]
        return found

    def framework_releases(self) -> list[FrameworkRelease]:
        """Return the releases of frameworks that the table asks to build against."""
        releases = []
        for name, framework in FRAMEWORKS.items():
            for version in self.table.versions(name):
                releases.append(FrameworkRelease(framework, version))
        return releases

    def gpu(self, name: str) -> Gpu:
        """Return the GPU of this name, from gpuwheel's catalogue or the table's own."""
        return find_gpu(name, self.table.catalogue)

    def where(self, key: str = "") -> str:
        """Return the location of a key, for error messages."""
        return _where(self.file, key)

    def settings_for(self, *cell_ids: str) -> Settings:
        """Return the table's settings, changed by each override that selects any of the ids, in their order."""
        values = self.values
        for override in self.values.get("overrides", ()):
            if any(_matches_any(cell_id, override["select"]) for cell_id in cell_ids):
                values = _merged(values, override)
        return convert(values, Settings, self.where())

    def skips(self, cell_id: str) -> bool:
        """Say whether a glob in `skip` matches a cell's id."""
        return _matches_any(cell_id, self.table.skip)

    def gpus(self, settings: Settings) -> tuple[Gpu, ...]:
        """Return the GPUs that `settings` promises, without repeats."""
        return tuple(dict.fromkeys(map(self.gpu, settings.gpus)))


def load_config(project: Path, file: Path | None = None) -> Config:
    """Read `[tool.gpuwheel]` from `file`, by default the project's pyproject.toml.

    Every mistake that shows in the table alone is refused here, so the stages do not check its values again.
    """
    file = file or project / "pyproject.toml"
    document = read_toml(file)
    values = _table_in(document)
    if values is None:
        remedy = "Run `gpuwheel init` to add one."
        if misspelt := _misspelt_table(document):
            remedy = f"Rename [{misspelt}] to that."
        raise InputError("there is no [tool.gpuwheel] table", where=str(file), remedy=remedy)
    return _parse(project.resolve(), file, values)


def load_config_if_any(project: Path, file: Path | None = None) -> Config | None:
    """Load the table like `load_config`, but return None if the project's pyproject.toml has none."""
    default = project / "pyproject.toml"
    if file in (None, default):
        has_table = default.is_file() and _table_in(read_toml(default)) is not None
        if not has_table:
            return None
    return load_config(project, file)


def _matches_any(cell_id: str, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(cell_id, glob) for glob in globs)


def _table_in(document: dict[str, Any]) -> Any:
    return value_at(document, "tool", "gpuwheel")


def _misspelt_table(document: dict[str, Any]) -> str | None:
    """Return the name of a table that was probably meant to be `tool.gpuwheel`, or None."""
    names = list(document)
    for outer, table in document.items():
        if isinstance(table, dict):
            names += [f"{outer}.{inner}" for inner in table]

    for name in names:
        if re.fullmatch(r"(?i)(tools?\.)?gpu[-_]?wheels?", name):
            return name
    return None


def _parse(project: Path, file: Path, written: Any) -> Config:
    """Check the table as it was written, and turn it into a Config."""
    values = normalise(written, Table, _where(file))
    base = {key: value for key, value in values.items() if key != "overrides"}
    table = convert(base, Table, _where(file))
    parse_each(table.catalogue, lambda name: find_gpu(name, table.catalogue), _where(file, "catalogue"))
    check_settings(table, table.catalogue, _where(file))
    for index, override in enumerate(values.get("overrides", ())):
        _check_override(override, base, table, _where(file, f"overrides[{index}]"))

    check_table(table, _where(file))
    check_runners(table, _where(file))

    with located(_where(file, "packages")):
        packages = read_packages(project, table.packages)
    check_workflow(table, packages, _where(file))
    if table.release:
        check_release(table.release, packages, prefix=_where(file, "release."))

    for settings in (base, *values.get("overrides", ())):
        with located(_where(file, "siblings")):
            check_are_packages(settings.get("siblings", {}), packages)

    config = Config(
        project=project,
        file=file,
        table=table,
        platforms=parse_each(table.platforms, find_platform, _where(file, "platforms")) or (this_platform(),),
        pythons=parse_each(table.python, Python.parse, _where(file, "python")) or (Python.running(),),
        toolkits=_parse_toolkits(table, file),
        packages=packages,
        values=values,
    )
    MatrixTable.read(config)  # This raises an error for a wrong matrix.
    return config


def _check_override(override: dict[str, Any], base: dict[str, Any], table: Table, where: str) -> None:
    """Check that an override selects cells, and that the settings are still valid with it applied."""
    if not override.get("select"):
        raise InputError("selects no cells", where=where, remedy='Add a glob, such as select = "*cuda12*".')
    if "library" in override and table.library is None and not table.packages:
        raise InputError(
            "an override cannot change the shape of the package",
            where=f"{where}.library",
            remedy="Add a [tool.gpuwheel.library] table first.",
        )
    check_settings(convert(_merged(base, override), Settings, where), table.catalogue, where)


def _parse_toolkits(table: Table, file: Path) -> tuple[Toolkit, ...]:
    """Return the toolkits that the table lists, of every SDK."""
    toolkits: list[Toolkit] = []
    for sdk in SDKS:
        toolkits += parse_each(table.versions(sdk), partial(Toolkit.parse, sdk), _where(file, sdk))
    return tuple(toolkits)


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Return `base` with `changes` applied. Tables merge key by key; anything else, lists included, is replaced."""
    merged = dict(base)
    for key, value in changes.items():
        if isinstance(value, dict):
            merged[key] = _merged(base.get(key, {}), value)
        else:
            merged[key] = value
    return merged


def _where(file: Path, key: str = "") -> str:
    """Return the location of the table, or of one of its keys, for error messages."""
    if key:
        return f"{file}: tool.gpuwheel.{key}"
    return f"{file}: tool.gpuwheel"
