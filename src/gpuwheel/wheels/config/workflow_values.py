"""Checks the keys that say when the generated workflow runs, and what a project adds to its jobs."""

import datetime
import re
from collections.abc import Mapping, Sequence
from typing import Any

from gpuwheel.core.errors import InputError, suggest
from gpuwheel.wheels.config.decode import located
from gpuwheel.wheels.config.packages import Package
from gpuwheel.wheels.config.pipeline import STEP_LISTS, is_whole_job
from gpuwheel.wheels.config.release_values import check_package
from gpuwheel.wheels.config.schema import Table

_GENERATED_JOBS = (
    *("plan", "libraries", "base-wheels", "wheels", "audit", "sdist", "api", "tests", "gpu-tests"),
    *("status", "trial", "publish", "rolling", "pages"),
)
# The other keys of a job decide whether and for which cells it runs, and the gate relies on them.
_JOB_KEYS = ("container", "services", "env", "permissions", "timeout-minutes", "environment", "concurrency")
_CRON_FIELD = r"[0-9A-Za-z*,/-]+"


def check_workflow(table: Table, packages: Sequence[Package], where: str) -> None:
    """Check the keys of `workflow`, and which checks deploy to GitHub Pages."""
    workflow = table.workflow
    with located(f"{where}.workflow.schedule"):
        for cron in workflow.schedule:
            _check_cron(cron)
    with located(f"{where}.workflow.pull-request-branches"):
        _check_pull_request_branches(table)
    if workflow.gpu_driver is not None and not re.fullmatch(r"\d{3}\.\d+(\.\d+)?", workflow.gpu_driver):
        raise InputError(
            f"{workflow.gpu_driver!r} is not the whole version of a driver",
            where=f"{where}.workflow.gpu-driver",
            remedy='Write it as `gpuwheel doctor` shows it on a GPU runner, such as "580.65.06".',
        )
    for name in workflow.paths:
        with located(f"{where}.workflow.paths.{name}"):
            check_package(name, packages)
    for name, job in workflow.jobs.items():
        _check_has_no_dates(job, f"{where}.workflow.jobs.{name}")
        _check_job(name, job, table, f"{where}.workflow.jobs.{name}")
    _check_pages(table, where)


def _check_cron(text: str) -> None:
    if not re.fullmatch(rf"{_CRON_FIELD}( +{_CRON_FIELD}){{4}}", text):
        remedy = 'Write the five fields of cron, such as "15 2 * * *" for 02:15 UTC every day.'
        raise InputError(f"{text!r} is not a schedule", remedy=remedy)


def _check_pull_request_branches(table: Table) -> None:
    """Check that each pattern is a prefix and one `*`, and matches none of `workflow.branches`.

    A workflow's expressions have no globs, and can only test how a name starts.
    """
    for pattern in table.workflow.pull_request_branches:
        if not re.fullmatch(r"\w[\w./-]*\*", pattern, re.ASCII):
            remedy = 'Write how the names start, and then one *, such as "pull-request/*".'
            raise InputError(f"{pattern!r} is not a pattern of branches that can be used here", remedy=remedy)
    for branch in table.workflow.branches:
        if table.workflow.counts_as_pull_request(branch):
            raise InputError(f"selects {branch}, which is in workflow.branches", remedy="Take it out of one of them.")


def _check_has_no_dates(value: object, where: str) -> None:
    """Refuse dates and times at any depth. They are the only TOML values that a workflow cannot hold."""
    if isinstance(value, datetime.date | datetime.time):
        raise InputError("is a date or a time", where=where, remedy="Put it in quotes.")
    if isinstance(value, dict):
        for key, item in value.items():
            _check_has_no_dates(item, f"{where}.{key}")
    if isinstance(value, list):
        for index, item in enumerate(value):
            _check_has_no_dates(item, f"{where}[{index}]")


def _check_job(name: str, job: Mapping[str, Any], table: Table, where: str) -> None:
    """Check an entry of `workflow.jobs`: either additions to a generated job, or a whole job of the project's own."""
    generated = [*_GENERATED_JOBS, *(f"check-{key}" for key in table.checks)]
    generated += [f"benchmark-{key}" for key in table.benchmarks]
    if name in generated:
        _check_additions(job, where)
    elif not is_whole_job(job):
        remedy = f"The generated jobs are {', '.join(generated)}. A job of your own needs `steps` or `uses`."
        raise InputError("there is no such job", where=where, remedy=suggest(name, generated, otherwise=remedy))
    elif not re.fullmatch(r"(?!check-|benchmark-)[a-z][a-z0-9]*(-[a-z0-9]+)*", name):
        remedy = "Use small letters, digits and hyphens, and do not start with check- or benchmark-."
        raise InputError(f"{name!r} cannot name a job of your own", where=where, remedy=remedy)
    elif "steps" in job:
        _check_steps(job["steps"], f"{where}.steps")


def _check_additions(job: Mapping[str, Any], where: str) -> None:
    """Check the keys and the steps that a project adds to a generated job."""
    known = [*STEP_LISTS, *_JOB_KEYS]
    for key, value in job.items():
        if key not in known:
            remedy = suggest(key, known, otherwise=f"The keys here are {', '.join(known)}.")
            raise InputError("a generated job does not take this key", where=f"{where}.{key}", remedy=remedy)
        if key in STEP_LISTS:
            _check_steps(value, f"{where}.{key}")


def _check_steps(steps: object, where: str) -> None:
    """Check that a value is a list of steps, each with either `run` or `uses`."""
    remedy = 'Write it like [{ run = "make" }, { uses = "OWNER/ACTION@COMMIT" }].'
    if not isinstance(steps, list):
        raise InputError("is not a list of steps", where=where, remedy=remedy)
    for index, step in enumerate(steps):
        if not isinstance(step, dict) or ("run" in step) == ("uses" in step):
            raise InputError("a step is a table with either `run` or `uses`", where=f"{where}[{index}]", remedy=remedy)


def _check_pages(table: Table, where: str) -> None:
    """Check that at most one check deploys to GitHub Pages, that it has an artifact, and that no benchmark does."""
    for name, benchmark in table.benchmarks.items():
        if benchmark.pages:
            raise InputError("is only for a check", where=f"{where}.benchmarks.{name}.pages", remedy="Remove it.")
    deployed = [name for name, check in table.checks.items() if check.pages]
    for name in deployed:
        place = f"{where}.checks.{name}.pages"
        if not table.checks[name].artifact:
            raise InputError("there is nothing to deploy", where=place, remedy="Name the site's folder in `artifact`.")
        if name != deployed[0]:
            remedy = "A repository has one site, so build all of it in one check."
            raise InputError(f"the check {deployed[0]} is deployed already", where=place, remedy=remedy)
