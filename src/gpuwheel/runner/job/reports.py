"""Reads the reports that a job leaves for the run's pages: tests, audits, the promise, and time saved by caches."""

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
_LONGEST_MESSAGE = 500


class _Report(msgspec.Struct):
    """The contents of a JSON report, which gpuwheel's own commands write inside a job."""

    audits: tuple[FileAudit, ...] = ()
    saved_seconds: float = 0
    promise: Promise | None = None


def folder_of(job: JobContext) -> str:
    return f"{job.folder.root}/reports"


def collect(job: JobContext, record: JobRecord) -> tuple[JobRecord, list[JunitCase]]:
    """Add a job's reports to its record, and return that with all its test cases. Secrets are masked in both.

    A report that cannot be read gives a warning, and does not fail the job.
    """
    masker = job.log.masker
    cases = list(job.cases)
    for file in _report_files(job):
        try:
            if not job.confined(file).is_file() or file.stat().st_size > limits.JUNIT_BYTES:
                raise GpuwheelError("it is larger than 64 MiB, or no file")
            if file.suffix.lower() == ".xml":
                cases += read_report(file)
            else:
                report = msgspec.json.decode(masker.mask(file.read_bytes()), type=_Report)
                record = _with_report(record, report)
        except (GpuwheelError, OSError, msgspec.DecodeError) as error:
            job.log.annotate("warning", f"The report {file.name} is left out: {error}")

    if not cases:
        return record, []
    cases = [replace(case, name=masker.mask_text(case.name), message=masker.mask_text(case.message)) for case in cases]
    return replace(record, tests=_summarize_tests(cases)), cases


def _report_files(job: JobContext) -> list[Path]:
    folder = folder_of(job)
    if not os.path.lexists(folder):
        return []
    return sorted(Path(folder).glob("*"))


def _with_report(record: JobRecord, report: _Report) -> JobRecord:
    """Return the record with a report's audits and saved time added, and with its promise if it has one."""
    return replace(
        record,
        audits=record.audits + report.audits,
        saved_seconds=record.saved_seconds + report.saved_seconds,
        promise=report.promise or record.promise,
    )


def _summarize_tests(cases: list[JunitCase]) -> TestTally:
    """Count the cases by verdict, and keep the messages of the first that failed."""
    counts = tally(cases)
    failed = [case for case in cases if case.verdict == "failed"]
    messages = {case.name: case.message[:_LONGEST_MESSAGE] for case in failed[:_FAILURES_KEPT]}
    return TestTally(counts["passed"], counts["failed"], counts["skipped"], messages)
