"""Chooses conda-forge's gcc packages, and makes them act like an ordinary compiler once they are installed."""

import os
import re
from pathlib import Path

from gpuwheel.core import process
from gpuwheel.core.files import replacing
from gpuwheel.core.platforms import Platform
from gpuwheel.toolkits.hosts.base import CompilerRequest
from gpuwheel.toolkits.prefix import MESON_FILE, Prefix, add_link

# The newest gcc that most CUDA versions accept, so that their toolchains share one download.
_PREFERRED_GCC = 13
# conda-forge keeps fewer cross compilers than native ones.
_NEWEST_CROSS_GCC = 14


def triple(platform: Platform) -> str:
    """Return conda-forge's target triple for a Linux platform."""
    return f"{platform.machine}-conda-linux-gnu"


def packages(request: CompilerRequest) -> list[str]:
    """Return the conda specifications of the compiler and of its sysroot."""
    newest = request.newest_gcc or _NEWEST_CROSS_GCC
    if request.gcc:
        version = f"={request.gcc}"
    elif request.is_cross:
        version = f"<{min(newest, _NEWEST_CROSS_GCC) + 1}"
    else:
        version = f"={min(newest, _PREFERRED_GCC)}"
    subdir = request.target.conda_subdir
    # The `impl` packages are the compilers without conda's activation scripts and the flags in those.
    return [f"gxx_impl_{subdir}{version}", f"sysroot_{subdir}={request.manylinux.replace('_', '.')}"]


def adapt(prefix: Prefix) -> None:
    """Give the tools their plain names, and keep the prefix's path and shared libstdc++ out of what they link."""
    target = triple(prefix.target)
    programs = prefix.path / "bin"
    for tool in programs.glob(f"{target}-*"):
        add_link(programs / tool.name.removeprefix(f"{target}-"), tool)

    for specs in (prefix.path / "lib" / "gcc" / target).glob("*/specs"):
        _rewrite_specs(specs, prefix)

    if prefix.static_libstdcxx:
        _force_static_libstdcxx(prefix.path, target)


def _rewrite_specs(specs: Path, prefix: Prefix) -> None:
    """Edit gcc's specs file so that it adds no RPATH, and exports no symbol of a static libstdc++."""
    # conda's gcc writes its own prefix into the RPATH of everything that it links.
    text = re.sub(r"%\{!static:-rpath [^}]*\}", "", specs.read_text(encoding="utf-8"))

    # Without that RPATH, a program cannot be linked against a library that needs libgomp or another of the prefix's.
    # -rpath-link lets the linker find those, and writes nothing. %R is the sysroot, whose path may have spaces.
    runtime_folder = cross_runtime_folder(prefix) if prefix.is_cross else prefix.path / "lib"
    from_sysroot = os.path.relpath(runtime_folder, prefix.path / triple(prefix.target) / "sysroot")
    text = text.replace("*link:\n", f"*link:\n-rpath-link %R/{from_sysroot} ")

    if prefix.static_libstdcxx:
        # With its symbols hidden, the copy neither replaces nor is replaced by the process's own libstdc++.
        text = text.replace("*link:\n", "*link:\n--exclude-libs=libstdc++.a ")

    # The file is not written in place, since it may be a hard link into the package cache.
    with replacing(specs) as scratch:
        scratch.write_text(text, encoding="utf-8")


def _force_static_libstdcxx(root: Path, target: str) -> None:
    """Leave the static libstdc++ as the only one that the linker can find.

    The shared library is conda's newest, and would need a far newer manylinux than the sysroot.
    """
    # Without the development links, -lstdc++ finds only the archive, however a build system spells it.
    for link in [*root.glob("lib/**/libstdc++.so"), *root.glob(f"{target}/lib*/libstdc++.so")]:
        link.unlink(missing_ok=True)

    # The archive's debug information would add megabytes to every library.
    for archive in root.glob("lib/gcc/*/*/libstdc++.a"):
        with replacing(archive) as stripped:
            process.run([root / "bin" / "strip", "--strip-debug", "-o", stripped, archive], env={})


def cross_runtime_folder(prefix: Prefix) -> Path:
    """Return the folder of a cross compiler's libraries for its target, such as libgomp."""
    target = triple(prefix.target)
    for library in prefix.path.glob(f"lib/gcc/{target}/*/libgomp.so.1"):
        return library.parent
    return prefix.path / target / "lib"  # Where older builds of the package keep them.


def write_cross_files(prefix: Prefix) -> None:
    """Write the files that tell CMake and Meson that they compile for another processor."""
    machine = prefix.target.machine
    prefix.add_cmake_variables({"CMAKE_SYSTEM_NAME": "Linux", "CMAKE_SYSTEM_PROCESSOR": machine})
    lines = [
        "[binaries]",
        "c = 'gcc'",
        "cpp = 'g++'",
        "cuda = 'nvcc'",
        "ar = 'ar'",
        "strip = 'strip'",
        "[host_machine]",
        "system = 'linux'",
        f"cpu_family = '{machine}'",
        f"cpu = '{machine}'",
        "endian = 'little'",
        "[properties]",
        "needs_exe_wrapper = true",
    ]
    (prefix.path / MESON_FILE).write_text("\n".join(lines) + "\n")
