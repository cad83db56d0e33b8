"""Keeps the build caches that a run saves within what GitHub lets a repository have."""

from pathlib import Path

from gpuwheel.core.digests import file_digest, short_digest
from gpuwheel.core.files import evict
from gpuwheel.pipeline.change import Change
from gpuwheel.pipeline.jobs import CACHING_JOBS, plan_jobs
from gpuwheel.wheels.plan.cells import Plan

_BYTES_PER_RUN = 4 * 10**9
"""The most cache that one run saves. GitHub gives a repository 10 GB of cache, so two runs fit with room to spare."""


def share_of_a_job(plan: Plan) -> int:
    """Return how many bytes of build cache each job may save, when all that save one get equal shares."""
    matrices = plan_jobs(plan, Change()).matrices
    job_count = sum(len(matrices.get(job, ())) for job in CACHING_JOBS)
    return _BYTES_PER_RUN // max(1, job_count)


def trim(folder: Path, most_bytes: int) -> str:
    """Delete a folder's least recently used files until it fits a size.

    Return a digest of the files that are left, or an empty string if there are none.
    """
    evict(_files_in(folder), most_bytes)

    entries = []
    for file in _files_in(folder):
        entries.append(f"{file.relative_to(folder).as_posix()} {file_digest(file)}")
    if not entries:
        return ""
    return short_digest(*entries)


def _files_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.rglob("*") if file.is_file())
