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
    """Make the wheels' modules come from the environment, and never from the project or from its copy, if any."""
    names: set[str] = set()
    for wheel in wheels:
        names.update(top_level_modules(wheel))
    source_folders = [str(copy), str(project.resolve())]

    shutil.copy(Path(__file__).with_name("import_guard.py"), venv.site_packages / f"{_GUARD}.py")
    call = f"import {_GUARD}; {_GUARD}.install({sorted(names)!a}, {source_folders!a})\n"
    (venv.site_packages / f"{_GUARD}.pth").write_text(call, encoding="ascii")
    if copy.is_dir():
        _delete_init_files(wheels, copy)


def _delete_init_files(wheels: Sequence[Contents], copy: Path) -> None:
    """Delete from a copy the `__init__.py` of each of the wheels' outermost packages.

    pytest then takes tests that lie inside such a package for a package of their own, and does not load the sources
    around them by their path.
    """
    packages = []
    for wheel in wheels:
        packages += _outermost_packages(wheel)

    for file in list(copy.rglob("__init__.py")):
        if any(_is_source_of(package, file.parent, copy) for package in packages):
            file.unlink()


def _is_source_of(package: PurePosixPath, folder: Path, copy: Path) -> bool:
    """Say whether a folder of the copy is a package's source.

    A folder of that name inside another package, such as tests/demo, is not.
    """
    depth = len(package.parts)
    if folder.relative_to(copy).parts[-depth:] != package.parts or not folder.resolve().is_relative_to(copy.resolve()):
        return False

    import_root = folder.parents[depth - 1]
    return import_root == copy or not (import_root / "__init__.py").exists()


def _outermost_packages(wheel: Contents) -> list[PurePosixPath]:
    """Return the wheel's packages that are not inside another package. Namespace packages may lie above them."""
    packages = set()
    for member in wheel.members:
        path = PurePosixPath(installed_path(member.name))
        if path.name == "__init__.py":
            packages.add(path.parent)
    names = top_level_modules(wheel)

    outermost = []
    for package in packages:
        if package.parts and package.parts[0] in names and packages.isdisjoint(package.parents):
            outermost.append(package)
    return outermost


def check_still_installed(wheels: Sequence[Contents], venv: VirtualEnv, moment: str) -> None:
    """Raise an error if any installed module or library differs from the one in its wheel.

    `moment` begins the error's message, as in "after the test command".
    """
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
    """Return the wheel's modules and libraries that go to site-packages and have a digest to compare."""
    binaries = {binary.path for binary in wheel.binaries}
    code = []
    for member in wheel.members:
        if not (member.name.endswith(".py") or member.name in binaries):
            continue
        top_folder = installed_path(member.name).partition("/")[0]
        if member.digest and not top_folder.endswith(".data"):
            code.append(member)
    return code


def _is_installed(member: Member, site_packages: Path) -> bool:
    """Say whether site-packages has a member of a wheel with exactly its contents."""
    algorithm = member.digest.partition("=")[0]
    try:
        with (site_packages / installed_path(member.name)).open("rb") as file:
            return encode_digest(algorithm, hashlib.file_digest(file, algorithm).digest()) == member.digest
    except OSError:
        return False
