"""Decides how many compilers may run at once, and tells each build system."""

import re

from gpuwheel.core.process import CommandError
from gpuwheel.core.resources import usable_cores, usable_memory
from gpuwheel.wheels.config.schema import BuildSettings
from gpuwheel.wheels.config.values import parse_size

# Each is a whole message of a compiler, a shell or a build tool. The lines of source that a compiler quotes are
# indented, and may hold the same words.
_KILLED = re.compile(
    r"^(?!\s)(?!.*(warning|note)\b.*:)(.*(Killed signal terminated program \S+|died due to signal 9.*|: Killed"
    r"|exit (code|status) 137\W*|\[code=137\].*|\] Error 137|: out of memory( allocating .*)?"
    r"|memory exhausted(: Cannot allocate memory)?)|Killed|(Catastrophic|LLVM) [Ee](rror|RROR): out of memory.*"
    r"|terminate called after throwing an instance of 'std::bad_alloc')\s*$",
    re.MULTILINE,
)


def usual_jobs(settings: BuildSettings) -> int:
    """Return how many compilers may run at once: `build.jobs`, or else as many as the cores and the memory allow.

    nvcc's threads count as jobs, since each is a compiler of its own.
    """
    if settings.jobs:
        return settings.jobs
    memory_per_job = max(1, parse_size(settings.memory_per_job))
    return max(1, min(usable_cores(), usable_memory() // memory_per_job))


def job_variables(jobs: int, settings: BuildSettings) -> dict[str, str]:
    """Return the variables that keep every build system within `jobs`, after nvcc's threads have had their share."""
    threads = _nvcc_threads(jobs, settings)
    commands = jobs // threads
    names = ("CMAKE_BUILD_PARALLEL_LEVEL", "MAX_JOBS", "CARGO_BUILD_JOBS", "NPY_NUM_BUILD_JOBS")
    return dict.fromkeys(names, str(commands)) | {"MAKEFLAGS": f"-j{commands}", "NVCC_THREADS": str(threads)}


def _nvcc_threads(jobs: int, settings: BuildSettings) -> int:
    """Return how many threads each nvcc gets: as many as NVCC_THREADS in `build.env` asks for, up to `jobs`."""
    requested = settings.env.get("NVCC_THREADS", "1")
    if not requested.isdigit():
        return 1
    if int(requested) == 0:  # To nvcc, this means one for each core.
        return jobs
    return min(int(requested), jobs)


def was_short_of_memory(error: CommandError) -> bool:
    """Return whether a command seems to have failed for lack of memory.

    Any SIGKILL counts, since the kernel kills a process that runs out of memory without a message.
    """
    return error.status in (-9, 137) or bool(_KILLED.search(error.output))
