"""Artifacts, reruns and what survives a crash."""

import json
import os
import sqlite3
import subprocess

import pytest

from gpuwheel.toolkits.programs import conda_program
from support.cli import COMMAND, environment, git

BUILD = """
    build:
      strategy: {matrix: {n: [1, 2]}}
      RUNNER
      steps:
      - run: mkdir -p out/sub; echo $GITHUB_RUN_ATTEMPT > out/sub/${{ matrix.n }}.txt; touch out/.hidden out/a.log
      - uses: actions/upload-artifact@v4
        with: {name: "part-${{ matrix.n }}", path: "out\\n!out/*.log", retention-days: 1}
"""


def test_artifacts_pass_between_jobs_and_are_verified(repo, tmp_path):
    repo.workflow(BUILD + """
    use:
      needs: build
      RUNNER
      steps:
      - {uses: actions/download-artifact@v4, with: {pattern: "part-{1,2}", merge-multiple: true, path: merged}}
      - {uses: actions/download-artifact@v4, with: {path: each}}
      - run: echo $(find . -type f | sort)
    """)  # fmt: skip
    result = repo.run()
    assert "[use] ./each/part-1/sub/1.txt ./each/part-2/sub/2.txt ./merged/sub/1.txt ./merged/sub/2.txt\n" in result.err
    shown = repo.gpuwheel("runs", "show", 1, "--json").json
    assert shown == result.json
    assert [(each["name"], each["size"], len(each["sha256"])) for each in shown["artifacts"]] == [
        ("part-1", 2, 64),
        ("part-2", 2, 64),
    ]
    assert "[use] ./each" in repo.gpuwheel("runs", "logs", 1, "--job", "use").out
    repo.gpuwheel("runs", "download", 1, "part-2", "-o", tmp_path / "got")
    assert (tmp_path / "got/part-2/sub/2.txt").read_text() == "1\n"

    (blob,) = (tmp_path / "data/blobs").iterdir()
    blob.write_text("2\n")
    assert "damaged" in repo.gpuwheel("runs", "download", 1, "part-1", "-o", tmp_path / "got", expect=1).err
    assert not (tmp_path / "got/part-1/sub/1.txt").exists()


def test_an_expired_artifact_keeps_its_record_and_loses_its_contents(repo, tmp_path):
    repo.workflow(BUILD)
    repo.run()
    (blob,) = (tmp_path / "data/blobs").iterdir()
    os.utime(blob, (0, 0))
    assert repo.gpuwheel("runs", "gc", "--json").json["freed_bytes"] == 0
    with sqlite3.connect(tmp_path / "data/runs.sqlite") as database:
        database.execute("UPDATE artifacts SET record = json_set(CAST(record AS TEXT), '$.expires', 1)")
    assert repo.gpuwheel("runs", "gc", "--json").json["freed_bytes"] == 2
    assert repo.gpuwheel("runs", "show", 1).out.count("Expired") == 2
    assert "expired" in repo.gpuwheel("runs", "download", 1, expect=1).err
    repo.gpuwheel("runs", "gc", "--older-than", 0)
    assert repo.gpuwheel("runs", "list", "--json").json["runs"] == []


FAR_UP = "../" * 30  # Fewer steps up may end in /tmp, which a job is free to use.


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ("{uses: actions/upload-artifact@v4, with: {name: ../up, path: a}}", "cannot name an artifact"),
        ("{uses: actions/upload-artifact@v4, with: {name: first, path: a}}", "already has an artifact"),
        ("{uses: actions/upload-artifact@v4, with: {path: /etc/passwd}}", "outside the job's folders"),
        ("{uses: actions/upload-artifact@v4, with: {path: b, if-no-files-found: error}}", "No files were found"),
        (
            f"{{uses: actions/download-artifact@v4, with: {{name: first, path: {FAR_UP}}}}}",
            "outside the job's folders",
        ),
        ("{uses: actions/download-artifact@v4, with: {name: first, path: link}}", "outside the job's folders"),
        ("{uses: actions/download-artifact@v4, with: {name: second}}", "Artifact not found"),
    ],
)
def test_artifacts_stay_in_their_place(repo, step, words):
    first = "{uses: actions/upload-artifact@v4, with: {name: first, path: a}}"
    repo.workflow(f"a: {{runs-on: linux, steps: [run: touch a; ln -s /var/tmp link, {first}, {step}]}}")
    result = repo.run(expect=1)
    assert words in result.json["annotations"][0]["message"]
    assert [artifact["name"] for artifact in result.json["artifacts"]] == ["first"]


TEST = """
    test:
      needs: build
      RUNNER
      steps:
      - {uses: actions/download-artifact@v4, with: {name: part-1}}
      - run: echo built in $(cat sub/1.txt); test $GITHUB_RUN_ATTEMPT != 1 || TROUBLE
    gate: {needs: test, if: always(), runs-on: linux, steps: [run: "echo gate saw ${{ needs.test.result }}"]}
"""


def test_a_rerun_keeps_the_successes_and_their_artifacts(repo):
    repo.workflow(BUILD + TEST.replace("TROUBLE", "false"))
    repo.run(expect=1)
    result = repo.gpuwheel("runs", "rerun", 1, "--failed", "--json")
    assert result.json["id"] == 1
    assert result.json["attempt"] == 2
    assert result.json["conclusion"] == "success"
    assert all(line in result.err for line in ("[test] built in 1", "[gate] gate saw success"))
    assert "built in 3" in repo.gpuwheel("runs", "rerun", 1).out
    assert repo.gpuwheel("runs", "show", 1, "--attempt", 1, "--json").json["conclusion"] == "failure"


def test_after_kill_9_the_run_is_interrupted_and_can_be_resumed(repo):
    repo.workflow(BUILD + TEST.replace("TROUBLE", "sleep 600"))
    child = repo.start(until="] built in 1")
    assert "still running" in repo.gpuwheel("runs", "rerun", 1, expect=2).err
    child.kill()
    child.communicate()
    shown = repo.gpuwheel("runs", "show", 1, "--json").json
    assert [shown["conclusion"], *(job["conclusion"] for job in shown["jobs"])] == [
        "interrupted",
        "success",
        "success",
        "interrupted",
    ]
    assert "[test] built in 1" in repo.gpuwheel("runs", "rerun", 1, "--failed").out


def test_after_a_full_disk_finished_work_is_intact(repo, tmp_path):
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"], check=False).returncode:
        pytest.skip("a small file system cannot be mounted here")
    repo.workflow(BUILD + TEST.replace("TROUBLE", "yes | head -c 3000000"))
    gpuwheel, data = " ".join(COMMAND), tmp_path / "data"
    script = f"""
        mkdir {data}; mount -t tmpfs -o size=20m tmpfs {data}; fallocate -l 19M {data}/ballast
        {gpuwheel} run ci --host 2>&1 | tail -n 20
        rm {data}/ballast
        {gpuwheel} runs rerun 1 --failed
    """
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script]
    done = subprocess.run(
        command, cwd=repo.root, env=environment(**repo.env), capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Traceback" not in done.stdout
    assert all(
        words in done.stdout for words in ("Check the free space", "[test] built in 1", "success (run 1, attempt 2)")
    )


def test_a_store_of_a_later_version_is_left_alone(repo, tmp_path):
    repo.gpuwheel("runs", "list")
    with sqlite3.connect(tmp_path / "data/runs.sqlite") as database:
        database.execute("PRAGMA user_version = 99")
    assert "Upgrade gpuwheel" in repo.gpuwheel("runs", "list", expect=2).err


def test_a_rerun_keeps_the_ref_and_asks_for_the_secrets(repo):
    repo.workflow("a: {runs-on: linux, steps: [run: echo $GITHUB_REF]}")
    repo.run("--secret", "KEY=hunter2")
    git(repo.root, "checkout", "-b", "other")
    assert "--secret KEY" in repo.gpuwheel("runs", "rerun", 1, expect=2).err
    assert "[a] refs/heads/main" in repo.gpuwheel("runs", "rerun", 1, "--secret", "KEY=hunter2").out


def test_artifacts_are_merged_and_single_files_named(repo):
    more = """
    merge:
      needs: build
      RUNNER
      steps:
      - {uses: actions/upload-artifact/merge@v4, with: {name: all, pattern: "part-@(1|2)", delete-merged: true}}
      - {uses: actions/download-artifact@v7, with: {pattern: "!other"}}
      - {uses: actions/upload-artifact@v7, with: {path: "**/2.txt", archive: false}}
    """
    repo.workflow(BUILD + more)
    files = {each["name"]: [file["path"] for file in each["files"]] for each in repo.run().json["artifacts"]}
    assert files == {"all": ["sub/1.txt", "sub/2.txt"], "2.txt": ["2.txt"]}


def test_gc_frees_space_on_a_full_disk(repo, tmp_path):
    repo.workflow("""
    a:
      RUNNER
      steps:
      - run: head -c 1000000 /dev/urandom > large
      - {uses: actions/upload-artifact@v4, with: {path: large}}
    """)
    repo.run()
    for blob in (tmp_path / "data/blobs").iterdir():
        os.utime(blob, (0, 0))  # A new one is kept, since an upload may be about to record it.
    small = tmp_path / "small"
    small.mkdir()
    script = 'cp -a "$0"/. "$GPUWHEEL_DATA_DIR"; cat /dev/zero > "$GPUWHEEL_DATA_DIR/filler"; exec "$@"'
    sandbox = [conda_program("bubblewrap", "bwrap"), "--dev-bind", "/", "/", "--size", "4000000", "--tmpfs", small]
    command = [*sandbox, "sh", "-c", script, tmp_path / "data", *COMMAND, "runs", "gc", "--older-than", "0", "--json"]
    done = subprocess.run(command, env=environment(GPUWHEEL_DATA_DIR=small), capture_output=True, check=False)
    assert b"No space left" in done.stderr
    assert json.loads(done.stdout) == {"schema": 1, "forgotten_runs": 1, "freed_bytes": 1_000_000}
