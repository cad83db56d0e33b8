"""Runs one cell from an empty folder to its outputs."""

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
from gpuwheel.gpus.detect import Device, driver_search_path, only_these
from gpuwheel.runner.context import Cancellation, JobContext, JobSpec, RunContext
from gpuwheel.runner.events import JobOutput, StepStarted
from gpuwheel.runner.job import reports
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
_PERSONAL = ("XDG_*", "TMPDIR", "TEMP", "TMP", "NETRC", "UV_CACHE_DIR", "PIP_CACHE_DIR")


def run_job(spec: JobSpec, run: RunContext, devices: Sequence[Device], cancellation: Cancellation) -> JobRecord:
    record, started = spec.record, time.monotonic()
    assert record.log is not None
    name = spec.scope["github"]["repository"].rpartition("/")[2].strip(".") or "repository"
    folder = JobFolder(run.scratch / Path(record.log).stem, name)

    def write(lines: bytes) -> None:
        if lines:
            run.emit(JobOutput(record, lines))

    log = JobLog(record.name, run.masker, write, lambda text: job.path(text).read_bytes())
    job = JobContext(run, folder, log, maps_tmp=not run.isolation.on_host or spec.container is not None)
    job.in_container = spec.container is not None
    runner = None
    outputs: dict[str, str] = {}
    conclusion: JobConclusion = "failure"
    try:
        with ExitStack() as stack:
            stack.callback(remove_tree, folder.root)
            folder.create()
            if _is_hosted(spec, run):
                from gpuwheel.runner.machine.hosted import limited_disk

                stack.enter_context(limited_disk(folder.root, log.say))
            runner = _prepare(spec, job, devices, cancellation, stack)
            runner.run_all(spec.job.steps, spec.workflow.origin)
            outputs = _outputs(spec, runner)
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


def _is_hosted(spec: JobSpec, run: RunContext) -> bool:
    """Say whether a job is to be treated as one on GitHub's own runners."""
    return run.request.like_github and spec.record.runner.startswith("ubuntu-")


def _prepare(
    spec: JobSpec, job: JobContext, devices: Sequence[Device], cancellation: Cancellation, stack: ExitStack
) -> StepRunner:
    run, folder = job.run, job.folder
    files = stack.enter_context(closing(StepFiles(folder.control)))
    github = spec.scope["github"] | {"job": spec.record.id, "workspace": str(folder.workspace)}
    github["event_path"] = str(run.sources.shared / "event.json")
    runner = spec.demand.runner_context | {"name": "gpuwheel", "temp": str(folder.temp)}
    runner |= {"tool_cache": str(folder.root / "tools"), "workspace": str(folder.workspace.parent)}
    if _is_hosted(spec, run):
        runner["environment"] = "github-hosted"
    github |= files.paths
    scope = spec.scope | {"github": github, "runner": runner}

    mark = LIKE_GITHUB if run.request.like_github else "GPUWHEEL"
    job.env |= {mark: "true"} | ({} if spec.container else run.isolation.variables)
    job.env |= run.request.env | render_texts(spec.workflow.env, scope)
    job.env |= render_texts(spec.job.env, scope)
    base = _base_environment(scope, folder, devices, in_container=spec.container is not None)
    base[reports.VARIABLE] = reports.folder_of(job)
    base["GPUWHEEL_ALLOW_PUBLISH"] = "true" if run.request.allow_publish else ""
    if spec.container:
        base |= render_texts(spec.container.env, scope | {"env": job.env})
    else:
        base["PATH"] = f"{base.get('PATH', os.defpath)}:{run.sources.shared}/bin/fallback"
    shell, base = start_shell(spec, job, devices, base, stack)

    # Unlike `shell: bash`, this has no pipefail.
    defaults = {"shell": "sh" if spec.container else "bash -e {0}"}
    for run_defaults in (spec.workflow.run_defaults, spec.job.run_defaults):
        defaults |= render_texts(run_defaults, scope | {"env": job.env})
    return StepRunner(
        job=job,
        session=shell,
        files=files,
        scope=scope,
        base_env=base,
        defaults=defaults,
        cancellation=cancellation,
        minutes=render_number(spec.job.timeout_minutes, scope),
        announce=lambda step: run.emit(StepStarted(spec.record, step)),
    )


def _base_environment(
    scope: dict[str, Any], folder: JobFolder, devices: Sequence[Device], *, in_container: bool
) -> dict[str, str]:
    inherited = _inherited_variables()
    if in_container:
        # Paths of this machine mean nothing in an image.
        inherited = {name: value for name, value in inherited.items() if "://" in value}
    elif devices:
        inherited = inherited | driver_search_path()
    shown = {key: value for key, value in scope["github"].items() if key not in ("token", "event")}
    return {
        **inherited,
        **{f"GITHUB_{key.upper()}": to_text(value) for key, value in shown.items()},
        **{f"RUNNER_{key.upper()}": value for key, value in scope["runner"].items()},
        **dict.fromkeys(("CI", "GITHUB_ACTIONS"), "true"),
        "HOME": str(folder.home),
        **only_these(devices),
    }


@cache
def _inherited_variables() -> dict[str, str]:
    inherited = process.clean_environment(["NODE_EXTRA_CA_CERTS", "npm_config_*"])
    return {name: inherited[name] for name in inherited.keys() - process.variables_matching(_PERSONAL)}


def _outputs(spec: JobSpec, runner: StepRunner) -> dict[str, str]:
    outputs = {}
    for name, template in spec.job.outputs.items():
        value = render_text(template, runner.job_scope())
        if runner.job.log.masker.mask_text(value) != value:
            runner.job.log.annotate("warning", SECRET_OUTPUT.format(name))
        elif value:
            outputs[name] = value
    return outputs
