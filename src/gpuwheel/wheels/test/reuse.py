"""Reuses an earlier run's receipt for a row of the test matrix, if all the inputs of that row are the same."""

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
    """Finds reusable results among earlier runs' receipts, and records the inputs of this run's for later."""

    def __init__(self, folder: Path, config: Config) -> None:
        self._receipts = Receipts.beside(folder).tests
        self._config = config

    def digest_set_up(self, tester: WheelTester) -> str:
        """Return a digest of all that a row would run with, except its GPU and the project's files.

        Returns an empty string if that cannot be known without running the row.
        """
        group = tester.group
        (test,) = group.tests
        settings = tester.options.changes.applied_to(test.settings)
        if settings.packages or test.environment.source == "local" or test.environment.is_on_cpu_device:
            return ""  # Each machine chooses its own versions of conda-forge's packages.
        try:
            resolved = tester.resolve(test)
        except GpuwheelError:
            return ""  # Running it will say why.

        wheels = {installable(path).name: path for path in (group.wheel.path, *group.siblings.files.values())}
        parts = [test.id, own_code_digest(), repr(settings)]
        for line in resolved:
            parts.append(_with_wheel_digest(line, wheels))
        for file in tester.built_extras:
            parts.append(f"{file.name} {file_digest(file)}")
        for name, value in sorted(process.variables_matching(settings.pass_env).items()):
            parts.append(f"{name}={value}")
        return short_digest(*parts)

    def has_any_for(self, test_id: str) -> bool:
        return any(receipt.id == test_id for receipt in self._receipts)

    def find(self, test_id: str, set_up: str, is_same_gpu: Callable[[GpuInUse | None], bool]) -> TestResult | None:
        """Return the result of a trusted earlier run that passed with the same set-up, GPU and files, or None."""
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
        """Return a row's results with their inputs recorded, so that a later run can tell if it may reuse them."""
        run_id = os.environ.get("GITHUB_RUN_ID", "")
        origin = ResultOrigin(run_id, commit_of(self._config.project, "HEAD"), trust_scope())
        inputs = TestInputs(set_up, self._files.describe(touched), origin)

        recorded = []
        for result in results:
            if result.kind != "load":
                result = replace(result, inputs=inputs)
            recorded.append(result)
        return recorded

    @cached_property
    def _files(self) -> ProjectFiles:
        package_folders = [package.folder for package in self._config.packages]
        return ProjectFiles(SourceTree.of(self._config.project), package_folders)


def _with_wheel_digest(line: str, wheels: Mapping[str, Path]) -> str:
    """Return a line of uv's plan, with the digest of one of this build's wheels in place of its path."""
    match = re.search(r"[^/]+\.whl", line.replace("%2B", "+"))
    if match is None or match[0] not in wheels:
        return line
    name = match[0]
    return f"{name} {file_digest(wheels[name])}"


def _result_from(receipt: TestReceipt) -> TestResult:
    """Return the result of a test that did not run again, since an earlier run's receipt was reused."""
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
