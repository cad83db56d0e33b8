"""Which jobs run, when, and with what conclusion."""

import json
import signal

import psutil
import pytest

from gpuwheel.runner.machine.labels import requirements_of_labels
from support.nvml import machine_with


def test_filters_follow_the_state_of_git(repo):
    repo.workflow("a: {runs-on: ubuntu-latest, steps: [run: echo $GITHUB_REF]}", "on: {push: {paths: ['docs/**']}}")
    repo.commit()
    assert repo.run().json["conclusion"] == "skipped"
    assert "[a] refs/tags/v1" in repo.run("--ref", "refs/tags/v1").err
    repo.write({"docs/new.md": ""})
    assert "[a] refs/heads/main" in repo.run().err


def test_a_matrix_from_an_output_and_the_strategy_context(repo):
    repo.workflow("""
        a:
          RUNNER
          outputs: {matrix: "${{ steps.s.outputs.m }}"}
          steps:
          - id: s
            run: echo 'm={"include":[{"os":"ubuntu-22.04"},{"os":"linux"}]}' >> $GITHUB_OUTPUT
        b:
          needs: a
          strategy: {matrix: "${{ fromJSON(needs.a.outputs.matrix) }}"}
          runs-on: ${{ matrix.os }}
          outputs: {at: "${{ strategy.job-index }}/${{ strategy.job-total }} ${{ needs.a.result }}"}
          steps: [run: "true"]
        malformed:
          needs: a
          strategy: {matrix: "${{ fromJSON(needs.a.outputs.absent) }}"}
          RUNNER
          steps: [run: "true"]
    """)
    result = repo.run(expect=1)
    assert [result.jobs[name]["outputs"]["at"] for name in ("b (ubuntu-22.04)", "b (linux)")] == [
        "0/2 success",
        "1/2 success",
    ]
    assert result.conclusions["malformed"] == "failure"
    assert "ci.yml:18:24" in result.json["annotations"][0]["message"]


def test_status_functions_after_a_skip_and_after_a_failure(repo):
    step = 'runs-on: ubuntu-latest, steps: [run: "echo ${{ join(needs.*.result) }}"]'
    repo.workflow(f"""
        a: {{if: false, {step}}}
        b: {{needs: a, if: always(), {step}}}
        c: {{needs: b, {step}}}
        neither: {{needs: a, if: success() || failure() || cancelled(), {step}}}
        implied: {{needs: a, if: needs.a.result == 'skipped', {step}}}
        test: {{runs-on: ubuntu-latest, steps: [run: exit 3]}}
        gate: {{needs: test, {step}}}
        report: {{needs: gate, if: failure(), {step}}}
    """)
    result = repo.run(expect=1)
    assert {name for name, conclusion in result.conclusions.items() if conclusion == "success"} == {"b", "report"}
    assert "[b] skipped\n" in result.err
    assert result.json["annotations"][1:] == [
        {
            "level": "error",
            "job": "test",
            "message": "Process completed with exit code 3.",
            "title": "",
            "file": "",
            "line": None,
        }
    ]


@pytest.mark.parametrize(("fail_fast", "others"), [("true", "cancelled"), ("false", "success")])
def test_fail_fast(repo, fail_fast, others):
    pause = 600 if fail_fast == "true" else 0
    repo.workflow(f"""
        a:
          RUNNER
          strategy: {{fail-fast: {fail_fast}, matrix: {{n: [0, 1, 2]}}}}
          steps: [run: "test ${{{{ matrix.n }}}} != 1; sleep {pause}"]
    """)
    assert repo.run("--cores", 2, expect=1).conclusions == {"a (0)": others, "a (1)": "failure", "a (2)": others}


def test_continue_on_error_and_timeouts(repo):
    repo.workflow("""
        tolerated: {runs-on: ubuntu-latest, continue-on-error: true, steps: [run: exit 1]}
        after:
          needs: tolerated
          RUNNER
          steps:
          - {id: slow, run: sleep 600, timeout-minutes: 0.005, continue-on-error: true}
          - run: echo ${{ steps.slow.outcome }} ${{ steps.slow.conclusion }} ${{ needs.tolerated.result }}
    """)
    result = repo.run()
    assert result.json["conclusion"] == "success"
    assert result.conclusions["tolerated"] == "failure"
    assert "[after] failure success success" in result.err

    repo.workflow(
        "a: {runs-on: linux, timeout-minutes: 0.01, steps: [run: sleep 60, {run: echo tidy, if: cancelled()}]}"
    )
    result = repo.run(expect=1)
    assert result.conclusions["a"] == "cancelled"
    assert "[a] tidy" in result.err
    assert "maximum execution time" in result.json["annotations"][0]["message"]


def test_a_job_starts_when_its_own_needs_are_done(repo, tmp_path):
    """`waits` can end only after `second` has run, although both are in different stages."""
    repo.workflow(f"""
        waits: {{runs-on: linux, timeout-minutes: 1, steps: [run: "until test -e {tmp_path}/mark; do sleep .1; done"]}}
        first: {{runs-on: linux, steps: [run: "true"]}}
        second: {{runs-on: linux, needs: first, steps: [run: touch {tmp_path}/mark]}}
    """)
    assert repo.run("--host", "--cores", 2).json["conclusion"] == "success"


def test_the_longest_path_goes_first_and_max_parallel_holds(repo):
    repo.workflow("""
        short: {runs-on: linux, steps: [run: "true"]}
        long: {runs-on: linux, steps: [run: "true"]}
        tail:
          needs: long
          RUNNER
          strategy: {max-parallel: 1, matrix: {n: [1, 2, 3]}}
          steps: [run: sleep 0.1]
    """)
    assert next(iter(repo.run("--cores", 1).jobs)) == "long"
    cells = [job for job in repo.run("--cores", 8).json["jobs"] if job["id"] == "tail"]
    assert all(cells[n]["started"] + 0.1 <= cells[n + 1]["started"] for n in (0, 1))


def test_what_this_machine_cannot_run_makes_the_run_partial(repo):
    repo.workflow("""
        build:
          strategy: {matrix: {os: [ubuntu-latest, windows-2025, ubuntu-22.04-arm, big-box]}}
          runs-on: ${{ matrix.os }}
          steps: [run: "true"]
        after: {needs: build, runs-on: linux, steps: [run: "true"]}
        gpu: {runs-on: [self-hosted, gpu], steps: [run: "true"]}
        release: {needs: gpu, runs-on: linux, steps: [run: "true"]}
        gate: {needs: gpu, if: always(), runs-on: linux, steps: [run: "true"]}
        beyond: {needs: gate, runs-on: linux, steps: [run: "true"]}
        database: {runs-on: linux, services: {db: postgres}, steps: [run: "true"]}
    """)
    result = repo.run()
    assert result.json["conclusion"] == "partial"
    assert {name for name, each in result.conclusions.items() if each != "not-run"} == {
        "build (ubuntu-latest)",
        "after",
        "gate",
    }
    assert result.err.startswith("warning database will not run: it has `services`")
    repo.run("--strict", expect=3)
    repo.run("--job", "release", expect=3)
    selected = repo.run("--label", "big-box", "--job", "after", "--matrix", "os=big-box")
    assert selected.json["conclusion"] == "success"
    assert selected.conclusions["build (big-box)"] == "success"


def test_only_a_gpu_job_sees_the_gpu_and_only_one_at_a_time(repo, tmp_path):
    repo.workflow("""
        a:
          strategy: {matrix: {on: [ubuntu-latest, gpu, linux-amd64-gpu-h100-latest-1, linux-amd64-gpu-l4-latest-1]}}
          runs-on: ${{ matrix.on }}
          outputs: {sees: "${{ steps.s.outputs.sees }}"}
          steps: [{id: s, run: echo "sees=<$CUDA_VISIBLE_DEVICES>" >> $GITHUB_OUTPUT; sleep 0.2}]
    """)
    jobs = {
        job["matrix"]["on"]: job
        for job in repo.run("--cores", 4, **machine_with(tmp_path, "NVIDIA H100", 90)).json["jobs"]
    }
    first, second = jobs["gpu"], jobs["linux-amd64-gpu-h100-latest-1"]
    assert [job["outputs"]["sees"] for job in (jobs["ubuntu-latest"], first, second)] == [
        "<>",
        "<GPU-1234>",
        "<GPU-1234>",
    ]
    assert first["started"] + 0.2 <= second["started"]
    assert jobs["linux-amd64-gpu-l4-latest-1"]["conclusion"] == "not-run"


CALLEE = """
    on:
      workflow_call:
        inputs: {go: {type: boolean}, n: {type: number, default: 7}}
        secrets: {KEY: {required: true}}
        outputs: {said: {value: "${{ jobs.inner.outputs.said }}"}}
"""


def test_reusable_workflows_have_typed_inputs_and_their_own_scope(repo):
    inner = """
        inner:
          RUNNER
          outputs:
            said: ${{ inputs.n }} ${{ steps.s.conclusion }} <${{ env.OUTER }}${{ secrets.OTHER }}> ${{ !!secrets.KEY }}
          steps: [{id: s, if: inputs.go, run: "true"}]
    """
    repo.workflow(inner, CALLEE, "callee")
    caller = """
        call:
          strategy: {matrix: {go: [false]}}
          uses: ./.github/workflows/callee.yml
          with: {go: VALUE}
          secrets: {KEY: "${{ secrets.OTHER }}"}
        after: {needs: call, runs-on: linux, steps: [run: "echo '${{ needs.call.outputs.said }}'"]}
    """
    repo.workflow(caller.replace("VALUE", '"${{ matrix.go }}"'), "on: push\nenv: {OUTER: x}")
    result = repo.run("--secret", "OTHER=hunter2")
    assert result.conclusions == {"call (false) / inner": "success", "after": "success"}
    assert "[after] 7 skipped <> true" in result.err

    repo.workflow(caller.replace("VALUE", "'false'"))
    assert "is a boolean" in repo.gpuwheel("run", "ci", expect=2).err
    repo.workflow(caller.replace("VALUE", "\"${{ 'false' }}\""))
    assert "is a boolean" in repo.run(expect=1).json["annotations"][0]["message"]


def test_dispatch_inputs(repo):
    head = "on: {workflow_dispatch: {inputs: {fast: {type: boolean}, size: {type: choice, options: [s, l]}}}}"
    repo.workflow(
        "a: {runs-on: linux, steps: [run: 'echo ${{ !inputs.fast }} "
        "${{ !github.event.inputs.fast }} ${{ inputs.size }}']}",
        head,
    )
    assert "[a] true false s" in repo.run("--input", "fast=false").err
    assert "Choose from s, l" in repo.gpuwheel("run", "ci", "--input", "size=xl", expect=2).err


def test_a_dry_run_lists_what_can_be_known_and_what_waits(repo, tmp_path):
    repo.workflow("""
        plan: {runs-on: linux, outputs: {list: "${{ steps.s.outputs.list }}", fixed: v1}, steps: [{id: s, run: exit 1}]}
        known:
          needs: plan
          strategy: {matrix: {os: [linux, windows]}}
          runs-on: ${{ matrix.os }}
          steps:
          - {uses: actions/upload-artifact@v4, with: {name: "${{ runner.os }}-${{ needs.plan.outputs.fixed }}"}}
          - {uses: actions/upload-artifact@v4, with: {name: "${{ env.LATER }}"}}
        dynamic:
          needs: plan
          strategy: {matrix: {n: "${{ fromJSON(needs.plan.outputs.list) }}"}}
          RUNNER
          steps: [run: exit 1]
    """)
    result = repo.run("--dry-run")
    assert result.json["conclusion"] == "planned"
    assert result.json["id"] is None
    assert [artifact["name"] for artifact in result.json["artifacts"]] == ["Linux-v1", "Windows-v1"]
    assert result.jobs["dynamic"]["waits_on"] == ["plan.list"]
    assert result.jobs["known (linux)"]["waits_on"] == ["env.LATER (an artifact's name)"]
    assert {"dynamic (1)", "dynamic (2)"} <= repo.run("--dry-run", "--output", "plan.list=[1,2]").jobs.keys()
    assert not (tmp_path / "data").exists()


def ended(child):
    out, _ = child.communicate()
    return json.loads(out)


def test_a_newer_run_cancels_the_one_in_progress_with_the_reason(repo):
    jobs = """
        a: {runs-on: linux, steps: [run: "echo begun; sleep ${{ vars.PAUSE }}"]}
        b: {runs-on: linux, needs: a, steps: [run: "true"]}
        gate: {runs-on: linux, needs: a, if: always(), steps: [run: "true"]}
    """
    repo.workflow(jobs, "on: push\nconcurrency: {group: 'CI-${{ github.ref }}', cancel-in-progress: true}")
    older = repo.start("--var", "PAUSE=600", until="] begun")
    assert repo.run("--var", "PAUSE=0").json["conclusion"] == "success"
    document = ended(older)
    assert [job["conclusion"] for job in document["jobs"]] == ["cancelled", "cancelled", "success"]
    reason = "Canceling since a higher priority waiting request for CI-refs/heads/main exists"
    assert {annotation["message"] for annotation in document["annotations"]} == {reason}


@pytest.mark.parametrize("level", ["workflow", "job"])
def test_a_newer_run_replaces_the_one_that_waits(repo, level):
    own = "concurrency: deploy, " if level == "job" else ""
    head = "on: push" + ("\nconcurrency: deploy" if level == "workflow" else "")
    repo.workflow(f'a: {{{own}runs-on: linux, steps: [run: "echo begun; sleep ${{{{ vars.PAUSE }}}}"]}}', head)
    running = repo.start("--var", "PAUSE=600", until="] begun")
    replaced = repo.start("--var", "PAUSE=0", until="group deploy")
    newest = repo.start("--var", "PAUSE=0", until="group deploy")
    assert ended(replaced)["conclusion"] == "cancelled"
    assert running.poll() is None
    assert newest.poll() is None
    repo.gpuwheel("runs", "cancel", 1)
    assert [ended(running)["conclusion"], ended(newest)["conclusion"]] == ["cancelled", "success"]


@pytest.mark.parametrize(
    ("options", "stop"), [([], signal.SIGTERM), (["--host"], signal.SIGTERM), ([], signal.SIGKILL)]
)
def test_no_process_outlives_its_run(repo, options, stop):
    repo.workflow("a: {runs-on: linux, steps: [run: (setsid sleep 611.25 &), run: echo begun; sleep 611.25]}")
    child = repo.start(*options, until="] begun")

    def sleepers():
        return [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", "611.25"]]

    repo.wait_for(lambda: len(sleepers()) == 2)
    child.send_signal(stop)
    child.communicate()
    assert child.returncode == (130 if stop == signal.SIGTERM else -stop)
    repo.wait_for(lambda: not sleepers())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--event", "pusch"], "Did you mean 'push'"),
        (["--matrix", "n=3"], "Its values are 1, 2"),
        (["--matrix", "m=1"], "no cell has m=1"),
        (["--job", "b"], "The jobs are a"),
        (["--replace-action", "a/b=absent"], "not a folder"),
    ],
)
def test_a_slip_on_the_command_line_runs_nothing(repo, tmp_path, options, words):
    repo.workflow("a: {runs-on: linux, strategy: {matrix: {n: [1, 2]}}, steps: [run: exit 1]}")
    assert words in repo.gpuwheel("run", "ci", *options, expect=2).err
    assert not (tmp_path / "data").exists()


def test_a_payload_adds_to_what_git_says(repo):
    script = "test ${{ github.event.pull_request.base.sha }} = $GITHUB_SHA; echo $GITHUB_REF $GITHUB_HEAD_REF"
    repo.workflow(f"a: {{runs-on: linux, steps: [run: '{script}']}}", "on: pull_request")
    repo.write({"event.json": '{"pull_request": {"number": 7}}'})
    assert "[a] refs/pull/7/merge main" in repo.run("--payload", "event.json").err


def test_a_workflow_that_is_always_called_survives_a_cancel_and_inherits_secrets(repo):
    repo.workflow("tidy: {runs-on: linux, steps: [run: 'test -n \"${{ secrets.KEY }}\"']}", "on: workflow_call", "tidy")
    repo.workflow("""
        a: {runs-on: linux, steps: [run: echo begun; sleep 600]}
        b: {needs: a, if: always(), uses: ./.github/workflows/tidy.yml, secrets: inherit}
    """)
    child = repo.start("--secret", "KEY=hunter2", until="] begun")
    repo.gpuwheel("runs", "cancel", 1)
    assert [(job["name"], job["conclusion"]) for job in ended(child)["jobs"]] == [
        ("a", "cancelled"),
        ("b / tidy", "success"),
    ]


def test_a_dry_run_says_why_it_skips_and_invents_no_artifact(repo):
    repo.workflow(
        """
        a:
          RUNNER
          if: github.event.action == 'closed'
          outputs: {m: "${{ steps.s.outputs.m }}"}
          steps: [run: x]
        b:
          RUNNER
          needs: a
          strategy: {matrix: "${{ fromJSON(needs.a.outputs.m) }}"}
          steps: [{uses: actions/upload-artifact@v4, with: {name: "wheel-${{ matrix.os }}", path: .}}]
        c: {runs-on: linux, if: vars.ON, steps: [run: x]}
        d: {runs-on: linux, needs: c, steps: [run: x]}
    """,
        "on: {pull_request: {types: [closed]}}",
    )
    result = repo.run("--dry-run")
    assert result.conclusions == {"a": "planned", "b": "planned", "c": "skipped", "d": "skipped"}
    assert result.json["artifacts"] == []
    assert result.jobs["c"]["reason"] == "its condition is false: vars.ON"
    assert result.jobs["d"]["reason"] == "needs c, which did not succeed"


def test_labels_of_other_processors_and_gpu_vendors():
    assert requirements_of_labels(["ubuntu-24.04-ppc64le"], {}).unknown == ["ubuntu-24.04-ppc64le"]
    assert requirements_of_labels(["linux.rocm.gpu.2"], {}).vendor == "amd"
    requirements = requirements_of_labels(["self-hosted", "gpu", "sm86"], {})
    assert requirements.unknown == []
    assert requirements.architecture == "sm_86"
    assert requirements.gpus == 1
