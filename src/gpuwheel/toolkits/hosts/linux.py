"""Supports Linux as a host system."""

import os
import posixpath
import re
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path

from gpuwheel.core.platforms import Platform, Python
from gpuwheel.toolkits.hosts import gcc, manylinux
from gpuwheel.toolkits.hosts.base import CompilerRequest, HostSystem
from gpuwheel.toolkits.hosts.repair import (
    LinkedBinary,
    Repair,
    UnpackedWheel,
    WheelTarget,
    is_relative_rpath,
    is_stubs_rpath,
)
from gpuwheel.toolkits.prefix import MsvcRequest, Prefix

_NOT_FOUND = re.compile(r"([\w.+-]+): cannot open shared object file")
# The processor in the name of an extension module, such as _demo.cpython-312-x86_64-linux-gnu.so.
_MODULE_MACHINE = re.compile(r"(?<=\d|t)-\w+(?=-linux-gnu\.so$)")


class Linux(HostSystem):
    """Linux, where gcc and a manylinux sysroot come from conda-forge, and auditwheel repairs wheels."""

    title = "Linux"
    binary_format = "elf"
    tag_names = ("linux", "manylinux", "musllinux")
    virtual_packages = {"__unix": "0", "__linux": "4.18", "__glibc": "2.28"}
    repair_tool = "auditwheel"
    runs_workflows = True
    links_libstdcxx = True
    library_path_variable = "LD_LIBRARY_PATH"
    strip_command = ("strip", "--strip-debug")

    def runtime_folder(self, prefix: Prefix) -> Path:
        if prefix.is_cross:
            return gcc.cross_runtime_folder(prefix)
        return super().runtime_folder(prefix)

    def uv_platform(self, platform: Platform) -> str:
        return f"{platform.machine}-manylinux_2_28"

    def build_tools(self, request: CompilerRequest) -> list[str]:
        return [*gcc.packages(request), *super().build_tools(request), "make"]

    def adapt(self, prefix: Prefix) -> None:
        gcc.adapt(prefix)
        if prefix.is_cross:
            gcc.write_cross_files(prefix)

    def compiler_variables(self, prefix: Prefix) -> dict[str, str]:
        """Return the variables that select the prefix's gcc, and let it find the prefix's headers."""
        env = {"CC": str(prefix.path / "bin" / "gcc"), "CXX": str(prefix.path / "bin" / "g++")}
        header_folders = []
        if prefix.toolkit_title:
            header_folders.append(str(prefix.toolkit_root / "include"))
        if not prefix.is_cross:  # Otherwise the prefix's own packages are for the wrong processor.
            header_folders.append(str(prefix.path / "include"))
            env["PKG_CONFIG_PATH"] = str(prefix.path / "lib" / "pkgconfig")
        if header_folders:
            include_path = os.pathsep.join(dict.fromkeys(header_folders))
            env["C_INCLUDE_PATH"] = include_path
            env["CPLUS_INCLUDE_PATH"] = include_path
        return env

    def unlocked_compiler(self, platform: Platform, msvc: MsvcRequest) -> str:
        return ""

    def platform_variables(self, target: WheelTarget, python: Python | None, *, is_cross: bool) -> dict[str, str]:
        """Return the variables that make setuptools name its files for the target of a cross build."""
        if not is_cross:
            return {}
        env = {"_PYTHON_HOST_PLATFORM": target.platform.name}
        if python:
            version = python.abi_tag.removeprefix("cp")
            env["SETUPTOOLS_EXT_SUFFIX"] = f".cpython-{version}-{target.platform.machine}-linux-gnu.so"
        return env

    def platform_tag(self, target: WheelTarget) -> str:
        return f"linux_{target.platform.machine}"

    def symbol_policy(self, target: WheelTarget) -> manylinux.Policy | None:
        return manylinux.strictest_policy([_manylinux_tag(target)])

    def bundle(self, wheel: UnpackedWheel, repair: Repair) -> None:
        """Bundle libraries with auditwheel, or only retag the wheel if there is nothing to bundle."""
        # In a cross build, a backend may take names and tags from the Python that runs it.
        for file in wheel.files().values():
            target_name = _MODULE_MACHINE.sub(f"-{repair.target.platform.machine}", file.name)
            file.rename(file.with_name(target_name))
        _set_platform_tag(wheel, self.platform_tag(repair.target))

        exclude = [*repair.toolkit_globs, *repair.exclude]
        search = list(repair.search)
        for binary in repair.binaries:
            exclude.append(posixpath.basename(binary.path))
            # What the build linked by absolute path is still there to be bundled from.
            search += [Path(entry) for entry in binary.rpaths if entry.startswith("/")]

        tag = _manylinux_tag(repair.target)
        policy = self.symbol_policy(repair.target)
        if policy and not _needs_bundling(repair.binaries, policy, exclude):
            _set_platform_tag(wheel, *manylinux.spellings_of(tag))  # That is all that auditwheel would do.
            return

        repaired = manylinux.repair(
            repair.pack(wheel), repair.output_folder, tag=tag, exclude=exclude, search=search, log=repair.log
        )
        wheel.unpack(repaired, wheel.root)
        if not any(wheel_tag.endswith(tag) for wheel_tag in wheel.fields("WHEEL", "Tag")):
            _set_platform_tag(wheel, tag)

    def make_loadable(self, wheel: UnpackedWheel, binaries: Sequence[LinkedBinary], log: Path) -> None:
        """Set each binary's RPATH to its usable relative entries, plus the folders of the libraries that it needs."""
        for binary in binaries:
            kept = [entry for entry in binary.rpaths if is_relative_rpath(entry) and not is_stubs_rpath(entry)]
            added = binary.rpaths_to([*binary.own_folders, *binary.supplier_folders], "$ORIGIN")
            entries = tuple(dict.fromkeys([*kept, *added]))
            if entries != binary.rpaths:
                manylinux.set_rpath(wheel.root / binary.path, entries, log)

    def missing_libraries(self, error: str, needed: Sequence[str]) -> list[str]:
        return _NOT_FOUND.findall(error)


def _manylinux_tag(target: WheelTarget) -> str:
    return f"manylinux_{target.manylinux}_{target.platform.machine}"


def _needs_bundling(binaries: Sequence[LinkedBinary], policy: manylinux.Policy, exclude: Sequence[str]) -> bool:
    """Say whether a binary links a library that the policy does not provide, and that no glob excludes."""
    for binary in binaries:
        for library in binary.needed:
            if policy.provides(library):
                continue
            if not any(fnmatch(library, glob) for glob in exclude):
                return True
    return False


def _set_platform_tag(wheel: UnpackedWheel, *platform_tags: str) -> None:
    """Replace the platform part of a wheel's tags, and keep their Python and ABI parts."""
    tags = []
    for old_tag in wheel.fields("WHEEL", "Tag"):
        python_and_abi = old_tag.rpartition("-")[0]
        for platform_tag in platform_tags:
            tags.append(f"{python_and_abi}-{platform_tag}")
    wheel.set_fields("WHEEL", "Tag", dict.fromkeys(tags))
