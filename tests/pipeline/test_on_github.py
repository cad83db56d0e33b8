"""What a first push needs: gpuwheel itself, no GPU runner, and no more disk or cache than GitHub gives."""

import base64
import importlib.metadata
import re
import shutil
import subprocess
import tarfile
import zipfile

import pytest
import yaml
from packaging.requirements import Requirement

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.pipeline import cache_budget
from gpuwheel.pipeline.installing import KEPT_WHEEL, PINS, PYTHON
from gpuwheel.runner.machine import hosted
from gpuwheel.wheels.config.load import load_config
from gpuwheel.wheels.plan.planner import make_plan
from support.cli import git, gpuwheel, write_files
from support.driver import gpu_machine
from support.projects import TABLE, copy_example, make_project
from support.releases import commit, files_in, released_project, run_pipeline

TESTED = TABLE + 'test.command = "true"\n'
NO_GPU_RUNNERS = "workflow.gpu-runners = false\n"


@pytest.fixture
def project(tmp_path):
    git(make_project(tmp_path, TESTED, files={".gitignore": "*.whl\n"}), "init")
    return tmp_path


def test_without_a_source_the_repository_keeps_a_wheel_that_git_does_not_ignore(project):
    gpuwheel("generate", cwd=project)
    workflow = yaml.safe_load((project / ".github/workflows/gpuwheel.yml").read_text())
    assert workflow["env"]["GPUWHEEL_SOURCE"] == f"./{KEPT_WHEEL}"
    git(project, "add", ".")
    assert KEPT_WHEEL in git(project, "ls-files")
    with zipfile.ZipFile(project / KEPT_WHEEL) as wheel:
        assert f"gpuwheel/pipeline/{PINS.name}" in wheel.namelist()


@pytest.mark.slow
def test_the_kept_wheel_is_no_part_of_the_sdist(tmp_path):
    project = released_project(tmp_path / "demo")
    gpuwheel("generate", cwd=project)
    commit(project, {})
    (sdist,) = gpuwheel("build", "--sdist", "--no-test", "--json", cwd=project).json["sdists"]
    with tarfile.open(sdist) as archive:
        assert [name for name in archive.getnames() if ".github" in name] == ["demo-1.0/.github/workflows/gpuwheel.yml"]


def test_a_kept_wheel_of_other_code_is_out_of_date(project):
    gpuwheel("generate", cwd=project)
    gpuwheel("generate", "--check", cwd=project)
    with zipfile.ZipFile(project / KEPT_WHEEL, "a") as wheel:
        wheel.writestr("gpuwheel/older.py", "")
    assert KEPT_WHEEL in gpuwheel("generate", "--check", cwd=project, expect=1).out
    assert gpuwheel("generate", "--json", cwd=project).json["changed"]
    gpuwheel("generate", "--check", cwd=project)


@pytest.mark.parametrize(
    ("name", "problem"), [("absent.whl", "is not in the repository"), ("a.whl", "is ignored by git")]
)
def test_a_source_that_a_checkout_would_lack_is_refused(project, name, problem):
    write_files(make_project(project, f'{TABLE}workflow.source = "./{name}"'), {"a.whl": ""})
    assert problem in gpuwheel("generate", cwd=project, expect=2).err
    assert not (project / ".github").exists()


def test_every_dependency_is_pinned_with_hashes():
    """After a change of dependencies, run scripts/pin_dependencies.py."""
    pins = dict(re.findall(r"^([\w-]+)==(\S+).*\\\n +--hash=sha256:", PINS.read_text(), re.MULTILINE))
    for requirement in map(Requirement, importlib.metadata.requires("gpuwheel")):
        if not requirement.marker or requirement.marker.evaluate({"python_version": PYTHON, "extra": ""}):
            assert pins[requirement.name.replace(".", "-")] in requirement.specifier
    assert "://" not in PINS.read_text()


@pytest.mark.parametrize(
    ("keys", "is_warned"),
    [("", True), (NO_GPU_RUNNERS, False), ('runners.gpu = "ours"', False), ("test-matrix.gpu = []", False)],
)
def test_generate_says_that_gpu_jobs_need_runners(project, keys, is_warned):
    assert ("wait for a day" in gpuwheel("generate", cwd=make_project(project, TESTED + keys)).err) == is_warned


@pytest.mark.parametrize("keys", [NO_GPU_RUNNERS, "test-matrix.gpu = []"])
def test_github_is_asked_for_no_gpu_runner(project, keys):
    jobs = gpuwheel("ci", "plan", "--json", cwd=make_project(project, TESTED + keys)).json["jobs"]
    assert "tests" in jobs
    assert "gpu-tests" not in jobs


def test_gpuwheels_own_engine_still_has_the_gpu_jobs(project):
    jobs = gpuwheel("run", "--dry-run", "--json", cwd=make_project(project, TESTED + NO_GPU_RUNNERS)).json["jobs"]
    (name,) = [job["name"] for job in jobs if job["id"] == "gpu-tests"]
    assert name.endswith("-h100")


def test_the_caches_of_a_run_share_a_part_of_the_repositorys(project):
    table = 'cuda = ["12.8", "13.0"]\ngpus = "h100"\npython = ["3.11", "3.12", "3.13"]\napi.check = false'
    assert 6 * cache_budget.share_of_a_job(make_plan(load_config(make_project(project, table)))) < 5 * 10**9


def test_a_cache_is_cut_to_its_share_and_named_by_its_contents(tmp_path):
    write_files(tmp_path, {"objects/old": "1234"})
    first = cache_budget.trim(tmp_path, 10)
    assert cache_budget.trim(tmp_path, 10) == first
    write_files(tmp_path, {"objects/new": "12345678"})
    subprocess.run(["touch", "-d", "yesterday", tmp_path / "objects/old"], check=True)
    assert cache_budget.trim(tmp_path, 10) != first
    assert [file.name for file in tmp_path.glob("objects/*")] == ["new"]


def test_a_job_that_passes_a_hosted_runners_disk_fails(tmp_path):
    def fill():
        with hosted.limited_disk(tmp_path, print), (tmp_path / "sparse").open("wb") as file:
            file.truncate(hosted.DISK_BYTES + 1)

    with pytest.raises(GpuwheelError, match="GB of disk"):
        fill()


@pytest.mark.slow
def test_like_github_has_only_what_is_committed(repo):
    repo.workflow("a:\n  RUNNER\n  steps:\n    - uses: actions/checkout@v4\n    - run: . ./check.sh\n")
    assert "is not committed" in repo.gpuwheel("run", "ci", "--like-github", expect=2).err
    checks = ["test ! -e new", "grep first README", 'test -z "$GPUWHEEL"', "python3 -V | grep 3.12"]
    repo.write({"check.sh": "\n".join(checks)})
    repo.commit()
    repo.write({"new": "", "README": "changed"})
    assert repo.run("--like-github").conclusions == {"a": "success"}


def peak_gigabytes(result):
    return max(map(float, re.findall(r"used ([\d.]+) GB of disk", result.err)))


@pytest.mark.slow
@pytest.mark.parametrize("example", ["blockquant", "torchop"])
def test_an_example_passes_with_every_step_that_github_runs(tmp_path, example):
    project = copy_example(example, tmp_path)
    text = (project / "pyproject.toml").read_text().replace("[tool.gpuwheel]\n", f"[tool.gpuwheel]\n{NO_GPU_RUNNERS}")
    git(write_files(project, {"pyproject.toml": text}), "init", "--initial-branch=main")
    gpuwheel("generate", cwd=project)
    commit(project, {})
    result = run_pipeline(project, "--like-github", "--event", "push", "-v")
    assert result.json["conclusion"] == "success"
    assert result.gate == "partial"
    steps = result.jobs["wheels"]["steps"]
    assert {step["conclusion"] for step in steps if "download-artifact" not in step["name"]} == {"success"}
    assert peak_gigabytes(result) < 11


@pytest.mark.slow
def test_a_release_waits_for_the_receipts_of_a_gpu_elsewhere(tmp_path):
    project = released_project(tmp_path / "demo", f'{NO_GPU_RUNNERS}workflow.sdist = false\npython = "3.12"\n')
    gpuwheel("generate", cwd=project)
    commit(project, {".gitignore": "wheelhouse\n"})
    git(project, "tag", "--force", "v1.0")
    on_tag = ["--like-github", "--ref", "v1.0", "--allow-publish"]
    built = run_pipeline(project, *on_tag, "--event", "push")
    assert built.gate == "partial"
    assert built.jobs["publish"]["conclusion"] == "skipped"
    assert f"gh run download {built.json['id']} --name for-gpu-tests" in built.jobs["status"]["summary"]

    gpuwheel(
        "runs", "download", built.json["id"], "--out", tmp_path, "for-gpu-tests", GPUWHEEL_DATA_DIR=tmp_path / "data"
    )
    shutil.move(tmp_path / "for-gpu-tests", project / "wheelhouse")
    machine = gpu_machine(tmp_path, "NVIDIA H100", 90)

    def release(expect):
        text = gpuwheel("receipts", cwd=project).out
        inputs = ["--input", f"from-run={built.json['id']}", "--input", f"receipts={text}"]
        return run_pipeline(project, *on_tag, *inputs, expect=expect)

    gpuwheel("test", cwd=project, expect=1, FAIL="1", **machine)
    assert release(expect=1).jobs["publish"]["conclusion"] == "skipped"
    gpuwheel("test", cwd=project, **machine)
    released = release(expect=0)
    assert released.gate == "success"
    assert "files/demo-1.0-py2.py3-none-any.whl" in files_in(project, released, "static-index")


@pytest.mark.parametrize("text", ["", "not base 64 é", base64.b64encode(b"no archive").decode()])
def test_a_damaged_text_of_receipts_is_refused(tmp_path, text):
    event = write_files(tmp_path, {"event.json": f'{{"inputs": {{"receipts": "{text}"}}}}'}) / "event.json"
    result = gpuwheel("ci", "take-receipts", "--into", tmp_path, expect=2, GITHUB_EVENT_PATH=event)
    assert "is not the whole text" in result.err
