"""Checks for faults that keep an ELF library from loading or running on a system that the wheel's tag allows."""

import ctypes
import platform
import re
from collections.abc import Iterator
from functools import cache

from gpuwheel.core.wording import size_text, some_of
from gpuwheel.gpus.libraries import is_driver, library_of
from gpuwheel.wheels.audit.findings import Finding, error_if
from gpuwheel.wheels.audit.roles import Roles
from gpuwheel.wheels.formats.contents import Contents
from gpuwheel.wheels.formats.demangling import demangle
from gpuwheel.wheels.formats.model import Binary, HostCode
from gpuwheel.wheels.frameworks import FRAMEWORKS, is_framework_library

# The page sizes that Linux is commonly built with. NVIDIA's Grace systems have the larger one.
_PAGE_SIZES = {"aarch64": 64 * 1024, "ppc64le": 64 * 1024}
_USUAL_PAGE_SIZE = 4096
# What glibc reserves for the initial-exec variables of all libraries that are loaded later.
_STATIC_TLS_RESERVE = 1664
_NAMED_FOR_PROCESSOR = re.compile(
    r"avx|fma|sve|x86[_-]64[_-]v\d|haswell|skylake|sandybridge|icelake|zen\d", re.IGNORECASE
)

# A Python process has loaded these, so a library may use them without linking them.
_C_LIBRARIES = ("libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1")
# Every symbol of these has a version, which a binary that links them records.
_VERSIONED = re.compile(r"lib(c|m|dl|pthread|rt|util|resolv|mvec|stdc\+\+|gcc_s|gomp|atomic)\.so\.\d|ld-linux.*")
_PYTHON_SYMBOL = re.compile(r"_*Py")
_CUDA_SYMBOL = re.compile(r"_*(cu|nv|nccl|npp)")
_DEVICE_LINK_SYMBOL = re.compile(r"__cudaRegisterLinkedBinary|__fatbinwrap")
# A C++ function outside any namespace. Those of PyTorch begin with TH.
_GLOBAL_FUNCTION = re.compile(r"_Z\d+(?!\d|TH)")
_SHARES_SYMBOLS = re.compile(r"RTLD_GLOBAL|load_op_library")


def check_loading(contents: Contents, roles: Roles, *, is_own_build: bool) -> Iterator[Finding]:
    """Report the ELF libraries and programs that the loader would refuse, or that some processors could not run."""
    for binary in contents.binaries:
        host = binary.host
        if binary.format != "elf" or host is None:
            continue
        yield from _check_pages(binary, host)
        yield from _check_instructions(binary, host, is_own_build=is_own_build)
        if not host.is_program:
            yield from _check_dlopen(binary, host)
            yield from _check_symbols(binary, host, contents, roles)


def _check_dlopen(binary: Binary, host: HostCode) -> Iterator[Finding]:
    """Report a library that `dlopen` refuses, because of an executable stack or too much static TLS."""
    if host.has_executable_stack and (host.needed or host.exports):
        yield Finding(
            "executable-stack",
            "error",
            'asks for an executable stack, which glibc refuses from 2.41 on with "cannot enable executable stack"',
            binary.path,
            "Link with -Wl,-z,noexecstack.",
            workaround="Run patchelf --clear-execstack on the installed file.",
        )

    if host.static_tls > _STATIC_TLS_RESERVE:
        yield Finding(
            "static-tls",
            "error",
            f"has {size_text(host.static_tls)} of initial-exec thread-local variables, where glibc keeps room for "
            f'{_STATIC_TLS_RESERVE} bytes; loading fails with "cannot allocate memory in static TLS block"',
            binary.path,
            "Compile with -fPIC, and without the initial-exec TLS model.",
            workaround="Name the installed file in LD_PRELOAD.",
        )


def _check_pages(binary: Binary, host: HostCode) -> Iterator[Finding]:
    """Report a binary whose segments are aligned for smaller memory pages than systems with its processor may have."""
    wanted = _PAGE_SIZES.get(host.machines[0], _USUAL_PAGE_SIZE)
    if host.page_size and host.page_size < wanted:
        yield Finding(
            "page-alignment",
            "error",
            f"has segments that are aligned to {size_text(host.page_size)}, so a system with pages of "
            f"{size_text(wanted)} cannot load it",
            binary.path,
            f"Link with -Wl,-z,max-page-size={wanted}. If patchelf edits it, give that --page-size {wanted}, and do "
            "not strip it afterwards.",
        )


def _check_instructions(binary: Binary, host: HostCode, *, is_own_build: bool) -> Iterator[Finding]:
    """Report a binary that uses vector instructions without testing for them, unless its path says that it does."""
    if host.instructions and not _NAMED_FOR_PROCESSOR.search(binary.path):
        # Nearly every processor beside a GPU has AVX, and somebody else's wheel may count on that.
        is_common = host.instructions == "AVX" and not is_own_build
        yield Finding(
            "cpu-instructions",
            error_if(not is_common),
            f"has {host.instructions} instructions, and never asks whether the processor has them; "
            'one that does not stops with "Illegal instruction"',
            binary.path,
            "Compile without -march=native and its like, or test with __builtin_cpu_supports before such code runs. "
            "Waive this if other code makes that test, or if all users have such processors.",
            workaround=f"Use it only on processors with {host.instructions}, or build it from source.",
        )


def _check_symbols(binary: Binary, host: HostCode, contents: Contents, roles: Roles) -> Iterator[Finding]:
    """Report the imported symbols that nothing defines, where all the libraries that could define them are known."""
    unversioned = [name for name, version in host.imports.items() if not version and not _PYTHON_SYMBOL.match(name)]
    hosts = [other.host for other in contents.binaries if other.host]
    undefined = [name for name in unversioned if not _is_exported(name, hosts)]
    if not undefined:
        return

    unlinked = [name for name in undefined if _DEVICE_LINK_SYMBOL.match(name)]
    if unlinked:
        remedy = "It was compiled with -rdc=true and no device link. Link it with nvcc, or add nvcc -dlink's object."
        yield _undefined_finding(binary, unlinked, remedy)
        return

    # A file alone does not show what is loaded before it, and the exports of a very large library are not kept.
    knows_all_exports = contents.wheel is not None and all(other.exports for other in hosts if other.soname)
    if not knows_all_exports:
        return
    undefined = _not_defined_outside(undefined, _outside_libraries(binary, contents))
    if undefined and not roles.code.has(_SHARES_SYMBOLS):
        remedy = "Link the library or the source file that defines them. -Wl,-z,defs finds more."
        yield _undefined_finding(binary, undefined, remedy)


def _is_exported(symbol: str, hosts: list[HostCode]) -> bool:
    """Return whether any of some binaries exports a symbol."""
    for host in hosts:
        if symbol in host.exports:
            return True
    return False


def _not_defined_outside(symbols: list[str], libraries: set[str]) -> list[str]:
    """Return the symbols that are sure not to be in some libraries, nor in any that a Python process has anyway."""
    cuda_libraries = {name for name in libraries if is_driver(name) or library_of(name)}
    framework_libraries = {name for name in libraries if is_framework_library(name)}
    # An unknown library could define anything, and without glibc here there is no C library to ask.
    if libraries - cuda_libraries - framework_libraries or platform.libc_ver()[0] != "glibc":
        return []

    undefined = [name for name in symbols if not _is_of_framework(name) and not _is_in_c_library(name)]
    if framework_libraries:
        undefined = [name for name in undefined if _GLOBAL_FUNCTION.match(name)]
    if cuda_libraries:
        undefined = [name for name in undefined if not _CUDA_SYMBOL.match(name)]
    return undefined


def _is_of_framework(symbol: str) -> bool:
    """Return whether a symbol looks like a framework's. A module may use one that is loaded, without linking it."""
    return any(framework.name in symbol or framework.is_unstable_symbol(symbol) for framework in FRAMEWORKS.values())


def _undefined_finding(binary: Binary, symbols: list[str], remedy: str) -> Finding:
    names = some_of((name[:80] for name in demangle(symbols)), 3)
    message = f'uses {names}, which nothing defines; loading it fails with "undefined symbol"'
    return Finding("symbol-undefined", "error", message, binary.path, remedy)


def _outside_libraries(binary: Binary, contents: Contents) -> set[str]:
    """Return what a binary and its bundled libraries link from outside the wheel, apart from the C and C++ runtimes."""
    bundled = {other.name: other for other in contents.binaries}
    needed: set[str] = set()
    pending = list(binary.needed)
    while pending:
        name = pending.pop()
        if name in needed:
            continue
        needed.add(name)
        if name in bundled:
            pending += bundled[name].needed
    return {name for name in needed if name not in bundled and not _VERSIONED.fullmatch(name)}


def _is_in_c_library(symbol: str) -> bool:
    """Return whether the running system's C library defines a symbol.

    A symbol that is used without linking the C library has no version that would tell where it comes from.
    """
    return any(hasattr(library, symbol) for library in _c_libraries())


@cache
def _c_libraries() -> list[ctypes.CDLL]:
    return [ctypes.CDLL(name) for name in _C_LIBRARIES]
