"""How many compilers may run at once, and how each build system is told."""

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
    """nvcc's threads count as jobs: each is a compiler of its own."""
    return settings.jobs or max(1, min(usable_cores(), usable_memory() // max(1, parse_size(settings.memory_per_job))))


def knobs(jobs: int, settings: BuildSettings) -> dict[str, str]:
    asked = settings.env.get("NVCC_THREADS", "1")
    threads = min(int(asked) or jobs, jobs) if asked.isdigit() else 1
    names = ("CMAKE_BUILD_PARALLEL_LEVEL", "MAX_JOBS", "CARGO_BUILD_JOBS", "NPY_NUM_BUILD_JOBS")
    return dict.fromkeys(names, str(jobs // threads)) | {
        "MAKEFLAGS": f"-j{jobs // threads}",
        "NVCC_THREADS": str(threads),
    }


def was_short_of_memory(error: CommandError) -> bool:
    """The kernel ends a process without a word, so a kill is all that there is to see."""
    return error.status in (-9, 137) or bool(_KILLED.search(error.output))
