"""What a job leaves for the run's pages: test results, audits, the promise, and the time that the build cache saved."""

import os
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gpuwheel.core import limits
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.junit import JunitCase, read_report, tally
from gpuwheel.core.promise import Promise
from gpuwheel.runner.context import JobContext
from gpuwheel.runner.store.records import FileAudit, JobRecord, TestTally

VARIABLE = "GPUWHEEL_REPORTS"
"""Names a folder, which does not exist yet, for JUnit files and for gpuwheel's own reports."""

_FAILURES_KEPT = 100


class _Report(msgspec.Struct):
    audits: tuple[FileAudit, ...] = ()
    saved_seconds: float = 0
    promise: Promise | None = None


def folder_of(job: JobContext) -> str:
    return f"{job.folder.root}/reports"


def collect(job: JobContext, record: JobRecord) -> tuple[JobRecord, list[JunitCase]]:
    mask, cases = job.log.masker, list(job.cases)
    for file in sorted(Path(folder_of(job)).glob("*")) if os.path.lexists(folder_of(job)) else ():
        try:
            if not job.confined(file).is_file() or file.stat().st_size > limits.JUNIT_BYTES:
                raise GpuwheelError("it is larger than 64 MiB, or no file")
            if file.suffix.lower() == ".xml":
                cases += read_report(file)
            else:
                report = msgspec.json.decode(mask.mask(file.read_bytes()), type=_Report)
                saved = record.saved_seconds + report.saved_seconds
                record = replace(record, audits=record.audits + report.audits, saved_seconds=saved)
                record = replace(record, promise=report.promise or record.promise)
        except (GpuwheelError, OSError, msgspec.DecodeError) as error:
            job.log.annotate("warning", f"The report {file.name} is left out: {error}")
    if not cases:
        return record, []
    cases = [replace(case, name=mask.mask_text(case.name), message=mask.mask_text(case.message)) for case in cases]
    counts = tally(cases)
    failed = [case for case in cases if case.verdict == "failed"][:_FAILURES_KEPT]
    failures = {case.name: case.message[:500] for case in failed}
    return replace(record, tests=TestTally(counts["passed"], counts["failed"], counts["skipped"], failures)), cases
