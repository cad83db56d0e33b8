"""The version of a compiler that cannot be downloaded, such as Visual Studio's or Xcode's."""

from collections.abc import Mapping

from gpuwheel.core.platforms import Platform
from gpuwheel.toolkits.hosts import host_of


def system_compiler(platform: Platform, base: Mapping[str, str]) -> dict[str, str]:
    """Return `base` with GPUWHEEL_COMPILER, which tells one version of the compiler from another."""
    return {**base, "GPUWHEEL_COMPILER": host_of(platform).unlocked_compiler(platform)}
