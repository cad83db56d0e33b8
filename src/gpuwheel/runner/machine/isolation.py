"""Starts the processes of a job that has no container: in a bubblewrap sandbox, or directly on the host."""

import os
import shutil
import site
import sys
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from msgspec import Struct, field

from gpuwheel.core import process
from gpuwheel.core.errors import GpuwheelError, UnavailableError
from gpuwheel.core.locations import cache_dir, cache_folder, data_dir
from gpuwheel.gpus.catalogue import catalogue
from gpuwheel.gpus.detect import Device
from gpuwheel.runner.machine.job_programs import write_job_programs
from gpuwheel.runner.machine.private_cache import private_mounts, remove_unused_scopes
from gpuwheel.runner.request import RunRequest
from gpuwheel.toolkits.programs import conda_program
from gpuwheel.toolkits.uv import uv_cache_dir

# A job's shell reads its commands from us, one after another, so that what a step starts is there in the next.
SHELL = ["/bin/sh", "-s"]

_MIRRORS = ("GPUWHEEL_CONDA_*", "GPUWHEEL_NVIDIA_*", "GPUWHEEL_AMD_*")
_SETTINGS = ("GPUWHEEL_CA*", "GPUWHEEL_*_CACHE*")
_CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "*_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO")


class JobFolder(Struct, frozen=True, dict=True):
    """The folders that a job may write to. Its processes see each of them under the same path as gpuwheel does."""

    root: Path
    repository_name: str

    @cached_property
    def workspace(self) -> Path:
        return self.root / "work" / self.repository_name

    @cached_property
    def home(self) -> Path:
        return self.root / "home"

    @cached_property
    def temp(self) -> Path:
        return self.root / "temp"

    @cached_property
    def control(self) -> Path:
        """The folder for the steps' scripts and the GITHUB_* files."""
        return self.root / "control"

    @cached_property
    def system(self) -> Path:
        """The folder for the job's changes to a throwaway system. It alone is outside `root`, hidden from the job."""
        return self.root.with_name(f"{self.root.name}-system")

    def create(self) -> None:
        for folder in (self.root, self.workspace.parent, self.workspace, self.home, self.temp, self.control):
            folder.mkdir()


class Launch(Struct, frozen=True):
    """How to start a job's shell, and how to clean up after it."""

    command: list[str]
    """The command line that starts the job's shell."""
    ends_with_shell: bool
    """Whether every process of the job dies with it."""
    env: Mapping[str, str] = field(default_factory=lambda: {"PATH": os.defpath})
    clean_up: Sequence[str] = ()


class Isolation:
    """Decides which files and variables a run's jobs can see, and builds the sandbox command that enforces it."""

    def __init__(self, request: RunRequest, readable: Sequence[Path], untrusted_scope: str) -> None:
        """Work out what jobs may see. `readable` are folders that they need, even if inside the user's home."""
        self.untrusted_scope = untrusted_scope
        """The scope of an untrusted run, or "". What such a run's jobs write may not reach a run of another scope."""
        self.on_host = request.host
        self._request = request
        needs_sandbox = request.fleet or untrusted_scope or request.like_github
        self._may_do_without_sandbox = request.sandbox_is_optional and not needs_sandbox
        self._caches: list[Path] = []
        self._trusted_parts = request.trusted_cache_parts
        self._writable: list[Path] = []
        self.variables = passed_variables(request.pass_env)
        """What jobs get of our variables, besides those that every program needs."""

        prefixes = _installation_folders()
        if request.shares_cache:
            self.variables |= passed_variables(_MIRRORS) | {"XDG_CONFIG_HOME": str(_settings_home())}
            prefixes += _settings_files()
        if request.shares_cache and not request.like_github:
            self.variables |= _cache_variables()
            self._caches = _cache_folders()
        else:
            prefixes.append(cache_folder("toolkits"))

        certificates = map(Path, process.variables_matching(_CERTIFICATES).values())
        self.readable = [path for path in dict.fromkeys([*readable, *prefixes]) if path.exists()]
        self._certificates = [path for path in dict.fromkeys(certificates) if path.is_absolute() and path.exists()]
        self._hidden = [Path.home(), Path(request.folder), data_dir(), cache_dir()]

    def share(self, folder: Path) -> Path:
        """Let jobs write into a folder that ends with the run."""
        folder.mkdir(parents=True, exist_ok=True)
        self._writable.append(folder)
        return folder

    @cached_property
    def _sandbox(self) -> list[str]:
        """The bubblewrap command with the options that every job gets. It is tried once, to fail early."""
        try:
            program = shutil.which("bwrap") or str(conda_program("bubblewrap", "bwrap"))
            command = [program, "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL"]
            command += ["--die-with-parent", "--as-pid-1", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
            process.capture([*command, "true"], env=process.clean_environment())
        except GpuwheelError as error:
            raise UnavailableError(
                "there is no sandbox to be had here",
                detail=error.detail or error.message,
                remedy="Allow user namespaces for bubblewrap. Or, if you trust every step with your files, use --host.",
            ) from error
        return command

    @cached_property
    def _hiding_mounts(self) -> list[str]:
        """The bubblewrap options that hide the user's files, and the fleet's token, from jobs."""
        # /run holds the sockets of docker and of the user's login.
        folders = {path.resolve() for path in [*self._hidden, Path("/run"), Path("/var/tmp")] if path.is_dir()}
        folders.discard(Path("/"))

        covered = [Path("/tmp")]  # Each job gets a /tmp of its own.
        options = []
        for folder in sorted(folders):
            is_outermost = folders.isdisjoint(folder.parents)
            if is_outermost and not folder.is_relative_to("/tmp"):
                covered.append(folder)
                options += ["--tmpfs", str(folder)]

        token = Path(os.environ.get("RAY_AUTH_TOKEN_PATH", "/")).resolve()
        if token.is_file() and not _is_inside_any(token, covered):
            options += ["--ro-bind", os.devnull, str(token)]
        return options

    @cached_property
    def _exposing_mounts(self) -> list[str]:
        """The bubblewrap options that show again what jobs need from inside the hidden folders."""
        covered = [*self._hidden, *map(Path, ("/run", "/tmp", "/var/tmp"))]
        needed = {*self.readable, *self._certificates, Path("/etc/resolv.conf").resolve()}
        paths = sorted(path for path in needed if _is_inside_any(path, covered))
        return [*_mounts("--bind", self._writable), *_mounts("--ro-bind-try", paths)]

    def _cache_mounts(self) -> list[str]:
        """Return the bubblewrap options that mount the caches. An untrusted run gets private ones instead."""
        if not self._caches:
            return []
        for folder in self._caches:
            folder.mkdir(parents=True, exist_ok=True)
        if self.untrusted_scope:
            mounts = private_mounts(self.untrusted_scope, self._caches, self._trusted_parts)
        else:
            mounts = _mounts("--bind", self._caches)
        # The workspaces of other jobs stay hidden, as does whatever untrusted runs have written.
        return [*mounts, "--tmpfs", str(cache_folder("jobs")), "--tmpfs", str(cache_folder("untrusted"))]

    def prepare(self, shims: Path) -> list[str]:
        """Check that jobs can start, write their helper programs into `shims`, and return notices for the user."""
        if self._caches:
            remove_unused_scopes()

        notices = []
        try:
            sandboxed = not self.on_host and bool(self._sandbox)
        except UnavailableError:
            if not self._may_do_without_sandbox:
                raise
            self.on_host, sandboxed = True, False
            notices.append("There is no sandbox to be had here, so the jobs run without one.")

        if not self.on_host and (hidden := self._hidden_on_path()):
            notices.append(f"Jobs have a /tmp of their own, so they do not see {', '.join(hidden)} of your PATH.")
        if " " in str(shims):
            notices.append(
                f"{cache_dir()} has a space in it, so an unquoted $GITHUB_OUTPUT will fail. Set GPUWHEEL_CACHE_DIR."
            )
        write_job_programs(
            shims, sandboxed=sandboxed, with_docker=self._request.allow_docker, like_github=self._request.like_github
        )
        return notices

    def _hidden_on_path(self) -> list[str]:
        """Return the folders of the user's PATH that jobs cannot see because they are below /tmp."""
        hidden = []
        for entry in os.get_exec_path():
            folder = Path(entry)
            if entry.startswith("/tmp/") and folder.is_dir() and not _is_inside_any(folder, self.readable):
                hidden.append(str(folder))
        return hidden

    def launch(self, folder: JobFolder, devices: Sequence[Device], sockets: Sequence[Path], *, as_root: bool) -> Launch:
        """Return the command that starts a job's shell. `as_root` gives it a throwaway system."""
        if self.on_host:
            return Launch(SHELL, ends_with_shell=False)
        (folder.root / "tmp").mkdir()
        sandbox = [*self._sandbox, *self._hiding_mounts, "--bind", str(folder.root / "tmp"), "/tmp"]
        sandbox += [*self._cache_mounts(), *self._exposing_mounts, *_mounts("--bind", [folder.root, *sockets])]
        gpus = _mounts("--dev-bind", device_nodes(devices))
        if not as_root:
            return Launch([*sandbox, *gpus, "--chdir", "/", *SHELL], ends_with_shell=True)

        from gpuwheel.runner.machine.throwaway_system import command_in_system

        # The overlay would not notice what gpuwheel adds to these during the job. They stay as writable as they were.
        added_to = [path for path in self.readable if path.is_relative_to(cache_dir())]
        direct = [Path("/tmp"), *self._caches, *self._writable, *added_to, folder.root, *sockets]
        own_mounts = [*_mounts("--bind", direct), *gpus]
        return Launch(command_in_system([*sandbox, *gpus], own_mounts, folder.system, SHELL), ends_with_shell=True)


def _is_inside_any(path: Path, folders: Sequence[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)


def _mounts(option: str, paths: Sequence[Path]) -> list[str]:
    """Return bubblewrap's options that show each path in its own place."""
    words = []
    for path in paths:
        words += [option, str(path), str(path)]
    return words


def _installation_folders() -> list[Path]:
    """Return the folders that a job needs in order to run the command `gpuwheel`."""
    return [Path(sys.prefix), Path(sys.base_prefix), Path(__file__).parents[2], Path(site.getusersitepackages())]


def _settings_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _cache_variables() -> dict[str, str]:
    """Return the variables by which a job finds the cache and the user's catalogue."""
    return passed_variables(_SETTINGS) | {
        "GPUWHEEL_CACHE_DIR": str(cache_dir()),
        "UV_CACHE_DIR": str(uv_cache_dir()),
    }


def _settings_files() -> list[Path]:
    """Return the user's settings for package indexes, and the user's catalogue of GPUs."""
    tool_settings = [_settings_home() / tool for tool in ("uv", "pip", "rattler", "pixi")]
    return [*tool_settings, *map(Path, process.variables_matching(["GPUWHEEL_CATALOGUE"]).values())]


def _cache_folders() -> list[Path]:
    """Return gpuwheel's cache, and the further folders that the user's variables add to it."""
    folders = [cache_dir()]
    if not uv_cache_dir().is_relative_to(cache_dir()):
        folders.append(uv_cache_dir())
    for value in process.variables_matching(["GPUWHEEL_*_CACHE*"]).values():
        if Path(value).is_absolute():
            folders.append(Path(value))
    return folders


def passed_variables(globs: Sequence[str]) -> dict[str, str]:
    """Return those of our variables that a job may get. Ray's stay out, since one may be the fleet's token."""
    variables = {}
    for name, value in process.variables_matching(globs).items():
        if not name.startswith("RAY_"):
            variables[name] = value
    return variables


def device_nodes(devices: Sequence[Device]) -> list[Path]:
    """Return the entries of /dev that a job needs in order to use some GPUs."""
    nodes: set[Path] = set()
    for vendor in {device.vendor for device in devices}:
        for pattern in catalogue().vendors[vendor].device_files:
            nodes.update(Path("/dev").glob(pattern))
    return sorted(nodes)
