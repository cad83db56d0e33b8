"""Times loops of tiny kernel launches with and without the kernel witness. It needs an NVIDIA GPU.

python benchmarks/witness.py [--runs N]

The C++ loop is compiled by the nvcc on PATH, or else by gpuwheel's own. The PyTorch loop runs if torch is installed.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from gpuwheel.wheels.test.witness import Witness, why_unavailable

# Each program prints the microseconds for one launch, in the quickest of several rounds.
CUDA_LOOP = """
#include <algorithm>
#include <chrono>
#include <cstdio>
__global__ void tiny() {}
int main() {
  const int launches = 20000;
  double best = 1e9;
  for (int round = 0; round < 10; round++) {
    auto start = std::chrono::steady_clock::now();
    for (int launch = 0; launch < launches; launch++) tiny<<<1, 1>>>();
    if (cudaGetLastError() || cudaDeviceSynchronize()) return 1;
    std::chrono::duration<double, std::micro> taken = std::chrono::steady_clock::now() - start;
    best = std::min(best, taken.count() / launches);
  }
  std::printf("%f", best);
}
"""
TORCH_LOOP = """
import timeit, torch
tensor = torch.zeros(1, device="cuda")
def loop():
    for _ in range(10000):
        tensor.add_(1)
    torch.cuda.synchronize()
print(min(timeit.repeat(loop, number=1, repeat=10)) / 10000 * 1e6)
"""


def compile_loop(folder):
    (folder / "loop.cu").write_text(CUDA_LOOP)
    nvcc = ["nvcc"]
    if not shutil.which("nvcc"):
        nvcc = [sys.executable, "-m", "gpuwheel", "toolkit", "exec", "12.8", "--", "nvcc"]
    subprocess.run([*nvcc, "-O2", "-arch=native", "loop.cu", "-o", "loop"], cwd=folder, check=True)
    return [folder / "loop"]


def microseconds(command, env):
    return float(subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE).stdout)


def compare(command, runs):
    """Return the median times without and with the witness. The two take turns, so that they share any drift."""
    plain, witnessed = [], []
    with tempfile.TemporaryDirectory() as folder:
        witness = Witness(Path(folder))
        env = witness.environment(os.environ)
        for _ in range(runs):
            plain.append(microseconds(command, os.environ))
            witnessed.append(microseconds(command, env))
        observation = witness.observed()
    if observation.problem or not observation.launched:
        sys.exit(f"The witness did not see the loop, so its time means nothing: {observation}")
    return statistics.median(plain), statistics.median(witnessed)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=5)
    runs = parser.parse_args().runs
    if reason := why_unavailable("nvidia"):
        sys.exit(f"This benchmark cannot run here: {reason}.")
    with tempfile.TemporaryDirectory() as folder:
        loops = {"An empty kernel, from C++": compile_loop(Path(folder))}
        if find_spec("torch"):
            loops["`add_` on one element, from PyTorch"] = [sys.executable, "-c", TORCH_LOOP]
        print("| Loop | µs a launch | With the witness | Ratio |\n|" + "---|" * 4)
        for title, command in loops.items():
            plain, witnessed = compare(command, runs)
            print(f"| {title} | {plain:.2f} | {witnessed:.2f} | {witnessed / plain:.2f} |", flush=True)


if __name__ == "__main__":
    main()
