import pytest

from gpuwheel.core import process

AWKWARD = """it's a "b" $HOME `id` \\ ; *"""


@pytest.mark.parametrize("script", ["printf %s {project}/x", 'printf %s "{project}/x"', "printf %s '{project}/x'"])
def test_a_placeholder_is_one_word_however_it_is_quoted(script):
    command = process.sh_command(f": \"it's\" 'a\"' \\'; {script}", {"project": AWKWARD})
    assert process.capture(command, env={}) == f"{AWKWARD}/x"


def test_other_braces_belong_to_the_shell():
    command = process.sh_command("project=own; echo ${project} {other}", {"project": "ours"})
    assert process.capture(command, env={}) == "own {other}\n"


def test_a_failure_carries_status_and_output(tmp_path):
    with pytest.raises(process.CommandError) as caught:
        process.run(["/bin/sh", "-c", r"printf 'caf\351\n'; echo bad >&2; exit 7"], env={}, log=tmp_path / "log")
    assert caught.value.status == 7
    assert caught.value.detail == "caf\ufffd\nbad"
    assert (tmp_path / "log").read_text().endswith("bad\n")


def test_a_missing_program_is_named():
    with pytest.raises(process.CommandError, match="cannot start no-such-program"):
        process.run(["no-such-program"], env={})


def test_the_environment_keeps_mirrors_and_drops_flags(monkeypatch):
    for name in ("CXXFLAGS", "CUDA_HOME", "PYTHONPATH", "https_proxy", "UV_INDEX", "MY_OWN"):
        monkeypatch.setenv(name, "set")
    kept = {name for name, value in process.clean_environment(["MY_*"]).items() if value == "set"}
    assert kept == {"https_proxy", "UV_INDEX", "MY_OWN"}


def test_a_token_for_publishing_reaches_only_a_child_that_asks(monkeypatch):
    monkeypatch.setenv("UV_PUBLISH_TOKEN", "secret")
    assert "UV_PUBLISH_TOKEN" not in process.clean_environment()
    assert process.clean_environment(["UV_PUBLISH_*"])["UV_PUBLISH_TOKEN"] == "secret"
