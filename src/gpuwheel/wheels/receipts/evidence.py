"""Compares receipts with a plan: was each file built from this commit, and has it passed every planned test?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.wording import some_of
from gpuwheel.wheels.config.packages import normalised
from gpuwheel.wheels.plan.cells import BuildCell, Plan, TestCell
from gpuwheel.wheels.products import best_for
from gpuwheel.wheels.receipts.folder import Receipts, digests_of
from gpuwheel.wheels.receipts.records import CheckoutState, TestReceipt


@dataclass
class Evidence:
    """What the receipts show to be wrong with a set of files, and what they fail to show."""

    refusals: list[GpuwheelError] = field(default_factory=list)
    """What the receipts show to be wrong: a file of another commit, or one that failed."""
    uncommitted: list[GpuwheelError] = field(default_factory=list)
    """Files that were built from this commit with changes."""
    missing: list[str] = field(default_factory=list)
    """What the plan asks for, and no receipt shows to be done."""
    untested_gpus: list[str] = field(default_factory=list)
    """The promised GPUs on whose architecture no test of any of the files has passed."""


def gather_evidence(
    plan: Plan,
    wheels: Mapping[str, Sequence[Path]],
    sdists: Sequence[Path],
    folder: Path,
    commit: str | None,
    *,
    takes_reused: bool = False,
) -> Evidence:
    """Compare the receipts in `folder` with a plan, and return what has failed or is missing.

    `wheels` has the files of each cell that has any, by cell id. `takes_reused` lets a test result that was reused from
    an earlier run count, which it must not for a release.
    """
    return _Comparison(plan, wheels, sdists, Receipts.beside(folder), commit, takes_reused).evidence()


class _Comparison:
    """Collects the evidence for one plan and one set of files."""

    def __init__(
        self,
        plan: Plan,
        wheels: Mapping[str, Sequence[Path]],
        sdists: Sequence[Path],
        receipts: Receipts,
        commit: str | None,
        takes_reused: bool,
    ) -> None:
        self._plan = plan
        self._wheels = wheels
        self._receipts = receipts
        self._commit = commit
        self._takes_reused = takes_reused
        self._found = Evidence()

        builds = [tuple(files) for files in wheels.values()]
        builds += [(sdist,) for sdist in sdists]
        self._builds = list(dict.fromkeys(builds))
        """The files that each build made together."""
        self._digests = digests_of(chain.from_iterable(self._builds))

    def evidence(self) -> Evidence:
        """Check every build, load check and test of the plan, and return what was found."""
        for files in self._builds:
            self._check_build(files)
            for file in files:
                self._check_for_failures(file.name)

        for cell in self._plan.wheels:
            if cell.id in self._wheels:
                self._check_loads(cell)
        for test in self._plan.tests:
            if test.build.id in self._wheels:
                self._check_test(test)

        for name in self._receipts.unreadable:
            self._found.missing.append(f"{name} (it cannot be read)")
        self._found.untested_gpus = self._untested_gpus()
        return self._found

    def _untested_gpus(self) -> list[str]:
        """Return the names of the promised GPUs on whose architecture no test has passed."""
        tested = set()
        for name in self._digests:
            for receipt in self._tests_of(name):
                conditions = receipt.conditions
                if receipt.status == "passed" and receipt.kind == "gpu" and conditions.gpu and not conditions.is_custom:
                    tested.add(conditions.gpu.architecture)

        untested = []
        for cell in self._plan.wheels:
            for code in cell.promised_code:
                for gpu in code.gpus:
                    if gpu.architecture.partition(":")[0] not in tested:
                        untested.append(gpu.name)
        return list(dict.fromkeys(untested))

    def _check_build(self, files: Sequence[Path]) -> None:
        """Check that the files of one build have a receipt, and that all their parts are from this commit."""
        name = some_of(file.name for file in files)
        receipt = self._receipts.of_build({file.name: self._digests[file.name] for file in files})
        if receipt is None:
            self._found.missing.append(f"the build of {name}")
            return

        self._check_source(name, receipt.source)
        for cell_id, source in receipt.reused.items():
            if source is None:
                self._found.missing.append(f"the build of {cell_id}, which went into {name}")
            else:
                self._check_source(f"{cell_id}, which went into {name}", source)

    def _check_source(self, what: str, source: CheckoutState) -> None:
        """Check that something was built from this commit, without uncommitted changes."""
        if source.commit == self._commit:
            if not source.clean:
                message = f"was built with changes that are not in the commit: {some_of(source.changed)}"
                remedy = "Commit, undo or ignore them, and build again. --allow-dirty publishes it as it is."
                self._found.uncommitted.append(GpuwheelError(message, where=what, remedy=remedy))
        elif source.commit is None or self._commit is None:
            self._found.missing.append(f"the commit of {what} (it was not built, or is not published, in a checkout)")
        else:
            message = f"was built from the commit {source.commit[:12]}, and this is {self._commit[:12]}"
            remedy = "Build it again from this commit. If that build fails, this file is what an earlier one left."
            self._found.refusals.append(GpuwheelError(message, where=what, remedy=remedy))

    def _check_for_failures(self, name: str) -> None:
        """Record a refusal for each load check or test of a file that failed."""
        for receipt in self._tests_of(name):
            if receipt.status == "failed":
                remedy = (
                    f"Mend it and test again. If that run does not count, delete {self._receipts.path_of(receipt)}."
                )
                failure = GpuwheelError(f"{receipt.id} failed: {receipt.reason}", where=name, remedy=remedy)
                self._found.refusals.append(failure)

    def _check_loads(self, cell: BuildCell) -> None:
        """Check that a load check of a cell's wheel was tried with each of its Pythons.

        One that could not run counts, since a wheel may need a driver or a sibling that only the tests have.
        """
        files = self._wheels[cell.id]
        name = best_for(files, None).name
        tried = set()
        for receipt in self._tests_of_all(files):
            if receipt.kind == "load":
                tried.add(receipt.conditions.python)

        pythons = self._plan.config.pythons
        if cell.python:
            pythons = (cell.python,)
        for python in pythons:
            if tried.isdisjoint([str(python), None]):
                self._found.missing.append(f"the load check of {name} with Python {python}")

    def _check_test(self, test: TestCell) -> None:
        """Record a planned test as missing, unless some receipt proves that it passed for this release."""
        files = self._files_used_by(test.build, test)
        receipts = [receipt for receipt in self._tests_of_all(files) if _is_run_of(test, receipt)]
        if any(receipt.status == "failed" for receipt in receipts):
            return  # It is among the refusals.

        objections = [self._why_not_enough(receipt, test) for receipt in receipts]
        if not objections:
            self._found.missing.append(test.id)
        elif all(objections):
            self._found.missing.append(f"{test.id} ({objections[0]})")

    def _why_not_enough(self, receipt: TestReceipt, test: TestCell) -> str:
        """Return why a receipt does not prove a test for this release, or an empty string if it does."""
        source, conditions = receipt.source, receipt.conditions
        if receipt.status != "passed":
            return "it did not run"
        if receipt.is_reused and not self._takes_reused:
            return "its result was taken from an earlier run"
        if conditions.settings != test.settings:
            return "it ran with other settings than the table's"
        if source and source.commit and source.commit != self._commit:
            return f"it ran the tests of the commit {source.commit[:12]}"
        if source and not source.clean and not self._found.uncommitted:
            return f"it ran with changes to {some_of(source.changed)}"
        return self._why_siblings_differ(receipt, test)

    def _why_siblings_differ(self, receipt: TestReceipt, test: TestCell) -> str:
        """Return which sibling package a test took from outside this release, or an empty string if none."""
        conditions = receipt.conditions
        for cell in self._plan.companions(test.build, test.environment):
            if normalised(cell.package.name or "") in test.outside_siblings:
                continue  # The table has this test take it from elsewhere.
            names = [file.name for file in self._files_used_by(cell, test)]
            if not names or normalised(names[0].partition("-")[0]) not in conditions.installed:
                continue  # Nothing required it.
            if all(conditions.companions.get(name) != self._digests[name] for name in names):
                return f"it ran without this release's {names[0]}"
        return ""

    def _files_used_by(self, cell: BuildCell, test: TestCell) -> Sequence[Path]:
        """Return the files of a cell that a test may have used: the variant for its GPU, or else any of them."""
        files = self._wheels.get(cell.id, ())
        capability = test.environment.capability
        if files and capability:
            return [best_for(files, capability)]
        return files

    def _tests_of_all(self, files: Sequence[Path]) -> list[TestReceipt]:
        """Return the receipts of the load checks and tests of several files."""
        receipts = []
        for file in files:
            receipts += self._tests_of(file.name)
        return receipts

    def _tests_of(self, name: str) -> list[TestReceipt]:
        """Return the receipts of the load checks and tests that ran with exactly this file's contents."""
        return [receipt for receipt in self._receipts.tests if receipt.conditions.sha256 == self._digests[name]]


def _is_run_of(test: TestCell, receipt: TestReceipt) -> bool:
    """Say whether a receipt is that of a planned test, or of a run that covers it.

    Outside the test matrix, a machine with a GPU runs the command only on that GPU, which covers the CPU test too.
    """
    if receipt.id == test.id:
        return True
    is_on_cpu = test.environment.gpu is None and not test.environment.is_on_cpu_device
    ran_in_its_place = receipt.kind == "gpu" and not receipt.conditions.is_matrix_row
    return is_on_cpu and ran_in_its_place and receipt.conditions.python == str(test.environment.python)
