"""A Windows Python with gpuwheel in it, under Debian 13's Wine. Older Wines lack functions that uv needs."""

import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from gpuwheel.core.files import make_empty
from gpuwheel.core.locations import cache_folder
from gpuwheel.core.platforms import PLATFORMS, Python, this_platform
from gpuwheel.toolkits import providers
from gpuwheel.toolkits.programs import conda_program
from gpuwheel.toolkits.providers import conda
from gpuwheel.toolkits.recipes import python_recipe, tool_recipe
from gpuwheel.toolkits.store import obtain
from gpuwheel.toolkits.uv import uv_environment, uv_program
from support.cli import REPOSITORY, Result, write_files

PACKAGES = ("base-files", "wine64", "libgnutls30t64", "dash", "coreutils", "libc-bin")


@dataclass
class Wine:
    root: Path
    """Debian's files."""
    work: Path
    """All that programs can write. It has the same path inside, on the drive Z:."""

    @classmethod
    def set_up(cls, work):
        wine = cls(_debian_with_wine(), work)
        conda.install(providers.solve(python_recipe(PLATFORMS["windows-x86_64"], Python(12))), work / "python")
        options = [
            "--python-platform",
            "x86_64-pc-windows-msvc",
            "--python-version",
            "3.12",
            "--python",
            sys.executable,
        ]
        target = work / "python/Lib/site-packages"
        _run([uv_program(), "pip", "install", *options, "--target", target, REPOSITORY], env=uv_environment())
        return wine

    def python(self, *arguments, cwd=None, expect=0, **env):
        command = [shutil.which("bwrap") or conda_program("bubblewrap", "bwrap"), "--unshare-net", "--unshare-pid"]
        command += ["--bind", self.root, "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
        command += ["--bind", self.work, self.work, "--chdir", cwd or self.work]
        # Wine saves its registry as its server ends, which the end of the namespace would prevent.
        script = '/usr/lib/wine/wine64 "$@"; status=$?; /usr/lib/wine/wineserver64 --kill; exit $status'
        command += ["/usr/bin/dash", "-c", script, "-", self.work / "python/python.exe", *arguments]
        usual = {"HOME": self.work, "WINEPREFIX": self.work / "prefix", "WINEDEBUG": "-all", "LC_ALL": "C.UTF-8"}
        usual |= {"WINEDLLOVERRIDES": "mscoree,mshtml=", "GPUWHEEL_CACHE_DIR": on_windows(self.work / "cache")}
        done = subprocess.run(command, env=usual | env, input=b"", capture_output=True, timeout=600, check=False)
        result = Result(done.returncode, *(text.decode(errors="replace") for text in (done.stdout, done.stderr)))
        assert result.code == expect, result.text
        return result

    def gpuwheel(self, *arguments, **options):
        return self.python("-m", "gpuwheel", *arguments, **options)


def on_windows(path):
    return "Z:" + str(path).replace("/", "\\")


def compile_for_windows(folder, sources, *commands):
    """Run MinGW's gcc once for each list of arguments."""
    gcc = obtain(tool_recipe(this_platform(), "gcc_impl_win-64")).prefix / "bin/x86_64-w64-mingw32-gcc"
    write_files(folder, sources)
    for arguments in commands:
        _run([gcc, *arguments.split()], cwd=folder)


def _debian_with_wine():
    """Unpack the packages from this machine's mirror of Debian, with an apt state of their own."""
    home = cache_folder("wine-for-tests")
    root = home / "root"
    if (home / "complete").exists():
        return root
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    mirrors = _run(query).split() if shutil.which("apt-get") else []
    if not mirrors:
        pytest.skip("apt has no mirror of Debian")
    state = make_empty(home / "apt")
    keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
    files = {"sources.list": f"deb [signed-by={keyring}] {mirrors[0]} trixie main\n", "status": ""}
    write_files(state, files | {"lists/partial/.keep": "", "archives/partial/.keep": ""})
    settings = {"Dir::State": state, "Dir::State::status": state / "status", "Dir::Cache": state}
    settings |= {"Dir::Etc::sourcelist": state / "sources.list", "Dir::Etc::sourceparts": "-"}
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
    _run([*apt, "update"])
    _run([*apt, "install", "--download-only", "--no-install-recommends", *PACKAGES])
    make_empty(root)
    for package in sorted(state.glob("archives/*.deb"), key=lambda file: not file.name.startswith("base-files_")):
        _run(["dpkg-deb", "--extract", package, root])
    shutil.rmtree(state)

    # libwine's installation script marks MinGW's zlib as one of Wine's own libraries.
    zlib = bytearray((root / "usr/x86_64-w64-mingw32/lib/zlib1.dll").read_bytes())
    zlib[64:96] = b"Wine builtin DLL".ljust(32, b"\0")
    (root / "usr/lib/x86_64-linux-gnu/wine/x86_64-windows/zlib1.dll").write_bytes(zlib)
    (home / "complete").touch()
    return root


def _run(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout
