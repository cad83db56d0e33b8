"""Runs one cell of a job: makes its folder, starts its shell, runs its steps and collects its outputs."""

import os
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from gpuwheel.core import process
from gpuwheel.core.ci_event import LIKE_GITHUB
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import remove_tree
from gpuwheel.gpus.detect import Device, driver_search_path, gpu_visibility_variables
from gpuwheel.runner.context import Cancellation, JobContext, JobSpec, RunContext
from gpuwheel.runner.events import JobOutput, StepStarted
from gpuwheel.runner.job import reports
from gpuwheel.runner.job.processes import ProcessRunner
from gpuwheel.runner.job.starting import start_shell
from gpuwheel.runner.job.step_files import StepFiles
from gpuwheel.runner.job.steps import StepRunner
from gpuwheel.runner.language.expressions.values import to_text
from gpuwheel.runner.language.templates import render_number, render_text, render_texts
from gpuwheel.runner.logs.job_log import JobLog
from gpuwheel.runner.machine.isolation import JobFolder
from gpuwheel.runner.store.records import JobConclusion, JobRecord

SECRET_OUTPUT = "Skip output '{}' since it may contain secret."
"""GitHub's warning for an output that it drops."""

_LARGEST_SUMMARY = 2**20
# These name places in the user's home, which a job does not have.
_HOME_VARIABLES = ("XDG_*", "TMPDIR", "TEMP", "TMP", "NETRC", "UV_CACHE_DIR", "PIP_CACHE_DIR")


def run_job(spec: JobSpec, run: RunContext, devices: Sequence[Device], cancellation: Cancellation) -> JobRecord:
    """Run a cell on this machine, with `devices` as its GPUs, and return its final record."""
    started = time.monotonic()
    job = _new_job_context(spec, run)
    folder, log = job.folder, job.log
    record = spec.record
    runner = None
    outputs: dict[str, str] = {}
    conclusion: JobConclusion = "failure"

    try:
        with ExitStack() as stack:
            stack.callback(remove_tree, folder.root)
            folder.create()
            if _acts_as_hosted_runner(spec, run):
                from gpuwheel.runner.machine.hosted import limited_disk

                stack.enter_context(limited_disk(folder.root, log.say))

            runner = _start_step_runner(spec, job, devices, cancellation, stack)
            runner.run_all(spec.job.steps, spec.workflow.origin)
            outputs = _render_outputs(spec, runner)
            conclusion = runner.status
            record, cases = reports.collect(job, record)
            if cases:
                run.store.save_cases(record, cases)
    except (GpuwheelError, OSError) as error:
        conclusion = "failure"
        log.annotate("error", str(error))

    if cancellation.reason:
        conclusion = "cancelled"
        log.annotate("error", cancellation.reason)
    return replace(
        record,
        conclusion=conclusion,
        outputs=outputs,
        seconds=time.monotonic() - started,
        reason=cancellation.reason,
        steps=tuple(runner.records) if runner else (),
        summary=run.masker.mask_text("\n".join(job.summary))[:_LARGEST_SUMMARY],
        annotations=tuple(log.annotations),
    )


def _new_job_context(spec: JobSpec, run: RunContext) -> JobContext:
    """Return the state of a job before its first step. Its folder is named, but not made yet."""
    record = spec.record
    assert record.log is not None
    repository_name = spec.scope["github"]["repository"].rpartition("/")[2].strip(".") or "repository"
    folder = JobFolder(run.scratch / Path(record.log).stem, repository_name)

    def emit_lines(lines: bytes) -> None:
        if lines:
            run.emit(JobOutput(record, lines))

    def read_job_file(name: str) -> bytes:
        return job.path(name).read_bytes()

    log = JobLog(record.name, run.masker, emit_lines, read_job_file)
    in_container = spec.container is not None
    job = JobContext(run, folder, log, maps_tmp=in_container or not run.isolation.on_host, in_container=in_container)
    return job


def _acts_as_hosted_runner(spec: JobSpec, run: RunContext) -> bool:
    """Say whether a job is to be treated as one on GitHub's own runners."""
    return run.request.like_github and spec.record.runner.startswith("ubuntu-")


def _start_step_runner(
    spec: JobSpec, job: JobContext, devices: Sequence[Device], cancellation: Cancellation, stack: ExitStack
) -> StepRunner:
    """Set up a job's variables, start its shell, and return the runner of its steps. `stack` ends all of that."""
    run = job.run
    files = stack.enter_context(closing(StepFiles(job.folder.control)))
    scope = _job_scope(spec, job, files)

    marker = LIKE_GITHUB if run.request.like_github else "GPUWHEEL"
    job.env[marker] = "true"
    if not spec.container:
        job.env |= run.isolation.variables
    job.env |= run.request.env
    job.env |= render_texts(spec.workflow.env, scope)
    job.env |= render_texts(spec.job.env, scope)
    scope_with_env = scope | {"env": job.env}

    base_env = _base_environment(job, scope, devices)
    if spec.container:
        base_env |= render_texts(spec.container.env, scope_with_env)
    else:
        base_env["PATH"] = f"{base_env.get('PATH', os.defpath)}:{run.sources.shared}/bin/fallback"
    shell, base_env = start_shell(spec, job, devices, base_env, stack)

    # Unlike `shell: bash`, the default has no pipefail.
    defaults = {"shell": "sh" if spec.container else "bash -e {0}"}
    defaults |= render_texts(spec.workflow.run_defaults, scope_with_env)
    defaults |= render_texts(spec.job.run_defaults, scope_with_env)
    return StepRunner(
        job=job,
        processes=ProcessRunner(job, shell, files, base_env, defaults),
        scope=scope,
        cancellation=cancellation,
        timeout_minutes=render_number(spec.job.timeout_minutes, scope),
        announce=lambda step: run.emit(StepStarted(spec.record, step)),
    )


def _job_scope(spec: JobSpec, job: JobContext, files: StepFiles) -> dict[str, Any]:
    """Return the cell's contexts, with the `runner` context and with the job's paths in the `github` context."""
    folder = job.folder
    github = spec.scope["github"] | {
        "job": spec.record.id,
        "workspace": str(folder.workspace),
        "event_path": str(job.run.sources.shared / "event.json"),
        **files.paths,
    }
    runner = spec.demand.runner_context | {
        "name": "gpuwheel",
        "temp": str(folder.temp),
        "tool_cache": str(folder.root / "tools"),
        "workspace": str(folder.workspace.parent),
    }
    if _acts_as_hosted_runner(spec, job.run):
        runner["environment"] = "github-hosted"
    return spec.scope | {"github": github, "runner": runner}


def _base_environment(job: JobContext, scope: dict[str, Any], devices: Sequence[Device]) -> dict[str, str]:
    """Return the variables that the runner gives to every step: a few of the user's, GitHub's and gpuwheel's own."""
    env = dict(_inherited_variables())
    if job.in_container:
        # Paths of the host mean nothing in an image, so only addresses, such as a proxy's, are kept.
        env = {name: value for name, value in env.items() if "://" in value}
    elif devices:
        env |= driver_search_path()

    for key, value in scope["github"].items():
        if key not in ("token", "event"):
            env[f"GITHUB_{key.upper()}"] = to_text(value)
    for key, value in scope["runner"].items():
        env[f"RUNNER_{key.upper()}"] = value
    env |= {"CI": "true", "GITHUB_ACTIONS": "true", "HOME": str(job.folder.home)}
    env |= gpu_visibility_variables(devices)

    env[reports.VARIABLE] = reports.folder_of(job)
    env["GPUWHEEL_ALLOW_PUBLISH"] = "true" if job.run.request.allow_publish else ""
    return env


@cache
def _inherited_variables() -> dict[str, str]:
    """Return the variables of the user's environment that jobs get."""
    inherited = process.clean_environment(["NODE_EXTRA_CA_CERTS", "npm_config_*"])
    left_out = process.variables_matching(_HOME_VARIABLES)
    return {name: value for name, value in inherited.items() if name not in left_out}


def _render_outputs(spec: JobSpec, runner: StepRunner) -> dict[str, str]:
    """Render a job's outputs. As on GitHub, those that are empty or contain a secret are left out."""
    log = runner.job.log
    outputs = {}
    for name, template in spec.job.outputs.items():
        value = render_text(template, runner.job_scope())
        if log.masker.mask_text(value) != value:
            log.annotate("warning", SECRET_OUTPUT.format(name))
        elif value:
            outputs[name] = value
    return outputs
