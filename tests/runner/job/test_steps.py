"""What a step can do, see and say."""

import hashlib
import os
import subprocess
import uuid
from contextlib import suppress

import pytest

from gpuwheel.core.locations import cache_folder
from gpuwheel.core.platforms import this_platform
from gpuwheel.toolkits.recipes import tool_recipe
from gpuwheel.toolkits.store import obtain
from support.cli import COMMAND, environment, git, write_files
from support.containers import podman_with_image


def steps(repo, text, head="on: push", job=""):
    repo.workflow(f"a:\n  runs-on: linux\n  {job}\n  steps:\n" + text.replace("\n        ", "\n  ").rstrip(), head)


def test_files_commands_and_layers_of_variables(repo):
    steps(
        repo,
        r"""
        - id: one
          run: |
            printf 'text<<END\na=1\n\nb\nEND\n' >> $GITHUB_OUTPUT
            echo B=file >> $GITHUB_ENV; echo GITHUB_SHA=forged >> $GITHUB_ENV
            mkdir -p bin sub; printf '#!/bin/sh\necho mine' > bin/tool; chmod +x bin/tool; echo $PWD/bin >> $GITHUB_PATH
            echo '# Title' >> $GITHUB_STEP_SUMMARY
            echo '::warning file=a.py,line=3,title=T%3A::two%0Alines'
            echo ::stop-commands::pause; echo ::error::not one; echo ::pause::
            false | true
            sleep 600 & echo $! > pid
            printf 'no newline'
        - env: {C: "it's $step", TEXT: "${{ steps.one.outputs.text }}"}
          working-directory: sub
          run: kill -0 $(cat ../pid); echo $A $B $C $(tool) ${PWD##*/} $TEXT ${#GITHUB_SHA} "<$AMBIENT>"
        - {shell: bash, run: false | true, continue-on-error: true, name: pipefail}
        - {shell: "cat {0}", run: custom shell}
    """,
        "on: push\nenv: {A: workflow, B: workflow}",
        "env: {B: job, C: job}",
    )
    result = repo.run(AMBIENT="leaks")
    assert "[a] no newline\n" in result.err
    assert "[a] workflow file it's $step mine sub a=1 b 40 <>\n" in result.err
    assert "[a] custom shell\n" in result.err
    assert result.jobs["a"]["summary"] == "# Title\n"
    assert [(each["level"], each["message"], each["title"], each["line"]) for each in result.json["annotations"]] == [
        ("warning", "two\nlines", "T:", 3),
        ("error", "Process completed with exit code 1.", "", None),
    ]


def test_problem_matchers(repo):
    patterns = (
        r'[{"regexp": "^in (.+)$", "file": 1}, {"regexp": "^(\\d+): (.+)$", "line": 1, "message": 2, "loop": true}]'
    )
    repo.write({"m.json": f'{{"problemMatcher": [{{"owner": "lint", "severity": "warning", "pattern": {patterns}}}]}}'})
    steps(
        repo,
        r"""
        - uses: actions/checkout@v4
        - run: |
            echo ::add-matcher::m.json
            printf 'in a.py\n1: first\n2: second\nother\n3: stray\n'
            echo '::remove-matcher owner=lint::'
            printf 'in b.py\n4: late\n'
    """,
    )
    found = [(each["level"], each["file"], each["line"], each["message"]) for each in repo.run().json["annotations"]]
    assert found == [("warning", "a.py", 1, "first"), ("warning", "a.py", 2, "second")]


def test_secrets_are_masked_everywhere_and_never_stored(repo, tmp_path):
    write_files(tmp_path, {"secrets": '\ufeff# note\r\nKEY="first-half\r\nsecond-half"\r\n'})
    steps(
        repo,
        r"""
        - id: s
          name: with ${{ secrets.TOKEN }}
          env: {TOKEN: "${{ secrets.TOKEN }}", KEY: "${{ secrets.KEY }}"}
          run: |
            printf %s "${TOKEN:0:4}"; sleep 0.2; echo "${TOKEN:4}"; echo "$KEY"; echo "x$TOKEN" | base64
            head -c 1100000 /dev/zero | tr '\0' .; printf %s "$TOKEN"; head -c 65530 /dev/zero | tr '\0' .; echo
            made=$(echo made-at-$((1 + 1))); echo ::add-mask::$made; echo $made
            echo "::notice::$TOKEN"; echo "$TOKEN" >> $GITHUB_STEP_SUMMARY; echo "out=$TOKEN" >> $GITHUB_OUTPUT
        - run: echo ${{ fromJSON(secrets.TOKEN) }}
    """,
        job="outputs: {out: '${{ steps.s.outputs.out }}'}",
    )
    result = repo.run("--secret", "TOKEN", "--secret-file", tmp_path / "secrets", TOKEN="s3cr3t-t0ken", expect=1)
    stored = b"".join(path.read_bytes() for path in (tmp_path / "data").rglob("*") if path.is_file())
    for secret in ("s3cr", "t0ken", "first-half", "second-half", "made-at-2", "Y3IzdC10MGtl"):
        assert secret not in result.text
        assert secret.encode() not in stored
    assert result.jobs["a"]["outputs"] == {}
    assert result.jobs["a"]["summary"] == "***\n"


def test_the_host_is_read_only_and_the_home_hidden(repo, tmp_path):
    canary = cache_folder("tests") / "canary"
    canary.write_text("private")
    steps(
        repo,
        f"""
        - run: |
            rm -rf {repo.root} {tmp_path}/data || true
            test ! -e {canary}
            if touch /usr/gpuwheel-canary; then rm /usr/gpuwheel-canary; exit 1; fi
            touch ~/own /tmp/own
            grep -E '^CapEff:.0+$' /proc/self/status
            ln -s {canary} link
        - {{uses: actions/upload-artifact@v4, with: {{path: link}}}}
    """,
    )
    result = repo.run(expect=1)
    assert [step["conclusion"] for step in result.jobs["a"]["steps"]] == ["success", "failure"]
    assert "outside the job's folders" in result.json["annotations"][0]["message"]
    assert (repo.root / "README").exists()


def test_without_a_sandbox_nothing_runs_unless_the_user_says_so(repo, tmp_path):
    write_files(tmp_path, {"bin/bwrap": "#!/bin/sh\necho No permissions to create a namespace >&2; exit 1"})
    (tmp_path / "bin/bwrap").chmod(0o755)
    steps(repo, "\n        - run: echo ran")
    path = f"{tmp_path}/bin:/usr/bin:/bin"
    assert "--host" in repo.gpuwheel("run", "ci", PATH=path, expect=3).err
    assert "[a] ran" in repo.run("--host", PATH=path).err


def test_checkout_has_uncommitted_changes_and_history(repo):
    git(repo.root, "tag", "v1")
    repo.write({"README": "edited", "new.txt": "new", ".gitignore": "ignored", "ignored": ""})
    steps(
        repo,
        """
        - uses: actions/checkout@0123456789012345678901234567890123456789
        - {uses: actions/checkout@v4, with: {ref: v1, path: old, ssh-key: key}}
        - run: echo $(cat README new.txt old/README) $(git -C old describe --tags) $(ls . old) ${{ hashFiles('*.txt') }}
    """,
    )
    result = repo.run()
    digest = hashlib.sha256(hashlib.sha256(b"new").digest()).hexdigest()
    assert f"[a] editednewfirst v1 .: README new.txt old old: README {digest}\n" in result.err
    assert result.json["annotations"][0]["message"] == "The built-in actions/checkout ignores ssh-key."


def test_composite_actions_have_their_own_scope(repo):
    action = """
        inputs: {word: {default: "${{ runner.os }}"}}
        outputs: {said: {value: "${{ steps.same.outputs.said }}"}}
        runs:
          using: composite
          steps:
          - id: same
            shell: bash
            run: echo "said=${{ inputs.word }}-$OWN-${GITHUB_ACTION_PATH##*/}" >> $GITHUB_OUTPUT
          - {shell: bash, run: 'exit 1', if: inputs.word == 'fail'}
          - {shell: bash, run: echo inner failure, if: failure()}
    """
    outer = "runs: {using: Composite, steps: [{uses: ./say, with: {word: fail}}]}"
    repo.write({"say/action.yml": action, "outer/action.yml": outer})
    steps(
        repo,
        """
        - uses: actions/checkout@v4
        - {id: first, uses: ./say, env: {OWN: env}}
        - {uses: ./outer, continue-on-error: true}
        - run: echo ${{ steps.first.outputs.said }} "<${{ steps.same.outcome }}$OWN>"
    """,
    )
    result = repo.run()
    assert "[a] Linux-env-say <>" in result.err
    assert result.err.count("[a] inner failure") == 1


@pytest.mark.slow
def test_a_javascript_action_is_fetched_with_git_and_uses_actions_core(repo, tmp_path):
    main = """
        const core = require('@actions/core');
        core.setOutput('greeting', `hello\\n${core.getInput('who-to-greet', {required: true})}`);
        core.exportVariable('FROM_NODE', 'yes');
        core.saveState('kept', 'for later');
        core.warning('careful', {title: 'Note'});
        core.summary.addHeading('Done').write();
    """
    manifest = "inputs: {who-to-greet: {default: world}}\nruns: {using: node20, main: main.js, post: post.js}"
    post = "const core = require('@actions/core'); core.info(`post ${core.getState('kept')}`);"
    action = write_files(tmp_path / "server/acme/greet", {"action.yml": manifest, "main.js": main, "post.js": post})
    tools = obtain(tool_recipe(this_platform(), "nodejs", "20")).prefix / "bin"
    install = f"PATH={tools}:$PATH npm install --prefix . --no-audit --no-fund @actions/core@1.11.1"
    subprocess.run(install, shell=True, cwd=action, check=True, capture_output=True)
    for command in (["init"], ["add", "."], ["commit", "-m", "All"], ["tag", "v1"]):
        git(action, *command)
    steps(
        repo,
        """
        - {id: js, uses: acme/greet@v1}
        - {run: 'echo $TEXT $FROM_NODE', env: {TEXT: "${{ steps.js.outputs.greeting }}"}}
        - uses: actions/github-script@v7
    """,
    )
    result = repo.run("--skip-action", "actions/github-*")
    assert result.err.index("[a] hello world yes") < result.err.index("[a] post for later")
    assert [each["title"] for each in result.json["annotations"] if each["level"] == "warning"] == ["Note"]
    assert "<h1>Done</h1>" in result.jobs["a"]["summary"]

    assert "cannot fetch actions/github-script@v7" in repo.run(expect=1).err
    write_files(tmp_path, {"mine/action.yml": "runs: {using: composite, steps: [{shell: sh, run: echo replaced}]}"})
    assert "[a] replaced" in repo.run("--replace-action", f"actions/github-script={tmp_path}/mine").err


def test_toolkits_and_publishing(repo):
    steps(
        repo,
        """
        - {uses: actions/setup-python@v5, with: {python-version: 3.14t}}
        - {uses: astral-sh/setup-uv@v6}
        - {uses: Jimver/cuda-toolkit@v0.2.29, with: {cuda: 12.8.1, method: network, sub-packages: '["nvcc", "cudart"]'}}
        - run: |
            python -VV; pip --version; uv --version
            [[ $(uv python find --system) == $pythonLocation/* ]]
            [[ ${!CUDA_PATH_VX_Y} == $CUDA_PATH && $CUDA_PATH_V12_8 ]]
            echo '__global__ void k() {}' > a.cu; mkdir dist; nvcc -cubin -arch=sm_90 a.cu -o dist/a.cubin
        - uses: pypa/gh-action-pypi-publish@release/v1
    """,
    )
    result = repo.run()
    assert "free-threading" in result.err
    assert "would publish a.cubin. Nothing was published" in result.json["annotations"][0]["message"]


def test_a_cache_is_restored_by_key_and_by_prefix_but_not_from_another_branch(repo):
    steps(
        repo,
        """
        - {id: c, uses: actions/cache@v4, with: {path: ~/kept, key: "k-${{ vars.N }}", restore-keys: k-}}
        - run: echo "hit=${{ steps.c.outputs.cache-hit }} $(cat ~/kept/n)"
        - run: mkdir -p ~/kept; echo ${{ vars.N }} > ~/kept/n
    """,
    )
    name = f"acme/{uuid.uuid4()}"
    runs = [
        ("1", "topic", "hit= \n"),
        ("2", "main", "hit= \n"),
        ("2", "main", "hit=true 2"),
        ("3", "other", "hit=false 2"),
    ]
    for number, ref, expected in runs:
        assert f"[a] {expected}" in repo.run("--var", f"N={number}", "--ref", ref, "--repository", name).err


@pytest.mark.parametrize(
    ("event", "found"),
    [("workflow_dispatch", "true"), ("pull_request", ""), ("pull_request_target", ""), ("merge_group", "")],
)
def test_a_push_restores_only_what_a_trusted_event_has_saved(repo, event, found):
    text = """
        - {id: c, uses: actions/cache@v4, with: {path: ~/kept, key: k}}
        - run: echo "hit=<${{ steps.c.outputs.cache-hit }}>"; touch ~/kept
    """
    steps(repo, text, f"on: [push, {event}]")
    name = f"acme/{uuid.uuid4()}"
    assert "Cache saved" in repo.run("--event", event, "--repository", name).err
    assert "[a] hit=<true>" in repo.run("--event", event, "--repository", name).err
    assert f"[a] hit=<{found}>" in repo.run("--repository", name).err


@pytest.fixture
def podman(tmp_path):
    return podman_with_image(tmp_path)


@pytest.mark.slow
def test_a_container_job_runs_in_podman(repo, podman):
    container = "container: {image: localhost/tiny, env: {WHO: container}, options: OPTIONS}"
    text = """
        - uses: actions/checkout@v4
        - run: cat /etc/marker README > both; echo "$(cat both) $WHO"
        - {uses: actions/upload-artifact@v4, with: {path: both}}
    """
    steps(repo, text, job=container.replace("OPTIONS", "--shm-size 1g"))
    result = repo.run(**podman)
    assert "[a] inside the imagefirst container" in result.err
    assert result.json["artifacts"][0]["size"] == 21
    steps(repo, text, job=container.replace("OPTIONS", "--privileged"))
    assert "could reach outside the container" in repo.run(expect=1, **podman).err


def test_a_pull_request_has_named_volumes_of_its_own(repo, podman):
    text = """
        - run: echo "found=<$(cat /kept/file)>"; echo $GITHUB_EVENT_NAME > /kept/file
    """
    steps(repo, text, "on: [push, pull_request]", "container: {image: localhost/tiny, volumes: ['kept:/kept']}")
    repo.run(**podman)
    repo.run("--event", "pull_request", **podman)
    assert "[a] found=<push>" in repo.run(**podman).err


def test_without_an_engine_a_container_job_is_not_run(repo, tmp_path):
    write_files(tmp_path, dict.fromkeys(["bin/podman", "bin/docker"], "#!/bin/sh\nexit 1"))
    for program in (tmp_path / "bin").iterdir():
        program.chmod(0o755)
    steps(repo, "\n        - run: echo ran", job="container: localhost/absent")
    path = f"{tmp_path}/bin:/usr/bin:/bin"
    assert repo.run(PATH=path, expect=3).conclusions == {"a": "not-run"}
    assert "[a] ran" in repo.run("--no-containers", PATH=path).err


def test_a_terminal_shows_the_running_jobs_and_the_end_of_a_failed_log(repo):
    script = "sleep 1; printf 'early\\n%.0s' $(seq 99); printf 'last \\033]0;x\\a'; exit 1"
    steps(repo, f"  - name: Ponder\n    run: {script}")
    ours, theirs = os.openpty()
    env = environment(**repo.env, TERM="xterm", COLUMNS=100)
    with subprocess.Popen([*COMMAND, "run", "ci"], cwd=repo.root, env=env, stdout=theirs, stderr=theirs) as child:
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert child.returncode == 1
    assert b"Ponder" in shown
    assert 0 < shown.count(b"  | early") < 30
    assert rb"last \x1b]0;x\x07" in shown


def test_a_publishing_action_runs_only_when_allowed(repo, tmp_path):
    action = "runs: {using: composite, steps: [{run: echo released, shell: bash}]}"
    origin = write_files(tmp_path / "server/softprops/action-gh-release", {"action.yml": action})
    for arguments in (["init", "--initial-branch=v2"], ["add", "."], ["commit", "-m", "An action"]):
        git(origin, *arguments)
    steps(repo, "  - uses: softprops/action-gh-release@v2")
    assert "] released" not in repo.run().err
    assert "] released" in repo.run("--allow-publish").err


def test_a_dollar_names_the_repository_of_the_file_and_needs_no_checkout(repo, tmp_path):
    def files(owner):
        return {
            ".github/workflows/outer.yml": "on: workflow_call\njobs: {o: {uses: $/.github/workflows/inner.yml}}",
            ".github/workflows/inner.yml": "on: workflow_call\njobs: {i: {runs-on: linux, steps: [uses: $/first]}}",
            "first/action.yml": "runs: {using: composite, steps: [uses: $/second]}",
            "second/action.yml": f"runs: {{using: composite, steps: [{{shell: sh, run: echo {owner}}}]}}",
        }

    repo.write(files("ours"))
    theirs = write_files(tmp_path / "theirs", files("theirs"))
    repo.workflow("a: {uses: $/.github/workflows/outer.yml}\nb: {uses: acme/ci/.github/workflows/outer.yml@v1}")
    result = repo.run("--replace-action", f"acme/ci={theirs}")
    assert "[a / o / i] ours\n" in result.err
    assert "[b / o / i] theirs\n" in result.err


def test_built_in_actions_warn_where_githubs_would_go_on(repo):
    repo.write({".gitmodules": '[submodule "s"]\npath = vendor/lib\nurl = ../lib\n'})
    repo.commit()
    git(repo.root, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},vendor/lib")
    git(repo.root, "commit", "-m", "A submodule")
    steps(
        repo,
        """
        - {uses: actions/checkout@v4, with: {submodules: True}}
        - {uses: actions/cache/save@v4, with: {path: /usr/lib, key: k}}
        - {uses: actions/download-artifact@v5, with: {run-id: 7}}
        - {run: 'echo "<${{ env.word }}> <${{ env.WORD }}>"', env: {WORD: yes}, timeout-minutes: 0}
    """,
    )
    result = repo.run()
    submodule, cache, download = (each["message"] for each in result.json["annotations"])
    assert "lacks the submodules vendor/lib" in submodule
    assert cache.startswith("Cache not saved: /usr/lib leads outside")
    assert "without github-token" in download
    assert "[a] <> <yes>" in result.err


def test_spaces_accents_and_capitals_in_paths(repo, tmp_path):
    steps(repo, "  - run: echo ${GITHUB_WORKSPACE##*/}")
    (repo.root / ".github/workflows/ci.yml").rename(repo.root / ".github/workflows/ci.YML")
    repo.root = repo.root.rename(tmp_path / "mon dépôt")
    result = repo.run("--host", GPUWHEEL_CACHE_DIR=tmp_path / "my cache")
    assert "[a] mon-dépôt\n" in result.err
    assert "my cache has a space in it" in result.json["annotations"][0]["message"]


def test_a_called_workflow_has_the_command_gpuwheel(repo):
    repo.workflow("b: {runs-on: linux, steps: [run: gpuwheel --version]}", "on: workflow_call", name="inner")
    repo.workflow("a: {uses: ./.github/workflows/inner.yml}")
    assert "[a / b] gpuwheel" in repo.run(PATH="/usr/bin:/bin").err
