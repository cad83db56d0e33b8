"""Adds a first table to a project."""

import json
import re
import shutil
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from gpuwheel.core.errors import InputError
from gpuwheel.core.files import replacing
from gpuwheel.gpus.cuda import parse_version
from gpuwheel.wheels.config.load import load_config, load_config_if_any
from gpuwheel.wheels.config.packages import name_in, normalised, read_pyproject, value_at
from gpuwheel.wheels.config.project import ProjectFacts, inspect_project
from gpuwheel.wheels.frameworks.protocol import Framework
from gpuwheel.wheels.plan.planner import make_plan

_CUDA = ("12.8", "13.0")
_GPUS = ("t4", "a100", "h100", "b200", "rtx5090")
_REQUIREMENT_TABLES = (("project", "optional-dependencies"), ("dependency-groups",))


@dataclass(frozen=True)
class Proposal:
    file: Path
    facts: ProjectFacts
    table: str


def propose(project: Path, cuda: Sequence[str] = (), gpus: Sequence[str] = ()) -> Proposal:
    file = project / "pyproject.toml"
    if not (file.is_file() or (project / "setup.py").is_file()):
        raise InputError(
            "has neither a pyproject.toml nor a setup.py",
            where=str(project),
            remedy="Run gpuwheel in the package's folder, or name that folder with -C.",
        )
    if load_config_if_any(project):
        raise InputError("already has a [tool.gpuwheel] table", where=str(file), remedy="See `gpuwheel plan`.")

    facts = inspect_project(project)
    package = _package_that_loads_libraries(project, facts)
    cuda = cuda or _usual_cuda(project, facts, is_library=package is not None)
    lines = ["[tool.gpuwheel]"]
    framework = facts.framework
    if framework:
        lines.append(
            f"# The major version must be the one that the {framework.name} in the build environment was built with."
        )
    elif len(cuda) > 1 and not package:
        lines.append("# With several versions, each wheel's name gets a suffix such as -cu12.")
    lines += [f"cuda = {json.dumps(cuda)}", "# The GPUs that the package promises to run on."]
    lines.append(f"gpus = {json.dumps(gpus or _GPUS)}")
    lines += ["# `gpuwheel publish` refuses wheels that have not passed every planned test.", "require-receipts = true"]
    if facts.cuda_libraries:
        lines += ["", "[tool.gpuwheel.toolchain]", f"libraries = {json.dumps(facts.cuda_libraries)}"]
    if framework and not facts.frameworks[framework.name].is_build_requirement:
        requires = [facts.frameworks[framework.name].requirement, *framework.build_requirements]
        lines += ["", "[tool.gpuwheel.build]", f"requires = {json.dumps(requires)}"]
    if package:
        lines += ["", "[tool.gpuwheel.library]", "# CMake builds one library for each toolkit. They go here."]
        lines.append(f"package = {json.dumps(package)}")
        lines += ["# Remove this if CMake can also build a library without CUDA.", "cpu = false"]
    if tests := next((name for name in ("tests", "test") if any((project / name).rglob("test*.py"))), None):
        lines += ["", "[tool.gpuwheel.test]", f'command = "pytest {{project}}/{tests}"']
        lines.append(f"requires = {json.dumps(_test_requirements(project))}")
        lines += ["# Remove this if the tests pass, or skip, on a machine without a GPU.", "needs-gpu = true"]
    return Proposal(file, facts, "\n".join(lines) + "\n")


def apply(proposal: Proposal) -> None:
    """Append the table, so that every byte before it stays. The file changes only if the result plans."""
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
        try:
            make_plan(load_config(file.parent, scratch))
        except InputError as error:
            error.where = ""  # The cause is in the options, and the file is about to go.
            raise


def _test_requirements(project: Path) -> list[str]:
    """Return what the project's extra or dependency group for tests lists, such as the plugins of its pytest."""
    document = read_pyproject(project)
    lists = (value_at(document, *table, name) for table in _REQUIREMENT_TABLES for name in ("test", "tests", "testing"))
    listed = next((each for each in lists if isinstance(each, list)), [])
    # An item may also be another group, or the package itself, which must not come from an index.
    own_name = normalised(str(value_at(document, "project", "name")))
    wanted = [each for each in listed if isinstance(each, str) and name_in(each) != own_name]
    return wanted if "pytest" in map(name_in, wanted) else ["pytest", *wanted]


def _usual_cuda(project: Path, facts: ProjectFacts, *, is_library: bool) -> Sequence[str]:
    if facts.framework:
        return [_cuda_for(facts.framework, facts.frameworks[facts.framework.name].requirement)]
    # Libraries of several toolkits can share a wheel only if the toolkit is in their names.
    if is_library and not re.search(rb"CUDA\w*_VERSION|GPUWHEEL_CUDA", (project / "CMakeLists.txt").read_bytes()):
        return _CUDA[:1]
    return _CUDA


def _cuda_for(framework: Framework, requirement: str) -> str:
    """Return a toolkit of the major version that the newest release which a requirement allows is built for."""
    allowed = Requirement(requirement).specifier
    for version in framework.versions():
        if any(allowed.filter([f"{version}.0", f"{version}.1"])):
            major = parse_version(framework.cuda_builds(version)[0])[0]
            return next((cuda for cuda in _CUDA if parse_version(cuda)[0] == major), _CUDA[-1])
    return _CUDA[-1]


def _package_that_loads_libraries(project: Path, facts: ProjectFacts) -> str | None:
    """A CMake project whose Python backend never runs CMake is in the library shape."""
    if facts.build_system != "plain" or not (project / "CMakeLists.txt").is_file():
        return None
    setup = project / "setup.py"
    if setup.is_file() and "ext_modules" in setup.read_text(encoding="utf-8", errors="replace"):
        return None
    packages = [
        init.parent.name for pattern in ("src/*/__init__.py", "*/__init__.py") for init in project.glob(pattern)
    ]
    name = value_at(read_pyproject(project), "project", "name") or ""
    own = str(name).lower().replace("-", "_")
    return own if own in packages else next((each for each in sorted(packages) if not each.startswith("test")), None)
