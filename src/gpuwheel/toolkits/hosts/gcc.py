"""conda-forge's gcc: which packages to ask for, and how to make them act like an ordinary compiler."""

import re
from pathlib import Path

from gpuwheel.core import process
from gpuwheel.core.files import replacing
from gpuwheel.core.platforms import Platform
from gpuwheel.toolkits.hosts.base import CompilerRequest
from gpuwheel.toolkits.prefix import MESON_FILE, Prefix, add_link

# The newest gcc that most CUDA versions take, so that their toolchains share one download.
_PREFERRED_GCC = 13
# conda-forge keeps fewer cross compilers than native ones.
_NEWEST_CROSS_GCC = 14


def triple(platform: Platform) -> str:
    """Return conda-forge's name for a Linux target."""
    return f"{platform.machine}-conda-linux-gnu"


def packages(request: CompilerRequest) -> list[str]:
    """Return the specifications of the compiler and of its sysroot."""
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
    root, target = prefix.path, triple(prefix.target)
    for tool in (root / "bin").glob(f"{target}-*"):
        add_link(root / "bin" / tool.name.removeprefix(f"{target}-"), tool)

    for specs in (root / "lib" / "gcc" / target).glob("*/specs"):
        # conda's gcc writes its own prefix into the RPATH of everything that it links.
        text = re.sub(r"%\{!static:-rpath [^}]*\}", "", specs.read_text(encoding="utf-8"))
        if prefix.static_libstdcxx:
            # Hidden, so that the copy neither replaces nor is replaced by the process's own libstdc++.
            text = text.replace("*link:\n", "*link:\n--exclude-libs=libstdc++.a ")
        with replacing(specs) as scratch:  # Never in place: it may be a hard link into the package cache.
            scratch.write_text(text, encoding="utf-8")

    if prefix.static_libstdcxx:
        # Without the development links, -lstdc++ finds only the archive, however a build system spells it.
        # The shared library is conda's newest, and would need a far newer manylinux than the sysroot.
        for link in [*root.glob("lib/**/libstdc++.so"), *root.glob(f"{target}/lib*/libstdc++.so")]:
            link.unlink(missing_ok=True)
        for archive in root.glob("lib/gcc/*/*/libstdc++.a"):
            with replacing(archive) as lean:  # Its debug information would add megabytes to every library.
                process.run([root / "bin" / "strip", "--strip-debug", "-o", lean, archive], env={})


def cross_runtime_folder(prefix: Prefix) -> Path:
    """Return the folder of a cross compiler's libraries for its target, such as libgomp."""
    target = triple(prefix.target)
    for library in prefix.path.glob(f"lib/gcc/{target}/*/libgomp.so.1"):
        return library.parent
    return prefix.path / target / "lib"  # Where older builds of the package keep them.


def describe_cross_target(prefix: Prefix) -> None:
    """Write the files that tell CMake and Meson that they compile for another processor."""
    machine = prefix.target.machine
    prefix.add_cmake_variables({"CMAKE_SYSTEM_NAME": "Linux", "CMAKE_SYSTEM_PROCESSOR": machine})
    programs = {"c": "gcc", "cpp": "g++", "cuda": "nvcc", "ar": "ar", "strip": "strip"}
    lines = [
        "[binaries]",
        *(f"{role} = '{program}'" for role, program in programs.items()),
        "[host_machine]",
        "system = 'linux'",
        f"cpu_family = '{machine}'",
        f"cpu = '{machine}'",
        "endian = 'little'",
        "[properties]",
        "needs_exe_wrapper = true",
    ]
    (prefix.path / MESON_FILE).write_text("\n".join(lines) + "\n")
