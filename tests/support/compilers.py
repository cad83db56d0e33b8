"""Compiles small libraries with gpuwheel's own toolchains, each once per process."""

import subprocess
import tempfile
from functools import cache
from pathlib import Path

from gpuwheel.core import process
from gpuwheel.core.platforms import this_platform
from gpuwheel.gpus.targets import Target
from gpuwheel.toolkits import toolchain
from gpuwheel.toolkits.recipes import toolchain_recipe
from gpuwheel.toolkits.store import obtain
from gpuwheel.toolkits.toolkit import Toolkit

KERNEL = """
__global__ void kernel_NAME(int* out) { *out = 42; }

// Returns the CUDA error, or -1 for a wrong result.
extern "C" int launch_NAME() {
  int *device, host = 0;
  cudaError_t status = cudaMalloc(&device, sizeof host);
  if (status) return status;
  kernel_NAME<<<1, 1>>>(device);
  if ((status = cudaGetLastError())) return status;
  if ((status = cudaMemcpy(&host, device, sizeof host, cudaMemcpyDeviceToHost))) return status;
  return host == 42 ? 0 : -1;
}
"""


def kernel(name="a"):
    return KERNEL.replace("NAME", name)


@cache
def tools(cuda=None, **options):
    """Return a toolchain's prefix and environment."""
    recipe = toolchain_recipe(this_platform(), Toolkit.named(cuda) if cuda else None, **options)
    prefix = obtain(recipe).prefix
    return prefix, toolchain.environment(recipe, prefix, process.clean_environment())


def make(files, *commands, cuda=None, result="out", **options):
    """Run commands on some files, and return the bytes of the one that they make."""
    with tempfile.TemporaryDirectory() as scratch:
        for name, content in files.items():
            Path(scratch, name).write_bytes(content if isinstance(content, bytes) else content.encode())
        for command in commands:
            words = command.split() if isinstance(command, str) else command
            done = subprocess.run(words, cwd=scratch, env=tools(cuda, **options)[1], capture_output=True, check=False)
            assert done.returncode == 0, done.stderr.decode()
        return Path(scratch, result).read_bytes()


def gencode(targets):
    return " ".join(Target.parse(target).gencode() for target in targets.split())


@cache
def cuda_library(*files, cuda="13.0", flags="", link=""):
    """Each of `files` is the targets of one source file, such as "sm_80 compute_80"."""
    names = "abcdef"[: len(files)]
    compiles = [
        f"nvcc -Xcompiler -fPIC {flags} {gencode(t)} -c {name}.cu" for name, t in zip(names, files, strict=True)
    ]
    # Only a device link needs targets. Without them, nvcc adds an empty container for its default.
    targets = gencode(files[0]) if "-rdc" in flags else ""
    objects = " ".join(f"{name}.o" for name in names)
    sources = {f"{name}.cu": kernel(name) for name in names}
    return make(sources, *compiles, f"nvcc -shared {targets} {link} {objects} -o out", cuda=cuda)


@cache
def loose(kind, architecture, cuda="13.0"):
    return make({"a.cu": kernel()}, f"nvcc -{kind} -arch={architecture} a.cu -o out", cuda=cuda)


@cache
def c_library(source="int answer(void) { return 42; }", flags="", needs=(), **options):
    """`needs` are sonames to link, for which empty libraries stand in."""
    stubs = [f"gcc -shared empty.c -Wl,-soname,{name} -o {name}" for name in needs]
    link = f"gcc -shared -fPIC a.c {flags} -Wl,--no-as-needed {' '.join(needs)} -o out"
    return make({"a.c": source, "empty.c": ""}, *stubs, link, **options)


def with_section(library, name, content):
    return make({"in": library, "content": content}, f"objcopy --add-section {name}=content in out")
