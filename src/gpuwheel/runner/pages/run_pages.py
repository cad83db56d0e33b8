"""Serves the list of runs, a run's overview and usage, and the buttons that cancel or repeat a run."""

from collections.abc import Sequence

from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from gpuwheel.core.errors import InputError
from gpuwheel.runner.insight.usage import parse_rates
from gpuwheel.runner.pages import render
from gpuwheel.runner.pages.handlers import Handlers, query_filter, query_number
from gpuwheel.runner.pages.rerun import rerun
from gpuwheel.runner.store.records import RunRecord
from gpuwheel.runner.store.run_filter import RunFilter

_RUNS_ON_A_PAGE = 50


class RunPages(Handlers):
    """The handlers for runs as a whole."""

    def runs(self, request: Request) -> Response:
        """List one page of the runs that match the address's filter."""
        # Unlike the API, the page also matches a part of a ref.
        exact = query_filter(request)
        wanted = replace(exact, ref="", part_of_ref=exact.ref, after=query_number(request, "after") or 0)

        runs = self.store.recent(_RUNS_ON_A_PAGE, wanted)
        links = self._paging_links(request, wanted, runs)
        choices = {"workflow": self.store.values_in_use("workflow"), "event": self.store.values_in_use("event")}
        return HTMLResponse(render.page("runs", runs=runs, wanted=wanted, links=links, choices=choices))

    def _paging_links(self, request: Request, wanted: RunFilter, runs: Sequence[RunRecord]) -> dict[str, str]:
        """Return the query strings of the pages of newer and older runs, where there are any, by their titles."""
        if not runs:
            return {}
        newest, oldest = runs[0], runs[-1]
        unpaged = request.url.remove_query_params(["before", "after"])

        links = {}
        may_have_newer = wanted.before or wanted.after
        if may_have_newer and self.store.recent(1, replace(wanted, before=0, after=newest.id or 0)):
            links["Newer runs"] = unpaged.include_query_params(after=newest.id).query
        may_have_older = len(runs) == _RUNS_ON_A_PAGE or wanted.after
        if may_have_older and self.store.recent(1, replace(wanted, before=oldest.id or 0, after=0)):
            links["Older runs"] = unpaged.include_query_params(before=oldest.id).query
        return links

    def run(self, request: Request) -> Response:
        """Show a run's overview: its jobs, the causes of its failures, and its artifacts."""
        run = self.store.with_all_failures(self.find_run(request))
        return self.render_page(request, "run", run, **render.overview(run))

    def usage(self, request: Request) -> Response:
        """Show a run's time and cost. With invalid rates, the page has the error and no costs."""
        run = self.find_run(request)
        rate_texts = self.requested_rates(request)
        problem = None
        try:
            rates = parse_rates(rate_texts)
        except InputError as error:
            rates = {}
            problem = error

        values = render.usage_page(self.store, run, rates)
        response = self.render_page(request, "usage", run, rates=" ".join(rate_texts), problem=problem, **values)
        if problem:
            response.status_code = 400
        return response

    def cancel(self, request: Request) -> Response:
        """Ask a run to stop, and redirect to its page."""
        run = self.find_run(request)
        self.store.request_cancel(run.id or 0)
        return RedirectResponse(f"/runs/{run.id}", 303)

    def rerun(self, request: Request) -> Response:
        """Start another attempt of a run, and redirect to its page."""
        run = self.find_run(request)
        rerun(self.store, run.id or 0, failed_only="failed" in request.query_params)
        return RedirectResponse(f"/runs/{run.id}", 303)
