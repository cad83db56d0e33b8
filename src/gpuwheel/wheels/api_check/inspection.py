"""Has a wheel's compiled modules described by a process of their own, in a clean environment."""

import json
import re
import tempfile
from collections.abc import Sequence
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
    """One object, as probe.py tells of it."""

    kind: str
    error: str = ""
    members: dict[str, "Described"] = {}
    planted: dict[str, "Described"] = {}
    """What a module may have added to the package above it."""
    exports: list[str] | None = None
    capi: dict[str, str] = {}
    target: str = ""
    imported: bool = False
    is_data: bool = False
    bases: list[str] = []
    name: str = ""
    doc: str = ""
    has_self: bool = False
    parameters: list[tuple[str, str, str | None]] | None = None


def inspect_modules(wheel: Wheel, others: Sequence[Wheel], scratch: Path) -> dict[str, Described]:
    """Describe each compiled module, or say why not. `others` are the repository's other packages."""
    if not wheel.extensions:
        return {}
    python = wheel.python
    if python is None or not wheel.runs_here:
        return dict.fromkeys(wheel.extensions, _failure("its wheel is for another platform or interpreter"))
    companions = [installable(each.path) for each in others if each.runs_here and installs_on(each.path, python)]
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
    """Dependencies can run to gigabytes, so they are installed only if a module does not import without them."""
    own = sorted({module.partition(".")[0] for module in (*wheel.extensions, *wheel.modules(".py"))})
    found = _probe(venv, sorted(wheel.extensions), own)
    caveat = ""
    if _failed(found):
        try:
            venv.install([_with_runtime(wheel), *companions], _COPIES)
        except GpuwheelError:
            caveat = " (its dependencies could not be installed)"
        found |= _probe(venv, _failed(found), own)
    bare = _probe(venv, _failed(found), own, skip_parents=True)
    return found | {name: _failure(found[name].error + caveat) if each.error else each for name, each in bare.items()}


def _with_runtime(wheel: Wheel) -> str:
    """Ask for the extra that brings a CUDA runtime, such as `cu13`. Those of two versions exclude each other."""
    metadata = read_metadata(wheel.path, list(wheel.files.values())).metadata
    provided = metadata.get_all("Provides-Extra", []) if metadata else []
    extras = [extra for extra in provided if re.fullmatch(r"cu\d\d", extra)]
    return str(installable(wheel.path)) + (f"[{max(extras)}]" if extras else "")


def _probe(
    venv: VirtualEnv, modules: Sequence[str], own: Sequence[str], *, skip_parents: bool = False
) -> dict[str, Described]:
    """A module that takes the process down is blamed for it, and the rest get a new one."""
    request, probe = venv.root / "request.json", Path(__file__).with_name("probe.py")
    found: dict[str, Described] = {}
    while waiting := [name for name in modules if name not in found]:
        answers = make_empty(venv.root / "answers")
        request.write_text(json.dumps({"modules": waiting, "own": own, "skip_parents": skip_parents}), encoding="utf-8")
        ending = "ended the process"
        try:
            command: process.Command = [venv.python, "-I", "-B", probe, request, answers]
            process.run(command, env=venv.activated(process.clean_environment()), cwd=venv.root, log=venv.log)
        except process.CommandError as error:
            ending = "took too long" if "Timeout (" in error.output else f"ended the process: {error.message}"
        for name in waiting:
            try:
                found[name] = msgspec.json.decode((answers / f"{name}.json").read_bytes(), type=Described)
            except (FileNotFoundError, msgspec.DecodeError):
                found[name] = _failure(f"the import {ending}")
                break
    return found


def _failed(found: dict[str, Described]) -> list[str]:
    return [name for name, each in found.items() if each.error]


def _failure(reason: str) -> Described:
    return Described("error", error=reason)
