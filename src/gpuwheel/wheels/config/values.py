"""Checks the table's values beyond their types: sizes, versions, names, paths and requirements."""

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import PurePosixPath, PureWindowsPath
from typing import TypeVar

from packaging.requirements import InvalidRequirement, Requirement

from gpuwheel.core.errors import InputError
from gpuwheel.core.platforms import MANYLINUX_TARGETS, Python
from gpuwheel.gpus.cuda import parse_driver, parse_version
from gpuwheel.gpus.libraries import check_library_name, find_library
from gpuwheel.gpus.models import find_gpu
from gpuwheel.gpus.targets import Target
from gpuwheel.toolkits.vendors import VENDORS
from gpuwheel.wheels.config.decode import located
from gpuwheel.wheels.config.requires import parse_item
from gpuwheel.wheels.config.schema import Settings, Table
from gpuwheel.wheels.config.siblings import parse_origin
from gpuwheel.wheels.config.waivers import check_waivers
from gpuwheel.wheels.frameworks import FRAMEWORKS

T = TypeVar("T")
_Check = tuple[str, Iterable[str | None], Callable[[str], object]]
"""A key, its values, and a function that raises InputError for a wrong value."""

_PINNED_SOURCE = re.compile(r"git\+\S+@[0-9a-f]{40}(#subdirectory=\S+)?|https://\S+#sha256=[0-9a-f]{64}|\./.*|\.")
_UNITS = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}


def parse_size(text: str) -> int:
    """Return the number of bytes in a size such as `100 MiB`."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-z]*)", text.strip().lower())
    if not match or match[2] not in _UNITS:
        raise InputError(f"{text!r} is not a size", remedy='Write it like "100 MiB" or "1.5 GB".')
    return int(float(match[1]) * _UNITS[match[2]])


def parse_manylinux(text: str) -> str:
    """Return a manylinux target in the form `2_28`, from any of its usual spellings."""
    target = text.lower().removeprefix("manylinux").lstrip("_").replace(".", "_").replace("2014", "2_17")
    target = re.sub(r"^2(?=\d\d$)", "2_", target)  # TOML reads a bare 2_28 as the number 228.
    if target not in MANYLINUX_TARGETS:
        choices = ", ".join(f'"{choice}"' for choice in MANYLINUX_TARGETS)
        raise InputError(f"cannot build for manylinux {text!r}", remedy=f"Choose one of {choices}.")
    return target


def parse_each(texts: Iterable[str], parse: Callable[[str], T], where: str) -> tuple[T, ...]:
    """Parse each text and drop repeats. An error gets `where` as its location, unless it has one."""
    parsed = []
    for text in texts:
        try:
            parsed.append(parse(text))
        except InputError as error:
            error.where = error.where or where
            if re.fullmatch(r"[\w. -]+(,[\w. -]+)+", text):
                items = ", ".join(f'"{item.strip()}"' for item in text.split(","))
                error.remedy = f"Several values make a list: [{items}]."
            raise
    return tuple(dict.fromkeys(parsed))


def check_settings(settings: Settings, gpu_names: Mapping[str, str], where: str) -> None:
    """Check the keys that overrides can change. `gpu_names` is the table's own catalogue of GPUs."""
    library, merge = settings.library, settings.wheel.merge
    library_folder = library.package if library else None
    merge_folder = merge.folder if merge else None
    checks: list[_Check] = [
        ("gpus", settings.gpus, lambda name: find_gpu(name, gpu_names)),
        ("min-driver", [settings.min_driver], parse_driver),
        ("architectures", settings.architectures or (), _check_architecture),
        ("manylinux", [settings.manylinux], parse_manylinux),
        ("toolchain.libraries", settings.toolchain.libraries or (), check_library_name),
        ("wheel.cuda-libraries", settings.wheel.cuda_libraries or (), find_library),
        ("toolchain.gcc", [settings.toolchain.gcc], _check_gcc),
        ("toolchain.msvc", [settings.toolchain.msvc], _check_msvc),
        ("toolchain.path", [settings.toolchain.path or None], _check_absolute_path),
        ("build.extra-files", settings.build.extra_files, _check_glob),
        ("siblings", settings.siblings.values(), parse_origin),
        ("build.requires", settings.build.requires, check_requirement),
        ("wheel.requires", settings.wheel.requires, check_requirement),
        ("build.memory-per-job", [settings.build.memory_per_job], parse_size),
        ("macos", [settings.macos], parse_version),
        ("build.env", settings.build.env, _check_variable),
        ("library.package", [library_folder], _check_folder),
        ("wheel.merge.folder", [merge_folder], _check_folder),
        ("audit.max-size", [settings.audit.max_size], parse_size),
        ("test.requires", map(_fill_placeholders, settings.test.requires), parse_item),
        ("test.env", settings.test.env, _check_variable),
    ]
    _run_checks(checks, where)
    with located(f"{where}.audit.waive"):
        check_waivers(settings.audit.waive)

    if merge and library:
        raise InputError(
            "is for the extension shape; the library shape already has every toolkit in one wheel",
            where=f"{where}.wheel.merge",
            remedy="Remove it, or remove `library`.",
        )
    if settings.wheel.split and settings.wheel.naming != "variant":
        raise InputError(
            "makes variants, which need labels", where=f"{where}.wheel.split", remedy='Set wheel.naming = "variant".'
        )
    if not settings.toolchain.providers:
        raise InputError("is empty", where=f"{where}.toolchain.providers", remedy="Remove the key.")


def check_table(table: Table, where: str) -> None:
    """Check the keys that are the same for every cell."""
    checks: list[_Check] = [
        ("test-matrix.axes", table.test_matrix.axes, _check_name),
        ("cache.max-size", [table.cache.max_size], parse_size),
        ("workflow.source", [table.workflow.source or None], _check_pinned),
    ]
    checks += [(name, table.versions(name), framework.cuda_builds) for name, framework in FRAMEWORKS.items()]
    for kind, listed in (("checks", table.checks), ("benchmarks", table.benchmarks)):
        checks.append((kind, listed, _check_job_name))
        for name, check in listed.items():
            checks += [
                (f"{kind}.{name}.requires", check.requires, parse_item),
                (f"{kind}.{name}.env", check.env, _check_variable),
                (f"{kind}.{name}.python", [check.python], Python.parse),
                (f"{kind}.{name}.gpu", [check.gpu], lambda gpu: find_gpu(gpu, table.catalogue)),
            ]
    _run_checks(checks, where)

    if clashes := table.checks.keys() & table.benchmarks.keys():
        name = min(clashes)
        raise InputError("is also the name of a check", where=f"{where}.benchmarks.{name}", remedy="Rename one.")
    for name, framework in FRAMEWORKS.items():
        if table.versions(name) and table.library:
            raise InputError(
                "needs a wheel for each release, which the library shape does not make",
                where=f"{where}.{name}",
                remedy=f"Remove `library`, or name one {framework.title} in build.requires. "
                f"To test with several, set test-matrix.{name}.",
            )


def _run_checks(checks: Iterable[_Check], where: str) -> None:
    """Run each check on those of its key's values that are set."""
    for key, values, parse in checks:
        parse_each((value for value in values if value is not None), parse, f"{where}.{key}")


def _fill_placeholders(requirement: str) -> str:
    """Replace each placeholder by 0, so that the requirement can be parsed before its values are known."""
    return re.sub(r"\{[a-z-]+\}", "0", requirement)


def _check_name(text: str) -> None:
    if not re.fullmatch(r"[a-z]+(-[a-z]+)*", text):
        raise InputError(f"{text!r} cannot be a name here", remedy="Use small letters and hyphens.")


def _check_job_name(text: str) -> None:
    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", text):
        raise InputError(f"{text!r} cannot name a job", remedy="Use small letters, digits and hyphens.")


def _check_architecture(text: str) -> None:
    if not any(vendor.is_target(text) for vendor in VENDORS.values()):
        Target.parse(text)


def _check_gcc(text: str) -> None:
    if not re.fullmatch(r"\d+(\.\d+)*", text):
        raise InputError(f"{text!r} is not a gcc version", remedy='Write it like "13".')


def _check_msvc(text: str) -> None:
    if not re.fullmatch(r"14(\.\d+){1,2}", text):
        raise InputError(f"{text!r} is not the version of an MSVC toolset", remedy='Write it like "14.44".')


def check_requirement(text: str) -> None:
    try:
        Requirement(text)
    except InvalidRequirement as error:
        raise InputError(f"{text!r} is not a requirement", remedy='Write it like "pytest>=8".') from error


def _check_variable(name: str) -> None:
    if not name or "=" in name or "\0" in name:
        raise InputError(f"{name!r} cannot name a variable", remedy="Use letters, digits and underscores.")


def _check_folder(text: str) -> None:
    """Refuse a path that does not name a folder inside the wheel."""
    path = PurePosixPath(text)
    if not path.parts or path.is_absolute() or ".." in path.parts:
        raise InputError(
            f"{text!r} is not a folder inside the wheel",
            remedy='Name the package that loads the libraries, such as "mypackage" or "mypackage/lib".',
        )


def _check_absolute_path(text: str) -> None:
    """Refuse a relative path. Any system's form is accepted, since the cell may be built on another system."""
    if not (text.startswith(("/", "~")) or PureWindowsPath(text).is_absolute()):
        raise InputError(
            f"{text} is not the whole path of a folder", remedy='Name the toolkit\'s root, such as "/usr/local/cuda".'
        )


def _check_glob(text: str) -> None:
    """Refuse a glob that is empty or absolute."""
    path = PurePosixPath(text)
    if not path.parts or path.is_absolute():
        raise InputError(
            f"{text!r} is not a glob of files in the project",
            remedy='Write it relative to the project\'s folder, like "build/tests/*".',
        )


def _check_pinned(source: str) -> None:
    """Refuse a source of gpuwheel that is not a commit, a hashed wheel or a path in the repository."""
    if not _PINNED_SOURCE.fullmatch(source):
        raise InputError(
            f"{source!r} does not pin gpuwheel, which is not on PyPI",
            remedy='Write "git+URL@COMMIT" with the whole commit id, a wheel\'s URL ending in "#sha256=...", '
            'or a path in the repository such as "./tools/gpuwheel".',
        )
