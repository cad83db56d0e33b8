"""Checks of a binary's search paths, and that it is no copy of the driver."""

import re
from collections.abc import Iterator

from gpuwheel.core.wording import some_of
from gpuwheel.gpus.libraries import is_driver
from gpuwheel.toolkits.hosts.repair import is_relative_rpath, is_stubs_rpath
from gpuwheel.toolkits.vendors import VENDORS
from gpuwheel.wheels.audit.findings import Finding
from gpuwheel.wheels.formats.contents import Contents
from gpuwheel.wheels.formats.model import Binary, HostCode

# Where the user's own system keeps libraries. Naming these is a choice, and no leftover of the build.
_STANDARD_RPATH = re.compile(r"((/usr)?/lib(64)?|/usr/lib/swift|/usr/(local/)?lib/python3[.\d]*/.*)/?")
# Entry points that only the driver's libraries, and stand-ins for them, define.
_DRIVER_SYMBOLS = {"cu": {"cuInit", "cuLaunchKernel"}, "nvml": {"nvmlInit_v2", "nvmlShutdown"}}


def check_linkage(contents: Contents) -> Iterator[Finding]:
    for binary in contents.binaries:
        if binary.host:
            yield from _check_rpaths(binary, binary.host)
            yield from _check_not_driver(binary, binary.host)


def _is_standard_rpath(entry: str) -> bool:
    is_of_toolkit = any(entry.removesuffix("/") in vendor.standard_rpaths for vendor in VENDORS.values())
    return is_of_toolkit or bool(_STANDARD_RPATH.fullmatch(entry))


def _check_rpaths(binary: Binary, host: HostCode) -> Iterator[Finding]:
    if stubs := [entry for entry in host.rpaths if is_stubs_rpath(entry)]:
        message = f"searches {some_of(stubs)}, where a stub would be loaded in place of the real driver"
        yield Finding("rpath-stubs", "error", message, binary.path, "Remove it with patchelf --set-rpath.")
    if fixed := [entry for entry in host.rpaths if not is_relative_rpath(entry) and entry not in stubs]:
        # macOS searches only for libraries that ask for it.
        is_unused = binary.format == "macho" and not any(name.startswith("@rpath") for name in host.needed)
        yield Finding(
            "rpath-absolute",
            "warning" if is_unused or all(map(_is_standard_rpath, fixed)) else "error",
            f"searches {some_of(fixed)}, so whatever a user has there gets loaded",
            binary.path,
            "Keep only entries that start with $ORIGIN or @loader_path.",
        )


def _check_not_driver(binary: Binary, host: HostCode) -> Iterator[Finding]:
    defines_driver = any(
        marks <= host.exports and 2 * sum(name.startswith(prefix) for name in host.exports) > len(host.exports)
        for prefix, marks in _DRIVER_SYMBOLS.items()
    )
    if defines_driver or is_driver(binary.name) or is_driver(host.soname or ""):
        message = "is a copy or a stub of NVIDIA's driver, which has to match the user's kernel module"
        remedy = "Leave it out, as with auditwheel repair --exclude libcuda.so.1."
        yield Finding("driver-bundled", "error", message, binary.path, remedy)
