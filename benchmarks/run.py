"""Times `gpuwheel run`, with its sandbox, beside act in host mode, as whole process trees, in one run.

    python benchmarks/run.py [--runs N]

act comes from conda-forge. It contacts a public address at every start, so both tools run in a network namespace
that has only loopback. Linux only.
"""

import argparse
import ctypes
import json
import os
import resource
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from fcntl import ioctl
from pathlib import Path

from gpuwheel.core.locations import cache_dir
from gpuwheel.core.platforms import this_platform
from gpuwheel.toolkits.recipes import tool_recipe
from gpuwheel.toolkits.store import obtain

SIOCSIFFLAGS, IFF_UP, PR_SET_CHILD_SUBREAPER = 0x8914, 1, 36


def job(*scripts, **keys):
    return {"runs-on": "ubuntu-latest", "steps": [{"run": script} for script in scripts], **keys}


def matrices(count):
    strategy = {"matrix": {"a": list(range(16)), "b": list(range(16))}}
    return {f"m{index}": job(*["echo ${{ matrix.a }}"] * 3, strategy=strategy) for index in range(count)}


def chain(length):
    return {f"j{index}": job("echo hi", **({"needs": f"j{index - 1}"} if index else {})) for index in range(length)}


# `yes | head` takes more CPU time than the runner does, and counts on both sides. This takes less.
PRINTER = 'import os; [os.write(1, (b"x" * 99 + b"\\n") * 1000) for _ in range(2000)]'

# Name, jobs, and whether act runs it too.
WORK = [
    ("256 cells x 3 steps", matrices(1), True),
    ("a chain of 50 jobs", chain(50), True),
    ("200 MB in 2 M lines, from `yes` and `head`", {"log": job(f"yes {'x' * 99} | head -n 2000000")}, True),
    ("the same from Python", {"log": job(f"{sys.base_prefix}/bin/python3 -c '{PRINTER}'")}, True),
    ("2,560 cells x 3 steps", matrices(10), False),
    ("a chain of 500 jobs", chain(500), False),
]


def measure(command, jobs):
    """Return CPU seconds, wall seconds and the largest process's peak MB."""
    with tempfile.TemporaryDirectory() as scratch:
        project = Path(scratch, "project")
        (project / ".github/workflows").mkdir(parents=True)
        (project / ".github/workflows/ci.yml").write_text(json.dumps({"on": "push", "jobs": jobs}))
        identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"]
        for arguments in (["init"], ["add", "."], ["commit", "-m", "Benchmark"]):
            subprocess.run(["git", *identity, *arguments], cwd=project, check=True, capture_output=True)
        env = os.environ | {"HOME": f"{scratch}/home", "GPUWHEEL_CACHE_DIR": str(cache_dir())}
        env["GPUWHEEL_DATA_DIR"] = f"{scratch}/data"

        before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        child = subprocess.Popen(command, cwd=project, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        wall = time.perf_counter() - started
        reap_orphans()
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if status:
        sys.exit(f"{command} failed")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, wall, usage.ru_maxrss * 1024 / 1e6


def reap_orphans():
    """bubblewrap leaves its inner process to be adopted, and that one carries the CPU time of the steps."""
    try:
        while os.wait():
            pass
    except ChildProcessError:
        return


def compare(act, runs):
    with socket.socket() as handle:
        ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    ours = [sys.executable, "-m", "gpuwheel", "run", "ci"]
    theirs = [act, "push", "--platform", "ubuntu-latest=-self-hosted", "--no-cache-server"]
    print("| Work | CPU s | Wall s | Peak MB | act's CPU s | act's wall s | CPU ratio |\n|" + "---|" * 7)
    for name, jobs, with_peer in WORK:
        rounds = [[measure(command, jobs) for command in [ours, theirs][: 1 + with_peer]] for _ in range(runs)]
        (cpu, wall, memory), *peer = (
            [*map(statistics.median, zip(*each, strict=True))] for each in zip(*rounds, strict=True)
        )
        beside = f"{peer[0][0]:.2f} | {peer[0][1]:.2f} | {cpu / peer[0][0]:.2f}" if peer else " | |"
        print(f"| {name} | {cpu:.2f} | {wall:.2f} | {memory:.0f} | {beside} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--act", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.act and [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] == []:
        compare(arguments.act, arguments.runs)
        return
    obtain(tool_recipe(this_platform(), "bubblewrap"))
    act = obtain(tool_recipe(this_platform(), "act")).prefix / "bin/act"
    again = [sys.executable, __file__, "--runs", str(arguments.runs), "--act", act]
    subprocess.run(["unshare", "--map-root-user", "--net", *again], check=True)


if __name__ == "__main__":
    main()
