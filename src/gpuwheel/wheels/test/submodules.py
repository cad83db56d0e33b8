"""Imports a wheel's submodules, which shows the dependencies that its top-level modules do not reach."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuwheel.core.supervision import TimedOutError
from gpuwheel.core.wording import some_of
from gpuwheel.wheels.formats.contents import Contents
from gpuwheel.wheels.formats.wheels import installed_path
from gpuwheel.wheels.test.probing import Item, Prober

_SOURCE = re.compile(r"(?P<path>(?:[A-Za-z_]\w*/)+?\w+?)(?:/__init__)?\.py")
_EXTENSION = re.compile(r"(?P<path>(?:[A-Za-z_]\w*/)+(?P<name>\w+))(?:\.[\w-]+)?\.(?:so|pyd)")
# Importing these may start a program, a build or a test run.
_NOT_A_LIBRARY = re.compile(
    r"__main__|setup|conftest|tests?(_\w+)?|testing|examples?|samples?|scripts?|bench\w*|demos?"
)
_NO_MODULE = re.compile(r"^ModuleNotFoundError: No module named '([\w.]+)'", re.MULTILINE)
_MAX_SECONDS = 120
_MAX_WARNINGS = 10


def submodules_of(contents: Contents) -> list[str]:
    """Return the dotted names of the modules inside a wheel's packages, without its tests and scripts."""
    paths = []
    for member in contents.members:
        if match := _SOURCE.fullmatch(installed_path(member.name)):
            paths.append(match["path"])
    for binary in contents.binaries:
        match = _EXTENSION.fullmatch(installed_path(binary.path))
        if match and binary.host and f"PyInit_{match['name']}" in binary.host.exports:
            paths.append(match["path"])

    names = set()
    for path in paths:
        package, *inner = path.removesuffix("/__init__").split("/")
        if inner and not any(map(_NOT_A_LIBRARY.fullmatch, inner)):
            names.add(".".join([package, *inner]))
    return sorted(names)


def check_submodules(contents: Contents, packages: Sequence[str], prober: Prober) -> list[str]:
    """Return warnings about the submodules of some packages that cannot be imported.

    They are no errors, since many packages have modules for optional dependencies or for other systems.
    """
    items = []
    for name in submodules_of(contents):
        if name.partition(".")[0] in packages:
            items.append(Item("module", name))

    try:
        errors = replace(prober, seconds=min(prober.seconds, _MAX_SECONDS)).errors_of(items)
    except TimedOutError as timeout:
        return [f"{timeout.message}, so the submodules were not checked"]
    return list(_describe_errors(errors, packages))[:_MAX_WARNINGS]


def _describe_errors(errors: dict[Item, str], packages: Sequence[str]) -> Iterator[str]:
    """Yield a warning for each missing dependency and each other cause, naming the submodules that it breaks."""
    by_dependency, by_cause = defaultdict(list), defaultdict(list)
    for item, error in errors.items():
        missing = _NO_MODULE.search(error)
        if missing and f"{item.name}.".startswith(f"{missing[1]}."):
            continue  # The package has changed its own search path, as to choose the folder for one CUDA version.
        if missing and (dependency := missing[1].partition(".")[0]) not in packages:
            by_dependency[dependency].append(item.name)
        else:
            by_cause[error.strip().splitlines()[-1][:200]].append(item.name)

    for dependency, names in by_dependency.items():
        yield f"importing {some_of(names, 2)} needs {dependency}, which the wheel's dependencies do not bring"
    for cause, names in by_cause.items():
        yield f"importing {some_of(names, 2)} fails: {cause}"
