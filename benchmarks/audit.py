"""Times `gpuwheel audit` beside its peers, as whole processes, in one run.

    python benchmarks/audit.py [--runs N] [FOLDER]

It downloads three wheels (650 MB) into FOLDER, by default in gpuwheel's cache. Linux only.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from gpuwheel.core.locations import cache_folder

PAIRS = [
    ("torchao==0.18.0", "manylinux_2_28_x86_64", ["zipfile", "-t"]),
    ("bitsandbytes==0.49.2", "manylinux_2_24_x86_64", ["auditwheel", "show"]),
    ("nvidia-cublas-cu12==12.9.1.4", "manylinux_2_27_x86_64", ["zipfile", "-t"]),
]


def download(requirement, platform, folder):
    name, version = requirement.replace("-", "_").split("==")
    pattern = f"{name}-{version}-*{platform}*.whl"
    if not any(folder.glob(pattern)):
        options = ["--quiet", "--no-deps", "--only-binary=:all:", "--platform", platform, "--dest", folder]
        subprocess.run([sys.executable, "-m", "pip", "download", *options, requirement], check=True)
    return next(folder.glob(pattern))


def measure(module_and_arguments):
    """Return CPU seconds, wall seconds and peak MB."""
    started = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, "-m", *module_and_arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    output = child.stdout.read()
    _, status, usage = os.wait4(child.pid, 0)
    # The audit exits with 1 for a wheel with defects.
    if os.waitstatus_to_exitcode(status) not in (0, 1) or b"Traceback" in output or b"unreadable" in output:
        sys.exit(output.decode())
    return usage.ru_utime + usage.ru_stime, time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--runs", type=int, default=7)
    arguments = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Each start would compile the same modules again.

    print("| Wheel | Command | CPU s | Wall s | Peak MB | CPU ratio |\n|---|---|---|---|---|---|")
    for requirement, platform, peer in PAIRS:
        wheel = download(requirement, platform, arguments.folder or cache_folder("benchmarks"))
        commands = [["gpuwheel", "audit"], peer]
        # The two take turns, so that both meet the same machine. The first round only warms the caches.
        rounds = [[measure([*command, wheel]) for command in commands] for _ in range(arguments.runs + 1)][1:]
        medians = [
            [statistics.median(values) for values in zip(*runs, strict=True)] for runs in zip(*rounds, strict=True)
        ]
        for command, (cpu, wall, memory) in zip(commands, medians, strict=True):
            label = f"{requirement} ({wheel.stat().st_size / 1e6:.0f} MB)"
            figures = f"{cpu:.2f} | {wall:.2f} | {memory:.0f} | {cpu / medians[1][0]:.2f}"
            print(f"| {label} | `{' '.join(command)}` | {figures} |")


if __name__ == "__main__":
    main()
