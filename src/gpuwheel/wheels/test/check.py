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
from gpuwheel.gpus.detect import detect_hardware, driver_search_path, only_these
from gpuwheel.toolkits.hosts import this_host
from gpuwheel.wheels.formats.contents import read_contents
from gpuwheel.wheels.plan.cells import Plan
from gpuwheel.wheels.plan.checks import Check
from gpuwheel.wheels.products import find_wheels
from gpuwheel.wheels.results import Outcome, TestResult
from gpuwheel.wheels.siblings import Siblings
from gpuwheel.wheels.test.installation import Installation, PackageSources
from gpuwheel.wheels.test.isolation import check_still_installed, hide_sources
from gpuwheel.wheels.test.reports import judged, with_report
from gpuwheel.wheels.test.requirements import read_wanted
from gpuwheel.wheels.test.schedule import place


def run_check(plan: Plan, check: Check, files: Sequence[Path]) -> Outcome:
    run = place(check.environment, detect_hardware()) if check.environment.gpu else None
    result = TestResult(check.id, "check", "", "not-run")
    if run and run.obstacle:
        return Outcome((), (replace(result, reason=run.obstacle),), ())
    found = find_wheels(check.wheels, map(Path.resolve, files), check.environment.gpu)
    if missing := [cell.id for cell in check.wheels if cell.id not in found]:
        raise InputError(
            f"{check.name} needs the wheel of {missing[0]}",
            remedy=f"Run `gpuwheel build --only {missing[0]}`, or name its folder with --from.",
        )

    project, settings = plan.config.project, check.settings
    environment = replace(check.environment, platform=this_platform())
    logs = log_folder("tests", project / check.id)
    with exclusive(logs, f"running {check.name}"), scratch_folder() as scratch:
        log, report = make_empty(logs) / f"{check.id}.log", logs / f"{check.id}.xml"
        copy = Path(scratch, "project")
        folder = copy_project(project, copy) if found else project
        values = {"project": str(folder), "junit": str(report)}
        failure = None
        try:
            with progress.task(f"{check.id}: running"):
                installation = Installation.create(scratch, environment, PackageSources(), log)
                venv, wheels = installation.venv, [read_contents(wheel) for wheel in found.values()]
                if wheels:
                    installation.add_wheels(wheels, Siblings(), _cuda_major_of(check))
                installation.add(read_wanted(settings.requires, project), log)
                if wheels:
                    check_still_installed(wheels, venv, "with the check's requirements installed")
                    hide_sources(wheels, venv, project, copy)
                env = venv.activated(process.clean_environment(["CI"]) | driver_search_path())
                env |= only_these(run.devices if run else ())
                env |= {"GPUWHEEL_GPU": check.environment.gpu.name} if check.environment.gpu else {}
                env |= {name: process.fill(text, values) for name, text in settings.env.items()}
                env = with_report(env, settings.command, report)
                command = this_host().test_shell(settings.command, values)
                output = run_supervised(command, env=env, cwd=folder, log=log, seconds=None)
        except process.CommandError as error:
            failure, output = error, error.output
        result = judged(replace(result, log=log), failure, output, report, scratch, is_on_gpu=bool(run))
        if folder != project:
            _bring_back(folder, project, settings.artifact)
    return Outcome((), (result,), ())


def _cuda_major_of(check: Check) -> int | None:
    """Return the newest major version of CUDA that a check's wheels are for."""
    toolkits = (code.toolkit for cell in check.wheels for code in cell.promised_code)
    return max((toolkit.numbers[0] for toolkit in toolkits if toolkit.cuda), default=None)


def _bring_back(copy: Path, project: Path, patterns: Sequence[str]) -> None:
    for made in (path for pattern in patterns if not Path(pattern).is_absolute() for path in copy.glob(pattern)):
        target = project / made.relative_to(copy)
        target.parent.mkdir(parents=True, exist_ok=True)
        if made.is_dir():
            shutil.copytree(made, target, dirs_exist_ok=True)
        else:
            shutil.copy(made, target)
