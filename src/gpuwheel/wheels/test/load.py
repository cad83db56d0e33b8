"""Shows that an installed wheel loads with nothing but what it declares."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from gpuwheel.core import process
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.supervision import TimedOutError, run_supervised
from gpuwheel.gpus.libraries import cuda_major_of, library_of
from gpuwheel.toolkits.hosts import this_host
from gpuwheel.toolkits.vendors import is_users_library
from gpuwheel.wheels.config.packages import normalised
from gpuwheel.wheels.formats.contents import Contents
from gpuwheel.wheels.formats.model import Binary
from gpuwheel.wheels.formats.wheels import installed_path
from gpuwheel.wheels.test.installation import Installation, majors_with_extras

_NO_METADATA = re.compile(r"No package metadata was found for ([\w.-]+)")
_MODULE = re.compile(
    r"(?:[^/]+\.data/(?:platlib|purelib)/)?([A-Za-z]\w*|_\w+)(?:/.*\.py|(?:/.*|\.[\w-]+)?\.(?:so|pyd)|\.py)"
)


@dataclass(frozen=True)
class Loaded:
    lacking: tuple[str, ...]
    """Libraries that only the user's system can supply, such as the driver, and that this one has not."""
    imported: bool


def top_level_modules(contents: Contents) -> list[str]:
    matches = (_MODULE.fullmatch(member.name) for member in contents.members)
    bare_libraries = {each.path for each in contents.binaries if "/" not in each.path and each.name.startswith("lib")}
    return sorted({match[1] for match in matches if match and match[0] not in bare_libraries} - {"test", "tests"})


def libraries_to_load(contents: Contents, cuda_major: int | None) -> list[Binary]:
    """Return a wheel's shared libraries, without those that need the extra for another major version of CUDA."""
    others = set(majors_with_extras(contents)) - {cuda_major}
    shared = [each for each in contents.binaries if each.host and re.search(r"\.(so[.\d]*|dylib|dll)$", each.name)]
    return [binary for binary in shared if others.isdisjoint(map(cuda_major_of, binary.needed))]


def load(
    contents: Contents,
    modules: Sequence[str],
    libraries: Sequence[Binary],
    installation: Installation,
    env: Mapping[str, str],
    seconds: float,
) -> Loaded:
    """Import modules and open libraries of an installed wheel, in a process of the installation's Python."""
    assert contents.wheel is not None
    system_needs, venv = contents.wheel.system_needs, installation.venv
    paths = (venv.site_packages / installed_path(binary.path) for binary in libraries)
    request, answer = venv.root / "probe-request.json", venv.root / "probe-answer.json"
    request.write_text(json.dumps({"modules": modules, "libraries": [str(path) for path in paths if path.exists()]}))
    probe = Path(__file__).with_name("probe.py")
    command: process.Command = [venv.python, "-I", "-B", "-X", "faulthandler", probe, request, answer]
    try:
        run_supervised(command, env=env, cwd=venv.root, log=venv.log, seconds=seconds)
    except TimedOutError as timeout:
        timeout.message = f"importing the wheel's modules was stopped after {seconds / 60:g} minutes"
        timeout.remedy = "Find the import that hangs, or raise test.timeout-minutes."
        raise
    found = json.loads(answer.read_text(encoding="utf-8"))

    lacking = []
    for name, error in (found["modules"] | found["libraries"]).items():
        absent = [each for each in this_host().missing_libraries(error) if _is_users_own(each, system_needs)]
        if not absent:
            raise GpuwheelError(
                f"{Path(name).name} does not load with the wheel's declared dependencies alone",
                detail=error.strip(),
                remedy=_remedy(error, contents),
            )
        lacking += absent

    needed = {name for binary in libraries for name in binary.needed if library_of(name)}
    declared = [name for name in needed if not _is_users_own(name, system_needs)]
    _check_origins(found["mapped"], declared, installation.local_toolkit or venv.root)
    return Loaded(tuple(dict.fromkeys(lacking)), imported=not found["modules"])


def _remedy(error: str, contents: Contents) -> str:
    asked_for = _NO_METADATA.search(error)
    if asked_for and normalised(contents.path.name).startswith(f"{normalised(asked_for[1])}-"):
        return (
            f"The package looks itself up as {asked_for[1]}, but its wheel's name has a suffix for the toolkit. "
            'Have it use importlib.metadata.packages_distributions(), or set wheel.naming = "local".'
        )
    return "Declare what is missing. If a module cannot be imported without a GPU, set test.imports."


def _is_users_own(name: str, system_needs: Iterable[str]) -> bool:
    return is_users_library(name) or any(fnmatchcase(name, each) for each in system_needs)


def _check_origins(mapped: Iterable[str], names: Sequence[str], expected: Path) -> None:
    """A toolkit that this machine happens to have must not stand in for a missing dependency."""
    for path in map(Path, mapped):
        if path.name.startswith(tuple(names)) and not path.is_relative_to(expected.resolve()):
            raise GpuwheelError(
                f"it loads {path} from this machine's own CUDA, which its users need not have",
                remedy="Depend on NVIDIA's wheel of that library and put its folder in the RPATH, "
                "or name the library in wheel.system-libraries.",
            )
