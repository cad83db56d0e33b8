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
    """What a build should have in common with the wheels that it is compared with."""

    python: Python
    toolkits: tuple[str, ...] = ()


def is_project(folder: Path) -> bool:
    return (folder / "pyproject.toml").is_file() or (folder / "setup.py").is_file()


def build_wheels(
    project: Path, config: Config | None, like: BaselineBuildSettings, out: Path, labels: Collection[str] | None = None
) -> list[Path]:
    """Build one wheel of each package, or of those with these labels, for this machine."""
    if config is None or not config.toolkits:
        packages = config.packages if config else read_packages(project, ())
        return [_build_plainly(project, each, like, out) for each in packages if labels is None or each.label in labels]
    plan = _sample(config, like)
    wanted = [cell for cell in plan.wheels if labels is None or cell.package.label in labels]
    plain = [_build_plainly(project, cell.package, like, out) for cell in wanted if _needs_no_plan(cell)]
    planned = [cell for cell in wanted if not _needs_no_plan(cell)]
    return plain + (_build_planned(plan.keeping(planned), out) if planned else [])


def wheels_of_commit(project: Path, commit: Commit, today: Config | None, like: BaselineBuildSettings) -> list[Path]:
    """Return the wheels of a commit, from the cache if they are there. There are none before the project began."""
    subfolder = git(project, "rev-parse", "--show-prefix")
    # Accepting a break must not cost a build.
    table = {key: value for key, value in today.values.items() if key != "api"} if today else None
    key = short_digest(__version__, subfolder, str(this_platform()), str(like), json.dumps(table, sort_keys=True))
    cache = cache_folder("api-baselines")
    home = cache / f"{commit.id}-{key}"
    with exclusive(home, f"building {commit.title}"):
        if (cached := _cached(home)) is not None:
            progress.say(f"Using the cached wheels of {commit.title}")
            return cached
        evict(cache.glob("*/wheels/*.whl"), _CACHE_LIMIT)
        progress.say(f"Building the baseline, {commit.title} ({commit.id[:12]})")
        try:
            old = check_out(project, commit.id, make_empty(home) / "source")
            wheels = _build_baseline(old, commit, today, like, home / "wheels")
        finally:
            remove_tree(home / "source")
        with replacing(home / "wheels.json") as scratch:
            scratch.write_text(json.dumps([wheel.name for wheel in wheels]), encoding="utf-8")
        return wheels


def _cached(home: Path) -> list[Path] | None:
    try:
        wheels = [home / "wheels" / name for name in json.loads((home / "wheels.json").read_text(encoding="utf-8"))]
    except (OSError, ValueError):
        return None
    if not all(wheel.is_file() for wheel in wheels):
        return None
    for wheel in wheels:
        wheel.touch()
    return wheels


def _build_baseline(
    old: Path, commit: Commit, today: Config | None, like: BaselineBuildSettings, out: Path
) -> list[Path]:
    try:
        config = _table_for(old, today)
        if not (config.packages if config and config.table.packages else is_project(old)):
            return []
        return build_wheels(old, config and _with_usable_lock(config, old, like), like, out)
    except GpuwheelError as error:
        raise UnavailableError(
            f"the baseline, {commit.title}, does not build here: {error.message}",
            where=error.where,
            detail=error.detail,
            remedy="Compare with its published wheel: give --against, or api.against, index or name==version.",
        ) from error


def _table_for(old: Path, today: Config | None) -> Config | None:
    """Return the commit's own table, or else today's, without the packages that have come since."""
    try:
        if config := load_config_if_any(old):
            return config
    except InputError as error:
        progress.say(f"The baseline's table cannot be used ({error.message}), so it is built with today's")
    if today is None:
        return None
    if folders := [folder for folder in today.table.packages if (old / folder / "pyproject.toml").is_file()]:
        return replace(today, project=old, packages=read_packages(old, folders))
    # A repository that was one package before it was split.
    is_single = not today.table.packages or (is_project(old) and read_packages(old, ())[0].name)
    return replace(today, project=old, packages=read_packages(old, ()) if is_single else ())


def _with_usable_lock(config: Config, old: Path, like: BaselineBuildSettings) -> Config:
    """A lock that does not cover this build cannot be updated in a past commit. These wheels are never shipped."""
    if not config.toolkits or not config.lock_file.exists():
        return config
    with suppress(InputError):
        check_lock(_sample(config, like))
        return config
    progress.say("The lock does not cover the baseline, so its toolchain is solved afresh")
    (old / config.lock_file.name).unlink(missing_ok=True)
    return replace(config, file=old / "pyproject.toml")


def _sample(config: Config, like: BaselineBuildSettings) -> Plan:
    platform = this_platform()
    plan = make_plan(replace(config, platforms=(platform,)))
    if any(cell.python for cell in plan.wheels) and like.python not in config.pythons:
        plan = make_plan(replace(plan.config, pythons=(like.python,)))
    # `sample` takes the first that suits, and an API may depend on the toolkit.
    alike_first = sorted(plan.builds, key=lambda cell: cell.toolkit not in like.toolkits)
    chosen = replace(plan, builds=tuple(alike_first)).sample(platform, like.python)
    return plan.keeping(chosen.wheels)


def _needs_no_plan(cell: BuildCell) -> bool:
    """A package with nothing to compile needs no toolchain, even if its cell has one."""
    is_ordinary = cell.settings.wheel.abi == "auto" and cell.settings.build == BuildSettings()
    is_alone = not (cell.package.label or cell.libraries or cell.parts)
    return is_ordinary and is_alone and not cell.package.has_compiled_code()


def _build_planned(plan: Plan, out: Path) -> list[Path]:
    from gpuwheel.wheels.build.run import build

    outcome = build(plan, out, trial="none")
    wheels = list(outcome.wheels)
    for cell in (cell for cell in outcome.cells if not cell.is_good):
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


def _build_plainly(project: Path, package: Package, like: BaselineBuildSettings, out: Path) -> Path:
    """Have the package's own backend make a wheel, in a copy of the sources."""
    scratch = make_empty(out / "scratch")
    command: list[str | Path] = [uv_program(), "build", "--wheel", "--python", find_interpreter(like.python)]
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
