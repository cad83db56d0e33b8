"""Turns the results of load checks and tests into receipts."""

from collections.abc import Iterator, Sequence

from msgspec import structs

from gpuwheel.core.junit import tally
from gpuwheel.wheels.receipts.records import FORMAT, CheckoutState, KernelReport, TestReceipt
from gpuwheel.wheels.results import TestResult

_MOST_NAMES = 2000
_LONGEST_NAME = 2000


def receipts_of(results: Sequence[TestResult], source: CheckoutState | None) -> Iterator[TestReceipt]:
    """Yield a receipt for each load check, and for each test that ran.

    A row of the test matrix gets one receipt, the test's, which also answers for the load check before it.
    """
    loading = None
    for result in results:
        if result.conditions is None:
            continue
        is_matrix_row = result.conditions.is_matrix_row
        if result.reused:
            yield structs.replace(result.reused, source=source, is_reused=True)
        elif result.kind == "load":
            loading = result
            if not is_matrix_row:
                yield _receipt(result, result, source)
        elif is_matrix_row and loading and loading.status == "failed":
            yield _receipt(result, loading, source)
        elif result.status != "not-run":
            yield _receipt(result, result, source)


def _receipt(result: TestResult, ending: TestResult, source: CheckoutState | None) -> TestReceipt:
    """`ending` is the result that decides the status: the same one, or a load check that failed."""
    assert result.conditions is not None
    assert result.kind != "check"
    return TestReceipt(
        format=FORMAT,
        id=result.id,
        kind=result.kind,
        wheel=result.wheel,
        status=ending.status,
        reason=ending.error.message if ending.error else ending.reason,
        conditions=result.conditions,
        source=source,
        cases=None if result.cases is None else tally(result.cases),
        kernels=_shortened(result.kernels) if result.kernels else None,
        inputs=result.inputs,
    )


def _shortened(report: KernelReport) -> KernelReport:
    """Cut the lists of names, so that no wheel's receipt gets too large to be read. The counts stay whole."""

    def cut(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name[:_LONGEST_NAME] for name in names[:_MOST_NAMES])

    return structs.replace(report, launched=cut(report.launched), not_launched=cut(report.not_launched))
