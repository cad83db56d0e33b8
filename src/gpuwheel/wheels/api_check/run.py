"""The API check: find the new wheels and the baseline's, and compare them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from gpuwheel.core import progress
from gpuwheel.core.errors import InputError, UnavailableError
from gpuwheel.core.files import make_empty
from gpuwheel.core.platforms import Python, this_platform
from gpuwheel.core.scratch import scratch_folder
from gpuwheel.wheels.api_check import published
from gpuwheel.wheels.api_check.building import BaselineBuildSettings, build_wheels, is_project, wheels_of_commit
from gpuwheel.wheels.api_check.compare import compare
from gpuwheel.wheels.api_check.history import DEFAULT_TAG, Commit, NoBaseline, find_commit
from gpuwheel.wheels.api_check.report import ApiReport
from gpuwheel.wheels.api_check.wheels import Wheel, one_of_each
from gpuwheel.wheels.config.api import ApiSettings
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.config.tags import tag_form
from gpuwheel.wheels.products import project_of

Wheels = dict[str, Wheel]
"""By project."""
Source = Commit | Wheel | None
"""Where the baseline comes from. None stands for the index, where it depends on the new wheels."""


@dataclass(frozen=True)
class ApiCheckOptions:
    project: Path
    config: Config | None
    folder: Path
    """Where the new wheels are, unless they are named."""
    wheels: tuple[Path, ...] = ()
    against: str | None = None
    accept: tuple[str, ...] = ()


def check_api(request: ApiCheckOptions) -> ApiReport:
    config = request.config
    settings = config.table.api if config else ApiSettings()
    against = request.against or settings.against
    accept = tuple(dict.fromkeys([*settings.accept, *request.accept]))
    with scratch_folder() as scratch:
        # Whatever can be wrong with the input comes before anything is built.
        given = _given_wheels(request)
        if against == "release" and config and config.table.release and config.table.release.tags:
            report = _against_own_releases(request, config, given, accept, scratch)
        else:
            report = _against_one_baseline(request, against, given, accept, scratch)
    if report.baseline is None:
        return report
    breaks = [each for package in report.packages for each in package.breaks]
    unused = tuple(glob for glob in accept if not any(each.matches(glob) for each in breaks))
    return replace(report, unused_accepts=unused)


def _against_one_baseline(
    request: ApiCheckOptions, against: str, given: Wheels, accept: tuple[str, ...], scratch: Path
) -> ApiReport:
    source = _find_baseline(request, against, scratch)
    if isinstance(source, NoBaseline):
        return ApiReport(against, None, reason=source.reason)
    new = given if request.wheels else _completed(request, given, scratch / "new")
    title, old = _baseline_wheels(request, source, new, scratch)
    commit = source.id if isinstance(source, Commit) else None
    if not old:
        return ApiReport(against, None, commit, f"{title} has no wheel of {', '.join(new)}")
    old, new = _paired(request, source, title, old, new)
    return ApiReport(against, title, commit, "", tuple(compare(old, new, accept, scratch)))


def _against_own_releases(
    request: ApiCheckOptions, config: Config, given: Wheels, accept: tuple[str, ...], scratch: Path
) -> ApiReport:
    """Compare each package with the last release whose tag has that package's form."""
    assert config.table.release is not None
    projects_by_form: dict[str, list[str]] = {}
    for package in config.packages:
        project = project_of(package.name or "")
        if project in given or not request.wheels:
            projects_by_form.setdefault(tag_form(package, config.table.release), []).append(project)

    baselines: dict[str, Commit] = {}
    reasons = []
    for form in projects_by_form:
        found = find_commit(request.project, "release", form, takes_bare_tags=form == config.table.release.tag)
        if isinstance(found, NoBaseline):
            reasons.append(found.reason)
        else:
            baselines[form] = found
    if not baselines:
        return ApiReport("release", None, reason="; ".join(dict.fromkeys(reasons)))
    for reason in reasons:
        progress.say(f"Not every package is compared: {reason}")

    new = given if request.wheels else _completed(request, given, scratch / "new")
    packages = []
    for number, (form, commit) in enumerate(baselines.items()):
        _, old = _baseline_wheels(request, commit, new, scratch)
        # All packages are read together, since they may import from each other.
        reports = compare(old, new, accept, make_empty(scratch / f"release-{number}"))
        packages += [report for report in reports if report.name in projects_by_form[form]]
    commits = list(baselines.values())
    title = ", ".join(commit.title for commit in commits)
    return ApiReport("release", title, commits[0].id if len(commits) == 1 else None, "", tuple(packages))


def _find_baseline(request: ApiCheckOptions, against: str, scratch: Path) -> Source | NoBaseline:
    if against == "index":
        return None
    if against.endswith(".whl"):
        return Wheel.open(Path(against))
    if "==" in against:
        return published.download(against, scratch)
    release = request.config.table.release if request.config else None
    return find_commit(request.project, against, release.tag if release else DEFAULT_TAG)


def _baseline_wheels(request: ApiCheckOptions, source: Source, new: Wheels, scratch: Path) -> tuple[str, Wheels]:
    if isinstance(source, Wheel):
        return source.path.name, {source.project: source}
    if source is None:
        found = {project: published.last_published(wheel, scratch) for project, wheel in new.items()}
        return "the index", {project: wheel for project, wheel in found.items() if wheel}
    if foreign := [wheel for wheel in new.values() if not wheel.runs_here]:
        raise UnavailableError(
            f"{foreign[0].path.name} is not for this machine, so no baseline like it can be built here",
            remedy=f"Give wheels for {this_platform()}, or a wheel with --against.",
        )
    files = wheels_of_commit(request.project, source, request.config, _likeness(new, request.config))
    return source.title, one_of_each(map(Wheel.open, files))


def _paired(request: ApiCheckOptions, source: Source, title: str, old: Wheels, new: Wheels) -> tuple[Wheels, Wheels]:
    """Keep the wheels of both sides that are to be compared."""
    is_commit, config = isinstance(source, Commit), request.config
    may_be_renamed = not (is_commit and config and config.table.packages)
    if may_be_renamed and len(old) == len(new) == 1:
        old = dict(zip(new, old.values(), strict=True))
    if not is_commit and old.keys().isdisjoint(new):
        raise InputError(f"{title} is none of {', '.join(new)}", remedy="Name the one wheel to compare with it.")
    if isinstance(source, Wheel):
        new = {project: new[project] for project in old}
    # Only where both sides hold every package does one that is missing count as removed.
    if is_commit and config and not request.wheels:
        return old, new
    return {project: wheel for project, wheel in old.items() if project in new}, new


def _given_wheels(request: ApiCheckOptions) -> Wheels:
    wheels = list(map(Wheel.open, request.wheels or sorted(request.folder.glob("*.whl"))))
    names = [package.name for package in request.config.packages] if request.config else []
    if request.wheels or not wheels or not names or None in names:
        return one_of_each(wheels)
    projects = {project_of(name) for name in names if name}
    if own := [wheel for wheel in wheels if wheel.project in projects]:
        return one_of_each(own)
    raise InputError(
        f"holds no wheel of {', '.join(sorted(projects))}",
        where=str(request.folder),
        remedy="Name the folder of this project's wheels with --from.",
    )


def _completed(request: ApiCheckOptions, given: Wheels, out: Path) -> Wheels:
    """Build the wheels that the folder lacks."""
    config = request.config
    packages = config.packages if config else ()
    lacking = [each.label for each in packages if each.name and project_of(each.name) not in given]
    if given and not lacking:
        return given
    if config is None and not is_project(request.project):
        raise InputError(
            f"{request.folder}/ holds no wheel, and this folder is no project to build one from",
            remedy="Name a wheel, or run gpuwheel in the project's folder.",
        )
    progress.say(f"{request.folder}/ lacks wheels to check, so they are built from the working tree")
    built = build_wheels(request.project, config, _likeness(given, config), out, lacking if given else None)
    if not (built or given):
        raise UnavailableError(f"no wheel is planned for {this_platform()}", remedy="Run this on another platform.")
    return one_of_each(map(Wheel.open, built)) | given


def _likeness(wheels: Mapping[str, Wheel], config: Config | None) -> BaselineBuildSettings:
    toolkits = {wheel.stamp.toolkit for wheel in wheels.values() if wheel.stamp and wheel.stamp.toolkit}
    return BaselineBuildSettings(_python_for(wheels, config), tuple(sorted(toolkits)))


def _python_for(wheels: Mapping[str, Wheel], config: Config | None) -> Python:
    """A wheel that is tied to one Python has the first say."""
    for wheel in sorted(wheels.values(), key=lambda wheel: all(tag.abi == "none" for tag in wheel.name.tags)):
        if wheel.python:
            return wheel.python
    if config and Python.running() not in config.pythons:
        return config.pythons[0]
    return Python.running()
