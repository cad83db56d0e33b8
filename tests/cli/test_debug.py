"""`--debug` shows each command that gpuwheel starts, and no secret."""

from support.cli import gpuwheel


def commands_in(result):
    return [line for line in result.err.splitlines() if line.startswith("+ ")]


def test_a_command_is_shown_as_a_shell_would_take_it():
    result = gpuwheel("--debug", "toolkit", "exec", "cpu", "echo", "two words")
    assert "+ echo 'two words'" in commands_in(result)
    assert result.out == "two words\n"


def test_the_variable_does_what_the_option_does():
    assert "+ true" in commands_in(gpuwheel("toolkit", "exec", "cpu", "true", GPUWHEEL_DEBUG=1))
    assert commands_in(gpuwheel("toolkit", "exec", "cpu", "true", GPUWHEEL_DEBUG=0)) == []


def test_the_password_in_a_url_is_hidden():
    result = gpuwheel("--debug", "toolkit", "exec", "cpu", "true", "--url=https://me:p@ss@index.invalid/a@b")
    assert "+ true '--url=https://***@index.invalid/a@b'" in commands_in(result)


def test_a_run_shows_its_sandbox_and_hides_its_secrets(repo):
    repo.workflow("""
        a:
          RUNNER
          steps:
            - run: echo "debug is $GPUWHEEL_DEBUG"
            - uses: actions/checkout@v4
              continue-on-error: true
              with: {ref: "${{ secrets.BRANCH }}"}
    """)
    result = repo.run("--secret", "BRANCH=unannounced", GPUWHEEL_DEBUG=1)
    commands = commands_in(result)
    assert any("bwrap" in command for command in commands)
    assert any("***" in command for command in commands)
    assert "unannounced" not in result.text
    assert "debug is 1" in result.err
