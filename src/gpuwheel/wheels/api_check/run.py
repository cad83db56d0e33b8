"""Runs the API check: finds the new wheels and the baseline's, and compares them."""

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
from gpuwheel.wheels.api_check.report import ApiBreak, ApiReport
from gpuwheel.wheels.api_check.wheels import Wheel, one_wheel_per_project
from gpuwheel.wheels.config.api import ApiSettings
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.config.tags import tag_form
from gpuwheel.wheels.products import project_of

Wheels = dict[str, Wheel]
"""One wheel of each project, by the project's name."""
Source = Commit | Wheel | None
"""Where the baseline comes from. None stands for the index, where it depends on the new wheels."""


@dataclass(frozen=True)
class ApiCheckOptions:
    """What `gpuwheel api-check` was asked to compare."""

    project: Path
    config: Config | None
    folder: Path
    """Where the new wheels are, unless they are named."""
    wheels: tuple[Path, ...] = ()
    against: str | None = None
    accept: tuple[str, ...] = ()


def check_api(options: ApiCheckOptions) -> ApiReport:
    """Compare the project's wheels with their baseline, building either side if need be, and report the breaks."""
    config = options.config
    settings = ApiSettings()
    if config:
        settings = config.table.api
    against = options.against or settings.against
    accept = tuple(dict.fromkeys([*settings.accept, *options.accept]))
    with scratch_folder() as scratch:
        # The given wheels are read first, so that bad input is reported before anything is built.
        given = _given_wheels(options)
        if against == "release" and config and config.table.release and config.table.release.tags:
            report = _against_own_releases(options, config, given, accept, scratch)
        else:
            report = _against_one_baseline(options, against, given, accept, scratch)

    if report.baseline is None:
        return report
    return replace(report, unused_accepts=_unused_accepts(report, accept))


def _unused_accepts(report: ApiReport, accept: tuple[str, ...]) -> tuple[str, ...]:
    """Return the globs of `accept` that match no break."""
    breaks: list[ApiBreak] = []
    for package in report.packages:
        breaks += package.breaks

    unused = []
    for glob in accept:
        if not any(api_break.matches(glob) for api_break in breaks):
            unused.append(glob)
    return tuple(unused)


def _against_one_baseline(
    options: ApiCheckOptions, against: str, given: Wheels, accept: tuple[str, ...], scratch: Path
) -> ApiReport:
    """Compare all the packages with the same baseline: a commit, a wheel or the index."""
    source = _find_baseline(options, against, scratch)
    if isinstance(source, NoBaseline):
        return ApiReport(against, None, reason=source.reason)

    new = _with_missing_built(options, given, scratch / "new")
    title, old = _baseline_wheels(options, source, new, scratch)
    commit = None
    if isinstance(source, Commit):
        commit = source.id
    if not old:
        return ApiReport(against, None, commit, f"{title} has no wheel of {', '.join(new)}")

    old, new = _pair_wheels(options, source, title, old, new)
    return ApiReport(against, title, commit, packages=tuple(compare(old, new, accept, scratch)))


def _against_own_releases(
    options: ApiCheckOptions, config: Config, given: Wheels, accept: tuple[str, ...], scratch: Path
) -> ApiReport:
    """Compare each package with the last release whose tag has that package's form."""
    assert config.table.release is not None
    projects_by_form: dict[str, list[str]] = {}
    for package in config.packages:
        project = project_of(package.name or "")
        if project in given or not options.wheels:
            projects_by_form.setdefault(tag_form(package, config.table.release), []).append(project)

    baselines: dict[str, Commit] = {}
    reasons = []
    for form in projects_by_form:
        found = find_commit(options.project, "release", form, takes_bare_tags=form == config.table.release.tag)
        if isinstance(found, NoBaseline):
            reasons.append(found.reason)
        else:
            baselines[form] = found
    if not baselines:
        return ApiReport("release", None, reason="; ".join(dict.fromkeys(reasons)))
    for reason in reasons:
        progress.say(f"Not every package is compared: {reason}")

    new = _with_missing_built(options, given, scratch / "new")
    packages = []
    for number, (form, commit) in enumerate(baselines.items()):
        _, old = _baseline_wheels(options, commit, new, scratch)
        # All packages are read together, since they may import from each other.
        reports = compare(old, new, accept, make_empty(scratch / f"release-{number}"))
        packages += [report for report in reports if report.name in projects_by_form[form]]

    commits = list(baselines.values())
    title = ", ".join(commit.title for commit in commits)
    commit_id = None
    if len(commits) == 1:
        commit_id = commits[0].id
    return ApiReport("release", title, commit_id, packages=tuple(packages))


def _find_baseline(options: ApiCheckOptions, against: str, scratch: Path) -> Source | NoBaseline:
    """Return the wheel or the commit that `against` names, or None if it names the index."""
    if against == "index":
        return None
    if against.endswith(".whl"):
        return Wheel.open(Path(against))
    if "==" in against:
        return published.download(against, scratch)

    tag_pattern = DEFAULT_TAG
    if options.config and options.config.table.release:
        tag_pattern = options.config.table.release.tag
    return find_commit(options.project, against, tag_pattern)


def _baseline_wheels(options: ApiCheckOptions, source: Source, new: Wheels, scratch: Path) -> tuple[str, Wheels]:
    """Return the baseline's title and its wheels, which it downloads or builds to match the `new` ones."""
    if isinstance(source, Wheel):
        return source.path.name, {source.project: source}
    if source is None:
        releases = {}
        for project, wheel in new.items():
            if release := published.last_published(wheel, scratch):
                releases[project] = release
        return "the index", releases

    for wheel in new.values():
        if not wheel.runs_here:
            raise UnavailableError(
                f"{wheel.path.name} is not for this machine, so no baseline like it can be built here",
                remedy=f"Give wheels for {this_platform()}, or a wheel with --against.",
            )
    files = wheels_of_commit(options.project, source, options.config, _build_settings_like(new, options.config))
    return source.title, one_wheel_per_project(map(Wheel.open, files))


def _pair_wheels(
    options: ApiCheckOptions, source: Source, title: str, old: Wheels, new: Wheels
) -> tuple[Wheels, Wheels]:
    """Return the old and the new wheels that are to be compared. A lone package may have been renamed."""
    config = options.config
    is_commit = isinstance(source, Commit)
    may_be_renamed = not (is_commit and config and config.table.packages)
    if may_be_renamed and len(old) == len(new) == 1:
        old = dict(zip(new, old.values(), strict=True))
    if not is_commit and old.keys().isdisjoint(new):
        raise InputError(f"{title} is none of {', '.join(new)}", remedy="Name the one wheel to compare with it.")
    if isinstance(source, Wheel):
        new = {project: new[project] for project in old}
    # Only where both sides hold every package does one that is missing count as removed.
    if is_commit and config and not options.wheels:
        return old, new
    return {project: wheel for project, wheel in old.items() if project in new}, new


def _given_wheels(options: ApiCheckOptions) -> Wheels:
    """Return the wheels that the user named, or else this project's wheels in the folder."""
    wheels = list(map(Wheel.open, options.wheels or sorted(options.folder.glob("*.whl"))))
    names = []
    if options.config:
        names = [package.name for package in options.config.packages]
    if options.wheels or not wheels or not names or None in names:
        return one_wheel_per_project(wheels)

    projects = {project_of(name) for name in names if name}
    if own := [wheel for wheel in wheels if wheel.project in projects]:
        return one_wheel_per_project(own)
    raise InputError(
        f"holds no wheel of {', '.join(sorted(projects))}",
        where=str(options.folder),
        remedy="Name the folder of this project's wheels with --from.",
    )


def _with_missing_built(options: ApiCheckOptions, given: Wheels, out: Path) -> Wheels:
    """Return the given wheels, and build one of each other package, unless the user named the wheels to check."""
    if options.wheels:
        return given

    config = options.config
    missing_labels = []
    if config:
        for package in config.packages:
            if package.name and project_of(package.name) not in given:
                missing_labels.append(package.label)
    if given and not missing_labels:
        return given
    if config is None and not is_project(options.project):
        raise InputError(
            f"{options.folder}/ holds no wheel, and this folder is no project to build one from",
            remedy="Name a wheel, or run gpuwheel in the project's folder.",
        )

    progress.say(f"{options.folder}/ lacks wheels to check, so they are built from the working tree")
    labels = missing_labels if given else None
    built = build_wheels(options.project, config, _build_settings_like(given, config), out, labels)
    if not (built or given):
        raise UnavailableError(f"no wheel is planned for {this_platform()}", remedy="Run this on another platform.")
    return one_wheel_per_project(map(Wheel.open, built)) | given


def _build_settings_like(wheels: Mapping[str, Wheel], config: Config | None) -> BaselineBuildSettings:
    """Return the settings for a build with the same Python and toolkits as some wheels."""
    toolkits = set()
    for wheel in wheels.values():
        if wheel.stamp and wheel.stamp.toolkit:
            toolkits.add(wheel.stamp.toolkit)
    return BaselineBuildSettings(_python_for(wheels, config), tuple(sorted(toolkits)))


def _python_for(wheels: Mapping[str, Wheel], config: Config | None) -> Python:
    """Return the Python for a build that is to be compared with some wheels. Those with an ABI tag decide first."""
    for wheel in sorted(wheels.values(), key=_has_no_abi):
        if wheel.python:
            return wheel.python
    if config and Python.running() not in config.pythons:
        return config.pythons[0]
    return Python.running()


def _has_no_abi(wheel: Wheel) -> bool:
    return all(tag.abi == "none" for tag in wheel.name.tags)
