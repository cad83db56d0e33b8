"""Runs one of the user's own checks, in an environment of its own."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpuwheel.core import process, progress
from gpuwheel.core.errors import InputError
from gpuwheel.core.files import make_empty
from gpuwheel.core.locations import log_folder
from gpuwheel.core.locks import exclusive
from gpuwheel.core.platforms import this_platform
from gpuwheel.core.scratch import scratch_folder
from gpuwheel.core.source_tree import copy_project
from gpuwheel.core.supervision import run_supervised
from gpuwheel.gpus.detect import detect_hardware, driver_search_path, gpu_visibility_variables
from gpuwheel.toolkits.hosts import this_host
from gpuwheel.wheels.formats.contents import read_contents
from gpuwheel.wheels.plan.cells import Plan
from gpuwheel.wheels.plan.checks import Check
from gpuwheel.wheels.products import find_wheels
from gpuwheel.wheels.results import Outcome, TestResult
from gpuwheel.wheels.siblings import Siblings
from gpuwheel.wheels.test.installation import Installation, PackageSources
from gpuwheel.wheels.test.isolation import check_still_installed, hide_sources
from gpuwheel.wheels.test.reports import judge_command, with_junit_report
from gpuwheel.wheels.test.requirements import read_requirements
from gpuwheel.wheels.test.schedule import GpuAssignment, assign_gpus


def run_check(plan: Plan, check: Check, files: Sequence[Path]) -> Outcome:
    """Run one of the configuration's checks, with the wheels that it needs from among `files`.

    A check whose GPU is not in this machine is reported as not run.
    """
    result = TestResult(check.id, "check", "", "not-run")
    gpus = GpuAssignment()
    if check.environment.gpu:
        gpus = assign_gpus(check.environment, detect_hardware())
    if gpus.obstacle:
        return Outcome((), (replace(result, reason=gpus.obstacle),), ())
    wheel_files = _find_needed_wheels(check, files)

    project, settings = plan.config.project, check.settings
    environment = replace(check.environment, platform=this_platform())
    logs = log_folder("tests", project / check.id)
    with exclusive(logs, f"running {check.name}"), scratch_folder() as scratch:
        log = make_empty(logs) / f"{check.id}.log"
        report = logs / f"{check.id}.xml"
        copy = scratch / "project"
        folder = project
        if wheel_files:
            folder = copy_project(project, copy)
        placeholders = {"project": str(folder), "junit": str(report)}

        failure = None
        try:
            with progress.task(f"{check.id}: running"):
                installation = Installation.create(scratch, environment, PackageSources(), log)
                _install(check, installation, wheel_files, project, copy, log)
                env = _environment_variables(check, installation, gpus, placeholders)
                env = with_junit_report(env, settings.command, report)
                command = this_host().test_shell(settings.command, placeholders)
                output = run_supervised(command, env=env, cwd=folder, log=log, seconds=None)
        except process.CommandError as error:
            failure, output = error, error.output

        is_on_gpu = check.environment.gpu is not None
        result = judge_command(replace(result, log=log), failure, output, report, scratch, is_on_gpu=is_on_gpu)
        if folder != project:
            _copy_artifacts_back(folder, project, settings.artifact)
    return Outcome((), (result,), ())


def _find_needed_wheels(check: Check, files: Sequence[Path]) -> list[Path]:
    """Return the wheel of each cell that a check needs. Raises InputError if one is not among the files."""
    found = find_wheels(check.wheels, map(Path.resolve, files), check.environment.gpu)
    for cell in check.wheels:
        if cell.id not in found:
            raise InputError(
                f"{check.name} needs the wheel of {cell.id}",
                remedy=f"Run `gpuwheel build --only {cell.id}`, or name its folder with --from.",
            )
    return list(found.values())


def _install(
    check: Check, installation: Installation, wheel_files: Sequence[Path], project: Path, copy: Path, log: Path
) -> None:
    """Install a check's wheels and requirements, and keep the project's sources from shadowing those wheels."""
    wheels = [read_contents(file) for file in wheel_files]
    if wheels:
        installation.add_wheels(wheels, Siblings(), _cuda_major_of(check))
    installation.add_requirements(read_requirements(check.settings.requires, project), log)
    if wheels:
        check_still_installed(wheels, installation.venv, "with the check's requirements installed")
        hide_sources(wheels, installation.venv, project, copy)


def _environment_variables(
    check: Check, installation: Installation, gpus: GpuAssignment, placeholders: dict[str, str]
) -> dict[str, str]:
    """Return the variables of a check's command, which show it only its own GPUs."""
    env = installation.venv.activated(process.clean_environment(["CI"]) | driver_search_path())
    env |= gpu_visibility_variables(gpus.devices)
    if check.environment.gpu:
        env["GPUWHEEL_GPU"] = check.environment.gpu.name
    for name, text in check.settings.env.items():
        env[name] = process.fill(text, placeholders)
    return env


def _cuda_major_of(check: Check) -> int | None:
    """Return the newest major version of CUDA that a check's wheels are for."""
    majors = []
    for cell in check.wheels:
        for code in cell.promised_code:
            if code.toolkit.cuda:
                majors.append(code.toolkit.numbers[0])
    return max(majors, default=None)


def _copy_artifacts_back(copy: Path, project: Path, patterns: Sequence[str]) -> None:
    """Copy the files and folders that match a check's `artifact` patterns from the project's copy to the project."""
    for pattern in patterns:
        if Path(pattern).is_absolute():
            continue
        for artifact in copy.glob(pattern):
            target = project / artifact.relative_to(copy)
            target.parent.mkdir(parents=True, exist_ok=True)
            if artifact.is_dir():
                shutil.copytree(artifact, target, dirs_exist_ok=True)
            else:
                shutil.copy(artifact, target)
