"""What the request handlers share: reading an address's parameters, finding what it names, and rendering."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from gpuwheel.core.errors import InputError
from gpuwheel.runner.pages import render
from gpuwheel.runner.store.records import JobRecord, RunRecord
from gpuwheel.runner.store.run_filter import RunFilter
from gpuwheel.runner.store.runs import Store

VERDICTS = ("failed", "skipped", "passed")
"""The verdicts of tests, in the order in which pages list them."""

_ITEMS_ON_A_PAGE = 1000


@dataclass(frozen=True)
class Handlers:
    """The base of each group of request handlers."""

    store: Store
    form_secret: str
    """The CSRF token that forms have to send back."""
    rates: tuple[str, ...]
    """The prices that the server was started with."""

    def find_run(self, request: Request) -> RunRecord:
        """Return the run and attempt that an address names, or answer with status 404."""
        try:
            return self.store.run(_parse_number(request.path_params["run"]), query_number(request, "attempt"))
        except InputError as error:
            raise HTTPException(404, error.message) from error

    def requested_rates(self, request: Request) -> list[str]:
        """Return the prices that an address gives, or else the server's."""
        return request.query_params.getlist("rate") or list(self.rates)

    def render_page(self, request: Request, template: str, run: RunRecord, **values: Any) -> Response:
        """Render one of a run's pages. Its links name the attempt, so that they mean the same after a rerun."""
        values |= {
            "attempts": self.store.last_attempt(run.id or 0),
            "base": f"/runs/{run.id}",
            "attempt": f"attempt={run.attempt}",
            "is_ambiguous": "line" in request.query_params and "attempt" not in request.query_params,
            "is_cancelling": run.conclusion == "running" and self.store.is_cancel_requested(run),
        }
        return HTMLResponse(render.page(template, run=run, csrf=self.form_secret, **values))


@dataclass(frozen=True)
class Listing:
    """One page of a long list."""

    shown: Sequence[Any]
    total: int
    links: dict[str, str]
    """The query strings of the pages on either side, by their titles."""

    @classmethod
    def of(cls, items: Sequence[Any], request: Request) -> "Listing":
        """Return the page of `items` that starts at an address's `from` parameter."""
        start = query_number(request, "from") or 0
        end = start + _ITEMS_ON_A_PAGE

        links = {}
        if start:
            links["Earlier"] = request.url.include_query_params(**{"from": max(0, start - _ITEMS_ON_A_PAGE)}).query
        if end < len(items):
            links["Later"] = request.url.include_query_params(**{"from": end}).query
        return cls(items[start:end], len(items), links)


def find_job(run: RunRecord, job_id: str) -> JobRecord:
    """Return the job that an id from an address stands for, or answer with status 404."""
    for job in run.jobs:
        if render.job_id(job) == job_id:
            return job
    raise HTTPException(404, "This attempt has no such job.")


def query_filter(request: Request) -> RunFilter:
    """Return the filter for runs that an address's query gives."""
    query = request.query_params
    return RunFilter(
        conclusion=query.get("conclusion", "").strip(),
        workflow=query.get("workflow", "").strip(),
        event=query.get("event", "").strip(),
        ref=query.get("ref", "").strip(),
        text=query.get("text", "").strip(),
        before=query_number(request, "before") or 0,
    )


def query_number(request: Request, name: str) -> int | None:
    """Return a query parameter as a whole number, or None if it is missing or empty."""
    text = request.query_params.get(name)
    if not text:
        return None
    return _parse_number(text)


def _parse_number(text: str) -> int:
    """Parse a whole number that is small enough for SQLite, or raise an InputError."""
    if not (text.isascii() and text.isdecimal() and len(text) < 18):
        raise InputError(f"{text!r} is not a number")
    return int(text)
