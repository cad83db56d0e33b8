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
    file: Path
    packages: Sequence[PackageSurvey]
    table: str

    def to_json(self) -> dict[str, Any]:
        """The fields beside `packages` are those of the first one."""
        described = [{"folder": each.folder, "kind": each.kind, **each.facts.to_json()} for each in self.packages]
        return {"table": self.table, **described[0], "packages": described}


def propose(project: Path, wishes: InitOptions) -> Proposal:
    """Return a table that can be planned. Every key is written with dots, so that one more can go on any line."""
    file = project / "pyproject.toml"
    if file.is_file() and load_config_if_any(project):
        raise InputError("already has a [tool.gpuwheel] table", where=str(file), remedy="See `gpuwheel plan`.")
    packages = [PackageSurvey(folder) for folder in package_folders(project)]
    if not packages:
        raise InputError(
            "has neither a pyproject.toml nor a setup.py",
            where=str(project),
            remedy="Run gpuwheel in the package's folder, or name that folder with -C.",
        )
    releases = choices.choose_releases(wishes, packages)
    lines = ["[tool.gpuwheel]", *_matrix_lines(wishes, packages, releases)]
    if packages[0].folder == project:
        lines += _package_lines(packages[0], releases)
    else:
        lines.append(_line("packages", [each.folder.relative_to(project).as_posix() for each in packages]))
        lines += _override_lines(packages, releases)
    table = "\n".join(lines) + "\n"
    _check_can_be_planned(project, table)
    return Proposal(file, packages, table)


def apply(proposal: Proposal) -> None:
    """Append the table, so that every byte before it stays."""
    file = proposal.file.resolve()
    before = file.read_bytes() if file.exists() else b""
    newline = "\r\n" if b"\r\n" in before else "\n"
    gap = "\n" if before.endswith(b"\n") else "\n\n"
    addition = gap + proposal.table if before else proposal.table
    after = before + addition.replace("\n", newline).encode()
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


def _matrix_lines(wishes: InitOptions, packages: Sequence[PackageSurvey], releases: Releases) -> Iterator[str]:
    cuda = choices.choose_cuda(wishes, packages, releases)
    yield _line("python", choices.choose_pythons(wishes, packages))
    for name, versions in releases.items():
        yield _line(name, versions)
    if releases:
        yield f"# Each release of {FRAMEWORKS[next(iter(releases))].title} needs a major version that it is built for."
    elif len(cuda) > 1 and any(each.kind != "pure" and not each.library_package for each in packages):
        yield "# With several versions, each wheel's name gets a suffix such as -cu12."
    yield _line("cuda", cuda)
    yield "# The GPUs that the package promises to run on."
    yield _line("gpus", choices.choose_gpus(wishes, packages, cuda))
    yield "# `gpuwheel publish` refuses wheels that have not passed every planned test."
    yield "require-receipts = true"
    yield "# On GitHub, GPU tests need runners of your own. Without them, you run `gpuwheel test` on any GPU machine."
    yield "workflow.gpu-runners = false"


def _override_lines(packages: Sequence[PackageSurvey], releases: Releases) -> Iterator[str]:
    # The glob for `core` also matches `core-tools`, whose own override therefore comes later and says all.
    for package in sorted(packages, key=lambda each: len(each.folder.name)):
        yield from ("", "[[tool.gpuwheel.overrides]]", _line("select", f"*-{normalised(package.folder.name)}-*"))
        yield from ["kernels = true"] if package.kind == "kernels" else []
        yield from ['wheel.abi = "auto"'] if package.kind != "pure" else []
        yield from _package_lines(package, releases)


def _package_lines(package: PackageSurvey, releases: Releases) -> Iterator[str]:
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
    for theirs, ours in (("environment", "build.env"), ("config-settings", "build.config-settings")):
        if values := cibuildwheel.assignments(package.document, theirs):
            yield _line(ours, values)
    if package.library_package:
        yield "# CMake builds one library for each toolkit. They go here."
        yield _line("library.package", package.library_package)
        yield "# Remove this if CMake can also build a library without CUDA."
        yield "library.cpu = false"
    yield from _test_lines(package, releases)


def _test_lines(package: PackageSurvey, releases: Releases) -> Iterator[str]:
    if command := command_for_tests(package):
        framework = package.facts.framework
        for_gpu = framework.gpu_requirements("{cuda-major}") if framework and framework.name not in releases else []
        yield _line("test.command", command)
        yield _line("test.requires", [*requirements_of_tests(package, command), *for_gpu])
        yield "# Remove this if the tests pass, or skip, on a machine without a GPU."
        yield "test.needs-gpu = true"


def _build_requirements(package: PackageSurvey, releases: Releases) -> list[str]:
    undeclared, requires = undeclared_to_build(package), []
    for name, framework in FRAMEWORKS.items():
        use = package.facts.frameworks[name]
        if (use.is_built_against or name in undeclared) and not use.is_build_requirement:
            is_given = name in releases and package.kind != "pure"
            requires += [*([] if is_given else [use.requirement]), *framework.build_requirements]
    return list(dict.fromkeys([*requires, *(each for each in undeclared if each not in FRAMEWORKS)]))


def _line(key: str, value: str | Sequence[str] | Mapping[str, str]) -> str:
    """Return a line of TOML. JSON writes texts and lists of texts the same way."""
    if isinstance(value, Mapping):
        pairs = (_line(json.dumps(name, ensure_ascii=False), text) for name, text in value.items())
        return f"{key} = {{ {', '.join(pairs)} }}"
    return f"{key} = {json.dumps(value, ensure_ascii=False)}"


def _check_can_be_planned(project: Path, table: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "pyproject.toml")
        file.write_text(table, encoding="utf-8")
        try:
            make_plan(load_config(project, file))
        except InputError as error:
            error.where = ""  # The cause is in the options, and the file is about to go.
            raise
