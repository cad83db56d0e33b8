"""The registry of host systems. To add one, subclass `HostSystem` in a module of its own and list it here."""

from gpuwheel.core.errors import UnavailableError
from gpuwheel.core.platforms import Platform, this_system
from gpuwheel.toolkits.hosts import linux, macos, windows
from gpuwheel.toolkits.hosts.base import HostSystem

__all__ = ["HOSTS", "HostSystem", "host_of", "this_host"]

HOSTS: dict[str, HostSystem] = {
    "linux": linux.Linux(),
    "windows": windows.Windows(),
    "macos": macos.MacOS(),
}
"""Each key is the part of a platform's name that comes before the hyphen."""


def host_of(platform: Platform) -> HostSystem:
    return _find_host(platform.system)


def this_host() -> HostSystem:
    return _find_host(this_system())


def _find_host(system: str) -> HostSystem:
    """Return the host system of a name such as `linux`. Raise an error if gpuwheel does not know it."""
    if system not in HOSTS:
        titles = ", ".join(host.title for host in HOSTS.values())
        raise UnavailableError(f"gpuwheel does not know the system {system!r}", remedy=f"Use one of {titles}.")
    return HOSTS[system]
