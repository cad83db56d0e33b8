"""Serves the JSON API, which gives the same documents as the `gpuwheel runs` commands do with --json."""

from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from gpuwheel.runner.insight.usage import parse_rates, trend_of, usage_of
from gpuwheel.runner.pages.handlers import Handlers, query_filter, query_number
from gpuwheel.runner.views.runs import run_json, runs_json
from gpuwheel.runner.views.usage import usage_json

_DEFAULT_LIMIT = 20
_HIGHEST_LIMIT = 1000


class JsonApi(Handlers):
    """The handlers for the addresses below /api."""

    def runs(self, request: Request) -> Response:
        """List the newest runs that match the address's filter."""
        limit = min(query_number(request, "limit") or _DEFAULT_LIMIT, _HIGHEST_LIMIT)
        return json_response(runs_json(self.store.recent(limit, query_filter(request))))

    def run(self, request: Request) -> Response:
        """Describe one run, with its jobs and artifacts."""
        return json_response(run_json(self.find_run(request)))

    def usage(self, request: Request) -> Response:
        """Give a run's time and cost, with the times of the runs before it."""
        run = self.find_run(request)
        usage = usage_of(run, parse_rates(self.requested_rates(request)))
        return json_response(usage_json(usage, trend_of(self.store, run)))


def json_response(fields: dict[str, Any], status: int = 200) -> Response:
    """Return a response with some JSON fields, after the version of their schema."""
    return JSONResponse({"schema": 1, **fields}, status)
