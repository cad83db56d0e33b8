"""Runs the scripts and other processes of a job's steps, and applies what they write to GITHUB_ENV and the like."""

import shlex
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.runner.context import JobContext
from gpuwheel.runner.job.shell import JobShell
from gpuwheel.runner.job.step_files import StepFiles, parse_assignments
from gpuwheel.runner.job.step_state import AlreadyReportedError, RunningStep
from gpuwheel.runner.language.model import Step, Text
from gpuwheel.runner.language.templates import render_text

# The command line of each shell, in which {0} is the script, and the suffix of the script's file.
_SHELLS = {
    "bash": ("bash --noprofile --norc -eo pipefail {0}", ".sh"),
    "sh": ("sh -e {0}", ".sh"),
    "python": ("python {0}", ".py"),
    "pwsh": ("""pwsh -command ". '{0}'" """, ".ps1"),
}
# Left to itself, PowerShell goes on after an error, and ends with status 0 after a program that failed.
_POWERSHELL = "$ErrorActionPreference = 'stop'\n{}\nif (Test-Path variable:LASTEXITCODE) {{ exit $LASTEXITCODE }}\n"


class ProcessRunner(Struct):
    """Starts the processes of one job's steps in its shell."""

    job: JobContext
    shell: JobShell
    files: StepFiles
    base_env: dict[str, str]
    """The variables that the runner gives to every step. They are not in the `env` context."""
    defaults: dict[str, str]
    """The job's `defaults.run`, over the workflow's."""
    _scripts_written: int = 0

    def run_script(self, step: Step, running: RunningStep) -> None:
        """Write a step's `run` to a file, and run that with the step's shell in its working directory."""
        shell = self._render_setting(step.shell, "shell", running)
        folder = self._render_setting(step.working_directory, "working-directory", running)
        command_line, suffix = _command_line_and_suffix(shell)

        self._scripts_written += 1
        text = render_text(step.run, running.scope)
        if shell == "pwsh":
            text = _POWERSHELL.format(text)
        script = self._write_script(f"step-{self._scripts_written}{suffix}", text)
        try:
            command = [word.replace("{0}", script) for word in shlex.split(command_line)]
        except ValueError as error:
            raise InputError(f"cannot read the shell {shell!r}: {error}", remedy="Close the quote.") from error

        # An absolute path or a link may lead to a folder that exists only in the sandbox or the container.
        cwd = self.job.folder.workspace / folder
        if not Path(folder).is_absolute() and not cwd.is_dir() and not cwd.is_symlink():
            raise InputError(
                f"the working-directory {folder!r} does not exist", remedy="Check it out or make it first."
            )
        self.run_command(command, running, {}, cwd)

    def run_command(self, command: list[str], running: RunningStep, extra_env: Mapping[str, str], cwd: Path) -> None:
        """Run one process of a step, and apply its outputs and variables. Raise an error if it fails."""
        env = self._environment(running, extra_env)
        self.job.log.begin_step()
        exit_code = self.shell.run(command, env, cwd, running.must_stop)

        self._apply_step_files(running)
        if exit_code != 0 or running.must_stop():
            raise GpuwheelError(f"Process completed with exit code {exit_code}.")
        if self.job.log.refused:
            raise AlreadyReportedError("")

    def _render_setting(self, value: Text | None, key: str, running: RunningStep) -> str:
        """Render a step's shell or working directory, or return the default. Composite actions have no defaults."""
        if value is not None:
            return render_text(value, running.scope)
        if running.frame.depth > 0:
            return ""
        return self.defaults.get(key, "")

    def _write_script(self, name: str, text: str) -> str:
        """Write a script and return its path. One with a secret stays off the disk, where `kill -9` would leave it."""
        if self.job.maps_tmp and self.job.log.masker.mask_text(text) != text:
            return self.shell.write_in_memory(name, text)
        return self.files.write(name, text)

    def _environment(self, running: RunningStep, extra_env: Mapping[str, str]) -> dict[str, str]:
        """Return the variables of a step's process. As on GitHub, a workflow cannot override the runner's own."""
        job = self.job
        env = dict(self.base_env)
        for name, value in running.scope["env"].items():
            is_reserved = name in self.base_env and name.startswith(("GITHUB_", "RUNNER_"))
            if not is_reserved:
                env[name] = value
        env["GITHUB_ACTION"] = running.scope["github"]["action"]
        env |= extra_env

        # The shell puts these in front of its own PATH.
        paths = [*reversed(job.paths), f"{job.folder.home}/.local/bin", f"{job.run.sources.shared}/bin"]
        env["GPUWHEEL_PATH"] = ":".join(paths)
        return env

    def _apply_step_files(self, running: RunningStep) -> None:
        """Apply what a process has written to GITHUB_OUTPUT and the other files, or set by workflow commands."""
        job, log = self.job, self.job.log
        written = self.files.take()
        outputs = parse_assignments(written.get("GITHUB_OUTPUT", ""), "GITHUB_OUTPUT")
        env = parse_assignments(written.get("GITHUB_ENV", ""), "GITHUB_ENV")
        state = parse_assignments(written.get("GITHUB_STATE", ""), "GITHUB_STATE")

        running.outputs |= log.outputs | outputs
        running.state |= log.state | state
        if env.pop("NODE_OPTIONS", None) is not None:
            log.annotate("warning", "NODE_OPTIONS cannot be set through GITHUB_ENV.")
        job.env |= env
        job.paths += [line for line in written.get("GITHUB_PATH", "").splitlines() if line]
        if summary := written.get("GITHUB_STEP_SUMMARY"):
            job.summary.append(summary)


def _command_line_and_suffix(shell: str) -> tuple[str, str]:
    """Return the command line for a step's `shell`, and the suffix of its script's file."""
    if shell in _SHELLS:
        return _SHELLS[shell]
    if "{0}" not in shell:
        raise InputError(
            f"the shell {shell!r} does not exist here", remedy="Use bash, sh, python, or a command with {0}."
        )
    if shell.startswith("python"):
        return shell, ".py"
    return shell, ".sh"
