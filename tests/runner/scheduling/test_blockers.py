"""A dry run says what would stop each job."""

import re
import shlex

import pytest

from support.repository import Repository

FILES = {
    "ci/build.sh": '# docker is needed\nsource "$(dirname "$0")/inner.sh"',
    "ci/inner.sh": "${DOCKER:-docker} version\ndocker \\\n  run image",
    "ci/tag.py": 'import subprocess\nsubprocess.run(["git", "push", "--tags"])',
    ".github/actions/release/action.yml": """
        inputs: {upload: {default: "false"}}
        runs:
          using: composite
          steps: [{if: "inputs.upload == 'true'", run: gh -R a/b release upload, shell: bash}]
    """,
}
# For each job: its steps, or other keys, and the kinds of its blockers.
JOBS = {
    "nested-script": ("steps: [{run: bash $GITHUB_WORKSPACE/ci/build.sh}]", ["docker"]),
    "cibuildwheel": ("steps: [{run: pip install cibuildwheel && python -m cibuildwheel}]", ["docker"]),
    "only-installs": ("steps: [{run: pipx install cibuildwheel}]", []),
    "only-prints": ("steps: [{run: \"echo 'try docker run'\"}]", []),
    "may-fail": ("steps: [{run: docker system prune || true}, {run: gh api x, continue-on-error: true}]", []),
    "other-system": ("steps: [{run: docker run x, if: runner.os == 'Windows'}]", []),
    "python-script": ("steps: [{run: python ci/tag.py}]", ["github"]),
    "local-action": ("steps: [{uses: ./.github/actions/release, with: {upload: true}}]", ["github"]),
    "local-action-off": ("steps: [{uses: ./.github/actions/release}]", []),
    "token-input": ("steps: [{uses: some/notifier@v1, with: {token: '${{ github.token }}'}}]", ["github"]),
    "installer": ("steps: [{uses: some/setup-tool@v1, with: {token: '${{ github.token }}'}}]", []),
    "rehearsed": ("steps: [{uses: pypa/gh-action-pypi-publish@v1, with: {password: '${{ secrets.A }}'}}]", []),
    "login": ("steps: [{run: twine upload x, env: {TWINE_PASSWORD: '${{ secrets.INDEX }}'}}]", ["secret"]),
    "optional-secret": ("steps: [{run: pytest, env: {HF_TOKEN: '${{ secrets.HF_TOKEN }}'}}]", []),
    "retired": ("steps: [{uses: actions/upload-artifact@v3, with: {path: x}}]", ["unsupported"]),
    "privileged": ("container: {image: x, options: --privileged}\n  steps: [{run: ls}]", ["container"]),
    "empty-settings": (
        "container: {image: x, options: '${{ vars.A }}', volumes: '${{ vars.B }}'}\n  steps: [{run: ls}]",
        [],
    ),
    "waits": ("needs: login\n  steps: [{run: ls}]", ["needs"]),
    "waits-always": ("needs: login\n  if: always()\n  steps: [{run: ls}]", []),
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    repo = Repository(tmp_path_factory.mktemp("blockers"))
    repo.write(FILES)
    repo.workflow("".join(f"{name}:\n  RUNNER\n  {keys}\n" for name, (keys, _) in JOBS.items()))
    return repo


@pytest.fixture(scope="module")
def jobs(project):
    return project.run("--dry-run").jobs


def kinds(job):
    """Leave out what depends on the machine that runs the tests."""
    return [blocker["kind"] for blocker in job["blockers"] if blocker["kind"] not in ("runner", "root")]


@pytest.mark.parametrize("name", JOBS)
def test_a_job_has_the_blockers_of_its_steps(jobs, name):
    assert kinds(jobs[name]) == JOBS[name][1]


def test_a_blocker_names_the_command_and_its_script(jobs):
    assert "`docker run` in ci/inner.sh" in jobs["nested-script"]["reason"]


def test_the_options_that_are_named_remove_the_blockers(project, jobs):
    reasons = " ".join(job["reason"] for job in jobs.values())
    options = set(re.findall(r"--(?:allow-docker|(?:secret|skip-action) \S+)", reasons))
    after = project.run("--dry-run", *shlex.split(" ".join(options)), GITHUB_TOKEN="token", INDEX="password").jobs
    left = {name for name, job in after.items() if kinds(job) and "to be installed" not in job["reason"]}
    assert left == {"retired"}


def test_a_runner_that_waits_on_a_matrix_is_judged_by_what_is_written_of_it(repo):
    repo.workflow("""
        plan:
          RUNNER
          outputs: {matrix: "${{ steps.a.outputs.matrix }}"}
          steps: [{id: a, run: ls}]
        test:
          needs: plan
          strategy: {matrix: "${{ fromJSON(needs.plan.outputs.matrix) }}"}
          runs-on: [pool-seven, "linux-${{ matrix.arch }}-gpu-${{ matrix.gpu }}"]
          steps: [{run: docker run x}]
    """)
    reason = repo.run("--dry-run", CUDA_VISIBLE_DEVICES="").jobs["test"]["reason"]
    assert "--label pool-seven" in reason
    assert "needs 1 GPU" in reason
    assert "--allow-docker" in reason
