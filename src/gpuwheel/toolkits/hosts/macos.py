"""Supports macOS as a host system."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from gpuwheel.core import process
from gpuwheel.core.errors import UnavailableError
from gpuwheel.core.files import make_empty
from gpuwheel.core.platforms import Platform, Python
from gpuwheel.gpus.cuda import parse_version
from gpuwheel.toolkits.hosts.base import HostSystem
from gpuwheel.toolkits.hosts.repair import LinkedBinary, Repair, UnpackedWheel, WheelTarget
from gpuwheel.toolkits.prefix import MsvcRequest, Prefix


class MacOS(HostSystem):
    """macOS, where Xcode supplies the compiler, and delocate repairs wheels."""

    title = "macOS"
    binary_format = "macho"
    tag_names = ("macosx",)
    virtual_packages = {"__unix": "0", "__osx": "13.0"}
    repair_tool = "delocate"

    def uv_platform(self, platform: Platform) -> str:
        return f"{platform.machine.replace('arm64', 'aarch64')}-apple-darwin"

    def compiler_variables(self, prefix: Prefix) -> dict[str, str]:
        return _xcode_variables() | {"PKG_CONFIG_PATH": str(prefix.path / "lib" / "pkgconfig")}

    def unlocked_compiler(self, platform: Platform, msvc: MsvcRequest) -> str:
        return _xcode_variables()["GPUWHEEL_COMPILER"]

    def platform_variables(self, target: WheelTarget, python: Python | None, *, is_cross: bool) -> dict[str, str]:
        return {"MACOSX_DEPLOYMENT_TARGET": target.macos, "ARCHFLAGS": f"-arch {target.platform.machine}"}

    def platform_tag(self, target: WheelTarget) -> str:
        """Return the tag for the deployment target, such as `macosx_11_0_arm64`."""
        major, minor = parse_version(target.macos)
        # From macOS 11 on, installers know only major versions. Rounding up never promises too old a system.
        if major >= 11 and minor:
            major, minor = major + 1, 0
        return f"macosx_{major}_{minor}_{target.platform.machine}"

    def bundle(self, wheel: UnpackedWheel, repair: Repair) -> None:
        """Bundle libraries with delocate."""
        arguments = ["--require-archs", repair.target.platform.machine, "--sanitize-rpaths"]
        for name in repair.exclude:
            arguments += ["--exclude", name.strip("*")]
        if repair.exclude:
            arguments.append("--ignore-missing-dependencies")
        env = {
            "DYLD_LIBRARY_PATH": str(folder_for_delocate(repair)),
            "MACOSX_DEPLOYMENT_TARGET": repair.target.macos,
        }
        repair.run_tool(wheel, "delocate.cmd.delocate_wheel", arguments, env)

    def make_loadable(self, wheel: UnpackedWheel, binaries: Sequence[LinkedBinary], log: Path) -> None:
        """Add the folders of other wheels' libraries to each binary's rpaths, and sign the changed binary again."""
        for binary in binaries:
            options = []
            for entry in binary.rpaths_to(binary.supplier_folders, "@loader_path"):
                if entry not in binary.rpaths:
                    options += ["-add_rpath", entry]
            if options:
                for command in (["install_name_tool", *options], ["codesign", "--force", "--sign", "-"]):
                    process.run([*command, wheel.root / binary.path], env=process.clean_environment(), log=log)


def folder_for_delocate(repair: Repair) -> Path:
    """Return a new folder with links to the libraries that may be bundled.

    delocate looks there by file name before all else. So it must not find the toolchain's copy of a library that a
    binary takes from the system, such as libc++.
    """
    needed = set()
    from_system = set()
    for binary in repair.binaries:
        for install_name in binary.needed:
            name = Path(install_name).name
            needed.add(name)
            if install_name.startswith(("/usr/lib/", "/System/")):
                from_system.add(name)

    folder = make_empty(repair.scratch / "libraries")
    for name in needed - from_system:
        for search_folder in repair.search:
            if (search_folder / name).is_file():
                (folder / name).symlink_to(search_folder / name)
                break
    return folder


@cache
def _xcode_variables() -> dict[str, str]:
    """Return the variables that select Xcode's compiler and SDK."""

    def xcrun(*arguments: str) -> str:
        return process.capture(["xcrun", "--sdk", "macosx", *arguments], env=os.environ).strip()

    try:
        version = f"{xcrun('clang', '--version').splitlines()[0]} with SDK {xcrun('--show-sdk-version')}"
        return {
            "CC": xcrun("-f", "clang"),
            "CXX": xcrun("-f", "clang++"),
            "SDKROOT": xcrun("--show-sdk-path"),
            "GPUWHEEL_COMPILER": version,
        }
    except process.CommandError as error:
        remedy = "Run `xcode-select --install`."
        raise UnavailableError("Xcode's compiler is not here", detail=error.detail, remedy=remedy) from error
