"""What the workflow says. It names the kinds of job; their matrices are computed when it runs."""

import json
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

from gpuwheel.core.git import repository_of
from gpuwheel.pipeline.change import Change
from gpuwheel.pipeline.gate import variable_of
from gpuwheel.pipeline.jobs import BUILD_JOBS, is_gated, plan_jobs
from gpuwheel.pipeline.runners import HOSTED, Runners, is_hosted
from gpuwheel.pipeline.yaml_text import Script, Shared, literal, pinned
from gpuwheel.wheels.config.release import ReleaseSettings
from gpuwheel.wheels.plan.cells import Plan
from gpuwheel.wheels.plan.checks import Check, plan_checks

Node = dict[str, Any]

_IS_OWN_CODE = (
    "(github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository)"
)
_GITHUB_TOKEN = {"GITHUB_TOKEN": "${{ github.token }}"}
_DIST, _OUT = '"$RUNNER_TEMP/dist"', '"$RUNNER_TEMP/out"'

# `uv tool install` would ignore the hash in a wheel's URL, and replace the copy that another runner on the same
# machine is using. --project keeps the repository's own uv settings out of it.
_INSTALLING = Script("""\
venv="$RUNNER_TEMP/gpuwheel-venv"
uv venv --project "$RUNNER_TEMP" --python 3.12 "$venv"
uv pip install --project "$RUNNER_TEMP" --python "$venv" "${GPUWHEEL_SOURCE:?Set workflow.source in the table.}"
printf '%s\\n' "$venv/bin" "$venv/Scripts" >> "$GITHUB_PATH"
""")
# gpuwheel's own engine sets GPUWHEEL, and brings itself along.
_INSTALL = (
    Shared("uv", {"if": "${{ !env.GPUWHEEL }}", "uses": pinned("astral-sh/setup-uv"), "with": {"enable-cache": False}}),
    Shared("gpuwheel", {"if": "${{ !env.GPUWHEEL }}", "working-directory": ".", "run": _INSTALLING}),
)
_CELLS = Shared("cells", {"CELLS": "${{ matrix.cells }}"})

_CLOCK = Shared("clock", {"id": "clock", "working-directory": ".", "run": 'echo "now=$(date +%s)" >> "$GITHUB_OUTPUT"'})
# A release is built from nothing but its sources, and gpuwheel's own engine has the user's cache.
_USES_CACHE = "!env.GPUWHEEL && github.ref_type != 'tag'"
_CACHE = {
    "path": "${{ runner.temp }}/cache",
    "key": "${{ github.workflow }}-${{ matrix.name }}+${{ github.run_id }}-${{ github.run_attempt }}",
}
_RESTORE = Shared(
    "restore",
    {
        "if": f"${{{{ {_USES_CACHE} }}}}",
        "uses": pinned("actions/cache/restore"),
        "with": _CACHE | {"restore-keys": "${{ github.workflow }}-${{ matrix.name }}+"},
    },
)
_SAVE = Shared(
    "save", {"if": f"${{{{ always() && {_USES_CACHE} }}}}", "uses": pinned("actions/cache/save"), "with": _CACHE}
)
_BUILDING = Shared(
    "building",
    {
        **_CELLS,
        "GPUWHEEL_STARTED": "${{ steps.clock.outputs.now }}",
        "GPUWHEEL_BUILD_CACHE_DIR": (
            "${{ env.GPUWHEEL_BUILD_CACHE_DIR || !env.GPUWHEEL && format('{0}/cache', runner.temp) || '' }}"
        ),
    },
)


def _download(pattern: str) -> Node:
    inputs = {"pattern": pattern, "path": "${{ runner.temp }}/dist", "merge-multiple": True}
    return {"uses": pinned("actions/download-artifact"), "with": inputs}


_DOWNLOAD = Shared("download", {"if": "matrix.downloads", **_download("${{ matrix.downloads }}")})
_DOWNLOAD_RELEASE = Shared("release", _download("{wheel-*,sdist,test-*}"))


class Document:
    def __init__(self, plan: Plan, folder: str, table: str | None) -> None:
        """These are paths in the repository: the project's, and the table's unless that is its pyproject.toml."""
        self._plan, self._folder, self._table = plan, folder, table
        self._settings = plan.config.table.workflow
        self._planned = list(plan_jobs(plan, Change()).matrices)
        self._builds = [job for job in BUILD_JOBS if job in self._planned]
        inputs: Node = {"fetch-depth": 0, "persist-credentials": False}
        # Only where there are some: with this input, the action fails in an image that has no git.
        if ((repository_of(plan.config.project) or plan.config.project) / ".gitmodules").exists():
            inputs["submodules"] = "recursive"
        self._checkout = Shared("checkout", {"uses": pinned("actions/checkout"), "with": inputs})
        self._set_up = (self._checkout, *_INSTALL)
        # The receipts are in a hidden folder.
        out = "${{ runner.temp }}/out"
        self._upload = Shared("upload", self._uploading(out, "error", with_hidden=True))
        reports = self._uploading(out, "ignore", with_hidden=True)
        self._reports = Shared("reports", {"if": "${{ !cancelled() }}", **reports})

    def whole(self, name: str, source: str | None) -> Node:
        release = self._plan.config.table.release
        push: Node = {"branches": self._settings.branches}
        if release:
            push["tags"] = (release.tag.replace("{version}", "*"),)
        env = {"GPUWHEEL_SOURCE": literal(source) if source else "${{ vars.GPUWHEEL_SOURCE }}"}
        if self._table:
            env["TABLE"] = literal(self._table)
        run = {"shell": "bash"}
        if self._folder != ".":
            run["working-directory"] = literal(self._folder)
        return {
            "name": name,
            # Without merge_group, a merge queue would wait in vain for the required check.
            "on": {"push": push, "pull_request": None, "merge_group": None, "workflow_dispatch": None},
            "permissions": {"contents": "read"},
            # Each push has a group of its own: the next one may change only documentation, and so test nothing.
            "concurrency": {
                "group": "${{ github.workflow }}-${{ github.ref }}-${{ github.event_name == 'push' && github.sha }}",
                "cancel-in-progress": "${{ github.ref_type != 'tag' }}",
            },
            "env": env,
            "defaults": {"run": run},
            "jobs": self._jobs() | (self._releases(release) if release else {}),
        }

    def _jobs(self) -> dict[str, Node]:
        test = f'test -v --strict --only "$CELLS" --junit {_OUT} --receipts {_OUT} "$RUNNER_TEMP"/dist/*.whl'
        built = self._builds[-1]
        usual = {
            "libraries": self._matrix("libraries", self._building('--strict --only "$CELLS"')),
            "base-wheels": self._wheels("base-wheels"),
            "wheels": self._wheels("wheels"),
            "audit": self._matrix("audit", [_DOWNLOAD, self._run('audit "$RUNNER_TEMP"/dist/*.whl')], built),
            "sdist": self._matrix("sdist", self._building("--sdist")),
            "api": self._matrix("api", [_DOWNLOAD, self._run(f"api-check -v --from {_DIST}")], built),
            "tests": self._matrix("tests", [_DOWNLOAD, self._run(test, _CELLS), self._reports], "audit"),
            "gpu-tests": self._matrix(
                "gpu-tests", [_DOWNLOAD, self._run(test, _CELLS), self._reports], "audit", on_gpu=True
            ),
        }
        usual |= {check.id: self._check(check, built) for check in plan_checks(self._plan)}
        return {"plan": self._planning(), **{job: usual[job] for job in self._planned}, "status": self._status()}

    def _wheels(self, job: str) -> Node:
        earlier = [each for each in BUILD_JOBS[: BUILD_JOBS.index(job)] if each in self._builds]
        return self._matrix(job, [_DOWNLOAD, *self._building(f'--strict --only "$CELLS" --reuse {_DIST}')], *earlier)

    def _building(self, options: str) -> list[Node]:
        """It stops before the job's limit, at which GitHub would not save the cache."""
        minutes = self._settings.timeout_minutes - min(10, self._settings.timeout_minutes // 5)
        run = self._run(f"build -v --load-only {options} --time-limit {minutes} --out {_OUT}", _BUILDING)
        return [_RESTORE, run, _SAVE, self._upload]

    def _planning(self) -> Node:
        outputs = {job: f"${{{{ steps.plan.outputs.{job} }}}}" for job in self._planned}
        return self._anywhere(10) | {
            "outputs": outputs,
            "steps": [*self._set_up, {"id": "plan", **self._run("ci plan")}],
        }

    def _matrix(self, job: str, steps: list[Node], *needs: str, on_gpu: bool = False) -> Node:
        clock = [_CLOCK] if _SAVE in steps else []
        return self._over_matrix(job, needs, on_gpu=on_gpu) | {"steps": [*clock, *self._set_up, *steps]}

    def _over_matrix(self, job: str, needs: Sequence[str], *, on_gpu: bool) -> Node:
        """All of a job but its steps. An empty matrix is an error on GitHub, so the condition comes first."""
        output = f"needs.plan.outputs.{job}"
        is_guarded = on_gpu and not self._settings.forks_on_self_hosted
        return {
            "name": f"${{{{ matrix.name || '{job}' }}}}",
            "needs": ("plan", *needs),
            "if": f"{output} && {_IS_OWN_CODE}" if is_guarded else output,
            "strategy": {"fail-fast": False, "matrix": f"${{{{ fromJSON({output}) }}}}"},
            "runs-on": "${{ matrix.runner }}",
            "timeout-minutes": self._settings.timeout_minutes,
        }

    def _check(self, check: Check, built: str) -> Node:
        settings, on_gpu = check.settings, bool(check.environment.gpu)
        job = self._over_matrix(check.id, [built] if check.wheels else [], on_gpu=on_gpu)
        if check.is_benchmark:
            job["continue-on-error"] = True
        download = [_DOWNLOAD] if check.wheels else []
        steps: list[Node]
        if settings.container:
            job["container"] = {"image": literal(settings.container)} | ({"options": "--gpus all"} if on_gpu else {})
            script = {"shell": "sh", "run": 'sh -ec "$SCRIPT"', "env": {"SCRIPT": "${{ matrix.script }}"}}
            steps = [self._checkout, *download, script]
        else:
            steps = [*self._set_up, *download, self._run(f"check -v --strict --from {_DIST} {check.name}")]
        if settings.artifact:
            steps.append(self._uploading("${{ matrix.uploads }}", "error", with_hidden=True))
        return job | {"steps": steps}

    def _status(self) -> Node:
        gated = [job for job in self._planned if is_gated(job)]
        env = {"PLAN_RESULT": "${{ needs.plan.result }}"}
        env |= {variable_of(job): f"${{{{ toJSON(needs.{job}) }}}}" for job in gated}
        return {
            "needs": ("plan", *gated),
            "if": "always()",  # A required check that is skipped counts as passed.
            **self._anywhere(10),
            "outputs": {"conclusion": "${{ steps.gate.outputs.conclusion }}"},
            "steps": [*self._set_up, _DOWNLOAD_RELEASE, {"id": "gate", **self._run(f"ci status --from {_DIST}", env)}],
        }

    def _releases(self, release: ReleaseSettings) -> dict[str, Node]:
        """A tag's job has the environment and the index's credentials. The default branch's needs neither."""
        jobs = {}
        if release.publishes_tags or not release.rolling:
            jobs["publish"] = self._for_tags(release)
        if release.rolling:
            on_default_branch = "github.ref == format('refs/heads/{0}', github.event.repository.default_branch)"
            extra = {"permissions": {"contents": "write"}, "concurrency": "${{ github.workflow }}-rolling"}
            jobs["rolling"] = self._publishing(on_default_branch, extra, _GITHUB_TOKEN)
        return jobs

    def _for_tags(self, release: ReleaseSettings) -> Node:
        permissions = {"contents": "read"}
        env: Node = {}
        if release.github:
            permissions["contents"] = "write"
            env |= _GITHUB_TOKEN
        if release.index:
            permissions["id-token"] = "write"
            # PyPI takes no passwords.
            credentials = ("TOKEN",) if release.index == "pypi" else ("TOKEN", "USERNAME", "PASSWORD")
            env |= {f"UV_PUBLISH_{name}": f"${{{{ secrets.UV_PUBLISH_{name} }}}}" for name in credentials}
        extra = {"environment": literal(release.environment), "permissions": permissions}
        job = self._publishing("github.ref_type == 'tag'", extra, env)
        if release.static_index:
            path = literal((PurePosixPath(self._folder) / release.static_index).as_posix())
            job["steps"].append(self._uploading(path, "warn", name="static-index"))
        return job

    def _publishing(self, condition: str, extra: Node, env: Node) -> Node:
        return {
            "needs": "status",
            "if": f"${{{{ !cancelled() && needs.status.outputs.conclusion == 'success' && {condition} }}}}",
            **self._anywhere(self._settings.timeout_minutes),
            **extra,
            "steps": [
                *self._set_up,
                _DOWNLOAD_RELEASE,
                self._run(f"publish -v --require-receipts --from {_DIST}", env),
            ],
        }

    def _anywhere(self, minutes: int) -> Node:
        labels = Runners(self._plan.config).default
        runs_on: str | tuple[str, ...] = literal(labels[0]) if len(labels) == 1 else tuple(map(literal, labels))
        if not (is_hosted(labels) or self._settings.forks_on_self_hosted):
            quoted = json.dumps(labels).replace("'", "''")
            runs_on = f"${{{{ {_IS_OWN_CODE} && fromJSON('{quoted}') || '{HOSTED['default']}' }}}}"
        return {"runs-on": runs_on, "timeout-minutes": minutes}

    def _run(self, arguments: str, env: Node | None = None) -> Node:
        table = ' --config "$GITHUB_WORKSPACE/$TABLE"' if self._table else ""
        return {"run": f"gpuwheel{table} {arguments}"} | ({"env": env} if env else {})

    def _uploading(
        self, path: str, if_none: str, name: str = "${{ matrix.name }}", *, with_hidden: bool = False
    ) -> Node:
        inputs: Node = {"name": name, "path": path, "if-no-files-found": if_none}
        inputs |= {"retention-days": self._settings.retention_days, "overwrite": True}
        if with_hidden:
            inputs["include-hidden-files"] = True
        return {"uses": pinned("actions/upload-artifact"), "with": inputs}
