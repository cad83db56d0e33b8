"""Has the project's own build backend make a wheel."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import build

from gpuwheel import process
from gpuwheel.errors import GpuwheelError
from gpuwheel.stages.build.workspace import Workspace


def run_backend(workspace: Workspace) -> Path:
    """The environment is ours, not a throw-away one, so that the repair can see which wheels were linked."""
    venv = workspace.venv
    assert venv is not None

    def run_hook(cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None) -> None:
        process.run(cmd, env={**workspace.env, **(extra_environ or {})}, cwd=Path(cwd or "."), log=workspace.log)

    settings: dict[str, str | list[str]] = {
        key: workspace.fill(value) if isinstance(value, str) else list(map(workspace.fill, value))
        for key, value in workspace.cell.settings.build.config_settings.items()
    }
    try:
        builder = build.ProjectBuilder(workspace.project, str(venv.python), run_hook)
        venv.install([*sorted(builder.build_system_requires), *workspace.cell.settings.build.requires])
        venv.install(sorted(builder.get_requires_for_build("wheel", settings)))
        return Path(builder.build("wheel", workspace.scratch / "raw", settings))
    except build.BuildBackendException as error:
        if isinstance(error.exception, process.CommandError):
            error.exception.message = "the build backend failed"
            raise error.exception from None
        raise GpuwheelError(f"the build backend failed: {error}", remedy="Check [build-system].") from error
    except build.BuildException as error:
        raise GpuwheelError(f"cannot start the build backend: {error}", remedy="Check [build-system].") from error
