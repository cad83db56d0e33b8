"""Finds Python interpreters, and manages virtual environments with uv."""

import re
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from gpuwheel.core import process
from gpuwheel.core.errors import UnavailableError
from gpuwheel.core.platforms import Python, this_platform
from gpuwheel.toolkits.hosts import this_host
from gpuwheel.toolkits.recipes import python_recipe
from gpuwheel.toolkits.store import InstalledEnvironment, find_installed, obtain
from gpuwheel.toolkits.uv import ask_uv, uv_environment, uv_program


@dataclass(frozen=True)
class VirtualEnv:
    """A virtual environment. The output of the uv commands that change it goes to the file `log`."""

    root: Path
    log: Path

    @classmethod
    def create(cls, root: Path, interpreter: Path, log: Path) -> "VirtualEnv":
        _run_uv(["venv", "--quiet", "--no-project", "--python", interpreter, root], log=log, cwd=root.parent)
        return cls(root, log)

    @property
    def scripts(self) -> Path:
        return self.root / this_host().scripts_folder

    @property
    def python(self) -> Path:
        return self.scripts / this_host().program_name("python")

    @property
    def site_packages(self) -> Path:
        return next(self.root.glob("[Ll]ib/**/site-packages"))

    def versions(self) -> dict[str, str]:
        """Return the version of each installed package, by its normalised name."""
        versions: dict[str, str] = {}
        for folder in sorted(self.site_packages.glob("*.dist-info")):
            name, _, version = folder.stem.rpartition("-")
            versions[canonicalize_name(name)] = version
        return versions

    def install(
        self, requirements: Sequence[str | Path], options: Sequence[str | Path] = (), own_wheels: Iterable[Path] = ()
    ) -> None:
        """Install requirements as `run_install` does, but do nothing if there are none."""
        if requirements:
            self.run_install(requirements, options, own_wheels)

    def run_install(
        self, requirements: Sequence[str | Path], options: Sequence[str | Path], own_wheels: Iterable[Path] = ()
    ) -> None:
        """Run `uv pip install`, even without requirements, since the options may name files of them.

        `own_wheels` are files of this build that may get installed. They are kept out of uv's cache, which would hold
        an unpacked copy of each one for ever.
        """
        command: list[str | Path] = ["pip", "install", "--python", self.python]
        if own_wheels and "--no-cache" not in options:
            with suppress(process.CommandError):  # The whole installation will fail too, and say why.
                planned = unquote("\n".join(self.would_install(requirements, options)))
                needed = [wheel for wheel in dict.fromkeys(own_wheels) if f"/{wheel.name}" in planned]
                if needed:
                    _run_uv([*command, "--no-cache", "--no-deps", "--", *needed], log=self.log, cwd=self.root)
        _run_uv([*command, *options, "--", *requirements], log=self.log, cwd=self.root)

    def would_install(self, requirements: Sequence[str | Path], options: Sequence[str | Path]) -> list[str]:
        """Return each package that `run_install` would add, as `name==version` or `name @ URL`."""
        plan = self.root / "dry-run.txt"
        plan.write_bytes(b"")
        command = ["pip", "install", "--dry-run", "--color=never", "--python", str(self.python)]
        _run_uv([*command, *options, "--", *requirements], log=plan, cwd=self.root)
        return re.findall(r"^ \+ (.+)", plan.read_text(encoding="utf-8"), re.MULTILINE)

    def activated(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return `env` as it is after activating this environment."""
        return process.prepend_path(env, self.scripts) | {"VIRTUAL_ENV": str(self.root)}


def interpreter_in(installed: InstalledEnvironment) -> Path:
    return this_host().interpreter_in(installed.prefix)


def find_interpreter(python: Python, *, offline: bool = False) -> Path:
    """Return an interpreter to run code with: one that this machine has, or else conda-forge's."""
    if python == Python.running():
        return Path(sys.executable)
    recipe = python_recipe(this_platform(), python)
    if installed := find_installed(recipe):
        return interpreter_in(installed)
    try:
        options = ["--system", "--no-project", "--no-python-downloads"]
        return Path(ask_uv(["python", "find", *options, f"cpython{python}"]).strip())
    except process.CommandError:
        if offline:
            raise UnavailableError(
                f"needs Python {python}, which is not here", remedy="Install it, or run without --offline."
            ) from None
    return interpreter_in(obtain(recipe))


def resolve_versions(requirements: Sequence[str | Path], python: Python, options: Sequence[str]) -> dict[str, str]:
    """Return the version of each package that installing the requirements would give today.

    The result is empty if uv cannot resolve them.
    """
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "wanted.txt").write_text("\n".join(map(str, requirements)), encoding="utf-8")
        python_options = ["--python", sys.executable, "--python-version", python.version]
        try:
            listing = ask_uv(["pip", "compile", "--quiet", *python_options, *options, "wanted.txt"], Path(scratch))
        except process.CommandError:
            return {}
    return dict(re.findall(r"^([\w.-]+)==(\S+)", listing, re.MULTILINE))


def _run_uv(arguments: Sequence[str | Path], *, log: Path, cwd: Path) -> None:
    process.run([uv_program(), *arguments], env=uv_environment(), cwd=cwd, log=log)
