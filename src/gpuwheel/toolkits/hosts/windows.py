"""Supports Windows as a host system."""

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
# These are Python's messages for an extension module and for ctypes. Windows' own are in the user's language.
_NOT_FOUND = re.compile(r"DLL load failed|Could not find module")


def is_system_dll(file_name: str) -> bool:
    """Say whether a DLL is part of Windows, of Python or of the Visual C++ Redistributable."""
    from delvewheel import _dll_list

    name = file_name.lower()
    if name in _dll_list.ignore_names_x64 or name in _OTHER_SYSTEM_DLLS or _REDISTRIBUTABLE.fullmatch(name):
        return True
    return any(pattern.fullmatch(name) for pattern in _dll_list.ignore_regexes)


class Windows(HostSystem):
    """Windows, where Visual Studio supplies the compiler, cmd runs scripts, and delvewheel repairs wheels."""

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
        """Return the command that runs a script with cmd. A script of several lines goes through a batch file."""
        script = script.strip()
        quoted = {name: _quote_for_cmd(value) for name, value in placeholders.items()}
        if len(script.splitlines()) <= 1:
            return ["cmd", "/c", process.fill_script(script, quoted)]

        used = [name for name in quoted if "{" + name + "}" in script]
        batch_file = _write_batch_file(script, used)
        words = [_quote_for_cmd(str(batch_file))]
        for name in used:
            words.append(quoted[name])
        return ["cmd", "/c", " ".join(words)]

    def system_path(self) -> list[str] | None:
        return None

    def compiler_variables(self, prefix: Prefix) -> dict[str, str]:
        """Return the variables that activate MSVC, and let it find the prefix's headers and libraries."""
        env = dict(visual_studio.activation_variables(prefix.platform, prefix.msvc))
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
        env = visual_studio.activation_variables(platform, msvc)
        return f"msvc {env.get('VCTOOLSVERSION')} with SDK {env.get('WINDOWSSDKVERSION')}"

    def platform_tag(self, target: WheelTarget) -> str:
        if target.platform.machine == "x86_64":
            return "win_amd64"
        return "win_arm64"

    def bundle(self, wheel: UnpackedWheel, repair: Repair) -> None:
        """Bundle DLLs with delvewheel."""
        # Libraries that Python opens with ctypes are no extension modules, and have to be asked for.
        arguments = ["repair", "--analyze-existing", "--ignore-existing"]
        arguments += ["--add-path", os.pathsep.join(map(str, repair.search))]
        if repair.exclude:
            arguments += ["--exclude", os.pathsep.join(repair.exclude)]
        repair.run_tool(wheel, "delvewheel", arguments, {})
        (wheel.dist_info / "DELVEWHEEL").unlink(missing_ok=True)  # It contains paths of the build machine.

    def make_loadable(self, wheel: UnpackedWheel, binaries: Sequence[LinkedBinary], log: Path) -> None:
        """Write a .pth file that adds the DLL folders of a toolkit's wheels when Python starts. DLLs have no rpath."""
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
            distribution = wheel.dist_info.stem.partition("-")[0]
            (wheel.root / f"{distribution}_dlls.pth").write_text(line, encoding="utf-8")

    def missing_libraries(self, error: str, needed: Sequence[str]) -> list[str]:
        """Return the needed DLLs that cannot be found. Each is looked for, since Windows' error names none."""
        if not _NOT_FOUND.search(error):
            return []
        return [name for name in needed if not ctypes.util.find_library(name)]


def _quote_for_cmd(text: str) -> str:
    """Quote a text if cmd would not read it as one word otherwise."""
    if not text or re.search(r"[\s&|<>()^;,=]", text):
        return f'"{text}"'
    return text


def _write_batch_file(script: str, placeholders: Sequence[str]) -> Path:
    """Write a script as a batch file that stops at the first line that fails, and return its path.

    `cmd /c` would run only the script's first line. The file takes the values of the placeholders as its arguments,
    which no code page can spoil.
    """
    # Without a console, chcp fails. `ver` clears that status, which commands such as `echo` would leave as it is.
    lines = ["@echo off", "chcp 65001 >nul", "ver >nul"]

    references = {}
    for number, name in enumerate(placeholders):
        variable = f"GPUWHEEL_ARGUMENT_{number}"
        lines += [f"set {variable}=%1", "shift"]
        references[name] = f"%{variable}%"

    for line in process.fill_script(script, references).splitlines():
        lines.append(line)
        if not line.endswith("^"):  # A caret continues the command on the next line.
            lines.append("if %errorlevel% neq 0 exit /b %errorlevel%")

    file = cache_folder("scripts") / f"{short_digest(*lines)}.cmd"
    if not file.exists():
        with replacing(file) as scratch:
            scratch.write_text("\n".join(lines) + "\n", encoding="utf-8", newline="\r\n")
    file.touch()
    return file
