"""The stable codes of the audit's findings, which waivers name. docs/audit.md describes each code."""

from collections.abc import Iterable
from typing import Literal, get_args

from gpuwheel.core.errors import InputError, suggest

FindingCode = Literal[
    "file-unreadable",
    "binary-unreadable",
    "unknown-device-code",
    "gpu-unsupported",
    "gpu-partial",
    "gpu-jit-only",
    "driver-too-old",
    "no-device-code",
    "warp-widths",
    "toolkit-mismatch",
    "driver-bundled",
    "gpu-library-undeclared",
    "gpu-library-dlopen",
    "library-missing",
    "rpath-absolute",
    "rpath-stubs",
    "torch-unpinned",
    "torch-bundled",
    "source-missing",
    "tag-machine",
    "tag-glibc",
    "tag-libstdcxx",
    "tag-macos",
    "tag-python",
    "tag-wheel-file",
    "abi3-violation",
    "wheel-malformed",
    "unsafe-path",
    "record-mismatch",
    "size-limit",
    "pypi-refuses",
    "gpu-lost",
    "gpu-now-jit",
    "driver-raised",
    "glibc-raised",
    "size-growth",
]
CODES: tuple[str, ...] = get_args(FindingCode)


def check_waivers(waivers: Iterable[str]) -> None:
    """Refuse a waiver, from the table or from `--waive`, that names no finding."""
    for waiver in waivers:
        code = waiver.partition(":")[0]
        if code not in CODES:
            raise InputError(
                f"cannot waive {code!r}: no finding has that code",
                remedy=suggest(code, CODES, otherwise="Write CODE or CODE:GLOB, with a code from docs/audit.md."),
            )
