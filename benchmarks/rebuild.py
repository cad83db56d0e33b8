"""Measures what a change costs with gpuwheel, and with sccache or ccache as the backend's compiler launcher.

    python benchmarks/rebuild.py [--runs N]

The project is the example saxpy with heavy_kernel.cu, for three architectures with CUDA 13.0. Each tool starts with an
empty cache, and then gets the changes one after the other. Toolkits and uv's cache are warm throughout. The backend is
`uv build` with the same toolchain, in an empty build folder at a fixed path; it neither repairs nor audits. The figures
are the CPU time of all processes, sccache's server and gpuwheel's tracer included.
"""

import argparse
import ctypes
import shutil
import statistics
import tempfile
from functools import partial
from pathlib import Path

from build import EXAMPLES, SET_CHILD_SUBREAPER, backend_alone, build, cpu_seconds

from gpuwheel.core import process
from gpuwheel.toolkits.programs import conda_program

COLD = "Cold"
THREE_GPUS, FOUR_GPUS, ONE_GPU = '["t4", "a100", "h100"]', '["t4", "a100", "h100", "rtx5090"]', '["a100"]'
CHANGES = {
    COLD: None,
    "A Python file edited": ("src/saxpy/__init__.py", "single precision", "32-bit floats"),
    "Host code edited in the `.cu` file": ("src/heavy_kernel.cu", "no such modulus", "there is no such modulus"),
    "One more GPU": ("pyproject.toml", THREE_GPUS, FOUR_GPUS),
    "One GPU of the four": ("pyproject.toml", FOUR_GPUS, ONE_GPU),
}


def edit(project, file, old, new):
    text = (project / file).read_text()
    assert old in text
    (project / file).write_text(text.replace(old, new))


def new_project(folder):
    project = shutil.copytree(EXAMPLES / "saxpy", folder / "saxpy", ignore=shutil.ignore_patterns("wheelhouse"))
    shutil.copy(Path(__file__).with_name("heavy_kernel.cu"), project / "src")
    edit(project, "CMakeLists.txt", "src/kernel.cu", "src/heavy_kernel.cu")
    with (project / "src/heavy_kernel.cu").open("a") as file:
        file.write((project / "src/kernel.cu").read_text())
    edit(project, "pyproject.toml", '["12.8", "13.0"]', '"13.0"')
    edit(project, "pyproject.toml", '["t4", "h100", "rtx5090"]', THREE_GPUS)
    return project


def with_launcher(name, project):
    program, home = conda_program(name, name), project.parent
    variables = {f"CMAKE_{language}_COMPILER_LAUNCHER": str(program) for language in ("CXX", "CUDA")}
    variables |= {f"{name.upper()}_DIR": str(home / "cache"), "SCCACHE_SERVER_UDS": str(home / "socket")}
    shutil.rmtree(home / "build", ignore_errors=True)
    backend_alone(project, variables | {"SKBUILD_BUILD_DIR": str(home / "build")})
    if name == "sccache":
        process.run([program, "--stop-server"], env=variables)


TOOLS = {
    "gpuwheel": lambda project: build(project, "--no-test"),
    "sccache": partial(with_launcher, "sccache"),
    "ccache": partial(with_launcher, "ccache"),
}


def measure(tool, changes):
    """Return the CPU seconds of each build."""
    seconds = {}
    with tempfile.TemporaryDirectory() as scratch:
        project = new_project(Path(scratch))
        for title, change in changes.items():
            if change:
                edit(project, *change)
            before = cpu_seconds()
            tool(project)
            seconds[title] = cpu_seconds() - before
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=3)
    runs = parser.parse_args().runs
    ctypes.CDLL(None).prctl(SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    for name in ("sccache", "ccache"):
        conda_program(name, name)

    alone, turns = [], {name: [] for name in TOOLS}
    for _ in range(runs):
        alone.append(measure(backend_alone, {COLD: None})[COLD])
        for name, tool in TOOLS.items():
            turns[name].append(measure(tool, CHANGES))

    print(f"| Build | As a share of | {' | '.join(TOOLS)} |\n|" + "---|" * (2 + len(TOOLS)))
    for title in CHANGES:
        cells = []
        for own in turns.values():
            seconds = statistics.median(turn[title] for turn in own)
            whole = statistics.median(alone if title == COLD else [turn[COLD] for turn in own])
            cells.append(f"{seconds / whole:.2f} ({seconds:.1f} s)")
        base = f"the backend alone ({statistics.median(alone):.1f} s)" if title == COLD else "its own cold build"
        print(f"| {title} | {base} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
