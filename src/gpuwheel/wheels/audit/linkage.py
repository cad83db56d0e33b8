"""Checks a binary's library search paths, and checks that it is not a copy of NVIDIA's driver."""

import re
from collections.abc import Iterator

from gpuwheel.core.wording import some_of
from gpuwheel.gpus.libraries import is_driver
from gpuwheel.toolkits.hosts.repair import is_relative_rpath, is_stubs_rpath
from gpuwheel.toolkits.vendors import VENDORS
from gpuwheel.wheels.audit.findings import Finding, error_if
from gpuwheel.wheels.formats.contents import Contents
from gpuwheel.wheels.formats.model import Binary, HostCode

# The folders in which a user's own system keeps libraries. A search path with these is deliberate, and not a leftover
# of the build.
_STANDARD_RPATH = re.compile(r"((/usr)?/lib(64)?|/usr/lib/swift|/usr/(local/)?lib/python3[.\d]*/.*)/?")
# Entry points that only the driver's libraries, and stand-ins for them, define, by the prefix of their API.
_DRIVER_SYMBOLS = {"cu": {"cuInit", "cuLaunchKernel"}, "nvml": {"nvmlInit_v2", "nvmlShutdown"}}


def check_linkage(contents: Contents) -> Iterator[Finding]:
    """Report binaries with unsafe search paths, and bundled copies of the driver."""
    for binary in contents.binaries:
        if binary.host:
            yield from _check_rpaths(binary, binary.host)
            yield from _check_not_driver(binary, binary.host)


def _is_standard_rpath(entry: str) -> bool:
    """Return whether a search path entry is a standard folder of the system or of an installed GPU toolkit."""
    is_of_toolkit = any(entry.removesuffix("/") in vendor.standard_rpaths for vendor in VENDORS.values())
    return is_of_toolkit or bool(_STANDARD_RPATH.fullmatch(entry))


def _check_rpaths(binary: Binary, host: HostCode) -> Iterator[Finding]:
    """Report search path entries that are absolute, or that lead to the toolkit's stub libraries."""
    stubs = [entry for entry in host.rpaths if is_stubs_rpath(entry)]
    if stubs:
        message = f"searches {some_of(stubs)}, where a stub would be loaded in place of the real driver"
        yield Finding("rpath-stubs", "error", message, binary.path, "Remove it with patchelf --set-rpath.")

    absolute = [entry for entry in host.rpaths if not is_relative_rpath(entry) and entry not in stubs]
    if absolute:
        # macOS searches only for libraries whose names start with @rpath.
        is_unused = binary.format == "macho" and not any(name.startswith("@rpath") for name in host.needed)
        is_harmless = is_unused or all(map(_is_standard_rpath, absolute))
        message = f"searches {some_of(absolute)}, so whatever a user has there gets loaded"
        remedy = "Keep only entries that start with $ORIGIN or @loader_path."
        yield Finding("rpath-absolute", error_if(not is_harmless), message, binary.path, remedy)


def _check_not_driver(binary: Binary, host: HostCode) -> Iterator[Finding]:
    """Report a binary that is NVIDIA's driver or a stub of it, going by its exports, its name or its soname."""
    if _exports_driver_api(host) or is_driver(binary.name) or is_driver(host.soname or ""):
        message = "is a copy or a stub of NVIDIA's driver, which has to match the user's kernel module"
        remedy = "Leave it out, as with auditwheel repair --exclude libcuda.so.1."
        yield Finding("driver-bundled", "error", message, binary.path, remedy)


def _exports_driver_api(host: HostCode) -> bool:
    """Return whether a library defines the driver's entry points, and most of its exports belong to the same API."""
    for prefix, entry_points in _DRIVER_SYMBOLS.items():
        if entry_points <= host.exports:
            api_count = sum(name.startswith(prefix) for name in host.exports)
            if 2 * api_count > len(host.exports):
                return True
    return False
