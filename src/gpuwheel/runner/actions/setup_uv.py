"""The built-in astral-sh/setup-uv."""

import importlib.metadata
import re
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gpuwheel.core import process
from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.core.platforms import Python
from gpuwheel.runner.actions import globs, semver, version_files
from gpuwheel.runner.actions.call import ActionCall
from gpuwheel.runner.actions.pythons import interpreter_for, run_own_uv
from gpuwheel.toolkits.uv import uv_program

_REPORT_PYTHON = """
python=$("$1" python find --directory "$2" 2>/dev/null) && version=$("$python" --version) || version=unknown
echo "python-version=${version#Python }" >> "$GITHUB_OUTPUT"
"""


def set_up(call: ActionCall) -> None:
    """Put uv on the job's PATH, and set up the Python, virtual environment and cache that the inputs ask for."""
    project = call.absolute(call.text("working-directory"))
    if not call.job.path(str(project)).is_dir():
        remedy = "Check it out or make it first."
        raise InputError(f"the working-directory {call.text('working-directory')!r} does not exist", remedy=remedy)
    uv = _provide_uv(call, project)
    for name, variable in (("tool-dir", "UV_TOOL_DIR"), ("tool-bin-dir", "UV_TOOL_BIN_DIR")):
        if call.text(name):
            call.export(variable, call.absolute(call.text(name), project))
    if call.text("tool-bin-dir"):
        call.job.paths.append(call.job.env["UV_TOOL_BIN_DIR"])

    python = _requested_python(call, project)
    if python:
        _provide_python(call, python)
    is_version_5 = call.release.is_since("5") and call.release.is_before("6")
    if call.flag("activate-environment") or (python and is_version_5):
        _activate_environment(call, uv, project)
    _set_cache_folder(call, project)
    if python:
        call.outputs["python-version"] = python
    elif not call.release.is_before("5"):
        # As on GitHub, this also makes uv's cache folder.
        call.run_in_job("sh", "-c", _REPORT_PYTHON, "sh", uv, project)


def _provide_uv(call: ActionCall, project: Path) -> Path:
    """Put uv and uvx on the job's PATH, and return the path of uv."""
    folder = _shared_folder(call)
    wanted = _requested_uv_version(call, project)
    program = _uv_of_version(wanted, call.text("resolution-strategy", "highest"), folder)
    shutil.copy(program, folder)
    if program.with_name("uvx").exists():
        shutil.copy(program.with_name("uvx"), folder)
    call.job.paths.append(str(folder))
    version = process.capture([program, "--version"], env={}).split()[1]
    call.outputs |= {"uv-version": version, "uv-path": str(folder / "uv"), "uvx-path": str(folder / "uvx")}
    call.say(f"uv {version}")
    return folder / "uv"


def _requested_uv_version(call: ActionCall, project: Path) -> str:
    """Return the version or range of uv that the inputs or the project's files ask for, or "latest"."""
    if call.text("version"):
        return call.text("version")
    if version_file := call.text("version-file"):
        if version := version_files.uv_version(_project_file(call, project, version_file)):
            return version
        remedy = "Check the file out first, and name a version of uv in it."
        raise InputError(f"the version-file {version_file!r} gives no version of uv", remedy=remedy)
    if call.release.is_before("5.2.0"):
        return "latest"
    names = [call.text("uv-file", "uv.toml"), call.text("pyproject-file", "pyproject.toml")]
    return _first_setting(call, project, names, version_files.uv_version) or "latest"


def _uv_of_version(wanted: str, strategy: str, folder: Path) -> Path:
    """Return a uv program of the wanted version or range: gpuwheel's own if it fits, or one installed in `folder`."""
    if wanted in ("latest", "latest-known"):
        return Path(uv_program())
    try:
        # The real action tries npm's notation first, and then Python's.
        alternatives = semver.parse_range(wanted) or [SpecifierSet(wanted)]
    except InvalidSpecifier as error:
        raise InputError(f"cannot set up uv {wanted!r}", remedy="Name a version, or a range such as >=0.9.") from error
    if strategy == "highest" and any(importlib.metadata.version("uv") in allowed for allowed in alternatives):
        return Path(uv_program())
    options = ["--python", sys.executable, "--only-binary=:all:", f"--resolution={strategy}", "--target=package"]
    try:
        run_own_uv("pip", "install", *options, f"uv{alternatives[-1]}", cwd=folder)
    except process.CommandError as error:
        remedy = "Name a version that has been released, and check that the package index can be reached."
        raise GpuwheelError(f"cannot install uv {wanted}", detail=error.detail, remedy=remedy) from error
    return folder / "package" / "bin" / "uv"


def _requested_python(call: ActionCall, project: Path) -> str:
    """Return the Python version to set UV_PYTHON to, or "" to leave that variable alone.

    From v10 on, the version may also come from a .tool-versions file.
    """
    if call.text("python-version") or call.env.get("UV_PYTHON") or call.release.is_before("10"):
        return call.text("python-version")
    file = _project_file(call, project, call.text("version-file"))
    if file.name.endswith(".tool-versions") and file.is_file():
        return version_files.tool_version(file, "python")
    return ""


def _provide_python(call: ActionCall, request: str) -> None:
    """Make uv choose a Python. For a plain version, one is put where uv finds it, which spares uv the download."""
    if match := re.fullmatch(r"(3\.[0-9]+)(?:\.[0-9]+)?(t?)", request):
        python = Python.parse(match[1] + match[2])
        folder = _shared_folder(call)
        (folder / f"python{python}").symlink_to(interpreter_for(call.job, python))
        call.job.paths.insert(0, str(folder))  # One from setup-python comes first.
        request = str(python)
    call.export("UV_PYTHON", request)


def _activate_environment(call: ActionCall, uv: Path, project: Path) -> None:
    """Create a virtual environment and activate it for the job's later steps."""
    root = call.absolute(call.text("venv-path", ".venv"), project)
    options = []
    if not call.release.is_before("7.3.0"):
        options.append("--clear")
    if call.flag("no-project"):
        options.append("--no-project")
    call.run_in_job(uv, "venv", root, "--directory", project, *options)
    call.job.paths.append(str(root / "bin"))
    call.export("VIRTUAL_ENV", root)
    call.outputs["venv"] = str(root)


def _set_cache_folder(call: ActionCall, project: Path) -> None:
    """Set UV_CACHE_DIR as the real action does. Nothing is kept, so each job is like the first on GitHub."""
    is_hosted = call.env.get("RUNNER_ENVIRONMENT") == "github-hosted"
    default = "false" if call.release.is_before("5") else "auto"
    choice = call.inputs.get("enable-cache", default)
    is_enabled = choice == "true" or (choice == "auto" and is_hosted)
    if is_enabled:
        call.outputs |= {"cache-hit": "false", "python-cache-hit": "false"}
        _check_dependency_files(call)
    is_needed = is_enabled or call.release.is_before("7.1.6")

    if call.text("cache-local-path"):
        folder = call.absolute(call.text("cache-local-path"), project)
    elif not is_needed or "UV_CACHE_DIR" in call.env or _has_cache_setting(call, project):
        return
    elif is_hosted:
        folder = call.job.folder.temp / "setup-uv-cache"
    else:
        folder = call.absolute("~/.cache/uv")
    call.export("UV_CACHE_DIR", folder)
    if is_enabled and call.flag("save-cache", default=True) and not call.flag("ignore-nothing-to-cache"):
        call.after_success = lambda: _require_cache(call)


def _check_dependency_files(call: ActionCall) -> None:
    """Fail, as v3 and v4 do, if there is no file to make the cache's key from. Later releases go on without."""
    is_v3_or_v4 = call.release.is_since("3") and call.release.is_before("5")
    if not is_v3_or_v4:
        return

    patterns = ["**/uv.lock"]
    if "cache-dependency-glob" in call.inputs:
        patterns = call.lines("cache-dependency-glob")
    if patterns and not globs.hash_files(call.job, patterns):
        remedy = "Check the repository out first, or set cache-dependency-glob."
        raise GpuwheelError(f"enable-cache found no file that matches {' or '.join(patterns)}", remedy=remedy)


def _has_cache_setting(call: ActionCall, project: Path) -> bool:
    """Check whether the project's own files set uv's `cache-dir`."""
    names = ["uv.toml", "pyproject.toml"]
    return bool(_first_setting(call, project, names, lambda file: version_files.uv_setting(file, "cache-dir")))


def _require_cache(call: ActionCall) -> None:
    """Fail if uv has not made its cache folder, as the real action's post step does."""
    folder = call.job.env["UV_CACHE_DIR"]
    if not call.job.path(folder).exists():
        raise GpuwheelError(
            f"uv's cache cannot be saved, since uv has not made {folder}",
            remedy="Set `enable-cache: false` or `ignore-nothing-to-cache: true`.",
        )


def _first_setting(call: ActionCall, project: Path, names: list[str], read: Callable[[Path], str]) -> str:
    """Return the first non-empty value that `read` finds in the project's files `names`, or "".

    A file that cannot be read gets a warning.
    """
    for name in names:
        try:
            if value := read(_project_file(call, project, name)):
                return value
        except InputError as error:
            call.warn(str(error))
    return ""


def _project_file(call: ActionCall, project: Path, name: str) -> Path:
    return call.job.path(str(call.absolute(name, project)))


def _shared_folder(call: ActionCall) -> Path:
    """Make a folder that the job can read, whoever a container's user is, but not write to."""
    folder = Path(tempfile.mkdtemp(dir=call.job.run.sources.shared))
    folder.chmod(0o755)
    return folder
