"""Creates virtual environments whose Python is for another processor, and is run by qemu-user."""

import shlex
import shutil
from dataclasses import replace
from pathlib import Path

from gpuwheel.core.errors import GpuwheelError, UnavailableError
from gpuwheel.core.platforms import Platform, Python
from gpuwheel.toolkits.hosts.gcc import triple
from gpuwheel.toolkits.programs import conda_program
from gpuwheel.toolkits.pythons import VirtualEnv
from gpuwheel.toolkits.recipes import python_recipe
from gpuwheel.toolkits.store import obtain


def emulated_environment(root: Path, platform: Platform, python: Python, log: Path) -> VirtualEnv:
    """Create a virtual environment at `root` that runs another platform's Python under qemu-user.

    Its `python` is a shell script that starts qemu, so qemu need not be registered with the kernel. Its glibc is that
    of manylinux_2_28.
    """
    native_recipe = python_recipe(platform, python)
    recipe = replace(
        native_recipe,
        name=f"{native_recipe.name}-{platform.machine}",
        tools=(*native_recipe.tools, "libstdcxx", f"sysroot_{platform.conda_subdir}=2.28"),
    )
    try:
        qemu = _find_qemu(platform)
        prefix = obtain(recipe).prefix
    except GpuwheelError as error:
        raise UnavailableError(f"needs a {platform} machine, or qemu-user: {error.message}") from error

    venv = VirtualEnv(root, log)
    (root / "lib" / f"python{python}" / "site-packages").mkdir(parents=True)
    (root / "pyvenv.cfg").write_text(f"home = {prefix / 'bin'}\ninclude-system-site-packages = false\n")

    sysroot = prefix / triple(platform) / "sysroot"
    command = [qemu, "-L", str(sysroot), "-E", f"LD_LIBRARY_PATH={prefix / 'lib'}"]
    command += ["-0", str(venv.python), str(prefix / "bin" / f"python{python.version}")]
    venv.scripts.mkdir()
    for script in (venv.python, venv.python.with_name("python3")):
        script.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        script.chmod(0o755)
    return venv


def _find_qemu(platform: Platform) -> str:
    """Return the path of qemu-user for a platform: the system's if it has one, or else conda-forge's."""
    for name in (f"qemu-{platform.machine}-static", f"qemu-{platform.machine}"):
        if program := shutil.which(name):
            return program
    package = f"qemu-execve-{platform.machine}"
    return str(conda_program(package, package))
