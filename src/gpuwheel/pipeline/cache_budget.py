"""Keeps the build caches that a run saves within what GitHub lets a repository have."""

from pathlib import Path

from gpuwheel.core.digests import file_digest, short_digest
from gpuwheel.core.files import evict
from gpuwheel.pipeline.change import Change
from gpuwheel.pipeline.jobs import CACHING_JOBS, plan_jobs
from gpuwheel.wheels.plan.cells import Plan

_BYTES_OF_A_RUN = 4 * 10**9
"""The most that one run saves. GitHub gives a repository 10 GB of cache, so two runs fit with room to spare."""


def share_of_a_job(plan: Plan) -> int:
    matrices = plan_jobs(plan, Change()).matrices
    return _BYTES_OF_A_RUN // max(1, sum(len(matrices.get(job, ())) for job in CACHING_JOBS))


def trim(folder: Path, most_bytes: int) -> str:
    """Delete the least recently used files past a size, and return a name for the rest, if any are left."""
    evict(_files_in(folder), most_bytes)
    entries = [f"{file.relative_to(folder).as_posix()} {file_digest(file)}" for file in _files_in(folder)]
    return short_digest(*entries) if entries else ""


def _files_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.rglob("*") if file.is_file())
