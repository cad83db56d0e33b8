"""Prints the promise of a run of the generated pipeline: how far each wheel is proven on each GPU."""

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
    """Return the promise that this attempt's gate job has recorded, or None if no gate has run."""
    for job in reversed(run.jobs):
        if job.promise:
            return job.promise.explained_by(run.jobs)
    return None


def show_promise(run: RunRecord) -> None:
    """Print the promise's table, whether the wheels can be released, and where they are."""
    promise = promise_of(run)
    if promise is None:
        return
    show("\n", bold("Promise"))
    if promise.wheels:
        _show_proofs(promise)
        show()

    if promise.obstacles:
        show(Span(promise.verdict, STYLES["warning"]), ":")
    else:
        show(Span(promise.verdict, STYLES["success"]), ".")
    for obstacle in promise.obstacles:
        show("  - ", one_line(obstacle))
    if promise.advice:
        show(one_line(promise.advice))
    _show_where_wheels_are(run, promise)


def _show_proofs(promise: Promise) -> None:
    """Print the table with a row for each wheel and a column for each GPU, and then its footnotes."""
    footnotes = Footnotes()
    rows = []
    for wheel in promise.wheels:
        row = [Span(one_line(wheel.name))]
        for proof in promise.proofs_of(wheel):
            style = ""
            if proof:
                style = STYLES[proof.conclusion]
            row.append(Span(footnotes.cell(proof), style))
        rows.append(row)
    show_table(promise.headings, rows)
    for remark, number in footnotes.numbers.items():
        show(f"  ({number}) {one_line(remark)}")


def _show_where_wheels_are(run: RunRecord, promise: Promise) -> None:
    """Print which artifacts have the wheels, and the command that downloads them."""
    artifacts = _artifacts_with_wheels(run, promise)
    if not artifacts:
        return
    names = [artifact.name for artifact in artifacts]
    noun = "artifacts" if len(names) > 1 else "artifact"
    place = f"the {noun} {one_line(some_of(names, _MOST_NAMED))}"
    if any(map(is_expired, artifacts)):
        show(f"\nThe wheels were in {place}, and have expired.")
        return

    if len(names) > _MOST_NAMED:
        names = [os.path.commonprefix(names) + "*"]  # noqa: RUF071 (these are no paths)
    command = shlex.join(["gpuwheel", "runs", "download", str(run.id), *names, "--out", f"run-{run.id}"])
    show(f"\nThe wheels are in {place}. To get them:")
    click.echo(f"  {one_line(command)}")  # `show` would fold it on a narrow terminal, and it could not be pasted.


def _artifacts_with_wheels(run: RunRecord, promise: Promise) -> list[Artifact]:
    """Return the artifacts to download for the promise's wheels: for each wheel, the smallest that has it."""
    holders: dict[str, Artifact] = {}
    for artifact in sorted(run.artifacts, key=lambda artifact: artifact.size):
        for file in artifact.files:
            holders.setdefault(file.sha256, artifact)
    found = [holders[wheel.sha256] for wheel in promise.wheels if wheel.sha256 in holders]
    return list({artifact.name: artifact for artifact in found}.values())
