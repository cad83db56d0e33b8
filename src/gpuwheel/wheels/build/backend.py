"""Runs the project's PEP 517 build backend to make a wheel or a source distribution."""

import codecs
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import build

from gpuwheel.core import process
from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.gpus.cuda import parse_version
from gpuwheel.toolkits.prefix import MESON_FILE
from gpuwheel.wheels.build.build_requirements import table_requirements
from gpuwheel.wheels.build.cache.packed_files import watch_copies
from gpuwheel.wheels.build.workspace import Workspace
from gpuwheel.wheels.frameworks import FRAMEWORKS
from gpuwheel.wheels.plan.cells import BuildCell

_ConfigSettings = dict[str, str | list[str]]


def check_backend_can_read(pyproject: Path) -> None:
    """Refuse a pyproject.toml that starts with a byte order mark.

    Removing the mark from our copy would hide that nobody else can build the project.
    """
    if pyproject.is_file() and pyproject.read_bytes().startswith(codecs.BOM_UTF8):
        raise InputError(
            "starts with a byte order mark, which pip and build backends refuse",
            where=str(pyproject),
            remedy='Save it as "UTF-8", not as "UTF-8 with BOM".',
        )


def run_backend(workspace: Workspace, kind: Literal["wheel", "sdist"] = "wheel") -> Path:
    """Install the build requirements, run the backend, and return the file that it made.

    The build uses the workspace's environment rather than an isolated one, so that the repair can see which wheels were
    linked.
    """
    venv = workspace.venv
    assert venv is not None

    def run_hook(cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None) -> None:
        """Run one of the backend's hooks under the tracer. `build` calls this in place of its own runner."""
        _python, caller, hook, exchange_folder = cmd
        workspace.session.own_folders += [Path(caller).parent, Path(exchange_folder)]
        env = {**workspace.env, **(extra_environ or {})}
        if hook == "build_wheel":
            env |= watch_copies(venv, workspace.scratch)
        workspace.session.run(cmd, env=env, cwd=Path(cwd or "."), log=workspace.log)

    settings = _config_settings(workspace)
    workspace.session.note_read(workspace.project / "pyproject.toml")
    try:
        builder = build.ProjectBuilder(workspace.project, str(venv.python), run_hook)
        workspace.install([*sorted(builder.build_system_requires), *table_requirements(workspace.cell)])
        _check_frameworks(workspace.cell, venv.site_packages)
        with warnings.catch_warnings(record=True) as caught:
            workspace.install(sorted(builder.get_requires_for_build(kind, settings)))
            built = Path(builder.build(kind, workspace.scratch / "raw", settings))
        with workspace.log.open("a", encoding="utf-8") as log:
            log.writelines(f"warning: {warning.message}\n" for warning in caught)
        return built
    except build.BuildBackendException as error:
        if isinstance(error.exception, process.CommandError):
            error.exception.message = "the build backend failed"
            raise error.exception from None
        raise GpuwheelError(f"the build backend failed: {error}", remedy="Check [build-system].") from error
    except build.BuildException as error:
        raise GpuwheelError(f"cannot start the build backend: {error}", remedy="Check [build-system].") from error


def _config_settings(workspace: Workspace) -> _ConfigSettings:
    """Return the backend's config settings: those of the table with placeholders filled in, and ours for meson."""
    settings: _ConfigSettings = {}
    for key, value in workspace.cell.settings.build.config_settings.items():
        if isinstance(value, str):
            settings[key] = workspace.fill(value)
        else:
            settings[key] = [workspace.fill(item) for item in value]

    if workspace.build_system == "meson":
        return _with_meson_settings(workspace, settings)
    return settings


def _with_meson_settings(workspace: Workspace, from_table: _ConfigSettings) -> _ConfigSettings:
    """Return the settings with the build folder, the number of jobs and the cross file added.

    Other backends take those from variables, which meson-python does not read.
    """
    ours = {"compile-args": [f"-j{workspace.env['MAX_JOBS']}"]}
    if workspace.recipe and workspace.recipe.cross_target:
        ours["setup-args"] = [workspace.fill(f"--cross-file={{toolchain}}/{MESON_FILE}")]

    settings: _ConfigSettings = {"build-dir": workspace.placeholders["build"], **from_table}
    for key, words in ours.items():
        given = from_table.get(key, [])
        if isinstance(given, str):
            given = [given]
        settings[key] = [*words, *given]
    return settings


def _check_frameworks(cell: BuildCell, site_packages: Path) -> None:
    """Refuse a framework in the build environment that is for another major version of CUDA than the cell."""
    for name, framework in FRAMEWORKS.items():
        built_for = framework.installed_cuda(site_packages)
        if cell.cuda and built_for and parse_version(built_for)[0] != cell.cuda.major:
            raise GpuwheelError(
                f"the {name} of the build requirements is for CUDA {built_for}, and this cell is for {cell.cuda}",
                remedy=f'Set cuda = ["{built_for}"], or name a release for it in `{name}`.',
            )
