"""A head and two workers. `big` has a GPU, as far as NVML's stand-in goes."""

import json
import shutil
import signal
import subprocess
import threading
import time
import uuid
from contextlib import suppress

import psutil
import pytest

from gpuwheel.core.locations import cache_dir
from support.cli import COMMAND, REPOSITORY, environment, git, gpuwheel
from support.fleet import ADDRESS, Cluster
from support.nvml import machine_with
from support.projects import TABLE, copy_example, make_project
from support.stored_runs import restore_pipeline_of_version_1

pytestmark = pytest.mark.fleet


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    root = tmp_path_factory.mktemp("fleet")
    with Cluster(root) as cluster:
        if not cluster.is_possible:
            pytest.skip("a network namespace cannot be made here")
        cluster.add("head")
        cluster.add(
            "big",
            "--cores",
            "2",
            "--label",
            "big",
            GPUWHEEL_BUILD_CACHE_DIR=root / "big-cache",
            **machine_with(root, "NVIDIA L4", 89),
        )
        cluster.add("small", "--cores", "2", "--label", "small", GPUWHEEL_BUILD_CACHE_DIR=root / "small-cache")
        cluster.names = cluster.node_names()
        yield cluster


def start(cluster, repo, *arguments, until):
    child = cluster.start("run", "ci", "--ray", ADDRESS, "--json", *arguments, cwd=repo.root)
    assert any(line.rstrip().endswith(until) for line in child.stderr), child.communicate()
    return child


def run(cluster, repo, *arguments, **options):
    result = cluster.gpuwheel("run", "ci", "--ray", ADDRESS, "--json", *arguments, cwd=repo.root, **options)
    result.jobs = {job["name"]: job for job in result.json["jobs"]}
    return result


def sleepers(cluster):
    return [
        each
        for name in ("big", "small")
        for each in cluster.processes(name)
        if each.is_running() and each.name() == "sleep"
    ]


def test_status_shows_what_each_node_found(cluster):
    nodes = cluster.gpuwheel("fleet", "status", "--json").json["nodes"]
    found = sorted((node["labels"], node["cores"], node["gpus"]) for node in nodes)
    assert found == [([], 0, []), (["big"], 2, ["NVIDIA L4"]), (["small"], 2, [])]


def test_jobs_go_where_their_labels_lead_and_see_only_what_is_theirs(cluster, repo):
    token = (cluster.root / "head/fleet/token").read_text()
    repo.write({"README": "uncommitted"})
    repo.workflow(f"""
        on-gpu:
          runs-on: [self-hosted, gpu, l4]
          steps:
            - uses: actions/checkout@v4
            - run: echo "$CUDA_VISIBLE_DEVICES $(cat README) $(git log --format=%s) ${{{{ secrets.MINE }}}} yours"
        beside-it:
          runs-on: big
          steps:
            - run: echo "gpus=$CUDA_VISIBLE_DEVICES."; env; cat {cluster.root}/*/fleet/token /proc/*/environ || true
        on-small: {{runs-on: small, steps: [{{run: "true"}}]}}
        on-hopper: {{runs-on: [gpu, h100], steps: [{{run: "true"}}]}}
        on-arm: {{runs-on: ubuntu-24.04-arm, steps: [{{run: "true"}}]}}
    """)
    result = run(cluster, repo, "--secret", "MINE=mine-only", "--secret", "OTHER=yours")
    assert {name: (job["conclusion"], job["node"]) for name, job in result.jobs.items()} == {
        **dict.fromkeys(("on-gpu", "beside-it"), ("success", cluster.names["big"])),
        "on-small": ("success", cluster.names["small"]),
        **dict.fromkeys(("on-hopper", "on-arm"), ("not-run", "")),
    }
    assert "[on-gpu] GPU-1234 uncommitted A change *** ***" in result.err
    assert "[beside-it] gpus=." in result.err
    assert token not in result.err
    assert "RAY_" not in result.err


def test_an_output_is_dropped_for_a_secret_that_its_node_was_not_told(cluster, repo):
    repo.workflow("a: {runs-on: small, outputs: {gated: wheels tests, plain: wheels}, steps: [run: echo]}")
    result = run(cluster, repo, "--secret", "KEY=test")
    assert result.jobs["a"]["outputs"] == {"plain": "wheels"}
    assert result.json["annotations"][0]["message"] == "Skip output 'gated' since it may contain secret."


def test_a_pipeline_that_version_1_stored_is_repeated_on_the_fleet(cluster, repo):
    restore_pipeline_of_version_1(repo, fleet=ADDRESS)
    token = cluster.root / "head/fleet/token"
    rerun = cluster.gpuwheel("runs", "rerun", 1, "-v", RAY_AUTH_TOKEN_PATH=token, **repo.env)
    assert "[a] déjà shared\n" in rerun.out


def test_a_node_is_known_in_another_container(cluster):
    enter = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc"]
    env = environment(GPUWHEEL_DATA_DIR=cluster.root / "small")
    done = subprocess.run([*enter, *COMMAND, "fleet", "stop"], env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 3
    assert "cannot be seen" in done.stderr


@pytest.mark.parametrize(
    ("event", "found"), [("workflow_dispatch", True), ("pull_request", False), ("merge_group", False)]
)
def test_only_the_cache_of_a_trusted_run_travels_to_the_next(cluster, repo, event, found):
    check = f'for d in "{cache_dir()}"/jobs/*/cache; do ls "$d" | sed s/^/found-/; touch "$d/planted"; done'
    table = TABLE + 'kernels = false\nwheel.abi = "pure"\nchecks.c.command = "sh check.sh"\n'
    make_project(repo.root, table, "pure", {"check.sh": check})
    command = ["run", "-v", "--ray", ADDRESS, "--job", "check-c", "--repository", f"acme/{uuid.uuid4()}"]
    cluster.gpuwheel(*command, "--event", event, cwd=repo.root)
    assert ("found-planted" in cluster.gpuwheel(*command, cwd=repo.root).out) == found


def test_a_large_artifact_moves_once_and_in_bounded_memory(cluster, repo):
    repo.workflow("""
        make:
          runs-on: big
          steps:
            - run: head -c 1000000000 /dev/urandom > large; sha256sum large > sum
            - {uses: actions/upload-artifact@v4, with: {path: "*"}}
        use:
          needs: make
          runs-on: small
          strategy: {matrix: {n: [1, 2]}}
          steps:
            - {uses: actions/download-artifact@v4, with: {name: artifact}}
            - run: sha256sum --check sum
    """)
    peaks, inodes, done = [0], set(), threading.Event()

    def watch():
        while not done.wait(0.1):
            for each in (each for name in ("head", "big", "small") for each in cluster.processes(name)):
                with suppress(psutil.Error):
                    peaks.append(each.memory_info().rss)
            with suppress(FileNotFoundError):
                statuses = [file.stat() for file in (cluster.root / "small/fleet/blobs").glob("*")]
                inodes.update(each.st_ino for each in statuses if each.st_size > 10**8)

    threading.Thread(target=watch, daemon=True).start()
    try:
        assert run(cluster, repo).err.count("large: OK") == 2
    finally:
        done.set()
    assert max(peaks) < 600 * 10**6
    assert len(inodes) == 1


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["cancelled", "coordinator killed"])
def test_no_process_is_left_and_the_run_can_be_resumed(cluster, repo, ending):
    repo.workflow("""
        first: {runs-on: small, steps: [{run: echo first ran}]}
        second:
          needs: first
          runs-on: big
          steps: [{run: "[ $GITHUB_RUN_ATTEMPT = 2 ] && exit; setsid sleep 600 & echo asleep; sleep 600"}]
    """)
    child = start(cluster, repo, until="asleep")
    repo.wait_for(lambda: len(sleepers(cluster)) == 2)
    asleep = sleepers(cluster)
    child.send_signal(ending)
    child.communicate()
    assert psutil.wait_procs(asleep, timeout=45)[1] == []

    last = cluster.gpuwheel("runs", "list", "--json").json["runs"][0]
    assert last["conclusion"] == ("cancelled" if ending == signal.SIGINT else "interrupted")
    resumed = cluster.gpuwheel("runs", "rerun", last["id"], "--failed", "--json")
    assert resumed.json["conclusion"] == "success"
    assert "first ran" not in resumed.err


@pytest.mark.parametrize("fate", ["killed", "frozen"])
def test_the_jobs_of_a_lost_node_run_again_unless_they_publish(cluster, repo, fate):
    """The doomed node is the only one with the label until the jobs have begun. Its jobs know it by a variable."""
    cluster.add(fate, "--cores", "2", "--label", "flaky", UV_DOOMED="yes")
    steps = """
            - run: echo made > file
            - {uses: actions/upload-artifact@v4, with: {name: "${{ github.job }}", path: file}}
            - run: echo begun; [ -z "$UV_DOOMED" ] || sleep 600"""
    repo.workflow(f"""
        build:
          runs-on: flaky
          steps: {steps}
        deploy:
          runs-on: flaky
          environment: production
          steps: {steps}
    """)
    child = start(cluster, repo, until="] begun")
    assert any(line.endswith("] begun\n") for line in child.stderr)
    cluster.add("spare", "--cores", "1", "--label", "flaky")
    try:
        cluster.node_names()  # By now the coordinator has seen it too.
        time.sleep(6)
        cluster.kill(fate) if fate == "killed" else cluster.freeze(fate)
        out, err = child.communicate(timeout=90)
    finally:
        cluster.kill(fate)
        cluster.gpuwheel("fleet", "stop", node="spare")
    jobs = {job["id"]: job for job in json.loads(out)["jobs"]}
    assert jobs["build"]["conclusion"] == "success", err
    assert jobs["deploy"]["conclusion"] == "failure", err
    assert "not run again" in jobs["deploy"]["reason"]
    assert "raylet" not in err.lower()


def test_a_job_may_wait_for_a_node_to_join(cluster, repo):
    repo.workflow('a: {runs-on: [linux, late], steps: [{run: "true"}]}')
    child = start(cluster, repo, "--wait-for-nodes", until="(push, refs/heads/main)")
    with cluster.visited_by("late", "--cores", "1", "--label", "late"):
        assert json.loads(child.communicate(timeout=60)[0])["conclusion"] == "success"


def test_a_wrong_token_and_another_version_are_named(cluster, repo, tmp_path):
    assert "cannot use the fleet" in cluster.gpuwheel("fleet", "status", expect=3, RAY_AUTH_TOKEN="wrong").err
    other = shutil.copytree(REPOSITORY / "src", tmp_path / "src")
    (other / "gpuwheel/__init__.py").write_text('__version__ = "9.9"')
    repo.workflow('a: {runs-on: other, steps: [{run: "true"}]}')
    with cluster.visited_by("other", "--cores", "1", "--label", "other", PYTHONPATH=other):
        assert "gets no jobs: it has gpuwheel 9.9" in run(cluster, repo, expect=3).err


def test_the_pipeline_gives_the_same_wheel_as_here_and_its_cache_travels(cluster, tmp_path):
    def wheels(result):
        return {
            file["path"]: file["sha256"]
            for each in result.json["artifacts"]
            for file in each["files"]
            if file["path"].endswith(".whl")
        }

    project = copy_example("blockquant", tmp_path)
    git(project, "init")
    selection = ["run", "--json", "-v", "--job", "tests", "--job", "api"]
    local = gpuwheel(*selection, cwd=project, GPUWHEEL_DATA_DIR=tmp_path / "data")
    remote = cluster.gpuwheel(*selection, "--ray", ADDRESS, cwd=project)
    assert wheels(remote) == wheels(local)
    assert remote.json["conclusion"] == "success"
    assert len(wheels(local)) == 1
    assert "cuda13.0: built" in remote.err

    for name in ("big", "small"):
        shutil.rmtree(cluster.root / f"{name}-cache")
    again = cluster.gpuwheel("run", "--json", "-v", "--job", "libraries", "--ray", ADDRESS, cwd=project)
    assert "cuda13.0: cached" in again.err
    assert ": built" not in again.err
