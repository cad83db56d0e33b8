"""The promise of a run of the table's pipeline, in the terminal."""

import os
import shlex

import click

from gpuwheel.core.promise import Footnotes, Promise
from gpuwheel.core.terminal import STYLES, Span, bold, one_line, show, show_table
from gpuwheel.core.wording import some_of
from gpuwheel.runner.store.artifacts import is_expired
from gpuwheel.runner.store.records import Artifact, RunRecord

_MOST_NAMED = 3


def promise_of(run: RunRecord) -> Promise | None:
    """Return the promise that this attempt's gate has left, if it has run."""
    for job in reversed(run.jobs):
        if job.promise:
            return job.promise.explained_by(run.jobs)
    return None


def show_promise(run: RunRecord) -> None:
    """Show the table, whether the wheels can be released, and where they are."""
    promise = promise_of(run)
    if promise is None:
        return
    show("\n", bold("Promise"))
    if promise.wheels:
        _show_proofs(promise)
        show()
    style = STYLES["warning" if promise.obstacles else "success"]
    show(Span(promise.verdict, style), ":" if promise.obstacles else ".")
    for obstacle in promise.obstacles:
        show("  - ", one_line(obstacle))
    if promise.advice:
        show(one_line(promise.advice))
    _show_where_wheels_are(run, promise)


def _show_proofs(promise: Promise) -> None:
    footnotes = Footnotes()
    rows = []
    for wheel in promise.wheels:
        row = [Span(one_line(wheel.name))]
        for proof in promise.proofs_of(wheel):
            row.append(Span(footnotes.cell(proof), STYLES[proof.conclusion] if proof else ""))
        rows.append(row)
    show_table(promise.headings, rows)
    for remark, number in footnotes.numbers.items():
        show(f"  ({number}) {one_line(remark)}")


def _show_where_wheels_are(run: RunRecord, promise: Promise) -> None:
    artifacts = _artifacts_with_wheels(run, promise)
    if not artifacts:
        return
    names = [artifact.name for artifact in artifacts]
    place = f"the artifact{'s' if len(names) > 1 else ''} {one_line(some_of(names, _MOST_NAMED))}"
    if any(map(is_expired, artifacts)):
        show(f"\nThe wheels were in {place}, and have expired.")
        return
    if len(names) > _MOST_NAMED:
        names = [os.path.commonprefix(names) + "*"]  # noqa: RUF071 (these are no paths)
    command = shlex.join(["gpuwheel", "runs", "download", str(run.id), *names, "--out", f"run-{run.id}"])
    show(f"\nThe wheels are in {place}. To get them:")
    click.echo(f"  {one_line(command)}")  # `show` would fold it on a narrow terminal, and it could not be pasted.


def _artifacts_with_wheels(run: RunRecord, promise: Promise) -> list[Artifact]:
    """Return the smallest artifact that holds each of the table's files."""
    holders: dict[str, Artifact] = {}
    for artifact in sorted(run.artifacts, key=lambda each: each.size):
        for file in artifact.files:
            holders.setdefault(file.sha256, artifact)
    found = [holders[wheel.sha256] for wheel in promise.wheels if wheel.sha256 in holders]
    return list({artifact.name: artifact for artifact in found}.values())
