"""What each address answers. The API has the JSON of the commands of the same names."""

from dataclasses import dataclass
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.core.junit import Case
from gpuwheel.runner.insight import logs
from gpuwheel.runner.insight.causes import pattern_of
from gpuwheel.runner.insight.usage import parse_rates, trend_of, usage_of
from gpuwheel.runner.pages import downloads, render
from gpuwheel.runner.pages.log_markup import coloured, folded
from gpuwheel.runner.pages.rerun import rerun
from gpuwheel.runner.store.records import JobRecord, RunRecord
from gpuwheel.runner.store.runs import RunFilter, Store
from gpuwheel.runner.views.runs import run_json, runs_json
from gpuwheel.runner.views.usage import usage_json

_RUNS_ON_A_PAGE = 50
_LINES_BEFORE = 100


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
        wanted = _filter(request)
        runs = self.store.recent(_RUNS_ON_A_PAGE + 1, wanted)
        older = request.url.include_query_params(before=runs[-2].id).query if len(runs) > _RUNS_ON_A_PAGE else None
        choices = {"workflow": self.store.values_in_use("workflow"), "event": self.store.values_in_use("event")}
        return HTMLResponse(
            render.page("runs", runs=runs[:_RUNS_ON_A_PAGE], wanted=wanted, older=older, choices=choices)
        )

    def run(self, request: Request) -> Response:
        run = self._run(request)
        return self._page(request, "run", run, **render.overview(run))

    def usage(self, request: Request) -> Response:
        run, rates = self._run(request), self._rates(request)
        return self._page(
            request, "usage", run, rates=" ".join(rates), **render.usage_page(self.store, run, parse_rates(rates))
        )

    def test(self, request: Request) -> Response:
        run, name = self._run(request), request.query_params.get("name", "")
        cases: list[tuple[JobRecord, Case]] = []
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
        job, text, line = _job(request, run), request.query_params.get("q", ""), _number(request, "line")
        file = self.store.root / (job.log or "none")
        window = logs.read_window(file, max(1, line - _LINES_BEFORE) if line else _number(request, "from"))
        matches = (
            [(number, coloured(each)) for number, each in logs.search(file, text)] if text and file.is_file() else []
        )
        cases = sorted(self.store.cases_of(job), key=lambda case: case.verdict)
        values = {"window": window, "folds": folded(window.lines, job, line), "page_size": logs.LINES_IN_A_WINDOW}
        return self._page(request, "job", run, job=job, text=text, matches=matches, cases=cases, **values)

    def log(self, request: Request) -> Response:
        job = _job(request, self._run(request))
        if not (job.log and (self.store.root / job.log).is_file()):
            raise HTTPException(404, "This job has no log.")
        return downloads.file_download(self.store.root / job.log, f"{job.name}.log")

    def artifact(self, request: Request) -> Response:
        name, path = request.query_params.get("name"), request.query_params.get("file")
        artifact = next((each for each in self._run(request).artifacts if each.name == name), None)
        files = [file for file in artifact.files if path in (None, file.path)] if artifact else []
        if not (artifact and files):
            raise HTTPException(404, "This run has no such artifact.")
        contents = {file.path: self.store.artifacts.verified(artifact, file) for file in files}
        if path:
            return downloads.file_download(contents[path], path.rpartition("/")[2])
        return downloads.zip_download(contents, f"{artifact.name}.zip")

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
        return HTMLResponse(render.page("problem", problem=problem), status)

    def _run(self, request: Request) -> RunRecord:
        try:
            return self.store.run(_whole_number(request.path_params["run"]), _number(request, "attempt"))
        except InputError as error:
            raise HTTPException(404, error.message) from error

    def _rates(self, request: Request) -> list[str]:
        return request.query_params.getlist("rate") or list(self.rates)

    def _page(self, request: Request, template: str, run: RunRecord, **values: Any) -> Response:
        attempts = self.store.last_attempt(run.id or 0)
        links = {
            "base": f"/runs/{run.id}",
            "attempt": f"attempt={run.attempt}" if "attempt" in request.query_params else "",
        }
        return HTMLResponse(render.page(template, run=run, attempts=attempts, csrf=self.form_secret, **links, **values))


def _job(request: Request, run: RunRecord) -> JobRecord:
    for job in run.jobs:
        if render.job_id(job) == request.path_params["job"]:
            return job
    raise HTTPException(404, "This attempt has no such job.")


def _filter(request: Request) -> RunFilter:
    texts = {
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
