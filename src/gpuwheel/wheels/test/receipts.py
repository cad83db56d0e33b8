"""Turns the results of load checks and tests into receipts."""

from collections.abc import Iterator, Sequence

from msgspec import structs

from gpuwheel.core.junit import tally
from gpuwheel.wheels.receipts.records import FORMAT, CheckoutState, KernelReport, TestReceipt
from gpuwheel.wheels.results import TestResult

_MAX_KERNEL_NAMES = 2000
_MAX_NAME_LENGTH = 2000


def receipts_of(results: Sequence[TestResult], source: CheckoutState | None) -> Iterator[TestReceipt]:
    """Yield a receipt for each load check, and for each test that ran.

    A row of the test matrix gets one receipt, the test's, which also answers for the load check before it.
    """
    load_check = None
    for result in results:
        if result.conditions is None:
            continue
        is_matrix_row = result.conditions.is_matrix_row
        if result.reused:
            yield structs.replace(result.reused, source=source, is_reused=True)
        elif result.kind == "load":
            load_check = result
            if not is_matrix_row:
                yield _make_receipt(result, result, source)
        elif is_matrix_row and load_check and load_check.status == "failed":
            yield _make_receipt(result, load_check, source)
        elif result.status != "not-run":
            yield _make_receipt(result, result, source)


def _make_receipt(result: TestResult, deciding: TestResult, source: CheckoutState | None) -> TestReceipt:
    """Return the receipt of a result.

    Its status is that of `deciding`, which is either the same result or a load check that failed before it.
    """
    assert result.conditions is not None
    assert result.kind != "check"

    reason = deciding.reason
    if deciding.error:
        reason = deciding.error.message
    cases = kernels = None
    if result.cases is not None:
        cases = tally(result.cases)
    if result.kernels:
        kernels = _shortened(result.kernels)

    return TestReceipt(
        format=FORMAT,
        id=result.id,
        kind=result.kind,
        wheel=result.wheel,
        status=deciding.status,
        reason=reason,
        conditions=result.conditions,
        source=source,
        cases=cases,
        kernels=kernels,
        inputs=result.inputs,
    )


def _shortened(report: KernelReport) -> KernelReport:
    """Cut a report's lists of kernel names, so that no receipt gets too large to read. The counts stay whole."""

    def cut(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name[:_MAX_NAME_LENGTH] for name in names[:_MAX_KERNEL_NAMES])

    return structs.replace(report, launched=cut(report.launched), not_launched=cut(report.not_launched))
