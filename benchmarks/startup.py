"""Times `gpuwheel --help` and `gpuwheel plan` beside their counterparts in cibuildwheel, as whole processes.

python benchmarks/startup.py [--runs N]
"""

import argparse
import compileall
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gpuwheel
from gpuwheel.toolkits.uv import uv_program

EXAMPLE = Path(__file__).parents[1] / "examples" / "blockquant"
PAIRS = [(["--help"], ["--help"]), (["plan"], ["--print-build-identifiers"])]


def seconds(command):
    started = time.perf_counter()
    subprocess.run(command, cwd=EXAMPLE, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=15)
    runs = parser.parse_args().runs
    compileall.compile_dir(Path(gpuwheel.__file__).parent, quiet=1)  # As pip does when it installs.
    with tempfile.TemporaryDirectory() as peer:
        subprocess.run([uv_program(), "venv", "-q", "-p", sys.executable, peer], check=True)
        install = ["pip", "install", "-q", "--compile-bytecode", "-p", peer, "cibuildwheel"]
        subprocess.run([uv_program(), *install], check=True)
        print("| Command | Wall s | cibuildwheel's | Its wall s | Ratio |\n|" + "---|" * 5)
        for ours, theirs in PAIRS:
            commands = [[sys.executable, "-m", "gpuwheel", *ours], [f"{peer}/bin/cibuildwheel", *theirs]]
            turns = [[seconds(command) for command in commands] for _ in range(runs)]
            own, other = map(statistics.median, zip(*turns, strict=True))
            print(f"| `gpuwheel {ours[0]}` | {own:.2f} | `{theirs[0]}` | {other:.2f} | {own / other:.2f} |")


if __name__ == "__main__":
    main()
