"""Times `gpuwheel build` on the examples, with an empty and a full build cache, and beside the backend alone.

    python benchmarks/build.py [--runs N]

Toolkits and uv's cache are warm throughout. The backend alone is `uv build`, or CMake and then `uv build`, with the
same toolchain and architectures. It neither repairs nor audits. CPU time is that of all processes, tracers included.
"""

import argparse
import ctypes
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from gpuwheel.core import process
from gpuwheel.toolkits import toolchain
from gpuwheel.toolkits.pythons import interpreter_in
from gpuwheel.toolkits.uv import uv_program
from gpuwheel.wheels.build.environments import Environments
from gpuwheel.wheels.build.variables import architecture_variables
from gpuwheel.wheels.config.load import load_config
from gpuwheel.wheels.plan.planner import make_plan

EXAMPLES = Path(__file__).parents[1] / "examples"
EDITS = {
    "blockquant": ("src/blockquant/__init__.py", "csrc/gpu.cu"),
    "saxpy": ("src/saxpy/__init__.py", "src/kernel.cu"),
}


SET_CHILD_SUBREAPER = 36


def cpu_seconds():
    """Return the time that all descendants have used. A tracer leaves its parent, and is adopted by this process."""
    with suppress(ChildProcessError):
        while True:
            os.wait()
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def with_cpu_time(steps):
    before = cpu_seconds()
    for title, result in steps:
        after = cpu_seconds()
        yield title, (*result, after - before)
        before = after


def build(project, *options):
    """Return the seconds that it took, and the files that it compiled."""
    env = os.environ | {"GPUWHEEL_BUILD_CACHE_DIR": str(project.with_name("cache"))}
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # Each start would compile gpuwheel again, which no installation does.
    started = time.perf_counter()
    command = [sys.executable, "-m", "gpuwheel", "build", "--json", *options]
    done = subprocess.run(command, cwd=project, env=env, capture_output=True, check=True)
    seconds = time.perf_counter() - started
    return seconds, [name for cell in json.loads(done.stdout)["cells"] for name in cell["compiled"]]


def backend_alone(project, variables=None):
    plan = make_plan(load_config(project))
    environments, seconds = Environments(plan), 0
    for cell in plan.builds:
        recipe, *python = environments.recipes_of(cell)
        env = toolchain.environment(recipe, environments.install(recipe).prefix, process.clean_environment())
        env |= architecture_variables(cell, "cmake") | (variables or {})
        with tempfile.TemporaryDirectory() as out:
            if cell.kind == "library":
                backend = f"-DBLOCKQUANT_BACKEND={'cuda' if cell.code else 'cpu'}"
                commands = [
                    ["cmake", "-B", out, "-GNinja", "-DCMAKE_BUILD_TYPE=Release", backend],
                    ["cmake", "--build", out],
                ]
            else:
                commands = [
                    [uv_program(), "build", "--wheel", "-o", out, "-p", interpreter_in(environments.install(python[0]))]
                ]
            started = time.perf_counter()
            for command in commands:
                process.run(command, env=env, cwd=project)
            seconds += time.perf_counter() - started
    return seconds, []


def turn(name):
    with tempfile.TemporaryDirectory() as scratch:
        project = shutil.copytree(EXAMPLES / name, Path(scratch, name), ignore=shutil.ignore_patterns("wheelhouse"))
        yield "The backend alone", backend_alone(project)
        yield "Empty cache", build(project, "--no-test")
        yield "Nothing changed", build(project, "--no-test")
        yield "Nothing changed, and the tests run", build(project)
        for title, file in zip(("A Python file edited", "A `.cu` file edited"), EDITS[name], strict=True):
            with (project / file).open("a") as stream:
                stream.write("\n")
            yield title, build(project, "--no-test")
        if name == "saxpy":
            table = (project / "pyproject.toml").read_text().replace('["12.8", "13.0"]', '"13.0"')
            (project / "pyproject.toml").write_text(
                table.replace("gpus =", 'python = ["3.11", "3.12", "3.13"]\ngpus =')
            )
            shutil.rmtree(project.with_name("cache"))
            yield "Three Pythons and one toolkit, empty cache", build(project, "--no-test")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=3)
    runs = parser.parse_args().runs
    ctypes.CDLL(None).prctl(SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    print("| Example | Build | Wall s | CPU s | Ratio to the empty cache | Compiled |\n|" + "---|" * 6)
    for name in EDITS:
        turns = [dict(with_cpu_time(turn(name))) for _ in range(runs)]
        medians = {title: statistics.median(each[title][0] for each in turns) for title in turns[0]}
        for title, seconds in medians.items():
            files = turns[0][title][1]
            compiled = ", ".join(f"{files.count(file)} x {file}" for file in sorted(set(files))) or "nothing"
            compiled = "" if "alone" in title else compiled
            cpu = statistics.median(each[title][2] for each in turns)
            ratio = seconds / medians["Empty cache"]
            print(f"| {name} | {title} | {seconds:.1f} | {cpu:.1f} | {ratio:.2f} | {compiled} |", flush=True)


if __name__ == "__main__":
    main()
