"""Serves the pages of a run's test results."""

from collections import Counter

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from gpuwheel.core.junit import JunitCase
from gpuwheel.runner.insight.causes import pattern_of
from gpuwheel.runner.pages.handlers import VERDICTS, Handlers, Listing, find_job
from gpuwheel.runner.store.records import JobRecord

_MOST_REASONS = 50


class ResultPages(Handlers):
    """The handlers for a run's test results."""

    def tests(self, request: Request) -> Response:
        """List the tests with one verdict, of one job or of all. A test counts once for each of its messages."""
        run = self.find_run(request)
        verdict = request.query_params.get("verdict", "failed")
        if verdict not in VERDICTS:
            raise HTTPException(404, f"No test has the verdict {verdict!r}.")

        chosen_job = None
        jobs = run.jobs
        if "job" in request.query_params:
            chosen_job = find_job(run, request.query_params["job"])
            jobs = (chosen_job,)

        cases: dict[tuple[str, str], JunitCase] = {}
        for job in jobs:
            if job.tests and getattr(job.tests, verdict):
                for case in self.store.cases_of(job):
                    if case.verdict == verdict:
                        cases[case.name, case.message] = case

        reasons = []
        if verdict == "skipped":
            reasons = Counter(message for _, message in cases).most_common(_MOST_REASONS)
        listing = Listing.of(list(cases.values()), request)
        return self.render_page(
            request, "tests", run, verdict=verdict, job=chosen_job, reasons=reasons, listing=listing
        )

    def test(self, request: Request) -> Response:
        """Show one test's result in each job that ran it, and what the jobs in which it failed have in common."""
        run = self.find_run(request)
        name = request.query_params.get("name", "")
        cases: list[tuple[JobRecord, JunitCase]] = []
        for job in run.jobs:
            cases += [(job, case) for case in self.store.cases_of(job) if case.name == name]
        if not cases:
            raise HTTPException(404, "No job of this run has that test.")

        failed = [job for job, case in cases if case.verdict == "failed"]
        passed = [job for job, case in cases if case.verdict == "passed"]
        pattern = ""
        if failed:
            pattern = pattern_of(failed, passed)

        cases.sort(key=lambda pair: pair[1].verdict)
        return self.render_page(request, "test", run, name=name, cases=cases, pattern=pattern)
