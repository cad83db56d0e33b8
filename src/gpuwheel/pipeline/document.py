"""Builds the generated workflow as a mapping. It names the kinds of job, whose matrices are computed when it runs."""

from collections.abc import Sequence

from gpuwheel.core.ci_event import UNTRUSTED
from gpuwheel.pipeline import triggers
from gpuwheel.pipeline.change import Change
from gpuwheel.pipeline.earlier_runs import COMPLETE_STEP
from gpuwheel.pipeline.gate import variable_of
from gpuwheel.pipeline.job_parts import JobParts
from gpuwheel.pipeline.jobs import BUILD_JOBS, SIFTING_JOB, plan_jobs
from gpuwheel.pipeline.own_jobs import gated_own_jobs, with_own_jobs
from gpuwheel.pipeline.release_jobs import pages_job, release_jobs
from gpuwheel.pipeline.steps import (
    BUILD_ENV,
    CACHE,
    CACHE_ENV,
    CELLS_ENV,
    CLOCK,
    DIST,
    DOWNLOAD,
    DOWNLOAD_EARLIER,
    DOWNLOAD_WHEELS,
    EARLIER,
    FETCH_RESULTS,
    FOR_GPU_TESTS,
    GITHUB_TOKEN,
    IS_OWN_CODE,
    OUT,
    REMOVE_BRANCHES,
    RESTORE_CACHE,
    SAVE_CACHE,
    SAVE_RESULTS,
    TRIM_CACHE,
    YamlMapping,
    download_branch_step,
    restore_other_cache_step,
)
from gpuwheel.pipeline.yaml_text import AnchoredMapping, literal
from gpuwheel.wheels.plan.cells import Plan
from gpuwheel.wheels.plan.checks import Check, plan_checks

_DOWNLOADED_WHEELS = '"$RUNNER_TEMP"/dist/*.whl'
_OUT_FOLDER = "${{ runner.temp }}/out"


class WorkflowBuilder:
    """Builds the workflow for one plan.

    `folder` is the project's path in the repository. `table` is the path of the configuration's file, or None if that
    is the project's pyproject.toml.
    """

    def __init__(self, plan: Plan, folder: str, table: str | None) -> None:
        self._plan = plan
        self._folder = folder
        self._table = table
        self._settings = plan.config.table.workflow

        # A run of everything on gpuwheel's own engine has every job that any run can have.
        self._planned = plan_jobs(plan, Change(), is_local=True)
        self._build_jobs = [job for job in BUILD_JOBS if job in self._planned.matrices]
        self._has_sifting_job = bool(self._settings.gpu_driver and "gpu-tests" in self._planned.matrices)
        self._promotes = triggers.promotes(plan.config.table)
        release = plan.config.table.release
        self._may_leave_packages_out = bool(self._settings.paths or (release and release.tags))

        reads_other_runs = self._promotes or bool(self._planned.branches)
        self._parts = JobParts(plan.config, has_own_table_file=bool(table), reads_other_runs=reads_other_runs)

        trim_cache = AnchoredMapping("trim", TRIM_CACHE | self._parts.run(f"ci trim-cache {CACHE}"))
        self._save_cache = (trim_cache, SAVE_CACHE)
        # These uploads include hidden files, since the receipts are in a hidden folder.
        upload_builds = self._parts.upload(_OUT_FOLDER, if_empty="error", with_hidden=True)
        self._upload_builds = AnchoredMapping("upload", upload_builds)
        upload_reports = self._parts.upload(_OUT_FOLDER, if_empty="ignore", with_hidden=True)
        self._upload_reports = AnchoredMapping("reports", {"if": "${{ !cancelled() }}", **upload_reports})

    def build(self, name: str, source: str) -> YamlMapping:
        """Return the whole workflow. `source` is the requirement from which its jobs install gpuwheel."""
        env = {"GPUWHEEL_SOURCE": literal(source)}
        if self._table:
            env["TABLE"] = literal(self._table)
        if self._settings.pull_request_branches:
            env[UNTRUSTED] = f"${{{{ {triggers.on_pull_request_branch(self._settings)} }}}}"

        run_defaults = {"shell": "bash"}
        if self._folder != ".":
            run_defaults["working-directory"] = literal(self._folder)

        document = {
            "name": name,
            "on": triggers.events(self._plan.config.table),
            "permissions": self._parts.permissions("read"),
            "concurrency": triggers.concurrency(self._settings),
            "env": env,
            "defaults": {"run": run_defaults},
            "jobs": self._jobs_up_to_gate() | self._jobs_after_gate(),
        }
        return with_own_jobs(document, self._plan.config, self._parts.set_up)

    def _jobs_up_to_gate(self) -> dict[str, YamlMapping]:
        """Return the job `plan`, the jobs that it can plan, and the gate."""
        candidates = {
            "libraries": self._matrix_job("libraries", self._build_steps('--strict --only "$CELLS"')),
            "base-wheels": self._wheels_job("base-wheels"),
            "wheels": self._wheels_job("wheels"),
            "audit": self._audit_job(),
            "sdist": self._sdist_job(),
            "api": self._api_job(),
            "tests": self._matrix_job("tests", self._test_steps(), needs=["audit"]),
            "gpu-tests": self._gpu_tests_job(),
        }
        for check in plan_checks(self._plan):
            candidates[check.id] = self._check_job(check)

        jobs = {"plan": self._plan_job()}
        for job in self._planned.matrices:
            if job == "gpu-tests" and self._has_sifting_job:
                jobs[SIFTING_JOB] = self._sifting_job()
            jobs[job] = candidates[job]
        jobs["status"] = self._gate_job()
        return jobs

    def _jobs_after_gate(self) -> dict[str, YamlMapping]:
        """Return the jobs that publish releases and deploy pages."""
        jobs: dict[str, YamlMapping] = {}
        if release := self._plan.config.table.release:
            jobs |= release_jobs(self._parts, release, self._folder)
        for check in plan_checks(self._plan):
            if check.settings.pages:
                jobs["pages"] = pages_job(self._parts, check)
                break
        return jobs

    def _plan_job(self) -> YamlMapping:
        """Return the first job, whose outputs are the matrices of the others."""
        output_names = list(self._planned.matrices)
        if self._promotes:
            output_names.append("promoted")
        if self._planned.branches:
            output_names.append("runs")
        outputs = {name: f"${{{{ steps.plan.outputs.{name} }}}}" for name in output_names}

        env = None
        if self._parts.reads_other_runs:
            env = GITHUB_TOKEN
        steps = [*self._parts.set_up, {"id": "plan", **self._parts.run("ci plan", env)}]
        if self._plan.tests:
            steps += FETCH_RESULTS
        return {**self._parts.on_default_runner(timeout_minutes=10), "outputs": outputs, "steps": steps}

    def _wheels_job(self, job: str) -> YamlMapping:
        """Return a job that builds wheels from the outputs of the build jobs before it."""
        earlier_jobs = BUILD_JOBS[: BUILD_JOBS.index(job)]
        needs = [earlier for earlier in earlier_jobs if earlier in self._build_jobs]
        steps = [DOWNLOAD, *self._build_steps(f'--strict --only "$CELLS" --reuse {DIST}')]
        return self._matrix_job(job, steps, needs=needs)

    def _audit_job(self) -> YamlMapping:
        steps = [DOWNLOAD, self._parts.run(f"audit {_DOWNLOADED_WHEELS}")]
        return self._matrix_job("audit", steps, needs=[self._build_jobs[-1]])

    def _sdist_job(self) -> YamlMapping:
        """Return the job that builds the sdists. It waits for the wheels, so that it finds their objects cached."""
        options = "--sdist"
        if self._may_leave_packages_out:
            options += ' --only "$CELLS"'

        entries = self._planned.matrices.get("sdist", [])
        cache_count = max((len(entry.caches) for entry in entries), default=0)
        steps = [restore_other_cache_step(position) for position in range(cache_count)]
        steps += [self._build_command(options), self._upload_builds]
        return self._matrix_job("sdist", steps, needs=self._build_jobs)

    def _api_job(self) -> YamlMapping:
        """Return the job that compares the wheels' API with that of the last release."""
        if self._may_leave_packages_out:
            wheels = _DOWNLOADED_WHEELS
        else:
            wheels = f"--from {DIST}"
        steps = [DOWNLOAD, RESTORE_CACHE, self._parts.run(f"api-check -v {wheels}", CACHE_ENV), *self._save_cache]
        return self._matrix_job("api", steps, needs=[self._build_jobs[-1]])

    def _sifting_job(self) -> YamlMapping:
        """Return the job that takes the rows with valid earlier results out of the matrix of `gpu-tests`."""
        sift = {"id": "sift", **self._parts.run(f"ci sift --from {DIST} --earlier {EARLIER} --receipts {OUT}")}
        upload = self._parts.upload(_OUT_FOLDER, if_empty="ignore", name="test-earlier-results", with_hidden=True)
        return {
            "needs": ("plan", "audit"),
            "if": self._tolerating_skips("needs.plan.outputs.gpu-tests"),
            **self._parts.on_default_runner(timeout_minutes=30),
            "outputs": {"gpu-tests": "${{ steps.sift.outputs.gpu-tests }}"},
            "steps": [*self._parts.set_up, DOWNLOAD_WHEELS, DOWNLOAD_EARLIER, sift, upload],
        }

    def _gpu_tests_job(self) -> YamlMapping:
        """Return the job that runs the tests on GPUs, once the audit has passed."""
        needs = ["audit"]
        if self._has_sifting_job:
            needs = [SIFTING_JOB]
        return self._matrix_job("gpu-tests", self._test_steps(), needs=needs, on_gpu=True)

    def _check_job(self, check: Check) -> YamlMapping:
        """Return the job that runs one of the configuration's checks or benchmarks."""
        settings = check.settings
        on_gpu = bool(check.environment.gpu)
        needs = []
        downloads = []
        if check.wheels:
            needs.append(self._build_jobs[-1])
            downloads.append(DOWNLOAD)

        job = self._matrix_keys(check.id, needs, on_gpu=on_gpu)
        if check.is_benchmark:
            job["continue-on-error"] = True

        steps: list[YamlMapping]
        if settings.container:
            job["container"] = {"image": literal(settings.container)}
            if on_gpu:
                job["container"]["options"] = "--gpus all"
            script = {"shell": "sh", "run": 'sh -ec "$SCRIPT"', "env": {"SCRIPT": "${{ matrix.script }}"}}
            steps = [self._parts.checkout, *downloads, script]
        else:
            steps = [*self._parts.set_up, *downloads, self._parts.run(f"check -v --strict --from {DIST} {check.name}")]
        if settings.artifact:
            steps.append(self._parts.upload("${{ matrix.uploads }}", if_empty="error", with_hidden=True))

        job["steps"] = steps
        return job

    def _gate_job(self) -> YamlMapping:
        """Return the job `status`, which passes only if all planned jobs have succeeded."""
        gated = [*self._planned.gated, *gated_own_jobs(self._settings)]
        if self._has_sifting_job:
            gated.append(SIFTING_JOB)

        env = {"PLAN_RESULT": "${{ needs.plan.result }}"}
        for job in gated:
            env[variable_of(job)] = f"${{{{ toJSON(needs.{job}) }}}}"

        steps = [*self._parts.set_up, *self._parts.fetch_release_files]
        if self._plan.tests:
            gate = {"id": "gate", **self._parts.run(f"ci status --from {DIST} --earlier {EARLIER}", env)}
            steps += [DOWNLOAD_EARLIER, gate, SAVE_RESULTS]
        else:
            steps.append({"id": "gate", **self._parts.run(f"ci status --from {DIST}", env)})

        outputs = {"conclusion": "${{ steps.gate.outputs.conclusion }}"}
        if self._settings.gpu_runners is False:
            upload = self._parts.upload(
                "${{ runner.temp }}/dist", if_empty="error", name=FOR_GPU_TESTS, with_hidden=True
            )
            steps.append({"if": "steps.gate.outputs.left-tests", **upload})
            outputs["complete"] = "${{ steps.gate.outputs.complete }}"
        steps.append({"name": COMPLETE_STEP, "if": "steps.gate.outputs.complete", "run": "true"})

        return {
            "needs": ("plan", *gated),
            "if": "always()",  # A required check that is skipped counts as passed.
            **self._parts.on_default_runner(timeout_minutes=10),
            "outputs": outputs,
            "steps": steps,
        }

    def _build_steps(self, options: str) -> list[YamlMapping]:
        """Return the steps that restore the build cache, build, save the cache, and upload what was built."""
        return [RESTORE_CACHE, self._build_command(options), *self._save_cache, self._upload_builds]

    def _build_command(self, options: str) -> YamlMapping:
        """Return the step that runs `gpuwheel build`.

        Its time limit is shorter than the job's, since GitHub does not save the cache of a job that has timed out.
        """
        spare_minutes = min(10, self._settings.timeout_minutes // 5)
        minutes = self._settings.timeout_minutes - spare_minutes
        return self._parts.run(f"build -v --load-only {options} --time-limit {minutes} --out {OUT}", BUILD_ENV)

    def _test_steps(self) -> list[YamlMapping]:
        """Return the steps that download wheels and earlier receipts, run the tests, and upload their reports."""
        options = f'--strict --only "$CELLS" --junit {OUT} --receipts {OUT} --earlier {EARLIER}'
        test = self._parts.run(f"test -v {options} {_DOWNLOADED_WHEELS}", CELLS_ENV)
        return [DOWNLOAD, DOWNLOAD_EARLIER, test, self._upload_reports]

    def _matrix_job(
        self, job: str, steps: list[YamlMapping], *, needs: Sequence[str] = (), on_gpu: bool = False
    ) -> YamlMapping:
        """Return a job that sets up gpuwheel and then runs `steps`, once for each entry of its matrix."""
        all_steps: list[YamlMapping] = []
        if job in (*BUILD_JOBS, "sdist"):
            all_steps.append(CLOCK)
        all_steps += self._parts.set_up

        # A job that downloads nothing else has all of its wheels in the folder that it uploads.
        folder = "dist" if DOWNLOAD in steps else "out"
        branches = self._sibling_branches(job)
        for branch in branches:
            all_steps.append(download_branch_step(branch, folder))
        all_steps += steps
        if branches and folder == "out":
            all_steps.insert(-1, REMOVE_BRANCHES)  # The last step uploads that folder.

        return {**self._matrix_keys(job, needs, on_gpu=on_gpu), "steps": all_steps}

    def _sibling_branches(self, job: str) -> list[str]:
        """Return the branches from which any entry of a job can take siblings."""
        entries = list(self._planned.matrices.get(job, []))
        if job == "wheels":  # It also builds a base wheel in a run in which nothing needs that.
            entries += self._planned.matrices.get("base-wheels", [])

        branches: set[str] = set()
        for entry in entries:
            branches.update(entry.branches)
        return sorted(branches)

    def _matrix_keys(self, job: str, needs: Sequence[str], *, on_gpu: bool) -> YamlMapping:
        """Return all the keys of a matrix job but its steps.

        An empty matrix is an error on GitHub, so the job's condition skips it if it has nothing to do.
        """
        if SIFTING_JOB in needs:
            matrix = f"needs.{SIFTING_JOB}.outputs.{job}"
        else:
            matrix = f"needs.plan.outputs.{job}"

        condition = matrix
        if on_gpu and not self._settings.forks_on_self_hosted:
            condition += f" && {IS_OWN_CODE}"
        if needs:
            condition = self._tolerating_skips(condition)

        return {
            "name": f"${{{{ matrix.name || '{job}' }}}}",
            "needs": ("plan", *needs),
            "if": condition,
            "strategy": {"fail-fast": False, "matrix": f"${{{{ fromJSON({matrix}) }}}}"},
            "runs-on": "${{ matrix.runner }}",
            "timeout-minutes": self._settings.timeout_minutes,
        }

    def _tolerating_skips(self, condition: str) -> str:
        """Extend a job's condition so that it runs even if a job that it needs was skipped, where that can happen.

        If a run may leave packages out, an earlier job may have nothing to build. By default, GitHub would then skip
        all the jobs after it.
        """
        if self._may_leave_packages_out:
            return f"${{{{ !cancelled() && !failure() && {condition} }}}}"
        return condition
