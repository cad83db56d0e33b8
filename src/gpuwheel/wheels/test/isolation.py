"""Makes sure that tests run the wheel's code: not the project's sources, and not another release of the package."""

import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.wording import some_of
from gpuwheel.toolkits.pythons import VirtualEnv
from gpuwheel.wheels.formats.contents import Contents, Member
from gpuwheel.wheels.formats.wheels import encode_digest, installed_path
from gpuwheel.wheels.test.load import top_level_modules

_GUARD = "_gpuwheel_import_guard"


def hide_sources(wheels: Sequence[Contents], venv: VirtualEnv, project: Path, copy: Path) -> None:
    """Make the wheels' modules come from the environment, and never from a project or its copy, if it has one."""
    names = sorted({name for wheel in wheels for name in top_level_modules(wheel)})
    shutil.copy(Path(__file__).with_name("import_guard.py"), venv.site_packages / f"{_GUARD}.py")
    call = f"import {_GUARD}; {_GUARD}.install({names!a}, {[str(copy), str(project.resolve())]!a})\n"
    (venv.site_packages / f"{_GUARD}.pth").write_text(call, encoding="ascii")
    if copy.is_dir():
        _unmake_packages(wheels, copy)


def _unmake_packages(wheels: Sequence[Contents], copy: Path) -> None:
    """Delete from a copy the `__init__.py` of each of the wheels' outermost packages.

    pytest then takes tests that lie inside such a package for a package of their own, and does not load the sources
    around them by their path.
    """
    packages = [package for wheel in wheels for package in _outermost_packages(wheel)]
    for file in list(copy.rglob("__init__.py")):
        if any(_is_source_of(package, file.parent, copy) for package in packages):
            file.unlink()


def _is_source_of(package: PurePosixPath, folder: Path, copy: Path) -> bool:
    """Say whether a folder of the copy is a package's source. One inside another package, as in tests/demo, is not."""
    depth = len(package.parts)
    if folder.relative_to(copy).parts[-depth:] != package.parts or not folder.resolve().is_relative_to(copy.resolve()):
        return False
    import_root = folder.parents[depth - 1]
    return import_root == copy or not (import_root / "__init__.py").exists()


def _outermost_packages(wheel: Contents) -> list[PurePosixPath]:
    """Return the folders that have an `__init__.py` and are not inside another such. Namespaces may lie above them."""
    paths = (PurePosixPath(installed_path(member.name)) for member in wheel.members)
    packages = {path.parent for path in paths if path.name == "__init__.py"}
    names = top_level_modules(wheel)
    return [each for each in packages if each.parts and each.parts[0] in names and packages.isdisjoint(each.parents)]


def check_still_installed(wheels: Sequence[Contents], venv: VirtualEnv, moment: str) -> None:
    """Raise an error unless the environment has the wheels' code exactly. `moment` says when, as in "after …"."""
    site_packages = venv.site_packages
    for wheel in wheels:
        code = _code_of(wheel)
        if replaced := [member.name for member in code if not _is_installed(member, site_packages)]:
            raise GpuwheelError(
                f"{moment}, the environment no longer had the wheel's own {some_of(replaced)}",
                where=wheel.path.name,
                remedy="Something installs another build of the package over it. Take that out of the dependencies, "
                "test.requires or the test command.",
            )


def _code_of(wheel: Contents) -> list[Member]:
    """Return the modules and libraries that go to site-packages."""
    binaries = {binary.path for binary in wheel.binaries}
    members = [member for member in wheel.members if member.name.endswith(".py") or member.name in binaries]
    in_site_packages = [each for each in members if not installed_path(each.name).partition("/")[0].endswith(".data")]
    return [member for member in in_site_packages if member.digest]


def _is_installed(member: Member, site_packages: Path) -> bool:
    algorithm = member.digest.partition("=")[0]
    try:
        with (site_packages / installed_path(member.name)).open("rb") as file:
            return encode_digest(algorithm, hashlib.file_digest(file, algorithm).digest()) == member.digest
    except OSError:
        return False
