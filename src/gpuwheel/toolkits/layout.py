"""Makes a prefix look like an ordinary compiler and toolkit installation, whichever provider filled it."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from gpuwheel.core import process
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import replacing
from gpuwheel.toolkits.recipes import Recipe

VERSION = "2"
"""Part of every prefix's name. Change it whenever `adapt` changes what an existing kind of prefix gets."""

OWN_FOLDER = "toolkit"
"""Below the prefix, for a toolkit that is not from conda-forge."""
WRAPPERS = "wrappers"
"""Below the prefix: the vendors' clang, with our sysroot and libstdc++."""
CMAKE_FILE = "toolchain.cmake"
MESON_FILE = "cross.ini"


def toolkit_root(recipe: Recipe, prefix: Path) -> Path:
    if (prefix / OWN_FOLDER).exists():
        return prefix / OWN_FOLDER
    return prefix / "Library" if recipe.platform.system == "windows" else prefix


def runtime_folder(recipe: Recipe, prefix: Path) -> Path:
    """Return where the target's libraries of the compiler and of `toolchain.packages` are."""
    if recipe.platform.system == "windows":
        return prefix / "Library" / "bin"
    return prefix / recipe.target.triple / "lib" if recipe.cross_target else prefix / "lib"


def adapt(recipe: Recipe, prefix: Path) -> None:
    if recipe.platform.system != "linux":
        return
    _adapt_gcc(recipe, prefix)
    root, backend = toolkit_root(recipe, prefix), recipe.toolkit.backend if recipe.toolkit else None
    if backend == "cuda":
        _adapt_cuda(recipe, prefix, root)
    elif backend == "rocm":
        _adapt_rocm(recipe, prefix, root)
    elif backend == "oneapi":
        for name in ("icx", "icpx"):
            _wrap_clang(recipe, prefix, name, _find(recipe, root, f"bin/{name}"), [])
    if recipe.cross_target:
        _describe_target(recipe, prefix)


def _adapt_gcc(recipe: Recipe, prefix: Path) -> None:
    triple = recipe.target.triple
    for tool in (prefix / "bin").glob(f"{triple}-*"):
        _link(prefix / "bin" / tool.name.removeprefix(f"{triple}-"), tool)

    for specs in (prefix / "lib" / "gcc" / triple).glob("*/specs"):
        # conda's gcc writes its own prefix into the RPATH of everything that it links.
        text = re.sub(r"%\{!static:-rpath [^}]*\}", "", specs.read_text(encoding="utf-8"))
        if recipe.static_libstdcxx:
            # Hidden, so that the copy neither replaces nor is replaced by the process's own libstdc++.
            text = text.replace("*link:\n", "*link:\n--exclude-libs=libstdc++.a ")
        with replacing(specs) as scratch:  # Never in place: it may be a hard link into the package cache.
            scratch.write_text(text, encoding="utf-8")

    if recipe.static_libstdcxx:
        # Without the development links, -lstdc++ finds only the archive, however a build system spells it.
        # The shared library is conda's newest, and would need a far newer manylinux than the sysroot.
        for link in [*prefix.glob("lib/**/libstdc++.so"), *prefix.glob(f"{triple}/lib*/libstdc++.so")]:
            link.unlink(missing_ok=True)
        for archive in prefix.glob("lib/gcc/*/*/libstdc++.a"):
            with replacing(archive) as lean:  # Its debug information would add megabytes to every library.
                process.run([prefix / "bin" / "strip", "--strip-debug", "-o", lean, archive], env={})


def _adapt_cuda(recipe: Recipe, prefix: Path, root: Path) -> None:
    """Build scripts expect include/ and lib64/ beside nvcc's bin/, and below targets/, as NVIDIA's installer has."""
    if root == prefix:
        target = prefix / "targets" / str(recipe.platform.cuda_target)
        _link(prefix / "lib64", target / "lib")
        for header in (target / "include").iterdir():
            _link(prefix / "include" / header.name, header)
        return
    _find(recipe, root, "bin/nvcc")
    _link(root / "lib64", root / "lib")
    if not (root / "lib").is_symlink():
        for library in sorted((root / "lib").glob("*.so.*")):  # Wheels cannot hold the links that -l needs.
            _link(library.with_name(library.name.partition(".so.")[0] + ".so"), library)
    if not os.path.lexists(root / "targets"):  # Meson looks nowhere else.
        for name in ("include", "lib"):
            _link(root / "targets" / str(recipe.target.cuda_target) / name, root / name)


def _adapt_rocm(recipe: Recipe, prefix: Path, root: Path) -> None:
    clang = _find(recipe, root, "llvm/bin/clang++", "lib/llvm/bin/clang++", "bin/clang++")
    bitcode = _find(recipe, root, "amdgcn/bitcode", "lib/amdgcn/bitcode", "lib/llvm/lib/clang/*/lib/amdgcn/bitcode")
    flags = [f"--rocm-path={root}", f"--rocm-device-lib-path={bitcode}", f"-idirafter{root}/include", f"-L{root}/lib"]
    _wrap_clang(recipe, prefix, "amdclang++", clang, flags)
    # AMD's hipcc takes every source for HIP, and links the runtime.
    hip = ["--hip-link", "-D__HIP_PLATFORM_AMD__", "$HIPCC_COMPILE_FLAGS_APPEND", "$language"]
    _write_script(
        prefix / WRAPPERS / "hipcc",
        "for word; do\n"
        '  case $word in *.cu|*.cpp|*.cc|*.cxx|*.hip) language="-x hip";; *.o|*.a) language=; break;; esac\n'
        "done\n"
        f'exec {shlex.quote(str(prefix / WRAPPERS / "amdclang++"))} {" ".join(hip)} "$@"',
    )
    _write_cmake(prefix, {"CMAKE_HIP_COMPILER_ROCM_ROOT": str(root), "CMAKE_HIP_PLATFORM": "amd"})


def _wrap_clang(recipe: Recipe, prefix: Path, name: str, program: Path, flags: Sequence[str]) -> None:
    triple = recipe.target.triple
    ours = [f"--target={triple}", f"--gcc-toolchain={prefix}", f"--sysroot={prefix / triple / 'sysroot'}"]
    ours += ["-Qunused-arguments", *flags]
    # The vendor's runtime needs a newer system than the sysroot, and that is the user's business.
    linking = "-Wl,--allow-shlib-undefined" + (",--exclude-libs=libstdc++.a" if recipe.static_libstdcxx else "")
    # Given to a run without files, a linker's flag would make it link.
    script = f"for word; do case $word in [!-]*) linking={linking};; esac; done\n"
    _write_script(prefix / WRAPPERS / name, f'{script}exec {shlex.join([str(program), *ours])} "$@" $linking')


def _describe_target(recipe: Recipe, prefix: Path) -> None:
    machine = recipe.target.machine
    _write_cmake(prefix, {"CMAKE_SYSTEM_NAME": "Linux", "CMAKE_SYSTEM_PROCESSOR": machine})
    programs = {"c": "gcc", "cpp": "g++", "cuda": "nvcc", "ar": "ar", "strip": "strip"}
    lines = ["[binaries]", *(f"{role} = '{program}'" for role, program in programs.items())]
    lines += [
        "[host_machine]",
        "system = 'linux'",
        f"cpu_family = '{machine}'",
        f"cpu = '{machine}'",
        "endian = 'little'",
    ]
    (prefix / MESON_FILE).write_text("\n".join([*lines, "[properties]", "needs_exe_wrapper = true", ""]))


def _write_cmake(prefix: Path, variables: dict[str, str]) -> None:
    (prefix / CMAKE_FILE).write_text("".join(f"set({name} [=[{value}]=])\n" for name, value in variables.items()))


def _write_script(path: Path, body: str) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def _find(recipe: Recipe, root: Path, *patterns: str) -> Path:
    for pattern in patterns:
        for path in sorted(root.glob(pattern)):
            return path
    assert recipe.toolkit is not None
    raise GpuwheelError(
        f"{recipe.origin.path or recipe.origin.image or 'the download'} has no {patterns[0]}",
        remedy=f"Name the root of a whole {recipe.toolkit.title}, with its compiler.",
    )


def _link(link: Path, target: Path) -> None:
    if not os.path.lexists(link):
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(target, link.parent))
