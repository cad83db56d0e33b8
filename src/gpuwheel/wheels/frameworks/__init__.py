"""The frameworks that an extension can be built against. A new one is a module here and a line in `FRAMEWORKS`."""

from collections.abc import Iterable

from gpuwheel.wheels.frameworks.jax import Jax
from gpuwheel.wheels.frameworks.protocol import Framework, FrameworkRelease
from gpuwheel.wheels.frameworks.torch import Torch

FRAMEWORKS: dict[str, Framework] = {
    "torch": Torch(),
    "jax": Jax(),
}
OPENMP_LIBRARY = "libgomp.so.1"


def versions_by_framework(release: FrameworkRelease | None) -> dict[str, str | None]:
    """Return a field for each framework, as JSON and job matrices have them: the version in use, or None."""
    versions: dict[str, str | None] = dict.fromkeys(FRAMEWORKS)
    if release:
        versions[release.name] = release.version
    return versions


def is_framework_library(file_name: str) -> bool:
    """Say whether a shared library belongs to any of the frameworks."""
    return any(framework.owns_library(file_name) for framework in FRAMEWORKS.values())


def openmp_supplier(required: Iterable[str]) -> Framework | None:
    """Return the framework among some required projects whose OpenMP runtime a wheel has to use.

    A process with a second runtime has two pools of threads, and the framework's settings reach only one.
    """
    names = {name.lower() for name in required}
    for name, framework in FRAMEWORKS.items():
        if name in names and framework.openmp_folder:
            return framework
    return None
