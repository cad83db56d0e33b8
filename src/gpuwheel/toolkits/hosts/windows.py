"""Windows: Visual Studio's compiler, cmd, and repair by delvewheel."""

import ctypes.util
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuwheel.core import process
from gpuwheel.core.digests import short_digest
from gpuwheel.core.files import replacing
from gpuwheel.core.locations import cache_folder
from gpuwheel.core.platforms import Platform
from gpuwheel.toolkits.hosts import visual_studio
from gpuwheel.toolkits.hosts.base import HostSystem
from gpuwheel.toolkits.hosts.repair import LinkedBinary, Repair, UnpackedWheel, WheelTarget
from gpuwheel.toolkits.prefix import MsvcRequest, Prefix

# The release libraries of Microsoft's Visual C++ Redistributable, which Python's users are taken to have.
_REDISTRIBUTABLE = re.compile(
    r"(vcruntime140(_1|_threads)?|msvcp140(_[12]|_atomic_wait|_codecvt_ids)?|(concrt|vcomp|vcamp|vccorlib)140|ucrtbase)\.dll"
)
# Later additions to Windows, and the loaders that come with every graphics driver.
_OTHER_SYSTEM_DLLS = {"dxcore.dll", "d3d12.dll", "directml.dll", "bcryptprimitives.dll", "opencl.dll", "vulkan-1.dll"}
# These are Python's words for an extension module and for ctypes. Windows' own are in the user's language.
_NOT_FOUND = re.compile(r"DLL load failed|Could not find module")


def is_system_dll(file_name: str) -> bool:
    """Say whether a DLL is part of Windows, of Python or of the Visual C++ Redistributable."""
    from delvewheel import _dll_list

    name = file_name.lower()
    if name in _dll_list.ignore_names_x64 or name in _OTHER_SYSTEM_DLLS or _REDISTRIBUTABLE.fullmatch(name):
        return True
    return any(pattern.fullmatch(name) for pattern in _dll_list.ignore_regexes)


class Windows(HostSystem):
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
        words = {name: _as_one_word(value) for name, value in placeholders.items()}
        if len(script.strip().splitlines()) <= 1:
            return ["cmd", "/c", process.fill_script(script.strip(), words)]
        used = [name for name in words if f"{{{name}}}" in script]
        file = _as_one_word(str(_batch_file(script.strip(), used)))
        return ["cmd", "/c", " ".join([file, *(words[name] for name in used)])]

    def system_path(self) -> list[str] | None:
        return None

    def compiler_variables(self, prefix: Prefix) -> dict[str, str]:
        env = dict(visual_studio.activated(prefix.platform, prefix.msvc))
        for name, folder in (("INCLUDE", "include"), ("LIB", "lib")):
            env[name] = os.pathsep.join([env.get(name, ""), str(self.software_folder(prefix.path) / folder)])
        return env | {
            # Without these four, CMake and setuptools would look for a Visual Studio of their own.
            "CC": "cl",
            "CXX": "cl",
            "CMAKE_GENERATOR": "Ninja",
            "DISTUTILS_USE_SDK": "1",
            "GPUWHEEL_COMPILER": self.unlocked_compiler(prefix.platform, prefix.msvc),
        }

    def unlocked_compiler(self, platform: Platform, msvc: MsvcRequest) -> str:
        env = visual_studio.activated(platform, msvc)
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

    def missing_libraries(self, error: str, needed: Sequence[str]) -> list[str]:
        """Windows does not say which DLL it has missed, so each of those that are needed is looked for."""
        if not _NOT_FOUND.search(error):
            return []
        return [name for name in needed if not ctypes.util.find_library(name)]


def _as_one_word(text: str) -> str:
    return f'"{text}"' if re.search(r"[\s&|<>()^;,=]", text) or not text else text


def _batch_file(script: str, placeholders: Sequence[str]) -> Path:
    """Write a script as a file that ends at the first line that fails. `cmd /c` would run the first line alone.

    The file takes the values of the placeholders as its arguments, which no code page can spoil.
    """
    # Without a console, chcp fails. `ver` clears that status, which commands such as `echo` would leave as it is.
    lines = ["@echo off", "chcp 65001 >nul", "ver >nul"]
    variables = {name: f"GPUWHEEL_ARGUMENT_{number}" for number, name in enumerate(placeholders)}
    for variable in variables.values():
        lines += [f"set {variable}=%1", "shift"]
    for line in process.fill_script(script, {name: f"%{each}%" for name, each in variables.items()}).splitlines():
        lines.append(line)
        if not line.endswith("^"):
            lines.append("if %errorlevel% neq 0 exit /b %errorlevel%")
    file = cache_folder("scripts") / f"{short_digest(*lines)}.cmd"
    if not file.exists():
        with replacing(file) as scratch:
            scratch.write_text("\n".join(lines) + "\n", encoding="utf-8", newline="\r\n")
    file.touch()
    return file
