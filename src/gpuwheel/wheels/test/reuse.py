"""Lets the receipt of an earlier run stand for a row of the test matrix, if all that went into that row is the same."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from gpuwheel.core import process
from gpuwheel.core.ci_event import TRUSTED, trust_scope
from gpuwheel.core.digests import file_digest, short_digest
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.git import commit_of
from gpuwheel.core.own_code import own_code_digest
from gpuwheel.core.source_tree import SourceTree
from gpuwheel.wheels.config.load import Config
from gpuwheel.wheels.products import installable
from gpuwheel.wheels.receipts.folder import Receipts
from gpuwheel.wheels.receipts.records import GpuInUse, ResultOrigin, TestInputs, TestReceipt
from gpuwheel.wheels.results import TestResult
from gpuwheel.wheels.test.read_files import ProjectFiles
from gpuwheel.wheels.test.session import WheelTester


class EarlierResults:
    """The receipts of earlier runs, and the means to make this run's fit for later ones."""

    def __init__(self, folder: Path, config: Config) -> None:
        self._receipts = Receipts.beside(folder).tests
        self._config = config

    def set_up_of(self, session: WheelTester) -> str:
        """Return a digest of all that a row would run with, but for its GPU and the project's files.

        Return nothing if that cannot be told without running it.
        """
        group = session.group
        (test,) = group.tests
        settings = session.options.changes.applied_to(test.settings)
        if settings.packages or test.environment.source == "local" or test.environment.is_on_cpu_device:
            return ""  # Each machine chooses its own versions of conda-forge's packages.
        try:
            resolved = session.resolve(test)
        except GpuwheelError:
            return ""  # Running it will say why.
        wheels = {installable(path).name: path for path in (group.wheel.path, *group.siblings.files.values())}
        parts = [test.id, own_code_digest(), repr(settings), *(_by_content(line, wheels) for line in resolved)]
        parts += [f"{file.name} {file_digest(file)}" for file in session.built_extras]
        parts += [f"{name}={value}" for name, value in sorted(process.variables_matching(settings.pass_env).items())]
        return short_digest(*parts)

    def has_any_for(self, test_id: str) -> bool:
        return any(receipt.id == test_id for receipt in self._receipts)

    def find(self, test_id: str, set_up: str, is_same_gpu: Callable[[GpuInUse | None], bool]) -> TestResult | None:
        """Return the result of an earlier run that still holds."""
        for receipt in self._receipts:
            inputs = receipt.inputs
            if receipt.id != test_id or receipt.status != "passed" or inputs is None or inputs.set_up != set_up:
                continue
            if inputs.origin.scope not in (TRUSTED, trust_scope()) or not is_same_gpu(receipt.conditions.gpu):
                continue
            if self._files.digest_of(inputs.files.paths) == inputs.files.digest:
                return _result_from(receipt)
        return None

    def with_inputs(self, results: Sequence[TestResult], set_up: str, touched: list[str] | None) -> list[TestResult]:
        """Return a row's results with the record by which a later run can tell whether they still hold."""
        origin = ResultOrigin(
            os.environ.get("GITHUB_RUN_ID", ""), commit_of(self._config.project, "HEAD"), trust_scope()
        )
        inputs = TestInputs(set_up, self._files.describe(touched), origin)
        return [replace(each, inputs=inputs) if each.kind != "load" else each for each in results]

    @cached_property
    def _files(self) -> ProjectFiles:
        return ProjectFiles(SourceTree.of(self._config.project), [each.folder for each in self._config.packages])


def _by_content(line: str, wheels: Mapping[str, Path]) -> str:
    """Return a line of uv's plan, with the digest of one of this build's wheels in place of its path."""
    name = re.search(r"[^/]+\.whl", line.replace("%2B", "+"))
    return f"{name[0]} {file_digest(wheels[name[0]])}" if name and name[0] in wheels else line


def _result_from(receipt: TestReceipt) -> TestResult:
    assert receipt.inputs is not None
    return TestResult(
        receipt.id,
        receipt.kind,
        receipt.wheel,
        "passed",
        f"not run again: it passed {receipt.inputs.origin}",
        conditions=receipt.conditions,
        kernels=receipt.kernels,
        inputs=receipt.inputs,
        reused=receipt,
    )
