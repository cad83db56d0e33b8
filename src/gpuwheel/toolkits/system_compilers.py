"""The compilers that cannot be downloaded: Visual Studio's and Xcode's."""

import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from gpuwheel.core import process
from gpuwheel.core.errors import UnavailableError
from gpuwheel.core.platforms import Platform


def system_compiler(platform: Platform, base: Mapping[str, str]) -> dict[str, str]:
    """Return `base` with the compiler activated. GPUWHEEL_COMPILER tells one version from another."""
    if platform.system == "windows":
        env = {**base, **_visual_studio("x64" if platform.machine == "x86_64" else "arm64")}
        version = f"msvc {env.get('VCTOOLSVERSION')} with SDK {env.get('WINDOWSSDKVERSION')}"
        # Without these, CMake and setuptools would look for a Visual Studio of their own.
        return env | {
            "CC": "cl",
            "CXX": "cl",
            "CMAKE_GENERATOR": "Ninja",
            "DISTUTILS_USE_SDK": "1",
            "GPUWHEEL_COMPILER": version,
        }
    return {**base, **_xcode()}


@cache
def _visual_studio(machine: str) -> dict[str, str]:
    locator = Path(os.environ.get("PROGRAMFILES(X86)", ""), "Microsoft Visual Studio", "Installer", "vswhere.exe")
    component = "Microsoft.VisualStudio.Component.VC.Tools." + ("x86.x64" if machine == "x64" else "ARM64")
    query = ["-latest", "-products", "*", "-requires", component, "-property", "installationPath", "-utf8"]
    remedy = "Install Visual Studio or its Build Tools, with the C++ workload."
    try:
        root = process.capture([locator, *query], env=os.environ).strip()
        if not root:
            raise UnavailableError("no Visual Studio has the C++ compiler", remedy=remedy)
        # In its own folder, the script's path needs no quotes, which cmd reads in a way of its own.
        command = ["cmd", "/d", "/c", f"chcp 65001 >nul && .\\vcvarsall.bat {machine} >nul && set"]
        listing = process.capture(command, env=process.clean_environment(), cwd=Path(root, "VC", "Auxiliary", "Build"))
    except process.CommandError as error:
        raise UnavailableError("cannot activate Visual Studio", detail=error.detail, remedy=remedy) from error
    pairs = (line.partition("=") for line in listing.splitlines())
    return {name.upper(): value for name, equals, value in pairs if name and equals}


@cache
def _xcode() -> dict[str, str]:
    def ask(*arguments: str) -> str:
        return process.capture(["xcrun", "--sdk", "macosx", *arguments], env=os.environ).strip()

    try:
        version = f"{ask('clang', '--version').splitlines()[0]} with SDK {ask('--show-sdk-version')}"
        return {
            "CC": ask("-f", "clang"),
            "CXX": ask("-f", "clang++"),
            "SDKROOT": ask("--show-sdk-path"),
            "GPUWHEEL_COMPILER": version,
        }
    except process.CommandError as error:
        remedy = "Run `xcode-select --install`."
        raise UnavailableError("Xcode's compiler is not here", detail=error.detail, remedy=remedy) from error
