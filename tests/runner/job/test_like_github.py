"""Details in which a job has to behave as it would on GitHub, so that what passes here passes there."""

import hashlib

import pytest

from gpuwheel.core.locations import cache_dir
from gpuwheel.core.platforms import Python
from gpuwheel.runner.machine.labels import requirements_of_labels, split_label_option
from support.cli import git, gpuwheel


def job_with(script, checkout=None):
    steps = [f"- {{ uses: actions/checkout@v4, with: {{ {checkout} }} }}"] if checkout is not None else []
    steps += [f"- run: {line}" for line in script]
    return "a:\n  RUNNER\n  steps:\n" + "".join(f"    {step}\n" for step in steps)


def logged(result):
    return [line.removeprefix("[a] got ") for line in result.err.splitlines() if line.startswith("[a] got ")]


@pytest.fixture
def with_history(repo):
    """Three commits, of which the first two have tags, and another branch."""
    for tag in ("v1", "v2"):
        git(repo.root, "tag", "--annotate", "--message", tag, tag)
        repo.write({"README": tag})
        repo.commit()
    git(repo.root, "branch", "other", "v1")
    return repo


STATE = "echo got $(git rev-list --count HEAD) $(git tag) $(git branch --remotes --list origin/other)"


@pytest.mark.parametrize(
    ("inputs", "state"),
    [("", "1"), ("fetch-depth: 2, fetch-tags: true", "2 v2"), ("fetch-depth: 0", "3 v1 v2 origin/other")],
)
def test_a_checkout_has_the_history_that_was_asked_for(with_history, inputs, state):
    with_history.workflow(job_with([STATE], inputs))
    assert logged(with_history.run()) == [state]


def test_a_job_can_fetch_the_rest_from_origin(with_history):
    with_history.workflow(job_with(["git fetch --unshallow --tags origin", STATE], ""))
    assert logged(with_history.run()) == ["3 v1 v2 origin/other"]


def test_a_tag_of_another_commit_is_refused(with_history):
    with_history.workflow(job_with(["'true'"]))
    assert "git switch --detach v1" in with_history.gpuwheel("run", "ci", "--ref", "refs/tags/v1", expect=2).err
    assert with_history.run("--ref", "refs/tags/v3").conclusions == {"a": "success"}


def test_a_clone_that_borrows_its_objects_has_its_history(repo, tmp_path):
    repo.workflow(job_with(["echo got $(git log --format=%s -1)"], ""))
    repo.commit()
    git(tmp_path, "clone", "--reference", repo.root, repo.root.as_uri(), "clone")
    assert logged(gpuwheel("run", "ci", "--json", cwd=tmp_path / "clone", **repo.env)) == ["A change"]


def test_a_link_is_hashed_as_the_file_that_it_leads_to(repo):
    repo.workflow(job_with(["printf x > file; ln -s file link", "echo got ${{ hashFiles('link') }}"]))
    assert logged(repo.run()) == [hashlib.sha256(hashlib.sha256(b"x").digest()).hexdigest()]


def test_steps_without_ids_are_numbered(repo):
    repo.workflow(job_with(["echo got $GITHUB_ACTION"] * 2))
    assert logged(repo.run()) == ["__run", "__run_2"]


def test_python_has_the_same_path_in_every_run(repo):
    repo.workflow(
        job_with(["echo got $pythonLocation; pip --version"]).replace(
            "steps:",
            f"steps:\n    - {{ uses: actions/setup-python@v5, with: {{ python-version: '{Python.running()}' }} }}",
        )
    )
    assert logged(repo.run()) == logged(repo.run()) != []


def test_a_trace_does_not_show_a_secret_with_a_quote(repo):
    repo.workflow(job_with(['set -x; test -n "$WORD"']), head="on: push\nenv: { WORD: '${{ secrets.WORD }}' }")
    result = repo.run("--secret", "WORD=it's hidden")
    assert "test -n '***'" in result.err
    assert "hidden" not in result.text


def test_a_script_with_a_secret_is_not_on_the_disk(repo):
    repo.workflow(job_with(["test -n '${{ secrets.WORD }}'; echo started; sleep 100"]))
    child = repo.start("--secret", "WORD=a-hidden-word", until="[a] started")
    scripts = [file.read_text() for file in cache_dir().glob("jobs/*/*/control/step-*")]
    child.kill()
    child.communicate()
    assert not any("a-hidden-word" in text for text in scripts)


def test_a_step_that_has_to_stop_is_interrupted_first(repo):
    script = "trap 'echo got SIGINT; exit 1' INT; echo started; sleep 100"
    repo.workflow(job_with([script]))
    child = repo.start(until="[a] started")
    repo.gpuwheel("runs", "cancel", "1")
    assert "got SIGINT" in child.communicate()[1]


def test_a_folder_of_path_that_jobs_cannot_see_is_named(repo, tmp_path):
    repo.workflow(job_with(["'true'"]))
    folder = tmp_path / "bin"
    folder.mkdir()
    text = repo.run(PATH=f"{folder}:/usr/bin:/bin").text
    assert (f"do not see {folder}" in text) == folder.is_relative_to("/tmp")


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ("__a:\n  RUNNER\n  steps: [run: a]", "start with __"),
        ("a:\n  RUNNER\n  container: { options: -t }\n  steps: [run: a]", "no 'image'"),
    ],
)
def test_what_github_rejects_is_rejected(repo, job, words):
    repo.workflow(job)
    assert words in repo.gpuwheel("run", "ci", expect=2).err


def test_the_remedy_for_labels_works_when_pasted(repo):
    repo.workflow("a:\n  runs-on: [runs-on=0, big one]\n  steps: [run: 'true']")
    assert "--label runs-on=0 --label 'big one'" in repo.run("--dry-run").jobs["a"]["reason"]
    assert repo.run("--label", "runs-on=0", "--label", "big one").conclusions == {"a": "success"}


def test_a_label_with_an_equals_sign_can_have_sizes():
    assert split_label_option("runs-on=0=cores:2") == ("runs-on=0", "cores:2")


def test_a_number_after_a_model_is_how_many_gpus_a_label_asks_for():
    assert requirements_of_labels(["linux-aws-h100-4"], {}).gpus == 4
