"""Chooses the Pythons, toolkits, GPUs and framework releases of a first table, so that they fit each other."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gpuwheel.core.errors import InputError
from gpuwheel.core.platforms import Python
from gpuwheel.gpus.cuda import find_release, parse_version
from gpuwheel.gpus.models import find_gpu
from gpuwheel.gpus.targets import Target
from gpuwheel.wheels.config.build_files import text_of
from gpuwheel.wheels.config.packages import value_at
from gpuwheel.wheels.frameworks import FRAMEWORKS
from gpuwheel.wheels.frameworks.protocol import Framework
from gpuwheel.wheels.init.cibuildwheel import selected_pythons
from gpuwheel.wheels.init.survey import PackageSurvey

_CUDA = ("12.8", "13.0")
_GPUS = ("t4", "a100", "h100", "b200", "rtx5090")
_PYTHONS = tuple(Python(minor) for minor in range(9, 15))


@dataclass(frozen=True)
class InitOptions:
    """The choices that the user gave on the command line. `init` makes those that are left empty."""

    cuda: Sequence[str] = ()
    gpus: Sequence[str] = ()
    pythons: Sequence[str] = ()
    releases: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The releases of each framework, by the framework's name."""


def choose_pythons(options: InitOptions, packages: Sequence[PackageSurvey]) -> list[str]:
    """Return the Pythons that the user named, else those of cibuildwheel's settings, else the nearest to this one."""
    ranges = [_allowed_pythons(package) for package in packages]

    def is_allowed(python: Python) -> bool:
        return all(allowed.contains(f"{python.version}.99") or allowed.contains(python.version) for allowed in ranges)

    wanted = list(map(Python.parse, options.pythons))
    for python in wanted:
        if not is_allowed(python):
            required = ", ".join(text for text in map(str, ranges) if text)
            raise InputError(
                f"the project does not support Python {python}: it requires {required}",
                remedy="Name another with --python.",
            )

    supported = list(filter(is_allowed, _PYTHONS))
    running = Python.running()
    if is_allowed(running):
        nearest = running
    elif supported:
        nearest = min(supported, key=lambda python: abs(python.minor - running.minor))
    else:
        raise InputError(f"the project supports no Python from {_PYTHONS[0]} to {_PYTHONS[-1]}", remedy="Use --python.")

    chosen = wanted or selected_pythons(packages[0].document, supported) or [nearest]
    return list(map(str, chosen))


def _allowed_pythons(package: PackageSurvey) -> SpecifierSet:
    """Return the Python versions that a package requires, from pyproject.toml, setup.py or setup.cfg."""
    text = value_at(package.document, "project", "requires-python")
    if not text:
        scripts = text_of(package.folder / "setup.py") + text_of(package.folder / "setup.cfg")
        match = re.search(r"""python_requires\s*=\s*["']?([<>=!~][\d.*,<>=!~ ]+)""", scripts)
        text = match[1] if match else ""
    try:
        return SpecifierSet(str(text))
    except InvalidSpecifier:
        return SpecifierSet()  # The backend will say what is wrong with it.


def choose_releases(options: InitOptions, packages: Sequence[PackageSurvey]) -> dict[str, list[str]]:
    """Return the releases to list for each framework: those the user named, or else the newest that fit."""
    chosen = {}
    for name, framework in FRAMEWORKS.items():
        requirements = [package.facts.frameworks[name].requirement for package in packages]
        wanted = options.releases.get(name, ())
        allowed = _allowed_releases(wanted or framework.versions(), requirements)
        if wanted:
            # `cuda_builds` raises an error for a version that is not a release at all.
            refused = [version for version in wanted if framework.cuda_builds(version) and version not in allowed]
            if refused:
                required = ", ".join(dict.fromkeys(requirements))
                remedy = f"Name another release with --{name}."
                raise InputError(f"the project requires {required}, and not {refused[0]}", remedy=remedy)
            chosen[name] = list(wanted)
        elif not framework.is_header_only and any(_is_tied_to_release(package, framework) for package in packages):
            newest = _newest_releases(framework, allowed, _fixed_cuda(options, packages))
            if newest:
                chosen[name] = newest
    return chosen


def _allowed_releases(versions: Sequence[str], requirements: Sequence[str]) -> list[str]:
    """Return the versions that every requirement accepts."""
    allowed = []
    for version in versions:
        if all(_allows(requirement, version) for requirement in requirements):
            allowed.append(version)
    return allowed


def _newest_releases(framework: Framework, allowed: Sequence[str], cuda_versions: Sequence[str]) -> list[str]:
    """Return the newest allowed release for each CUDA version, or the newest of all if no version is given."""
    if not cuda_versions:
        return list(allowed[:1])
    releases = []
    for cuda in cuda_versions:
        release = _newest_for(framework, allowed, cuda)
        if release and release not in releases:
            releases.append(release)
    return releases


def _is_tied_to_release(package: PackageSurvey, framework: Framework) -> bool:
    """Say whether a package's wheel is tied to one release. The library shape cannot have a wheel for each."""
    return package.facts.framework is framework and package.kind != "pure" and not package.library_package


def _allows(requirement: str, version: str) -> bool:
    """Say whether a requirement accepts any of the first patch releases of a major.minor version."""
    return any(Requirement(requirement).specifier.filter(f"{version}.{patch}" for patch in range(4)))


def _newest_for(framework: Framework, allowed: Sequence[str], cuda: str) -> str | None:
    """Return the newest release that has a build for a toolkit's major version, on the usual index if any has."""
    major = find_release(cuda).major
    on_any_index = []
    for version in allowed:
        majors = [parse_version(build)[0] for build in framework.cuda_builds(version)]
        if majors[0] == major:  # The first build is that of the usual index.
            return version
        if major in majors:
            on_any_index.append(version)
    return on_any_index[0] if on_any_index else None


def _fixed_cuda(options: InitOptions, packages: Sequence[PackageSurvey]) -> Sequence[str]:
    """Return the toolkits that the user or the project's code leaves no choice about."""
    if options.cuda:
        return options.cuda
    if any(package.needs_cuda_12 for package in packages):
        return _CUDA[:1]
    return ()


def choose_cuda(
    options: InitOptions, packages: Sequence[PackageSurvey], releases: Mapping[str, Sequence[str]]
) -> list[str]:
    """Return the CUDA versions that `init` proposes. `releases` has the chosen versions of frameworks such as PyTorch.

    Versions that the user or the project's code requires come first. Otherwise a project that can ship for several
    toolkits gets the two default versions, and a framework's extension gets the one that matches the framework. Any
    other project gets the older default.
    """
    if fixed := _fixed_cuda(options, packages):
        return list(fixed)
    compiled = [package for package in packages if package.kind != "pure"]
    if compiled and not releases and all(package.suits_several_toolkits for package in compiled):
        return list(_CUDA)

    majors = set()
    for name, versions in (releases or _releases_in_use(packages)).items():
        for version in versions:
            usual_build = FRAMEWORKS[name].cuda_builds(version)[0]
            majors.add(parse_version(usual_build)[0])
    matching = [cuda for cuda in _CUDA if parse_version(cuda)[0] in majors]
    return matching or [_CUDA[0]]


def _releases_in_use(packages: Sequence[PackageSurvey]) -> Mapping[str, Sequence[str]]:
    """Return the release that an installer would take of each framework that the packages mention."""
    releases = {}
    for name, framework in FRAMEWORKS.items():
        users = [package for package in packages if _mentions(package, framework)]
        if users:
            requirements = [package.facts.frameworks[name].requirement for package in users]
            releases[name] = _allowed_releases(framework.versions(), requirements)[:1]
    return releases


def _mentions(package: PackageSurvey, framework: Framework) -> bool:
    """Say whether a package is built against a framework, or names it in a requirement."""
    if package.facts.framework is framework:
        return True
    declarations = text_of(package.folder / "pyproject.toml") + text_of(package.folder / "setup.py")
    return bool(re.search(rf"""["']{framework.name}["'\[<>=~ ]""", declarations))


def choose_gpus(options: InitOptions, packages: Sequence[PackageSurvey], cuda: Sequence[str]) -> list[str]:
    """Return the GPUs that the user named, or else the usual ones that the toolkits and the kernels support."""
    if options.gpus:
        return list(options.gpus)

    names = []
    for name in _GPUS:
        capability = find_gpu(name).capability
        if any(find_release(version).target_for(capability) for version in cuda):
            names.append(name)

    for package in packages:
        if targets := package.targets_written_for:
            fitting = [name for name in names if _kernels_support(targets, find_gpu(name).capability)]
            names = fitting or names
    return names


def _kernels_support(targets: Sequence[Target], capability: int) -> bool:
    """Guess whether kernels that were written for `targets` also compile for a compute capability."""
    if all(target.suffix for target in targets):  # A target such as sm_90a uses features that later GPUs lack.
        return any(target.runs_on(capability) for target in targets)
    # A project that names only one recent architecture has most likely just named its author's GPU.
    oldest = min(80, *(target.capability for target in targets))
    return capability >= oldest
