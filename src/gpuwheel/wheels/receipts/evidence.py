"""Holds receipts to a plan: is each file this commit's, and has it passed all that was planned for it?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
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
    refusals: list[GpuwheelError] = field(default_factory=list)
    """What the receipts show to be wrong: a file of another commit, or one that failed."""
    uncommitted: list[GpuwheelError] = field(default_factory=list)
    """Files that were built from this commit with changes."""
    missing: list[str] = field(default_factory=list)
    """What the plan asks for, and no receipt shows to be done."""
    untested_gpus: list[str] = field(default_factory=list)
    """The promised GPUs on whose architecture no test of any of the files has passed."""


def weigh(
    plan: Plan,
    wheels: Mapping[str, Sequence[Path]],
    sdists: Sequence[Path],
    folder: Path,
    commit: str | None,
    *,
    takes_reused: bool = False,
) -> Evidence:
    """Compare the receipts in `folder` with a plan. `wheels` has the files of each cell that has any, by id.

    `takes_reused` lets the result of an earlier run count. For a release, it does not.
    """
    return _Comparison(plan, wheels, sdists, Receipts.beside(folder), commit, takes_reused).evidence()


class _Comparison:
    def __init__(
        self,
        plan: Plan,
        wheels: Mapping[str, Sequence[Path]],
        sdists: Sequence[Path],
        receipts: Receipts,
        commit: str | None,
        takes_reused: bool,
    ) -> None:
        self._takes_reused = takes_reused
        self._plan, self._wheels, self._receipts, self._commit = plan, wheels, receipts, commit
        self._builds = list(dict.fromkeys([*map(tuple, wheels.values()), *((sdist,) for sdist in sdists)]))
        """The files that each build made together."""
        self._digests = digests_of(file for files in self._builds for file in files)
        self._found = Evidence()

    def evidence(self) -> Evidence:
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
        self._found.missing += [f"{name} (it cannot be read)" for name in self._receipts.unreadable]
        self._found.untested_gpus = self._untested_gpus()
        return self._found

    def _untested_gpus(self) -> list[str]:
        passed = (each for name in self._digests for each in self._tests_of(name) if each.status == "passed")
        on_gpus = (each.conditions for each in passed if each.kind == "gpu" and not each.conditions.is_custom)
        tested = {conditions.gpu.architecture for conditions in on_gpus if conditions.gpu}
        promised = (gpu for cell in self._plan.wheels for code in cell.promised_code for gpu in code.gpus)
        return list(dict.fromkeys(gpu.name for gpu in promised if gpu.architecture.partition(":")[0] not in tested))

    def _check_build(self, files: Sequence[Path]) -> None:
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
        for receipt in self._tests_of(name):
            if receipt.status == "failed":
                remedy = (
                    f"Mend it and test again. If that run does not count, delete {self._receipts.path_of(receipt)}."
                )
                failure = GpuwheelError(f"{receipt.id} failed: {receipt.reason}", where=name, remedy=remedy)
                self._found.refusals.append(failure)

    def _check_loads(self, cell: BuildCell) -> None:
        """A load check that could not run counts, since a wheel may need a driver or a sibling that only tests have."""
        name = best_for(self._wheels[cell.id], None).name
        receipts = (receipt for file in self._wheels[cell.id] for receipt in self._tests_of(file.name))
        tried = {receipt.conditions.python for receipt in receipts if receipt.kind == "load"}
        for python in (cell.python,) if cell.python else self._plan.config.pythons:
            if tried.isdisjoint([str(python), None]):
                self._found.missing.append(f"the load check of {name} with Python {python}")

    def _check_test(self, test: TestCell) -> None:
        receipts = [each for file in self._to_test(test.build, test) for each in self._tests_of(file.name)]
        receipts = [receipt for receipt in receipts if _is_run_of(test, receipt)]
        if any(receipt.status == "failed" for receipt in receipts):
            return  # It is among the refusals.
        doubts = [self._why_not_enough(receipt, test) for receipt in receipts]
        if not doubts:
            self._found.missing.append(test.id)
        elif all(doubts):
            self._found.missing.append(f"{test.id} ({doubts[0]})")

    def _why_not_enough(self, receipt: TestReceipt, test: TestCell) -> str:
        """Say why the receipt of a test does not prove it for this release, or return nothing if it does."""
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
        for cell in self._plan.companions(test.build, test.environment):
            if normalised(cell.package.name or "") in test.outside_siblings:
                continue  # The table has this test take it from elsewhere.
            names = [file.name for file in self._to_test(cell, test)]
            if not names or normalised(names[0].partition("-")[0]) not in conditions.installed:
                continue  # Nothing required it.
            if all(conditions.companions.get(name) != self._digests[name] for name in names):
                return f"it ran without this release's {names[0]}"
        return ""

    def _to_test(self, cell: BuildCell, test: TestCell) -> Sequence[Path]:
        """Return the files of a cell that a test may have used: on a GPU the variant for it, and else any."""
        files, capability = self._wheels.get(cell.id, ()), test.environment.capability
        return [best_for(files, capability)] if files and capability else files

    def _tests_of(self, name: str) -> list[TestReceipt]:
        return [receipt for receipt in self._receipts.tests if receipt.conditions.sha256 == self._digests[name]]


def _is_run_of(test: TestCell, receipt: TestReceipt) -> bool:
    """Outside the test matrix, a machine with a GPU runs the command only there, and that covers the CPU too."""
    if receipt.id == test.id:
        return True
    is_on_cpu = test.environment.gpu is None and not test.environment.is_on_cpu_device
    ran_in_its_place = receipt.kind == "gpu" and not receipt.conditions.is_matrix_row
    return is_on_cpu and ran_in_its_place and receipt.conditions.python == str(test.environment.python)
