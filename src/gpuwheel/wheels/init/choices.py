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
    """What the user has named. `init` chooses what is empty."""

    cuda: Sequence[str] = ()
    gpus: Sequence[str] = ()
    pythons: Sequence[str] = ()
    releases: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Those of each framework, by its name."""


def choose_pythons(wishes: InitOptions, packages: Sequence[PackageSurvey]) -> list[str]:
    """Return those that are asked for, else those of cibuildwheel's settings, else the nearest to the running one."""
    ranges = [_allowed_pythons(package) for package in packages]

    def is_allowed(python: Python) -> bool:
        return all(each.contains(f"{python.version}.99") or each.contains(python.version) for each in ranges)

    wanted = list(map(Python.parse, wishes.pythons))
    if refused := [python for python in wanted if not is_allowed(python)]:
        required = ", ".join(filter(None, map(str, ranges)))
        raise InputError(
            f"the project does not support Python {refused[0]}: it requires {required}",
            remedy="Name another with --python.",
        )
    allowed = list(filter(is_allowed, _PYTHONS))
    running = Python.running()
    nearest = (
        running if is_allowed(running) else min(allowed, key=lambda each: abs(each.minor - running.minor), default=None)
    )
    if nearest is None:
        raise InputError(f"the project supports no Python from {_PYTHONS[0]} to {_PYTHONS[-1]}", remedy="Use --python.")
    return [str(python) for python in wanted or selected_pythons(packages[0].document, allowed) or [nearest]]


def _allowed_pythons(package: PackageSurvey) -> SpecifierSet:
    scripts = text_of(package.folder / "setup.py") + text_of(package.folder / "setup.cfg")
    in_script = re.search(r"""python_requires\s*=\s*["']?([<>=!~][\d.*,<>=!~ ]+)""", scripts)
    text = value_at(package.document, "project", "requires-python") or (in_script[1] if in_script else "")
    try:
        return SpecifierSet(str(text))
    except InvalidSpecifier:
        return SpecifierSet()  # The backend will say what is wrong with it.


def choose_releases(wishes: InitOptions, packages: Sequence[PackageSurvey]) -> dict[str, list[str]]:
    """Return the releases to name for each framework: the newest that the project allows and the toolkits suit."""
    chosen = {}
    for name, framework in FRAMEWORKS.items():
        uses = [package.facts.frameworks[name] for package in packages]
        allowed = [
            version
            for version in wishes.releases.get(name) or framework.versions()
            if all(_allows(use.requirement, version) for use in uses)
        ]
        if wanted := wishes.releases.get(name):
            if refused := [version for version in wanted if framework.cuda_builds(version) and version not in allowed]:
                requirements = ", ".join(dict.fromkeys(use.requirement for use in uses))
                remedy = f"Name another release with --{name}."
                raise InputError(f"the project requires {requirements}, and not {refused[0]}", remedy=remedy)
            chosen[name] = list(wanted)
        elif not framework.is_header_only and any(_links(package, framework) for package in packages):
            newest = [_newest_for(framework, allowed, cuda) for cuda in _fixed_cuda(wishes, packages)] or allowed[:1]
            chosen[name] = list(dict.fromkeys(filter(None, newest)))
    return {name: versions for name, versions in chosen.items() if versions}


def _links(package: PackageSurvey, framework: Framework) -> bool:
    """Say whether a package's wheel is tied to one release. The library shape cannot have a wheel for each."""
    return package.facts.framework is framework and package.kind != "pure" and not package.library_package


def _allows(requirement: str, version: str) -> bool:
    return any(Requirement(requirement).specifier.filter(f"{version}.{patch}" for patch in range(4)))


def _newest_for(framework: Framework, allowed: Sequence[str], cuda: str) -> str | None:
    """Return the newest release that has a build for a toolkit's major version, on the usual index if any has."""
    major = find_release(cuda).major
    majors = {version: [parse_version(each)[0] for each in framework.cuda_builds(version)] for version in allowed}
    on_usual_index = [version for version in allowed if majors[version][0] == major]
    return next(iter(on_usual_index or [version for version in allowed if major in majors[version]]), None)


def _fixed_cuda(wishes: InitOptions, packages: Sequence[PackageSurvey]) -> Sequence[str]:
    """Return the toolkits that the user or the project's code leaves no choice about."""
    return wishes.cuda or (_CUDA[:1] if any(package.needs_cuda_12 for package in packages) else ())


def choose_cuda(
    wishes: InitOptions, packages: Sequence[PackageSurvey], releases: Mapping[str, Sequence[str]]
) -> list[str]:
    if fixed := _fixed_cuda(wishes, packages):
        return list(fixed)
    compiled = [package for package in packages if package.kind != "pure"]
    if compiled and not releases and all(package.suits_several_toolkits for package in compiled):
        return list(_CUDA)
    usual_builds = [FRAMEWORKS[name].cuda_builds(each)[0] for name, versions in releases.items() for each in versions]
    for name, framework in FRAMEWORKS.items() if not releases else ():
        requirements = [each.facts.frameworks[name].requirement for each in packages if _uses(each, framework)]
        allowed = (each for each in framework.versions() if all(_allows(text, each) for text in requirements))
        if requirements and (newest := next(allowed, None)):
            usual_builds.append(framework.cuda_builds(newest)[0])
    majors = {parse_version(cuda)[0] for cuda in usual_builds}
    return [cuda for cuda in _CUDA if parse_version(cuda)[0] in majors] or [_CUDA[0]]


def _uses(package: PackageSurvey, framework: Framework) -> bool:
    declarations = text_of(package.folder / "pyproject.toml") + text_of(package.folder / "setup.py")
    return package.facts.framework is framework or bool(
        re.search(rf"""["']{framework.name}["'\[<>=~ ]""", declarations)
    )


def choose_gpus(wishes: InitOptions, packages: Sequence[PackageSurvey], cuda: Sequence[str]) -> list[str]:
    """Return those that are asked for, or else the usual ones that the toolkits and the project's kernels support."""
    if wishes.gpus:
        return list(wishes.gpus)
    capabilities = {name: find_gpu(name).capability for name in _GPUS}
    names = [name for name in _GPUS if any(find_release(each).target_for(capabilities[name]) for each in cuda)]
    for targets in filter(None, (package.targets_written_for for package in packages)):
        if all(target.suffix for target in targets):
            fitting = [name for name in names if any(target.runs_on(capabilities[name]) for target in targets)]
        else:
            # A project that names only one recent architecture has most likely just named its author's GPU.
            oldest = min(80, *(target.capability for target in targets))
            fitting = [name for name in names if capabilities[name] >= oldest]
        names = fitting or names
    return names
