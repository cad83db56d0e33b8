"""Virtual environments of another processor's Python, run by qemu-user."""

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
    """Its `python` is a script, so the kernel need not know of qemu. Its glibc is that of manylinux_2_28."""
    name, packaged = f"qemu-{platform.machine}", f"qemu-execve-{platform.machine}"
    usual = python_recipe(platform, python)
    tools = (*usual.tools, "libstdcxx", f"sysroot_{platform.conda_subdir}=2.28")
    try:
        qemu = shutil.which(f"{name}-static") or shutil.which(name) or conda_program(packaged, packaged)
        prefix = obtain(replace(usual, name=f"{usual.name}-{platform.machine}", tools=tools)).prefix
    except GpuwheelError as error:
        raise UnavailableError(f"needs a {platform} machine, or qemu-user: {error.message}") from error

    venv = VirtualEnv(root, log)
    (root / "lib" / f"python{python}" / "site-packages").mkdir(parents=True)
    (root / "pyvenv.cfg").write_text(f"home = {prefix / 'bin'}\ninclude-system-site-packages = false\n")
    command = [str(qemu), "-L", str(prefix / triple(platform) / "sysroot"), "-E", f"LD_LIBRARY_PATH={prefix / 'lib'}"]
    command += ["-0", str(venv.python), str(prefix / "bin" / f"python{python.version}")]
    venv.scripts.mkdir()
    for script in (venv.python, venv.python.with_name("python3")):
        script.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        script.chmod(0o755)
    return venv
