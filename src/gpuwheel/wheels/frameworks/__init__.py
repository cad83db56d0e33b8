"""The frameworks that an extension can be built against. A new one is a module here and a line in `FRAMEWORKS`."""

from gpuwheel.wheels.frameworks.protocol import Framework, FrameworkRelease
from gpuwheel.wheels.frameworks.torch import Torch

FRAMEWORKS: dict[str, Framework] = {
    "torch": Torch(),
}


def versions_by_framework(release: FrameworkRelease | None) -> dict[str, str | None]:
    """Return a field for each framework, as JSON and job matrices have them: the version in use, or None."""
    versions: dict[str, str | None] = dict.fromkeys(FRAMEWORKS)
    if release:
        versions[release.name] = release.version
    return versions


def is_framework_library(file_name: str) -> bool:
    return any(framework.owns_library(file_name) for framework in FRAMEWORKS.values())
