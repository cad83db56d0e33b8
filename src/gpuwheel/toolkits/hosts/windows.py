"""Windows: Visual Studio's compiler, cmd, and repair by delvewheel."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from gpuwheel.core import process
from gpuwheel.core.errors import UnavailableError
from gpuwheel.core.platforms import Platform
from gpuwheel.toolkits.hosts.base import Host
from gpuwheel.toolkits.hosts.repair import LinkedBinary, Repair, UnpackedWheel, WheelTarget
from gpuwheel.toolkits.prefix import Prefix

# The release libraries of Microsoft's Visual C++ Redistributable, which Python's users are taken to have.
_REDISTRIBUTABLE = re.compile(
    r"(vcruntime140(_1|_threads)?|msvcp140(_[12]|_atomic_wait|_codecvt_ids)?|(concrt|vcomp|vcamp|vccorlib)140|ucrtbase)\.dll"
)
# Later additions to Windows, and the loaders that come with every graphics driver.
_OTHER_SYSTEM_DLLS = {"dxcore.dll", "d3d12.dll", "directml.dll", "bcryptprimitives.dll", "opencl.dll", "vulkan-1.dll"}


def is_system_dll(file_name: str) -> bool:
    """Say whether a DLL is part of Windows, of Python or of the Visual C++ Redistributable."""
    from delvewheel import _dll_list

    name = file_name.lower()
    if name in _dll_list.ignore_names_x64 or name in _OTHER_SYSTEM_DLLS or _REDISTRIBUTABLE.fullmatch(name):
        return True
    return any(pattern.fullmatch(name) for pattern in _dll_list.ignore_regexes)


class Windows(Host):
    title = "Windows"
    binary_format = "pe"
    tag_names = ("win",)
    virtual_packages = {"__win": "10"}
    repair_tool = "delvewheel"
    runs_scripts = False
    scripts_folder = "Scripts"
    shared_library_flags = ("/LD", "/EHsc")

    def program_name(self, name: str) -> str:
        return f"{name}.exe"

    def software_folder(self, prefix: Path) -> Path:
        return prefix / "Library"

    def interpreter_in(self, prefix: Path) -> Path:
        return prefix / "python.exe"

    def runtime_folder(self, prefix: Prefix) -> Path:
        return self.software_folder(prefix.path) / "bin"

    def link_part(self, link: Path, part: Path) -> None:
        """Link a folder as a junction, and leave a file out, since a symbolic link needs a privilege."""
        if part.is_dir():
            process.run(["cmd", "/c", "mklink", "/J", link, part], env=os.environ)

    def uv_platform(self, platform: Platform) -> str:
        return f"{platform.machine.replace('arm64', 'aarch64')}-pc-windows-msvc"

    def shell(self, script: str, placeholders: Mapping[str, str]) -> list[str]:
        return process.cmd_command(script, placeholders)

    def system_path(self) -> list[str] | None:
        return None

    def compiler_variables(self, prefix: Prefix) -> dict[str, str]:
        return _visual_studio(prefix.platform) | {
            # Without these four, CMake and setuptools would look for a Visual Studio of their own.
            "CC": "cl",
            "CXX": "cl",
            "CMAKE_GENERATOR": "Ninja",
            "DISTUTILS_USE_SDK": "1",
            "GPUWHEEL_COMPILER": self.unlocked_compiler(prefix.platform),
        }

    def unlocked_compiler(self, platform: Platform) -> str:
        env = _visual_studio(platform)
        return f"msvc {env.get('VCTOOLSVERSION')} with SDK {env.get('WINDOWSSDKVERSION')}"

    def platform_tag(self, target: WheelTarget) -> str:
        return "win_amd64" if target.platform.machine == "x86_64" else "win_arm64"

    def bundle(self, wheel: UnpackedWheel, repair: Repair) -> None:
        # Libraries that Python opens with ctypes are no extension modules, and have to be asked for.
        arguments = ["repair", "--analyze-existing", "--ignore-existing"]
        arguments += ["--add-path", os.pathsep.join(map(str, repair.search))]
        if repair.exclude:
            arguments += ["--exclude", os.pathsep.join(repair.exclude)]
        repair.run_tool(wheel, "delvewheel", arguments, {})
        (wheel.dist_info / "DELVEWHEEL").unlink(missing_ok=True)  # It holds paths of this machine.

    def make_loadable(self, wheel: UnpackedWheel, binaries: Sequence[LinkedBinary], log: Path) -> None:
        """Write a .pth file that adds the folders of a toolkit's wheels as Python starts. A DLL cannot name them."""
        folders = set()
        for binary in binaries:
            for folder in binary.toolkit_folders:
                parent = folder.removesuffix("lib")
                folders |= {f"{parent}bin", f"{parent}bin/x86_64"}
        if folders:
            line = (
                "import os, sys, functools; "
                "join = functools.partial(os.path.join, sys._getframe(1).f_locals['sitedir']); "
                f"paths = map(os.path.normpath, map(join, {sorted(folders)})); "
                "list(map(os.add_dll_directory, filter(os.path.isdir, paths)))\n"
            )
            (wheel.root / f"{wheel.dist_info.stem.partition('-')[0]}_dlls.pth").write_text(line, encoding="utf-8")


@cache
def _visual_studio(platform: Platform) -> dict[str, str]:
    """Return the variables with which the newest Visual Studio activates its compiler."""
    machine = "x64" if platform.machine == "x86_64" else "arm64"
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
