"""Makes the jobs that come after the gate: those that publish a release, and the one that deploys GitHub Pages."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from gpuwheel.pipeline import triggers
from gpuwheel.pipeline.job_parts import JobParts
from gpuwheel.pipeline.steps import DIST, GITHUB_TOKEN, YamlMapping, deploy_pages_steps
from gpuwheel.pipeline.yaml_text import literal
from gpuwheel.wheels.config.release import ReleaseSettings
from gpuwheel.wheels.plan.checks import Check
from gpuwheel.wheels.publish.uploader import LOGIN, TRIAL_LOGIN


def release_jobs(parts: JobParts, release: ReleaseSettings, project_folder: str) -> dict[str, YamlMapping]:
    """Return the jobs `trial`, `publish` and `rolling`, as far as the configuration asks for them."""
    on_tag = "github.ref_type == 'tag'"
    if parts.config.table.workflow.schedule:
        on_tag += " && github.event_name != 'schedule'"

    jobs = {}
    if release.trial_index:
        jobs["trial"] = _trial_job(parts, release, on_tag)
    if release.publishes_tags or not release.rolling:
        jobs["publish"] = _tag_job(parts, release, on_tag, project_folder)
    if release.rolling:
        jobs["rolling"] = _rolling_job(parts)
    return jobs


def pages_job(parts: JobParts, check: Check) -> YamlMapping:
    """Return the job that deploys a check's artifact to GitHub Pages.

    It also runs after a change to the documentation alone, for which the gate concludes `skipped`.
    """
    settings = parts.config.table.workflow
    is_green = "needs.status.result == 'success'"
    if settings.gpu_runners is not False:  # Without GPU runners, `partial` is the usual conclusion.
        is_green += " && needs.status.outputs.conclusion != 'partial'"
    is_built = f"needs.{check.id}.result == 'success'"

    return {
        "needs": ("status", check.id),
        "if": f"${{{{ !cancelled() && {is_green} && {is_built} && {triggers.ON_DEFAULT_BRANCH} }}}}",
        **parts.on_default_runner(timeout_minutes=15),
        "environment": {"name": "github-pages", "url": "${{ steps.deploy.outputs.page_url }}"},
        "permissions": {"pages": "write", "id-token": "write"},
        "concurrency": "${{ github.workflow }}-pages",
        "steps": deploy_pages_steps(check.id, settings.retention_days),
    }


def _trial_job(parts: JobParts, release: ReleaseSettings, condition: str) -> YamlMapping:
    """Return the job that publishes a tag to the trial index."""
    permissions = parts.permissions("read")
    permissions["id-token"] = "write"
    keys = {"environment": literal(release.trial_environment), "permissions": permissions}
    return _publishing_job(parts, condition, keys, _secret_variables(TRIAL_LOGIN), options=" --trial-only")


def _tag_job(parts: JobParts, release: ReleaseSettings, condition: str, project_folder: str) -> YamlMapping:
    """Return the job that publishes a tag. It has the release's environment and the index's credentials."""
    env: YamlMapping = {}
    if release.github:
        permissions = parts.permissions("write")
        env |= GITHUB_TOKEN
    else:
        permissions = parts.permissions("read")
    if release.index:
        permissions["id-token"] = "write"
        env |= _secret_variables(LOGIN, takes_passwords=release.index != "pypi")

    needs = []
    if release.trial_index:
        needs.append("trial")
        condition += f" && needs.trial.result == 'success' && !inputs.{triggers.TRIAL_INPUT}"
        env |= _secret_variables(TRIAL_LOGIN)  # The trial index is read once more.

    keys = {"environment": literal(release.environment), "permissions": permissions}
    job = _publishing_job(parts, condition, keys, env, needs=needs)
    if release.static_index:
        path = literal((PurePosixPath(project_folder) / release.static_index).as_posix())
        job["steps"].append(parts.upload(path, if_empty="warn", name="static-index"))
    return job


def _rolling_job(parts: JobParts) -> YamlMapping:
    """Return the job that publishes the default branch. It needs no environment, and no index's credentials."""
    keys = {"permissions": parts.permissions("write"), "concurrency": "${{ github.workflow }}-rolling"}
    job = _publishing_job(parts, triggers.ON_DEFAULT_BRANCH, keys, GITHUB_TOKEN)
    if parts.config.table.workflow.gpu_runners is False:
        # Nobody tests each push by hand, so a complete run is enough. The release's text says that it is untested.
        job["if"] = f"${{{{ !cancelled() && needs.status.outputs.complete && {triggers.ON_DEFAULT_BRANCH} }}}}"
    return job


def _publishing_job(
    parts: JobParts,
    condition: str,
    keys: YamlMapping,
    env: YamlMapping,
    *,
    needs: Sequence[str] = (),
    options: str = "",
) -> YamlMapping:
    """Return a job that runs `gpuwheel publish` if the gate has concluded `success` and `condition` is true.

    `keys` are further keys of the job, and `env` has the variables of the step that publishes.
    """
    table = parts.config.table
    if triggers.promotes(table):
        needs = (*needs, "plan")
    all_needs: str | tuple[str, ...] = "status"
    if needs:
        all_needs = ("status", *needs)

    publish = parts.run(f"publish -v --require-receipts{options} --from {DIST}", env)
    return {
        "needs": all_needs,
        "if": f"${{{{ !cancelled() && needs.status.outputs.conclusion == 'success' && {condition} }}}}",
        **parts.on_default_runner(timeout_minutes=table.workflow.timeout_minutes),
        **keys,
        "steps": [*parts.set_up, *parts.fetch_release_files, publish],
    }


def _secret_variables(prefix: str, *, takes_passwords: bool = True) -> YamlMapping:
    """Return the variables that pass an index's credentials on from the repository's secrets of the same names."""
    names = [f"{prefix}_TOKEN"]
    if takes_passwords:
        names += [f"{prefix}_USERNAME", f"{prefix}_PASSWORD"]
    return {name: f"${{{{ secrets.{name} }}}}" for name in names}
