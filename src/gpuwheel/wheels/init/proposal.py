"""Puts a first table together, and adds it to a project."""

import json
import shutil
import tempfile
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuwheel.core.errors import InputError
from gpuwheel.core.files import replacing
from gpuwheel.wheels.config.load import load_config, load_config_if_any
from gpuwheel.wheels.config.packages import normalised
from gpuwheel.wheels.frameworks import FRAMEWORKS
from gpuwheel.wheels.init import choices, cibuildwheel
from gpuwheel.wheels.init.choices import InitOptions
from gpuwheel.wheels.init.survey import PackageSurvey, package_folders
from gpuwheel.wheels.init.test_settings import command_for_tests, requirements_of_tests
from gpuwheel.wheels.init.undeclared import undeclared_to_build, undeclared_to_run
from gpuwheel.wheels.plan.planner import make_plan

Releases = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Proposal:
    """The text of a first table, the file to add it to, and the packages that it describes."""

    file: Path
    packages: Sequence[PackageSurvey]
    table: str

    def to_json(self) -> dict[str, Any]:
        """Return the table and a description of each package. The first package's fields are also at the top level."""
        described = []
        for package in self.packages:
            described.append({"folder": package.folder, "kind": package.kind, **package.facts.to_json()})
        return {"table": self.table, **described[0], "packages": described}


def propose(project: Path, options: InitOptions) -> Proposal:
    """Return a first table for a project, after checking that it can be planned.

    Every key is written with dots, so that the user can add another on any line.
    """
    file = project / "pyproject.toml"
    if file.is_file() and load_config_if_any(project):
        raise InputError(
            "already has a [tool.gpuwheel] table",
            where=str(file),
            remedy="Edit that table, or remove it and run `gpuwheel init` again.",
        )
    packages = [PackageSurvey(folder) for folder in package_folders(project)]
    if not packages:
        raise InputError(
            "has neither a pyproject.toml nor a setup.py",
            where=str(project),
            remedy="Run gpuwheel in the package's folder, or name that folder with -C.",
        )

    releases = choices.choose_releases(options, packages)
    lines = ["[tool.gpuwheel]", *_matrix_lines(options, packages, releases)]
    if packages[0].folder == project:
        lines += _package_lines(packages[0], releases)
    else:
        lines.append(_line("packages", [package.folder.relative_to(project).as_posix() for package in packages]))
        lines += _override_lines(packages, releases)

    table = "\n".join(lines) + "\n"
    _check_can_be_planned(project, table)
    return Proposal(file, packages, table)


def apply(proposal: Proposal) -> None:
    """Append the proposed table to pyproject.toml, and leave every existing byte as it is."""
    file = proposal.file.resolve()
    before = file.read_bytes() if file.exists() else b""
    newline = "\r\n" if b"\r\n" in before else "\n"
    if not before:
        gap = ""
    elif before.endswith(b"\n"):
        gap = "\n"
    else:
        gap = "\n\n"
    after = before + (gap + proposal.table).replace("\n", newline).encode()

    try:
        tomllib.loads(after.decode("utf-8-sig"))
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"cannot take another table under `tool`: {error}",
            where=str(proposal.file),
            detail=proposal.table,
            remedy="Write `tool` as [tool.NAME] tables, or add the above by hand.",
        ) from error
    with replacing(file) as scratch:
        scratch.write_bytes(after)
        if file.exists():
            shutil.copymode(file, scratch)


def _matrix_lines(options: InitOptions, packages: Sequence[PackageSurvey], releases: Releases) -> Iterator[str]:
    """Yield the table's lines that apply to the whole project: Pythons, frameworks, toolkits and GPUs."""
    cuda = choices.choose_cuda(options, packages, releases)
    yield _line("python", choices.choose_pythons(options, packages))
    for name, versions in releases.items():
        yield _line(name, versions)
    if releases:
        yield f"# Each release of {FRAMEWORKS[next(iter(releases))].title} needs a major version that it is built for."
    elif len(cuda) > 1 and any(package.kind != "pure" and not package.library_package for package in packages):
        yield "# With several versions, each wheel's name gets a suffix such as -cu12."
    yield _line("cuda", cuda)
    yield "# The GPUs that the package promises to run on."
    yield _line("gpus", choices.choose_gpus(options, packages, cuda))
    yield "# `gpuwheel publish` refuses wheels that have not passed every planned test."
    yield "require-receipts = true"
    yield "# On GitHub, GPU tests need runners of your own. Without them, you run `gpuwheel test` on any GPU machine."
    yield "workflow.gpu-runners = false"


def _override_lines(packages: Sequence[PackageSurvey], releases: Releases) -> Iterator[str]:
    """Yield an override for each package of a repository that has several."""
    # The glob for `core` also matches `core-tools`, whose own override therefore comes later and resets these keys.
    for package in sorted(packages, key=lambda package: len(package.folder.name)):
        yield ""
        yield "[[tool.gpuwheel.overrides]]"
        yield _line("select", f"*-{normalised(package.folder.name)}-*")
        if package.kind == "kernels":
            yield "kernels = true"
        if package.kind != "pure":
            yield 'wheel.abi = "auto"'
        yield from _package_lines(package, releases)


def _package_lines(package: PackageSurvey, releases: Releases) -> Iterator[str]:
    """Yield the lines that say how one package is built and tested."""
    if package.kind != "kernels":
        yield "# No kernels are compiled into the wheel. It may compile or load them at run time."
        yield "kernels = false"
    if package.kind == "pure":
        yield 'wheel.abi = "pure"'
    elif package.facts.cuda_libraries:
        yield _line("toolchain.libraries", package.facts.cuda_libraries)
    if packages := package.conda_packages():
        yield _line("toolchain.packages", packages)
    if requires := _build_requirements(package, releases):
        yield _line("build.requires", requires)
    if requires := undeclared_to_run(package):
        yield "# The package imports these without declaring them. They are better moved to its own dependencies."
        yield _line("wheel.requires", requires)
    for their_key, our_key in (("environment", "build.env"), ("config-settings", "build.config-settings")):
        if values := cibuildwheel.assignments(package.document, their_key):
            yield _line(our_key, values)
    if package.library_package:
        yield "# CMake builds one library for each toolkit. They go here."
        yield _line("library.package", package.library_package)
        yield "# Remove this if CMake can also build a library without CUDA."
        yield "library.cpu = false"
    yield from _test_lines(package, releases)


def _test_lines(package: PackageSurvey, releases: Releases) -> Iterator[str]:
    """Yield the `test` keys of a package, if it has tests."""
    command = command_for_tests(package)
    if not command:
        return

    requires = requirements_of_tests(package, command)
    framework = package.facts.framework
    if framework and framework.name not in releases:
        requires += framework.gpu_requirements("{cuda-major}")

    yield _line("test.command", command)
    yield _line("test.requires", requires)
    yield "# Remove this if the tests pass, or skip, on a machine without a GPU."
    yield "test.needs-gpu = true"


def _build_requirements(package: PackageSurvey, releases: Releases) -> list[str]:
    """Return the value of `build.requires`: what a package's build uses and `[build-system]` does not list."""
    undeclared = undeclared_to_build(package)
    requires = []
    for name, framework in FRAMEWORKS.items():
        use = package.facts.frameworks[name]
        if (use.is_built_against or name in undeclared) and not use.is_build_requirement:
            is_installed_by_gpuwheel = name in releases and package.kind != "pure"
            if not is_installed_by_gpuwheel:
                requires.append(use.requirement)
            requires += framework.build_requirements
    requires += [name for name in undeclared if name not in FRAMEWORKS]
    return list(dict.fromkeys(requires))


def _line(key: str, value: str | Sequence[str] | Mapping[str, str]) -> str:
    """Return a line of TOML. JSON writes texts and lists of texts the same way."""
    if isinstance(value, Mapping):
        pairs = (_line(json.dumps(name, ensure_ascii=False), text) for name, text in value.items())
        return f"{key} = {{ {', '.join(pairs)} }}"
    return f"{key} = {json.dumps(value, ensure_ascii=False)}"


def _check_can_be_planned(project: Path, table: str) -> None:
    """Raise InputError if the proposed table cannot be loaded and planned."""
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "pyproject.toml")
        file.write_text(table, encoding="utf-8")
        try:
            make_plan(load_config(project, file))
        except InputError as error:
            error.where = ""  # The cause is in the options, and the file is about to go.
            raise
