"""What each address answers. The API has the JSON of the commands of the same names."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.core.junit import JunitCase
from gpuwheel.runner.insight.causes import pattern_of
from gpuwheel.runner.insight.usage import parse_rates, trend_of, usage_of
from gpuwheel.runner.pages import downloads, render
from gpuwheel.runner.pages.job_page import LogRequest, log_values
from gpuwheel.runner.pages.rerun import rerun
from gpuwheel.runner.store.records import Artifact, JobRecord, RunRecord
from gpuwheel.runner.store.runs import RunFilter, Store
from gpuwheel.runner.views.runs import run_json, runs_json
from gpuwheel.runner.views.usage import usage_json

_RUNS_ON_A_PAGE = 50
_ITEMS_ON_A_PAGE = 1000
_MOST_REASONS = 50
_VERDICTS = ("failed", "skipped", "passed")


@dataclass(frozen=True)
class Pages:
    store: Store
    form_secret: str
    rates: tuple[str, ...]

    def routes(self) -> list[BaseRoute]:
        return [
            Route("/", self.runs),
            Route("/runs/{run}", self.run),
            Route("/runs/{run}/usage", self.usage),
            Route("/runs/{run}/test", self.test),
            Route("/runs/{run}/tests", self.tests),
            Route("/runs/{run}/files", self.files),
            Route("/runs/{run}/jobs/{job}", self.job),
            Route("/runs/{run}/jobs/{job}/log", self.log),
            Route("/runs/{run}/artifact", self.artifact),
            Route("/runs/{run}/cancel", self.cancel, methods=["POST"]),
            Route("/runs/{run}/rerun", self.rerun, methods=["POST"]),
            Route("/api/runs", self.runs_api),
            Route("/api/runs/{run}", self.run_api),
            Route("/api/runs/{run}/usage", self.usage_api),
            Mount("/static", StaticFiles(directory=render.STATIC)),
        ]

    def runs(self, request: Request) -> Response:
        exact = _filter(request)
        wanted = replace(exact, ref="", part_of_ref=exact.ref, after=_number(request, "after") or 0)
        runs = self.store.recent(_RUNS_ON_A_PAGE, wanted)
        unpaged = request.url.remove_query_params(["before", "after"])
        links = {}
        if (
            runs
            and (wanted.before or wanted.after)
            and self.store.recent(1, replace(wanted, before=0, after=runs[0].id or 0))
        ):
            links["Newer runs"] = unpaged.include_query_params(after=runs[0].id).query
        may_have_older = len(runs) == _RUNS_ON_A_PAGE or wanted.after
        if runs and may_have_older and self.store.recent(1, replace(wanted, before=runs[-1].id or 0, after=0)):
            links["Older runs"] = unpaged.include_query_params(before=runs[-1].id).query
        choices = {"workflow": self.store.values_in_use("workflow"), "event": self.store.values_in_use("event")}
        return HTMLResponse(render.page("runs", runs=runs, wanted=wanted, links=links, choices=choices))

    def run(self, request: Request) -> Response:
        run = self.store.with_all_failures(self._run(request))
        return self._page(request, "run", run, **render.overview(run))

    def usage(self, request: Request) -> Response:
        run, typed = self._run(request), self._rates(request)
        try:
            rates, problem = parse_rates(typed), None
        except InputError as error:
            rates, problem = {}, error
        values = render.usage_page(self.store, run, rates)
        response = self._page(request, "usage", run, rates=" ".join(typed), problem=problem, **values)
        response.status_code = 400 if problem else 200
        return response

    def tests(self, request: Request) -> Response:
        """List the tests with one verdict, of one job or of all. A test counts once for each of its messages."""
        run, verdict = self._run(request), request.query_params.get("verdict", "failed")
        if verdict not in _VERDICTS:
            raise HTTPException(404, f"No test has the verdict {verdict!r}.")
        job = _job(run, request.query_params["job"]) if "job" in request.query_params else None
        cases: dict[tuple[str, str], JunitCase] = {}
        for each in [job] if job else run.jobs:
            if each.tests and getattr(each.tests, verdict):
                cases |= {
                    (case.name, case.message): case for case in self.store.cases_of(each) if case.verdict == verdict
                }
        reasons = Counter(message for _, message in cases).most_common(_MOST_REASONS) if verdict == "skipped" else []
        listing = _Listing.of(list(cases.values()), request)
        return self._page(request, "tests", run, verdict=verdict, job=job, reasons=reasons, listing=listing)

    def test(self, request: Request) -> Response:
        run, name = self._run(request), request.query_params.get("name", "")
        cases: list[tuple[JobRecord, JunitCase]] = []
        for job in run.jobs:
            cases += [(job, case) for case in self.store.cases_of(job) if case.name == name]
        if not cases:
            raise HTTPException(404, "No job of this run has that test.")
        failed, passed = ([job for job, case in cases if case.verdict == verdict] for verdict in ("failed", "passed"))
        cases.sort(key=lambda pair: pair[1].verdict)
        return self._page(
            request, "test", run, name=name, cases=cases, pattern=pattern_of(failed, passed) if failed else ""
        )

    def job(self, request: Request) -> Response:
        run = self._run(request)
        job = _job(run, request.path_params["job"])
        is_end = request.query_params.get("from") == "end"
        asked = LogRequest(
            follow=_number(request, "follow"),
            first=None if is_end else _number(request, "from"),
            is_end=is_end,
            line=_number(request, "line"),
            annotation=_number(request, "annotation"),
            text=request.query_params.get("q", ""),
        )
        cases = sorted(self.store.cases_of(job), key=lambda case: _VERDICTS.index(case.verdict))
        return self._page(request, "job", run, job=job, cases=cases, **log_values(self.store, job, asked))

    def log(self, request: Request) -> Response:
        job = _job(self._run(request), request.path_params["job"])
        if not (job.log and (self.store.root / job.log).is_file()):
            raise HTTPException(404, "This job has no log.")
        return downloads.file_download(self.store.root / job.log, f"{job.name}.log")

    def artifact(self, request: Request) -> Response:
        artifact, path = _artifact(self._run(request), request), request.query_params.get("file")
        files = [file for file in artifact.files if path in (None, file.path)]
        if not files:
            raise HTTPException(404, "The artifact has no such file.")
        contents = {file.path: self.store.artifacts.verified(artifact, file) for file in files}
        if path:
            return downloads.file_download(contents[path], path.rpartition("/")[2])
        return downloads.zip_download(contents, f"{artifact.name}.zip")

    def files(self, request: Request) -> Response:
        run = self._run(request)
        artifact = _artifact(run, request)
        return self._page(request, "files", run, artifact=artifact, listing=_Listing.of(artifact.files, request))

    def cancel(self, request: Request) -> Response:
        run = self._run(request)
        self.store.request_cancel(run.id or 0)
        return RedirectResponse(f"/runs/{run.id}", 303)

    def rerun(self, request: Request) -> Response:
        run = self._run(request)
        rerun(self.store, run.id or 0, failed_only="failed" in request.query_params)
        return RedirectResponse(f"/runs/{run.id}", 303)

    def runs_api(self, request: Request) -> Response:
        return _json(runs_json(self.store.recent(min(_number(request, "limit") or 20, 1000), _filter(request))))

    def run_api(self, request: Request) -> Response:
        return _json(run_json(self._run(request)))

    def usage_api(self, request: Request) -> Response:
        run = self._run(request)
        return _json(usage_json(usage_of(run, parse_rates(self._rates(request))), trend_of(self.store, run)))

    def problem(self, request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            status, problem = error.status_code, GpuwheelError(error.detail)
        else:
            assert isinstance(error, GpuwheelError)
            status, problem = 400 if isinstance(error, InputError) else 409, error
        if request.url.path.startswith("/api/"):
            return _json({"error": problem.to_json()}, status)
        return HTMLResponse(render.problem_page(problem, request.url.path), status)

    def _run(self, request: Request) -> RunRecord:
        try:
            return self.store.run(_whole_number(request.path_params["run"]), _number(request, "attempt"))
        except InputError as error:
            raise HTTPException(404, error.message) from error

    def _rates(self, request: Request) -> list[str]:
        return request.query_params.getlist("rate") or list(self.rates)

    def _page(self, request: Request, template: str, run: RunRecord, **values: Any) -> Response:
        """Answer with a page of a run. Its links name the attempt, so that they mean the same after a rerun."""
        values |= {
            "attempts": self.store.last_attempt(run.id or 0),
            "base": f"/runs/{run.id}",
            "attempt": f"attempt={run.attempt}",
            "is_ambiguous": "line" in request.query_params and "attempt" not in request.query_params,
            "is_cancelling": run.conclusion == "running" and self.store.is_cancel_requested(run),
        }
        return HTMLResponse(render.page(template, run=run, csrf=self.form_secret, **values))


@dataclass(frozen=True)
class _Listing:
    """One page of a long list."""

    shown: Sequence[Any]
    total: int
    links: dict[str, str]
    """The queries of the pages on either side, by their titles."""

    @classmethod
    def of(cls, items: Sequence[Any], request: Request) -> "_Listing":
        start, links = _number(request, "from") or 0, {}
        if start:
            links["Earlier"] = request.url.include_query_params(**{"from": max(0, start - _ITEMS_ON_A_PAGE)}).query
        if start + _ITEMS_ON_A_PAGE < len(items):
            links["Later"] = request.url.include_query_params(**{"from": start + _ITEMS_ON_A_PAGE}).query
        return cls(items[start : start + _ITEMS_ON_A_PAGE], len(items), links)


def _job(run: RunRecord, job_id: str) -> JobRecord:
    for job in run.jobs:
        if render.job_id(job) == job_id:
            return job
    raise HTTPException(404, "This attempt has no such job.")


def _artifact(run: RunRecord, request: Request) -> Artifact:
    artifact = next((each for each in run.artifacts if each.name == request.query_params.get("name")), None)
    if artifact is None:
        raise HTTPException(404, "This run has no such artifact.")
    if artifact.attempt > run.attempt:
        raise GpuwheelError(
            f"{artifact.name} is now that of attempt {artifact.attempt}, and not of attempt {run.attempt}",
            remedy="A run keeps only the latest artifact of each name. The later attempt's page has that one.",
        )
    return artifact


def _filter(request: Request) -> RunFilter:
    texts: dict[str, Any] = {
        name: request.query_params.get(name, "").strip() for name in ("conclusion", "workflow", "event", "ref", "text")
    }
    return RunFilter(**texts, before=_number(request, "before") or 0)


def _number(request: Request, name: str) -> int | None:
    return _whole_number(text) if (text := request.query_params.get(name)) else None


def _whole_number(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 18):
        raise InputError(f"{text!r} is not a number")
    return int(text)


def _json(fields: dict[str, Any], status: int = 200) -> Response:
    return JSONResponse({"schema": 1, **fields}, status)
