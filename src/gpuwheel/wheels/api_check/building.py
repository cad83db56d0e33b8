"""Makes the wheels that the check needs: those of the working tree, and those of an earlier commit."""

import json
import shutil
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gpuwheel import __version__
from gpuwheel.core import process, progress
from gpuwheel.core.digests import short_digest
from gpuwheel.core.errors import GpuwheelError, InputError, UnavailableError
from gpuwheel.core.files import evict, make_empty, remove_tree, replacing
from gpuwheel.core.git import git
from gpuwheel.core.locations import cache_folder
from gpuwheel.core.locks import exclusive
from gpuwheel.core.platforms import Python, this_platform
from gpuwheel.core.source_tree import copy_project
from gpuwheel.toolkits.pythons import find_interpreter
from gpuwheel.toolkits.uv import uv_environment, uv_program
from gpuwheel.wheels.api_check.history import Commit, check_out
from gpuwheel.wheels.build.environments import check_lock
from gpuwheel.wheels.config.load import Config, load_config_if_any
from gpuwheel.wheels.config.packages import Package, read_packages
from gpuwheel.wheels.config.schema import BuildSettings
from gpuwheel.wheels.plan.cells import BuildCell, Plan
from gpuwheel.wheels.plan.planner import make_plan

_CACHE_LIMIT = 4 * 2**30


@dataclass(frozen=True)
class BaselineBuildSettings:
    """The Python and the toolkits to build with, so that a build is like the wheels that it is compared with."""

    python: Python
    toolkits: tuple[str, ...] = ()


def is_project(folder: Path) -> bool:
    return (folder / "pyproject.toml").is_file() or (folder / "setup.py").is_file()


def build_wheels(
    project: Path,
    config: Config | None,
    settings: BaselineBuildSettings,
    out: Path,
    labels: Collection[str] | None = None,
) -> list[Path]:
    """Build one wheel for this machine of each package, or of those with these labels."""

    def is_wanted(package: Package) -> bool:
        return labels is None or package.label in labels

    wheels = []
    if config is None or not config.toolkits:
        packages = config.packages if config else read_packages(project, ())
        for package in filter(is_wanted, packages):
            wheels.append(_build_with_backend(project, package, settings, out))
        return wheels

    plan = _plan_one_wheel_each(config, settings)
    planned = []
    for cell in plan.wheels:
        if not is_wanted(cell.package):
            continue
        if _needs_no_plan(cell):
            wheels.append(_build_with_backend(project, cell.package, settings, out))
        else:
            planned.append(cell)
    if planned:
        wheels += _build_planned(plan.keeping(planned), out)
    return wheels


def wheels_of_commit(
    project: Path, commit: Commit, current_config: Config | None, settings: BaselineBuildSettings
) -> list[Path]:
    """Return the wheels of a commit, which it builds unless they are cached. A commit without the project has none."""
    subfolder = git(project, "rev-parse", "--show-prefix")
    table = None
    if current_config:
        # The `api` table is no part of the key, since accepting a break must not cost a build.
        table = {key: value for key, value in current_config.values.items() if key != "api"}
    key = short_digest(__version__, subfolder, str(this_platform()), str(settings), json.dumps(table, sort_keys=True))

    cache = cache_folder("api-baselines")
    entry = cache / f"{commit.id}-{key}"
    with exclusive(entry, f"building {commit.title}"):
        if (cached := _read_cache_entry(entry)) is not None:
            progress.say(f"Using the cached wheels of {commit.title}")
            return cached

        evict(cache.glob("*/wheels/*.whl"), _CACHE_LIMIT)
        progress.say(f"Building the baseline, {commit.title} ({commit.id[:12]})")
        try:
            checkout = check_out(project, commit.id, make_empty(entry) / "source")
            wheels = _build_baseline(checkout, commit, current_config, settings, entry / "wheels")
        finally:
            remove_tree(entry / "source")

        with replacing(entry / "wheels.json") as scratch:
            scratch.write_text(json.dumps([wheel.name for wheel in wheels]), encoding="utf-8")
        return wheels


def _read_cache_entry(entry: Path) -> list[Path] | None:
    """Return the wheels of a cache entry and mark them as used. Returns None if the entry is incomplete."""
    try:
        wheels = [entry / "wheels" / name for name in json.loads((entry / "wheels.json").read_text(encoding="utf-8"))]
    except (OSError, ValueError):
        return None

    if not all(wheel.is_file() for wheel in wheels):
        return None
    for wheel in wheels:
        wheel.touch()
    return wheels


def _build_baseline(
    checkout: Path, commit: Commit, current_config: Config | None, settings: BaselineBuildSettings, out: Path
) -> list[Path]:
    """Build the wheels in the checkout of a baseline's commit. Raises UnavailableError if that fails."""
    try:
        config = _config_for(checkout, current_config)
        if config and config.table.packages:
            has_packages = bool(config.packages)
        else:
            has_packages = is_project(checkout)
        if not has_packages:
            return []

        if config:
            config = _with_usable_lock(config, checkout, settings)
        return build_wheels(checkout, config, settings, out)
    except GpuwheelError as error:
        raise UnavailableError(
            f"the baseline, {commit.title}, does not build here: {error.message}",
            where=error.where,
            detail=error.detail,
            remedy="Compare with its published wheel: give --against, or api.against, index or name==version.",
        ) from error


def _config_for(checkout: Path, current_config: Config | None) -> Config | None:
    """Return the configuration to build a commit with: its own, or else the current one without the newer packages."""
    try:
        if config := load_config_if_any(checkout):
            return config
    except InputError as error:
        progress.say(f"The baseline's table cannot be used ({error.message}), so it is built with today's")
    if current_config is None:
        return None

    folders = []
    for folder in current_config.table.packages:
        if (checkout / folder / "pyproject.toml").is_file():
            folders.append(folder)

    if folders:
        packages = read_packages(checkout, folders)
    elif not current_config.table.packages or (is_project(checkout) and read_packages(checkout, ())[0].name):
        # The repository is a single package, or was one before it was split.
        packages = read_packages(checkout, ())
    else:
        packages = ()
    return replace(current_config, project=checkout, packages=packages)


def _with_usable_lock(config: Config, checkout: Path, settings: BaselineBuildSettings) -> Config:
    """Return the config without its lock file, if that does not cover the baseline's build.

    The lock cannot be updated in a past commit, and these wheels are never shipped.
    """
    if not config.toolkits or not config.lock_file.exists():
        return config
    with suppress(InputError):
        check_lock(_plan_one_wheel_each(config, settings))
        return config

    progress.say("The lock does not cover the baseline, so its toolchain is solved afresh")
    (checkout / config.lock_file.name).unlink(missing_ok=True)
    return replace(config, file=checkout / "pyproject.toml")


def _plan_one_wheel_each(config: Config, settings: BaselineBuildSettings) -> Plan:
    """Return a plan for one wheel of each package on this machine, preferring the Python and toolkits given."""
    platform = this_platform()
    plan = make_plan(replace(config, platforms=(platform,)))
    if any(cell.python for cell in plan.wheels) and settings.python not in config.pythons:
        plan = make_plan(replace(plan.config, pythons=(settings.python,)))

    # `sample` takes the first that suits, and an API may depend on the toolkit.
    alike_first = sorted(plan.builds, key=lambda cell: cell.toolkit not in settings.toolkits)
    chosen = replace(plan, builds=tuple(alike_first)).sample(platform, settings.python)
    return plan.keeping(chosen.wheels)


def _needs_no_plan(cell: BuildCell) -> bool:
    """Say whether a cell's wheel can be built by its backend alone.

    A package with nothing to compile needs no toolchain, even if its cell has one.
    """
    is_ordinary = cell.settings.wheel.abi == "auto" and cell.settings.build == BuildSettings()
    is_alone = not (cell.package.label or cell.libraries or cell.parts)
    return is_ordinary and is_alone and not cell.package.has_compiled_code()


def _build_planned(plan: Plan, out: Path) -> list[Path]:
    """Build a plan's wheels without testing them, and return them, even those that fail their audit."""
    from gpuwheel.wheels.build.run import build

    outcome = build(plan, out, trial="none")
    wheels = list(outcome.wheels)
    for cell in outcome.cells:
        if cell.is_good:
            continue

        # A wheel that fails only its audit still shows its API.
        if made := [file for file in cell.files if file.suffix == ".whl"]:
            out.mkdir(parents=True, exist_ok=True)
            wheels += [Path(shutil.copy(file, out)) for file in made]
        elif cell.status == "not-run":
            raise UnavailableError(f"{cell.id} {cell.reason}", remedy="Build the wheels elsewhere, and give --from.")
        else:
            cause = cell.error or GpuwheelError(cell.reason)
            raise GpuwheelError(
                f"{cell.id} failed: {cause.message}", where=str(cell.log), detail=cause.detail, remedy=cause.remedy
            )
    return wheels


def _build_with_backend(project: Path, package: Package, settings: BaselineBuildSettings, out: Path) -> Path:
    """Have the package's own backend make a wheel, in a copy of the sources."""
    scratch = make_empty(out / "scratch")
    command: list[str | Path] = [uv_program(), "build", "--wheel", "--python", find_interpreter(settings.python)]
    command += ["--out-dir", scratch / "made", "--find-links", out]
    try:
        folder = copy_project(project, scratch / "source") / package.folder.relative_to(project)
        with progress.task(f"Building {package.name or project.name}"):
            process.run(command, env=uv_environment(), cwd=folder)
        wheel = next((scratch / "made").glob("*.whl"))
        return wheel.replace(out / wheel.name)
    except process.CommandError as error:
        raise GpuwheelError(
            "the build backend failed", detail=error.detail, remedy="Mend the build, or give wheels with --from."
        ) from error
    finally:
        remove_tree(scratch)
