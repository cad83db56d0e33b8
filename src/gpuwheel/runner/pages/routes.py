"""Maps each address to its handler, and turns errors into responses."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.runner.pages import render
from gpuwheel.runner.pages.artifact_pages import ArtifactPages
from gpuwheel.runner.pages.job_page import JobPages
from gpuwheel.runner.pages.json_api import JsonApi, json_response
from gpuwheel.runner.pages.result_pages import ResultPages
from gpuwheel.runner.pages.run_pages import RunPages
from gpuwheel.runner.store.runs import Store


def make_routes(store: Store, form_secret: str, rates: tuple[str, ...]) -> list[BaseRoute]:
    """Return all routes of the server for one run store."""
    runs = RunPages(store, form_secret, rates)
    results = ResultPages(store, form_secret, rates)
    jobs = JobPages(store, form_secret, rates)
    artifacts = ArtifactPages(store, form_secret, rates)
    api = JsonApi(store, form_secret, rates)
    return [
        Route("/", runs.runs),
        Route("/runs/{run}", runs.run),
        Route("/runs/{run}/usage", runs.usage),
        Route("/runs/{run}/cancel", runs.cancel, methods=["POST"]),
        Route("/runs/{run}/rerun", runs.rerun, methods=["POST"]),
        Route("/runs/{run}/test", results.test),
        Route("/runs/{run}/tests", results.tests),
        Route("/runs/{run}/jobs/{job}", jobs.job),
        Route("/runs/{run}/jobs/{job}/log", jobs.log),
        Route("/runs/{run}/files", artifacts.files),
        Route("/runs/{run}/artifact", artifacts.download),
        Route("/api/runs", api.runs),
        Route("/api/runs/{run}", api.run),
        Route("/api/runs/{run}/usage", api.usage),
        Mount("/static", StaticFiles(directory=render.STATIC)),
    ]


def error_response(request: Request, error: Exception) -> Response:
    """Answer a request whose handler raised an expected error: with JSON below /api, and with a page elsewhere."""
    if isinstance(error, HTTPException):
        problem = GpuwheelError(error.detail)
        status = error.status_code
    else:
        assert isinstance(error, GpuwheelError)
        problem = error
        status = 400 if isinstance(error, InputError) else 409

    if request.url.path.startswith("/api/"):
        return json_response({"error": problem.to_json()}, status)
    return HTMLResponse(render.problem_page(problem, request.url.path), status)
