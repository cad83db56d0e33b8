"""The stable codes of the audit's findings, which waivers name. docs/audit.md describes each code."""

from collections.abc import Iterable
from typing import Literal, NewType, get_args

from gpuwheel.core.errors import InputError, suggest
from gpuwheel.wheels.frameworks import FRAMEWORKS

FindingCode = Literal[
    "file-unreadable",
    "binary-unreadable",
    "unknown-device-code",
    "gpu-unsupported",
    "gpu-partial",
    "gpu-jit-only",
    "driver-too-old",
    "no-device-code",
    "run-time-compilation",
    "kernel-empty",
    "warp-widths",
    "toolkit-mismatch",
    "driver-bundled",
    "gpu-library-undeclared",
    "gpu-library-dlopen",
    "gpu-library-version",
    "library-missing",
    "library-unreachable",
    "dependencies-unchecked",
    "symbol-undefined",
    "cpu-instructions",
    "executable-stack",
    "static-tls",
    "page-alignment",
    "rpath-absolute",
    "rpath-stubs",
    "source-missing",
    "file-missing",
    "tag-machine",
    "tag-glibc",
    "tag-libstdcxx",
    "tag-macos",
    "tag-python",
    "tag-wheel-file",
    "abi3-violation",
    "wheel-malformed",
    "variant-mismatch",
    "variant-missing",
    "requirements-differ",
    "unsafe-path",
    "record-mismatch",
    "size-limit",
    "pypi-refuses",
    "gpu-lost",
    "gpu-now-jit",
    "kernel-lost",
    "driver-raised",
    "glibc-raised",
    "size-growth",
]
FrameworkCode = NewType("FrameworkCode", str)
"""A code that each framework has under its own name, such as `torch-unpinned`."""


def framework_code(name: str, fault: Literal["unpinned", "abi", "bundled"]) -> FrameworkCode:
    """Return the code of a finding about a framework, such as `torch-unpinned`."""
    return FrameworkCode(f"{name}-{fault}")


_LINKED_FRAMEWORKS = [name for name, framework in FRAMEWORKS.items() if not framework.is_header_only]
CODES: tuple[str, ...] = (
    *get_args(FindingCode),
    *(framework_code(name, "unpinned") for name in _LINKED_FRAMEWORKS),
    *(framework_code(name, "abi") for name in _LINKED_FRAMEWORKS),
    *(framework_code(name, "bundled") for name in _LINKED_FRAMEWORKS),
)


def check_waivers(waivers: Iterable[str]) -> None:
    """Refuse a waiver, from the table or from `--waive`, that names no finding."""
    for waiver in waivers:
        code = waiver.partition(":")[0]
        if code not in CODES:
            raise InputError(
                f"cannot waive {code!r}: no finding has that code",
                remedy=suggest(code, CODES, otherwise="Write CODE or CODE:GLOB, with a code from docs/audit.md."),
            )
