"""Checks for what makes the loader refuse a library, or the processor stop it, on a system that the tag allows."""

import ctypes
import platform
import re
from collections.abc import Iterator
from functools import cache

from gpuwheel.core.wording import size_text, some_of
from gpuwheel.gpus.libraries import is_driver, library_of
from gpuwheel.wheels.audit.findings import Finding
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
    libraries = [(each, each.host) for each in contents.binaries if each.format == "elf" and each.host]
    for binary, host in libraries:
        yield from _check_pages(binary, host)
        yield from _check_instructions(binary, host, is_own_build=is_own_build)
        if not host.is_program:
            yield from _check_dlopen(binary, host)
            yield from _check_symbols(binary, host, contents, roles)


def _check_dlopen(binary: Binary, host: HostCode) -> Iterator[Finding]:
    if host.has_executable_stack and host.needed + tuple(host.exports):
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
    if host.instructions and not _NAMED_FOR_PROCESSOR.search(binary.path):
        # Nearly every processor beside a GPU has AVX, and somebody else's wheel may count on that.
        is_common = host.instructions == "AVX" and not is_own_build
        yield Finding(
            "cpu-instructions",
            "warning" if is_common else "error",
            f"has {host.instructions} instructions, and never asks whether the processor has them; "
            'one that does not stops with "Illegal instruction"',
            binary.path,
            "Compile without -march=native and its like, or test with __builtin_cpu_supports before such code runs. "
            "Waive this if other code makes that test, or if all users have such processors.",
            workaround=f"Use it only on processors with {host.instructions}, or build it from source.",
        )


def _check_symbols(binary: Binary, host: HostCode, contents: Contents, roles: Roles) -> Iterator[Finding]:
    """Report the symbols that nothing defines, as far as all that could define them is known."""
    wanted = [name for name, version in host.imports.items() if not version and not _PYTHON_SYMBOL.match(name)]
    hosts = [each.host for each in contents.binaries if each.host]
    lost = [name for name in wanted if not any(name in each.exports for each in hosts)]
    if unlinked := list(filter(_DEVICE_LINK_SYMBOL.match, lost)):
        remedy = "It was compiled with -rdc=true and no device link. Link it with nvcc, or add nvcc -dlink's object."
        yield _undefined(binary, unlinked, remedy)
        return

    # A file alone does not show what is loaded before it, and the exports of a very large library are not kept.
    knows_all_exports = contents.wheel is not None and all(each.exports for each in hosts if each.soname)
    if lost and knows_all_exports:
        lost = _not_defined_outside(lost, _outside_libraries(binary, contents))
        if lost and not roles.code.has(_SHARES_SYMBOLS):
            remedy = "Link the library or the source file that defines them. -Wl,-z,defs finds more."
            yield _undefined(binary, lost, remedy)


def _not_defined_outside(symbols: list[str], libraries: set[str]) -> list[str]:
    """Return the symbols that are sure not to be in some libraries, nor in any that a Python process has anyway."""
    of_cuda = {name for name in libraries if is_driver(name) or library_of(name)}
    of_frameworks = set(filter(is_framework_library, libraries))
    if libraries - of_cuda - of_frameworks or platform.libc_ver()[0] != "glibc":
        return []
    lost = [name for name in symbols if not _is_of_framework(name) and not _is_in_c_library(name)]
    if of_frameworks:
        lost = list(filter(_GLOBAL_FUNCTION.match, lost))
    if of_cuda:
        lost = [name for name in lost if not _CUDA_SYMBOL.match(name)]
    return lost


def _is_of_framework(symbol: str) -> bool:
    """A module may count on a framework that is in the process already, and not link it."""
    return any(each.name in symbol or each.is_unstable_symbol(symbol) for each in FRAMEWORKS.values())


def _undefined(binary: Binary, symbols: list[str], remedy: str) -> Finding:
    names = some_of((name[:80] for name in demangle(symbols)), 3)
    message = f'uses {names}, which nothing defines; loading it fails with "undefined symbol"'
    return Finding("symbol-undefined", "error", message, binary.path, remedy)


def _outside_libraries(binary: Binary, contents: Contents) -> set[str]:
    """Return what a binary and its bundled libraries link from elsewhere, apart from the C and C++ runtimes."""
    bundled = {each.name: each for each in contents.binaries}
    needed: set[str] = set()
    waiting = list(binary.needed)
    while waiting:
        name = waiting.pop()
        if name not in needed:
            needed.add(name)
            waiting += bundled[name].needed if name in bundled else ()
    return {name for name in needed if name not in bundled and not _VERSIONED.fullmatch(name)}


def _is_in_c_library(symbol: str) -> bool:
    """Ask this machine's own C library, since a symbol that is used without linking it has no version to tell by."""
    return any(hasattr(library, symbol) for library in _c_libraries())


@cache
def _c_libraries() -> list[ctypes.CDLL]:
    return [ctypes.CDLL(name) for name in _C_LIBRARIES]
