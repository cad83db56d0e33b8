"""The workflow's text, and the matrices that its first job computes."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import yaml

from gpuwheel.core.digests import file_digest
from gpuwheel.toolkits.programs import conda_program
from gpuwheel.toolkits.uv import uv_program
from support.cli import REPOSITORY, git, gpuwheel, write_files
from support.projects import TABLE, pyproject
from support.servers import serving
from support.wheels import make_wheel

FILE = ".github/workflows/gpuwheel.yml"
SOURCE = f'workflow.source = "git+https://example.invalid/gpuwheel@{"1" * 40}"\n'
EVERYTHING = f"""{TABLE}{SOURCE}
library.package = "demo"
test.command = "pytest"
runners.default = ["self-hosted", "small"]
checks.lint = {{ command = "ruff check", container = "python@sha256:{"2" * 64}" }}
checks.docs = {{ command = "make html", wheel = true, artifact = "html" }}
benchmarks.speed = {{ command = "pytest -m speed", gpu = "h100" }}
release = {{ index = "pypi", github = true, rolling = "latest", static-index = "site" }}
"""
OPTIONAL_KEYS = f"""{TABLE}{SOURCE}
test.command = "pytest"
siblings.demo = "branch:release/1.x"
workflow.schedule = "15 2 * * *"
workflow.pull-request-branches = ["pull-request/*", "vetted-*"]
workflow.paths.demo = "demo/*"
workflow.jobs.tests = {{ before = [{{ run = "make\\nmake data\\n" }}], permissions.checks = "write" }}
workflow.jobs.spelling = {{ runs-on = "ubuntu-24.04", steps = [{{ run = "true" }}] }}
checks.docs = {{ command = "make html", artifact = "html", pages = true }}

[tool.gpuwheel.release]
index = "pypi"
trial-index = "https://trial.example.org/legacy/"
rolling = "latest"
tags.demo = "{{version}}"
promote = "on-request"
"""


@pytest.fixture
def project(tmp_path):
    def make(table):
        return write_files(tmp_path, {"pyproject.toml": pyproject(table)})

    git(tmp_path, "init")
    return make


def jobs_for(folder, event=None, **env):
    if event:
        write_files(folder, {"event.json": json.dumps(event)})
        env |= {"GITHUB_EVENT_NAME": "pull_request", "GITHUB_EVENT_PATH": "event.json", "GITHUB_REPOSITORY": "us/demo"}
    return gpuwheel("ci", "plan", "--json", cwd=folder, **env).json


def test_the_text_is_the_one_that_was_reviewed(project):
    """After a deliberate change, write the new text to that file."""
    text = gpuwheel("generate", "--stdout", cwd=project(EVERYTHING)).out
    assert text == Path(__file__).with_name("everything.yml").read_text()


@pytest.mark.parametrize(
    "table",
    [TABLE, EVERYTHING, OPTIONAL_KEYS.replace("workflow.paths", "workflow.gpu-runners = false\nworkflow.paths")],
    ids=["least", "most", "optional"],
)
def test_actionlint_and_zizmor_find_nothing(project, table):
    folder = project(table)
    gpuwheel("generate", cwd=folder)
    zizmor = [Path(sys.executable).with_name("zizmor"), "--offline", "--strict-collection"]
    for command in ([conda_program("actionlint", "actionlint")], zizmor):
        done = subprocess.run([*command, FILE], cwd=folder, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
    assert gpuwheel("run", "--dry-run", "--json", cwd=folder).json["conclusion"] == "planned"


def test_the_manuals_workflow_for_the_static_index_passes_actionlint():
    (text,) = re.findall(r"```yaml\n(.*?)```", (REPOSITORY / "docs/publishing.md").read_text(), re.DOTALL)
    done = subprocess.run([conda_program("actionlint", "actionlint"), "-"], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_drift_is_shown_as_a_diff_and_a_new_toolkit_is_none(project):
    folder = project(TABLE)
    gpuwheel("generate", "--check", cwd=folder, expect=1)
    gpuwheel("generate", cwd=folder)
    project('cuda = ["12.8", "13.0"]\ngpus = ["t4", "h100"]\nplatforms = ["linux-x86_64", "windows-x86_64"]')
    gpuwheel("generate", "--check", cwd=folder)
    project(TABLE + "workflow.retention-days = 3")
    assert re.search(
        r"\n- +retention-days: 7\n\+ +retention-days: 3", gpuwheel("generate", "--check", cwd=folder, expect=1).out
    )

    write_files(folder, {FILE: "name: mine"})
    assert "not written by gpuwheel" in gpuwheel("generate", cwd=folder, expect=2).err
    assert (folder / FILE).read_text() == "name: mine"


@pytest.mark.parametrize("source", ["gpuwheel", "gpuwheel==1.0", "git+https://example.invalid/gpuwheel@main"])
def test_gpuwheel_is_never_installed_by_name(project, source):
    assert "does not pin" in gpuwheel("generate", cwd=project(f'{TABLE}workflow.source = "{source}"'), expect=2).err


def test_the_step_that_installs_gpuwheel_checks_the_hashes_and_ignores_the_projects_uv_settings(project, tmp_path):
    folder = project(TABLE + '[tool.uv]\nconstraint-dependencies = ["demo<0"]')
    steps = yaml.safe_load(gpuwheel("generate", "--stdout", cwd=folder).out)["jobs"]["plan"]["steps"]
    script = steps[2]["run"].replace("3.12", sys.executable)
    files = {
        "demo.py": "def main(): import other",
        "demo-1.0.dist-info/entry_points.txt": "[console_scripts]\ndemo = demo:main",
    }
    dependency = make_wheel(tmp_path / "served", {"other.py": ""}, name="other", tag="py3-none-any")

    def install(url, *, digest=None, pin=None):
        pins = {"demo_data/gpuwheel-requirements.txt": f"other==1.0 --hash=sha256:{pin or file_digest(dependency)}"}
        wheel = make_wheel(tmp_path / "served", files | pins, tag="py3-none-any")
        with tempfile.TemporaryDirectory() as temp:
            env = {"RUNNER_TEMP": temp, "GITHUB_PATH": f"{temp}/path", "UV_NO_CACHE": "1"}
            env["GPUWHEEL_SOURCE"] = f"{url}/{wheel.name}#sha256={digest or file_digest(wheel)}"
            env["UV_FIND_LINKS"], env["UV_DEFAULT_INDEX"] = url, f"{url}/nothing"
            env["PATH"] = f"{Path(uv_program()).parent}:{os.defpath}"
            then = 'PATH=$(paste -sd: "$GITHUB_PATH") demo'
            return subprocess.run(["bash", "-ec", script + then], cwd=folder, env=env, capture_output=True, text=True)

    with serving(dependency.parent) as url:
        assert install(url).returncode == 0
        assert "Hash mismatch" in install(url, digest="0" * 64).stderr
        assert "Hash mismatch" in install(url, pin="0" * 64).stderr


def test_an_index_other_than_pypi_may_need_a_password(project):
    folder = project(TABLE + 'release.index = "https://example.invalid/upload/"')
    steps = yaml.safe_load(gpuwheel("generate", "--stdout", cwd=folder).out)["jobs"]["publish"]["steps"]
    assert list(steps[-1]["env"]) == ["UV_PUBLISH_TOKEN", "UV_PUBLISH_USERNAME", "UV_PUBLISH_PASSWORD"]


def test_users_text_stays_text(project):
    odd = "a: ${{ secrets.X }} #\n- 'b'"
    table = f"""{TABLE}
        workflow.branches = ["1e3", "on", {json.dumps(odd)}]
        checks.odd = {{ command = {json.dumps(odd)}, container = {json.dumps(odd)} }}
    """
    document = yaml.compose(gpuwheel("generate", "--stdout", cwd=project(table)).out)
    parsed = yaml.safe_load(yaml.serialize(document))
    assert parsed[True]["push"]["branches"] == ["1e3", "on", odd]
    job = parsed["jobs"]["check-odd"]
    assert job["container"]["image"] == odd.replace("${{", "${{ '${{' }}")
    assert not [step for each in parsed["jobs"].values() for step in each["steps"] if "${{" in step.get("run", "")]


def test_past_256_cells_share_jobs(project):
    values = json.dumps([str(number) for number in range(100)])
    folder = project(
        f'cuda = "13.0"\ngpus = ["t4", "l4", "h100"]\ntest.command = "x"\ntest-matrix.axes.case = {values}'
    )
    entries = jobs_for(folder)["jobs"]["gpu-tests"]
    planned = [test["id"] for test in gpuwheel("plan", "--json", cwd=folder).json["tests"] if test["gpu"]]
    assert len(entries) == 150
    assert len(planned) == 300
    assert sorted(cell for entry in entries for cell in entry["cells"].split()) == sorted(planned)
    assert all(cell.endswith(entry["runner"][-1]) for entry in entries for cell in entry["cells"].split())


def test_matrices_that_github_would_not_pass_on_are_refused(project):
    values = json.dumps([f"{number:0200}" for number in range(250)])
    table = 'cuda = "13.0"\ngpus = ["t4", "l4", "a100", "h100", "b200", "rtx5090", "a10", "l40s"]\n'
    folder = project(f'{table}test.command = "x"\ntest-matrix.axes.case = {values}')
    assert "GitHub passes on 500,000" in gpuwheel("ci", "plan", cwd=folder, expect=2).err


def test_runner_labels(project):
    folder = project("""
        platforms = ["linux-x86_64", "linux-aarch64"]
        python = "3.12"
        cuda = "13.0"
        gpus = ["l4", "h100"]
        test = { command = "x", needs-gpu = true }
        test-matrix.rows = [{ gpu = "l4", gpu-count = 2 }, { gpu = "h100", platform = "linux-x86_64" }]
        runners = { linux-x86_64 = "big", H100 = "{os}-{gpu}-{count}", "test-*aarch64*" = "arm-box" }
    """)
    jobs = jobs_for(folder)["jobs"]
    assert [entry["runner"] for job in ("wheels", "gpu-tests") for entry in jobs[job]] == [
        *(["big"], ["ubuntu-24.04-arm"]),
        *(["self-hosted", "linux", "x64", "gpu", "l4", "gpu-x2"], ["linux-h100-1"], ["arm-box"]),
    ]
    assert "linux-x86_64" in gpuwheel("plan", cwd=project(TABLE + 'runners.linux-x86 = "a"'), expect=2).err


def test_a_fork_gets_only_githubs_own_runners(project):
    folder = project(EVERYTHING + 'runners.linux-x86_64 = "ours"')
    fork = {"pull_request": {"head": {"repo": {"full_name": "them/demo"}}}}
    document = jobs_for(folder, fork)
    assert {label for entries in document["jobs"].values() for each in entries for label in each["runner"]} == {
        "ubuntu-24.04"
    }
    assert document["withheld"]

    assert "gpu-tests" in jobs_for(folder, {"pull_request": {"head": {"repo": {"full_name": "us/demo"}}}})["jobs"]
    assert "gpu-tests" in jobs_for(project(EVERYTHING + "workflow.forks-on-self-hosted = true"), fork)["jobs"]


def test_wheels_that_are_one_file_share_a_job(project):
    folder = project(f'{TABLE}python = ["3.12", "3.13", "3.14t"]\n[tool.scikit-build]\nwheel.py-api = "cp312"')
    assert [len(entry["cells"].split()) for entry in jobs_for(folder)["jobs"]["wheels"]] == [3]


def two_packages(project, table):
    """`top` is an extension that needs `core`."""
    folder = project(f'{TABLE}packages = ["core", "top"]\npython = ["3.12", "3.13"]\n{table}')
    files = {"core/pyproject.toml": '[project]\nname = "core"', "core/a.cu": "", "top/a.cu": ""}
    return write_files(folder, files | {"top/pyproject.toml": '[project]\nname = "top"\ndependencies = ["core"]'})


@pytest.mark.parametrize("shape", ['library.package = "core"', 'wheel.abi = "stable"'])
def test_extensions_do_not_share_the_job_of_a_wheel_that_they_all_need(project, shape):
    jobs = jobs_for(two_packages(project, f'overrides = [{{ select = "*-core-*", {shape} }}]'))["jobs"]
    (base,) = jobs["base-wheels"]
    assert [entry["cells"] for entry in jobs["wheels"]] == [
        f"wheel-top-linux-x86_64-py{python}-cuda13.0" for python in ("3.12", "3.13")
    ]
    assert all(base["name"] in entry["downloads"] for entry in jobs["wheels"])
    assert all(base["name"] != entry["name"] for entry in jobs["wheels"])


def test_a_glob_reaches_every_cell_of_a_job_and_an_idle_one_gets_a_warning(project):
    folder = two_packages(project, 'runners = { "wheel-top-*" = "big", "wheel-*-py3.9-*" = "old" }')
    assert [entry["runner"] for entry in jobs_for(folder)["jobs"]["wheels"]] == [["big"], ["big"]]
    assert re.findall(r"runners for (\S+) select no", gpuwheel("generate", cwd=folder).err) == ["wheel-*-py3.9-*"]


def test_a_repository_with_git_lfs_gets_its_files_and_not_their_pointers(tmp_path):
    attributes = "*.bin filter=lfs diff=lfs merge=lfs -text\n"
    write_files(tmp_path, {"pyproject.toml": pyproject(TABLE + SOURCE), ".gitattributes": attributes})
    gpuwheel("generate", cwd=tmp_path)
    assert "lfs: true" in (tmp_path / FILE).read_text()


def test_it_says_when_the_workflow_publishes_nothing(project):
    assert "It publishes nothing" in gpuwheel("generate", cwd=project(TABLE)).err
    assert "It publishes nothing" not in gpuwheel("generate", cwd=project(f"{TABLE}release.github = true")).err
