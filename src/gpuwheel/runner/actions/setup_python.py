"""The built-in actions/setup-python."""

import re
from pathlib import Path

from gpuwheel.core import process
from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.core.platforms import Python, this_platform
from gpuwheel.runner.actions import globs, semver, version_files
from gpuwheel.runner.actions.call import ActionCall
from gpuwheel.runner.actions.pythons import interpreter_for, own_installation

_NEWEST_PYTHON = 15
_PATCHES = range(30)
_ARCHITECTURES = {"x86_64": "x64", "aarch64": "arm64"}
_DEPENDENCY_FILES = {"pip": "**/requirements.txt", "pipenv": "**/Pipfile.lock", "poetry": "**/poetry.lock"}


def set_up(call: ActionCall) -> None:
    """Install the requested Pythons for the job, and put them on its PATH."""
    pythons = _requested_pythons(call)
    if not pythons:
        call.warn("No Python version is given. GitHub would leave the runner's own Python on PATH.")
        # On GitHub's runners, pip can install into that one.
        call.job.paths.append(str(own_installation(call.job, Python.running()) / "bin"))
        return
    for python in pythons:
        _provide(call, python)
    if call.text("cache"):
        _check_cache(call)
    if call.text("pip-install"):
        call.run_in_job("python", "-m", "pip", "install", *call.text("pip-install").split())


def choose_python(text: str, *, free_threaded: bool = False, loose: bool = False) -> Python:
    """Return the newest Python that a version or a range allows. A patch number is not honoured."""
    if match := re.fullmatch(r"3\.(\d{1,2})(?:\.\d+)?(t?)(?:-dev|-(?:alpha|beta|rc)\.\d+)?", text):
        text = f"3.{match[1]}"
        if match[2]:
            free_threaded = True

    alternatives = semver.parse_range(text, loose=loose)
    oldest = 13 if free_threaded else 8
    for minor in range(_NEWEST_PYTHON, oldest - 1, -1):
        for allowed in alternatives:
            if any(f"3.{minor}.{patch}" in allowed for patch in _PATCHES):
                return Python(minor, free_threaded)

    remedy = f"Name a CPython from 3.{oldest} to 3.{_NEWEST_PYTHON}, in quotes: a bare 3.10 means 3.1."
    if "," in text:
        remedy = "Separate the parts of a range with spaces, and several versions with line breaks."
    raise InputError(f"cannot set up Python {text!r}", remedy=remedy)


def _requested_pythons(call: ActionCall) -> list[Python]:
    """Return the Pythons that the inputs or a version file ask for. The list is empty if they name none."""
    versions = call.lines("python-version")
    version_file = call.text("python-version-file")
    is_from_toml = False
    if versions and version_file:
        call.warn("python-version-file has no effect beside python-version.")
    elif not versions and call.release.is_before("4"):
        versions = ["3.x"]
    elif not versions:
        file = call.job.path(version_file or ".python-version")
        if version_file or file.exists():
            versions = version_files.python_versions(file)
            is_from_toml = file.suffix == ".toml"
    if is_from_toml:
        # The real action reads requires-python as one of npm's ranges, so ~=3.10 allows only 3.10.
        versions = [version.replace(",", " ") for version in versions]
    if not versions:
        return []

    host_architecture = _ARCHITECTURES.get(this_platform().machine, this_platform().machine)
    architecture = call.text("architecture", host_architecture)
    if architecture.removesuffix("-freethreaded") != host_architecture:
        remedy = f"Write {host_architecture}, or leave it out."
        raise InputError(f"there is no Python of the architecture {architecture!r} for this runner", remedy=remedy)
    free_threaded = call.flag("freethreaded") or architecture != host_architecture
    pythons = [choose_python(version, free_threaded=free_threaded, loose=is_from_toml) for version in versions]
    if call.release.is_before("5.5.0") and any(python.free_threaded for python in pythons) and not free_threaded:
        raise InputError(f"{call.uses} does not know versions that end in t", remedy="Use v5.5.0 or later.")
    return pythons


def _provide(call: ActionCall, python: Python) -> None:
    """Install one Python for the job, and set the variables and outputs that the real action sets."""
    root = own_installation(call.job, python)
    program = root / "bin" / "python"
    if call.flag("update-environment", default=True):
        call.job.paths.append(str(program.parent))
        for name in ("pythonLocation", "Python_ROOT_DIR", "Python2_ROOT_DIR", "Python3_ROOT_DIR"):
            call.export(name, root)
        call.export("PKG_CONFIG_PATH", root / "lib" / "pkgconfig")
    version = process.capture([interpreter_for(call.job, python), "-I", "-V"], env={}).split()[1]
    call.outputs["python-version"] = f"{version}t" if python.free_threaded else version
    call.outputs["python-path"] = str(program)
    call.say(f"Python {version} is in {root}")
    if call.text("pip-version"):
        _install_pip(call, program, call.text("pip-version"))


def _install_pip(call: ActionCall, python: Path, version: str) -> None:
    """Install the version of pip that `pip-version` names into one of the job's Pythons."""
    if not re.fullmatch(r"[0-9]+(\.[0-9]+){0,2}", version):
        raise InputError(f"pip-version is {version!r}", remedy="Give one version, such as 25.1.")
    call.run_in_job(python, "-m", "pip", "install", "--disable-pip-version-check", f"pip=={version}")


def _check_cache(call: ActionCall) -> None:
    """Fail in the cases where the real action's `cache` input would.

    Nothing is cached, so each job behaves like the first one on GitHub.
    """
    manager = call.text("cache")
    patterns = call.lines("cache-dependency-path") or [_DEPENDENCY_FILES[manager]]
    globs.check_patterns(patterns)
    if manager == "pip":
        patterns = [*patterns, "**/pyproject.toml"]
    if not globs.hash_files(call.job, patterns):
        raise GpuwheelError(
            f"`cache: {manager}` found no file that matches {' or '.join(patterns)}",
            remedy="Check the repository out first, set cache-dependency-path, or leave `cache` out.",
        )
    if manager == "poetry":
        try:
            call.run_in_job("poetry", "--version")
        except GpuwheelError as error:
            raise GpuwheelError("`cache: poetry` cannot run poetry", remedy="Install it in an earlier step.") from error
    call.outputs["cache-hit"] = "false"
    if manager == "pip" and call.release.is_before("6") and "PIP_CACHE_DIR" not in call.env:
        folder = Path(call.env.get("XDG_CACHE_HOME", "~/.cache"), "pip")
        call.after_success = lambda: _require_pip_cache(call, folder)


def _require_pip_cache(call: ActionCall, folder: Path) -> None:
    """Fail if pip has not made its cache folder, as the real action's post step does before v6."""
    if not call.job.path(str(folder)).exists():
        raise GpuwheelError(
            f"`cache: pip` has nothing to save, since pip has not made {folder}",
            remedy="Leave `cache` out, or use v6 or later, which goes on.",
        )
