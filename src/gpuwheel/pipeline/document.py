"""What the workflow says. It names the kinds of job; their matrices are computed when it runs."""

import json
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from gpuwheel.core.ci_event import UNTRUSTED
from gpuwheel.core.git import repository_of
from gpuwheel.pipeline import triggers
from gpuwheel.pipeline.change import Change
from gpuwheel.pipeline.earlier_runs import COMPLETE_STEP
from gpuwheel.pipeline.gate import variable_of
from gpuwheel.pipeline.jobs import BUILD_JOBS, SIFTING_JOB, is_gated, plan_jobs
from gpuwheel.pipeline.own_jobs import gated_own_jobs, with_own_jobs
from gpuwheel.pipeline.runners import HOSTED, Runners, is_hosted
from gpuwheel.pipeline.steps import (
    BUILDING,
    CACHE,
    CACHING,
    CELLS,
    CLOCK,
    DIST,
    DOWNLOAD,
    DOWNLOAD_EARLIER,
    DOWNLOAD_PROMOTED,
    DOWNLOAD_RELEASE,
    DOWNLOAD_WHEELS,
    EARLIER,
    FETCH_RESULTS,
    FOR_GPU_TESTS,
    GITHUB_TOKEN,
    INSTALL,
    IS_OWN_CODE,
    OUT,
    REMOVE_BRANCHES,
    RESTORE,
    SAVE,
    SAVE_RESULTS,
    TRIMMING,
    YamlMapping,
    deploying_pages,
    download_of_branch,
    restore_cache_of,
)
from gpuwheel.pipeline.yaml_text import AnchoredMapping, literal, pinned
from gpuwheel.wheels.config.release import ReleaseSettings
from gpuwheel.wheels.plan.cells import Plan
from gpuwheel.wheels.plan.checks import Check, plan_checks
from gpuwheel.wheels.publish.uploader import LOGIN, TRIAL_LOGIN

_IS_COMPLETE = "needs.status.outputs.complete"


class WorkflowBuilder:
    def __init__(self, plan: Plan, folder: str, table: str | None) -> None:
        """These are paths in the repository: the project's, and the table's unless that is its pyproject.toml."""
        self._plan, self._folder, self._table = plan, folder, table
        self._settings = plan.config.table.workflow
        self._jobs_planned = plan_jobs(plan, Change(), is_local=True)  # gpuwheel's own engine has every job.
        self._planned = list(self._jobs_planned.matrices)
        self._has_tests = bool(plan.tests)
        self._sifts = bool(self._settings.gpu_driver and "gpu-tests" in self._planned)
        release = plan.config.table.release
        self._promotes = triggers.promotes(plan.config.table)
        self._lacks_gpu_runners = self._settings.gpu_runners is False
        self._reads_other_runs = self._promotes or bool(self._jobs_planned.branches)
        self._may_leave_packages_out = bool(self._settings.paths or (release and release.tags))
        self._download_release = DOWNLOAD_PROMOTED if self._promotes else DOWNLOAD_RELEASE
        self._builds = [job for job in BUILD_JOBS if job in self._planned]
        inputs = _checkout_inputs(plan.config.project)
        self._checkout = AnchoredMapping("checkout", {"uses": pinned("actions/checkout"), "with": inputs})
        self._set_up = (self._checkout, *INSTALL)
        self._saving_cache = (AnchoredMapping("trim", TRIMMING | self._run(f"ci trim-cache {CACHE}")), SAVE)
        self._release_files: list[YamlMapping] = [self._download_release]
        if triggers.takes_receipts(plan.config.table):
            step = {"if": f"inputs.{triggers.RECEIPTS_INPUT}", **self._run(f"ci take-receipts --into {DIST}")}
            self._release_files.append(AnchoredMapping("receipts", step))
        # The receipts are in a hidden folder.
        out = "${{ runner.temp }}/out"
        self._upload = AnchoredMapping("upload", self._uploading(out, "error", with_hidden=True))
        reports = self._uploading(out, "ignore", with_hidden=True)
        self._reports = AnchoredMapping("reports", {"if": "${{ !cancelled() }}", **reports})

    def whole(self, name: str, source: str) -> YamlMapping:
        release = self._plan.config.table.release
        env = {"GPUWHEEL_SOURCE": literal(source)}
        if self._table:
            env["TABLE"] = literal(self._table)
        if self._settings.pull_request_branches:
            env[UNTRUSTED] = f"${{{{ {triggers.on_pull_request_branch(self._settings)} }}}}"
        run = {"shell": "bash"}
        if self._folder != ".":
            run["working-directory"] = literal(self._folder)
        document = {
            "name": name,
            "on": triggers.events(self._plan.config.table),
            "permissions": self._permissions("read"),
            "concurrency": triggers.concurrency(self._settings),
            "env": env,
            "defaults": {"run": run},
            "jobs": self._jobs() | (self._releases(release) if release else {}) | self._pages(),
        }
        return with_own_jobs(document, self._plan.config, self._set_up)

    def _permissions(self, contents: str) -> YamlMapping:
        permissions = {"contents": contents}
        if self._reads_other_runs:
            permissions["actions"] = "read"
        return permissions

    def _jobs(self) -> dict[str, YamlMapping]:
        test = f'test -v --strict --only "$CELLS" --junit {OUT} --receipts {OUT} --earlier {EARLIER}'
        testing = [DOWNLOAD, DOWNLOAD_EARLIER, self._run(f'{test} "$RUNNER_TEMP"/dist/*.whl', CELLS), self._reports]
        built = self._builds[-1]
        sdist, api = "--sdist", f"--from {DIST}"
        if self._may_leave_packages_out:
            sdist, api = '--sdist --only "$CELLS"', '"$RUNNER_TEMP"/dist/*.whl'
        checking_api = [DOWNLOAD, RESTORE, self._run(f"api-check -v {api}", CACHING), *self._saving_cache]
        usual = {
            "libraries": self._matrix("libraries", self._building('--strict --only "$CELLS"')),
            "base-wheels": self._wheels("base-wheels"),
            "wheels": self._wheels("wheels"),
            "audit": self._matrix("audit", [DOWNLOAD, self._run('audit "$RUNNER_TEMP"/dist/*.whl')], built),
            "sdist": self._sdist(sdist),
            "api": self._matrix("api", checking_api, built),
            "tests": self._matrix("tests", testing, "audit"),
            "gpu-tests": self._matrix("gpu-tests", testing, SIFTING_JOB if self._sifts else "audit", on_gpu=True),
        }
        usual |= {check.id: self._check(check, built) for check in plan_checks(self._plan)}
        jobs = {"plan": self._planning()}
        for job in self._planned:
            if job == "gpu-tests" and self._sifts:
                jobs[SIFTING_JOB] = self._sifting()
            jobs[job] = usual[job]
        return jobs | {"status": self._status()}

    def _sdist(self, options: str) -> YamlMapping:
        """It waits for the wheels, so that it finds their objects in the cache."""
        most_caches = max((len(entry.caches) for entry in self._jobs_planned.matrices.get("sdist", [])), default=0)
        steps = [*map(restore_cache_of, range(most_caches)), self._build_step(options), self._upload]
        return self._matrix("sdist", steps, *self._builds)

    def _sifting(self) -> YamlMapping:
        step = {"id": "sift", **self._run(f"ci sift --from {DIST} --earlier {EARLIER} --receipts {OUT}")}
        upload = self._uploading("${{ runner.temp }}/out", "ignore", "test-earlier-results", with_hidden=True)
        return {
            "needs": ("plan", "audit"),
            "if": self._when_planned("needs.plan.outputs.gpu-tests"),
            **self._anywhere(30),
            "outputs": {"gpu-tests": "${{ steps.sift.outputs.gpu-tests }}"},
            "steps": [*self._set_up, DOWNLOAD_WHEELS, DOWNLOAD_EARLIER, step, upload],
        }

    def _when_planned(self, condition: str) -> str:
        """Return the condition of a job that needs others."""
        if self._may_leave_packages_out:
            # An earlier job may then have nothing to build, and by default a skipped job skips all after it.
            return f"${{{{ !cancelled() && !failure() && {condition} }}}}"
        return condition

    def _wheels(self, job: str) -> YamlMapping:
        earlier = [each for each in BUILD_JOBS[: BUILD_JOBS.index(job)] if each in self._builds]
        return self._matrix(job, [DOWNLOAD, *self._building(f'--strict --only "$CELLS" --reuse {DIST}')], *earlier)

    def _building(self, options: str) -> list[YamlMapping]:
        return [RESTORE, self._build_step(options), *self._saving_cache, self._upload]

    def _build_step(self, options: str) -> YamlMapping:
        """It stops before the job's limit, at which GitHub would not save the cache."""
        minutes = self._settings.timeout_minutes - min(10, self._settings.timeout_minutes // 5)
        return self._run(f"build -v --load-only {options} --time-limit {minutes} --out {OUT}", BUILDING)

    def _planning(self) -> YamlMapping:
        outputs = {job: f"${{{{ steps.plan.outputs.{job} }}}}" for job in self._planned}
        if self._promotes:
            outputs["promoted"] = "${{ steps.plan.outputs.promoted }}"
        if self._jobs_planned.branches:
            outputs["runs"] = "${{ steps.plan.outputs.runs }}"
        step = self._run("ci plan", GITHUB_TOKEN if self._reads_other_runs else None)
        steps = [*self._set_up, {"id": "plan", **step}, *(FETCH_RESULTS if self._has_tests else ())]
        return self._anywhere(10) | {"outputs": outputs, "steps": steps}

    def _matrix(self, job: str, steps: list[YamlMapping], *needs: str, on_gpu: bool = False) -> YamlMapping:
        clock = [CLOCK] if job in (*BUILD_JOBS, "sdist") else []
        entries = self._jobs_planned.matrices.get(job, [])
        if job == "wheels":  # It also builds a base wheel in a run in which nothing needs that.
            entries = entries + self._jobs_planned.matrices.get("base-wheels", [])
        branches = sorted({name for entry in entries for name in entry.branches})
        # A job that downloads nothing else has all of its wheels in the folder that it uploads.
        folder = "dist" if DOWNLOAD in steps else "out"
        siblings = [download_of_branch(branch, folder) for branch in branches]
        if siblings and folder == "out":
            steps = [*steps[:-1], REMOVE_BRANCHES, steps[-1]]
        return self._over_matrix(job, needs, on_gpu=on_gpu) | {"steps": [*clock, *self._set_up, *siblings, *steps]}

    def _over_matrix(self, job: str, needs: Sequence[str], *, on_gpu: bool) -> YamlMapping:
        """All of a job but its steps. An empty matrix is an error on GitHub, so the condition comes first."""
        output = f"needs.{SIFTING_JOB if SIFTING_JOB in needs else 'plan'}.outputs.{job}"
        condition = output
        if on_gpu and not self._settings.forks_on_self_hosted:
            condition += f" && {IS_OWN_CODE}"
        return {
            "name": f"${{{{ matrix.name || '{job}' }}}}",
            "needs": ("plan", *needs),
            "if": self._when_planned(condition) if needs else condition,
            "strategy": {"fail-fast": False, "matrix": f"${{{{ fromJSON({output}) }}}}"},
            "runs-on": "${{ matrix.runner }}",
            "timeout-minutes": self._settings.timeout_minutes,
        }

    def _check(self, check: Check, built: str) -> YamlMapping:
        settings, on_gpu = check.settings, bool(check.environment.gpu)
        job = self._over_matrix(check.id, [built] if check.wheels else [], on_gpu=on_gpu)
        if check.is_benchmark:
            job["continue-on-error"] = True
        download = [DOWNLOAD] if check.wheels else []
        steps: list[YamlMapping]
        if settings.container:
            job["container"] = {"image": literal(settings.container)} | ({"options": "--gpus all"} if on_gpu else {})
            script = {"shell": "sh", "run": 'sh -ec "$SCRIPT"', "env": {"SCRIPT": "${{ matrix.script }}"}}
            steps = [self._checkout, *download, script]
        else:
            steps = [*self._set_up, *download, self._run(f"check -v --strict --from {DIST} {check.name}")]
        if settings.artifact:
            steps.append(self._uploading("${{ matrix.uploads }}", "error", with_hidden=True))
        return job | {"steps": steps}

    def _status(self) -> YamlMapping:
        gated = [job for job in self._planned if is_gated(job)] + gated_own_jobs(self._settings)
        gated += [SIFTING_JOB] if self._sifts else []
        env = {"PLAN_RESULT": "${{ needs.plan.result }}"}
        env |= {variable_of(job): f"${{{{ toJSON(needs.{job}) }}}}" for job in gated}
        steps = [{"id": "gate", **self._run(f"ci status --from {DIST}", env)}]
        if self._has_tests:
            gate = {"id": "gate", **self._run(f"ci status --from {DIST} --earlier {EARLIER}", env)}
            steps = [DOWNLOAD_EARLIER, gate, SAVE_RESULTS]
        outputs = {"conclusion": "${{ steps.gate.outputs.conclusion }}"}
        if self._lacks_gpu_runners:
            upload = self._uploading("${{ runner.temp }}/dist", "error", FOR_GPU_TESTS, with_hidden=True)
            steps.append({"if": "steps.gate.outputs.left-tests", **upload})
            outputs["complete"] = "${{ steps.gate.outputs.complete }}"
        mark = {"name": COMPLETE_STEP, "if": "steps.gate.outputs.complete", "run": "true"}
        return {
            "needs": ("plan", *gated),
            "if": "always()",  # A required check that is skipped counts as passed.
            **self._anywhere(10),
            "outputs": outputs,
            "steps": [*self._set_up, *self._release_files, *steps, mark],
        }

    def _releases(self, release: ReleaseSettings) -> dict[str, YamlMapping]:
        """A tag's job has the environment and the index's credentials. The default branch's needs neither."""
        on_tag = "github.ref_type == 'tag'"
        if self._settings.schedule:
            on_tag += " && github.event_name != 'schedule'"
        jobs = {}
        if release.trial_index:
            permissions = self._permissions("read") | {"id-token": "write"}
            extra: YamlMapping = {"environment": literal(release.trial_environment), "permissions": permissions}
            jobs["trial"] = self._publishing(on_tag, extra, _secrets_of(TRIAL_LOGIN), options=" --trial-only")
        if release.publishes_tags or not release.rolling:
            jobs["publish"] = self._for_tags(release, on_tag)
        if release.rolling:
            extra = {"permissions": self._permissions("write"), "concurrency": "${{ github.workflow }}-rolling"}
            jobs["rolling"] = self._publishing(triggers.ON_DEFAULT_BRANCH, extra, GITHUB_TOKEN)
            if self._lacks_gpu_runners:  # Nobody tests each push by hand, and the release's text says so.
                jobs["rolling"]["if"] = f"${{{{ !cancelled() && {_IS_COMPLETE} && {triggers.ON_DEFAULT_BRANCH} }}}}"
        return jobs

    def _for_tags(self, release: ReleaseSettings, condition: str) -> YamlMapping:
        permissions = self._permissions("write" if release.github else "read")
        env: YamlMapping = dict(GITHUB_TOKEN) if release.github else {}
        if release.index:
            permissions["id-token"] = "write"
            env |= _secrets_of(LOGIN, takes_passwords=release.index != "pypi")
        needs = []
        if release.trial_index:
            needs.append("trial")
            condition += f" && needs.trial.result == 'success' && !inputs.{triggers.TRIAL_INPUT}"
            env |= _secrets_of(TRIAL_LOGIN)  # The trial index is read once more.
        extra = {"environment": literal(release.environment), "permissions": permissions}
        job = self._publishing(condition, extra, env, *needs)
        if release.static_index:
            path = literal((PurePosixPath(self._folder) / release.static_index).as_posix())
            job["steps"].append(self._uploading(path, "warn", name="static-index"))
        return job

    def _publishing(
        self, condition: str, extra: YamlMapping, env: YamlMapping, *needs: str, options: str = ""
    ) -> YamlMapping:
        if self._promotes:
            needs += ("plan",)
        return {
            "needs": ("status", *needs) if needs else "status",
            "if": f"${{{{ !cancelled() && needs.status.outputs.conclusion == 'success' && {condition} }}}}",
            **self._anywhere(self._settings.timeout_minutes),
            **extra,
            "steps": [
                *self._set_up,
                *self._release_files,
                self._run(f"publish -v --require-receipts{options} --from {DIST}", env),
            ],
        }

    def _pages(self) -> dict[str, YamlMapping]:
        """Deploy after a change to the documentation alone too, for which the gate concludes `skipped`."""
        check = next((check for check in plan_checks(self._plan) if check.settings.pages), None)
        if check is None:
            return {}
        is_green = "needs.status.result == 'success' && needs.status.outputs.conclusion != 'partial'"
        if self._lacks_gpu_runners:
            is_green = "needs.status.result == 'success'"
        is_built = f"needs.{check.id}.result == 'success'"
        job = {
            "needs": ("status", check.id),
            "if": f"${{{{ !cancelled() && {is_green} && {is_built} && {triggers.ON_DEFAULT_BRANCH} }}}}",
            **self._anywhere(15),
            "environment": {"name": "github-pages", "url": "${{ steps.deploy.outputs.page_url }}"},
            "permissions": {"pages": "write", "id-token": "write"},
            "concurrency": "${{ github.workflow }}-pages",
            "steps": deploying_pages(check.id, self._settings.retention_days),
        }
        return {"pages": job}

    def _anywhere(self, minutes: int) -> YamlMapping:
        labels = Runners(self._plan.config).default
        runs_on: str | tuple[str, ...] = literal(labels[0]) if len(labels) == 1 else tuple(map(literal, labels))
        if not (is_hosted(labels) or self._settings.forks_on_self_hosted):
            quoted = json.dumps(labels).replace("'", "''")
            runs_on = f"${{{{ {IS_OWN_CODE} && fromJSON('{quoted}') || '{HOSTED['default']}' }}}}"
        return {"runs-on": runs_on, "timeout-minutes": minutes}

    def _run(self, arguments: str, env: YamlMapping | None = None) -> YamlMapping:
        table = ' --config "$GITHUB_WORKSPACE/$TABLE"' if self._table else ""
        return {"run": f"gpuwheel{table} {arguments}"} | ({"env": env} if env else {})

    def _uploading(
        self, path: str, if_none: str, name: str = "${{ matrix.name }}", *, with_hidden: bool = False
    ) -> YamlMapping:
        inputs: YamlMapping = {"name": name, "path": path, "if-no-files-found": if_none}
        inputs |= {"retention-days": self._settings.retention_days, "overwrite": True}
        if with_hidden:
            inputs["include-hidden-files"] = True
        return {"uses": pinned("actions/upload-artifact"), "with": inputs}


def _secrets_of(login: str, *, takes_passwords: bool = True) -> YamlMapping:
    names = ("TOKEN", "USERNAME", "PASSWORD") if takes_passwords else ("TOKEN",)
    return {f"{login}_{name}": f"${{{{ secrets.{login}_{name} }}}}" for name in names}


def _checkout_inputs(project: Path) -> YamlMapping:
    """Ask for submodules and Git LFS only where they are used, since either fails in an image that has no git."""
    repository = repository_of(project) or project
    inputs: YamlMapping = {"fetch-depth": 0, "persist-credentials": False}
    if (repository / ".gitmodules").exists():
        inputs["submodules"] = "recursive"
    attribute_files = [folder / ".gitattributes" for folder in (repository, project)]
    if any(file.is_file() and b"filter=lfs" in file.read_bytes() for file in attribute_files):
        inputs["lfs"] = True
    return inputs
