"""Rebuilds the kernel witness's prebuilt libraries from their C sources, with gpuwheel's own toolchains.

python scripts/build_witness.py

It needs a Linux x86_64 machine, which also compiles for aarch64.
"""

import subprocess
import tempfile
from pathlib import Path

from gpuwheel.core import process
from gpuwheel.core.platforms import find_platform
from gpuwheel.toolkits import toolchain
from gpuwheel.toolkits.recipes import toolchain_recipe
from gpuwheel.toolkits.store import obtain
from gpuwheel.wheels.test.witness.library import DRIVER, DRIVER_LINK, MACHINES, NATIVE, prebuilt_library, source_digest


def build(machine):
    platform = find_platform(f"linux-{machine}")
    recipe = toolchain_recipe(platform, None, manylinux="2_17")
    prefix = obtain(recipe).prefix
    env = toolchain.environment(recipe, prefix, process.clean_environment())
    compiler = [env["CC"], "-shared", "-fPIC"]

    with tempfile.TemporaryDirectory() as scratch:
        # An empty library gives the linker the name of the dependency.
        placeholder = Path(scratch, DRIVER_LINK)
        make_placeholder = [*compiler, "-x", "c", "/dev/null", f"-Wl,-soname,{DRIVER_LINK}", "-o", placeholder]
        subprocess.run(make_placeholder, env=env, check=True)

        command = [*compiler, "-std=gnu11", "-O2", "-s", "-Wall", "-Wextra", "-Werror", "-fvisibility=hidden"]
        command += [f'-DDRIVER_LINK="{DRIVER_LINK}"', f'-DSOURCE_DIGEST="{source_digest()}"']
        command += sorted(source.name for source in NATIVE.glob("*.c"))
        command += [f"-Wl,-soname,{DRIVER}", "-Wl,-rpath,$ORIGIN", "-Wl,-Bsymbolic", "-Wl,-z,defs"]
        # The addresses of wrappers that were handed out have to stay valid after dlclose.
        command += ["-Wl,-z,nodelete"]
        command += ["-Wl,--no-as-needed", placeholder, "-ldl", "-pthread", "-o", prebuilt_library(machine)]
        subprocess.run(command, env=env, cwd=NATIVE, check=True)
    prebuilt_library(machine).chmod(0o644)


def main():
    for machine in MACHINES:
        build(machine)
        print(prebuilt_library(machine))


if __name__ == "__main__":
    main()
