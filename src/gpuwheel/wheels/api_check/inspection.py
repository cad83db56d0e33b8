"""Imports a wheel's compiled modules in a clean environment and a process of their own, to describe their API."""

import json
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from gpuwheel.core import process, progress
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import make_empty
from gpuwheel.toolkits.pythons import VirtualEnv, find_interpreter
from gpuwheel.wheels.api_check.wheels import Wheel
from gpuwheel.wheels.formats.wheels import read_metadata
from gpuwheel.wheels.products import installable, installs_on

# So that a module that writes into site-packages cannot reach uv's cache.
_COPIES = ("--link-mode", "copy")


class Described(msgspec.Struct, frozen=True):
    """The description that probe.py gives of a module, a class, a function or another object."""

    kind: str
    """`module`, `class`, `function`, `attribute` or `alias`, or `error` for a module that failed to import."""
    error: str = ""
    members: dict[str, "Described"] = {}
    planted: dict[str, "Described"] = {}
    """The functions and classes that a module may have added to the package above it."""
    exports: list[str] | None = None
    """A module's `__all__`."""
    capi: dict[str, str] = {}
    """The C signature of each entry of a Cython module's `__pyx_capi__`."""
    target: str = ""
    """The dotted name that an alias stands for."""
    imported: bool = False
    """Whether another module of the wheel defines it."""
    is_data: bool = False
    bases: list[str] = []
    name: str = ""
    doc: str = ""
    has_self: bool = False
    parameters: list[tuple[str, str, str | None]] | None = None
    """The name, kind and default of each parameter. None if `inspect` finds no signature."""


def inspect_modules(wheel: Wheel, others: Sequence[Wheel], scratch: Path) -> dict[str, Described]:
    """Return the description of each compiled module of a wheel, or of why it cannot be imported.

    `others` are the wheels of the repository's other packages, which are installed with it.
    """
    if not wheel.extensions:
        return {}
    python = wheel.python
    if python is None or not wheel.runs_here:
        return dict.fromkeys(wheel.extensions, _failure("its wheel is for another platform or interpreter"))

    companions = []
    for other in others:
        if other.runs_here and installs_on(other.path, python):
            companions.append(installable(other.path))

    folder = Path(tempfile.mkdtemp(dir=scratch))
    with progress.task(f"Importing the compiled modules of {wheel.path.name}"):
        try:
            venv = VirtualEnv.create(folder / "venv", find_interpreter(python), folder / "install.log")
            venv.install([installable(wheel.path), *companions], ["--no-deps", "--no-cache"])
        except GpuwheelError as error:
            cause = " ".join((error.detail or error.message).split())
            return dict.fromkeys(wheel.extensions, _failure(f"its wheel cannot be installed: {cause}"))
        return _import_all(wheel, venv, companions)


def _import_all(wheel: Wheel, venv: VirtualEnv, companions: Sequence[Path]) -> dict[str, Described]:
    """Import and describe each compiled module, in up to three attempts.

    Dependencies can run to gigabytes, so the first attempt does without them and the second installs them. The third
    skips the `__init__.py` of the packages above the module.
    """
    top_level = sorted({module.partition(".")[0] for module in (*wheel.extensions, *wheel.modules(".py"))})
    found = _probe(venv, sorted(wheel.extensions), top_level)

    caveat = ""
    if failed_modules(found):
        try:
            venv.install([_with_runtime(wheel), *companions], _COPIES)
        except GpuwheelError:
            caveat = " (its dependencies could not be installed)"
        found |= _probe(venv, failed_modules(found), top_level)

    for name, described in _probe(venv, failed_modules(found), top_level, skip_parents=True).items():
        if described.error:
            # The error of the ordinary import says more.
            found[name] = _failure(found[name].error + caveat)
        else:
            found[name] = described
    return found


def _with_runtime(wheel: Wheel) -> str:
    """Return the argument that installs a wheel with its extra for the newest CUDA runtime, such as `cu13`.

    It names only one, since the extras of two versions exclude each other.
    """
    metadata = read_metadata(wheel.path, list(wheel.files.values())).metadata
    extras = []
    if metadata:
        for extra in metadata.get_all("Provides-Extra", []):
            if re.fullmatch(r"cu\d\d", extra):
                extras.append(extra)

    argument = str(installable(wheel.path))
    if extras:
        argument += f"[{max(extras)}]"
    return argument


def _probe(
    venv: VirtualEnv, modules: Sequence[str], own: Sequence[str], *, skip_parents: bool = False
) -> dict[str, Described]:
    """Run probe.py on some modules, and return the description of each. `own` are the wheel's top-level names.

    A module that takes the process down is blamed for it, and the rest get a new process.
    """
    request = venv.root / "request.json"
    probe = Path(__file__).with_name("probe.py")
    found: dict[str, Described] = {}
    while waiting := [name for name in modules if name not in found]:
        answers = make_empty(venv.root / "answers")
        request.write_text(json.dumps({"modules": waiting, "own": own, "skip_parents": skip_parents}), encoding="utf-8")

        ending = "ended the process"
        try:
            command: process.Command = [venv.python, "-I", "-B", probe, request, answers]
            process.run(command, env=venv.activated(process.clean_environment()), cwd=venv.root, log=venv.log)
        except process.CommandError as error:
            if "Timeout (" in error.output:
                ending = "took too long"
            else:
                ending = f"ended the process: {error.message}"

        for name in waiting:
            try:
                found[name] = msgspec.json.decode((answers / f"{name}.json").read_bytes(), type=Described)
            except (FileNotFoundError, msgspec.DecodeError):
                found[name] = _failure(f"the import {ending}")
                break
    return found


def failed_modules(modules: Mapping[str, Described]) -> list[str]:
    """Return the names of the modules that could not be imported."""
    return [name for name, described in modules.items() if described.error]


def _failure(reason: str) -> Described:
    return Described("error", error=reason)
