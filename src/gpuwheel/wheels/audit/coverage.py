"""Works out which GPUs a whole file runs on, from the verdict and the role of each of its libraries."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from gpuwheel.core.wording import some_of
from gpuwheel.gpus.models import Gpu, Vendor
from gpuwheel.wheels.audit.drivers import driver_floor
from gpuwheel.wheels.audit.findings import is_waived
from gpuwheel.wheels.audit.options import AuditOptions
from gpuwheel.wheels.audit.roles import Roles
from gpuwheel.wheels.audit.verdicts import RANK, Verdict, judge
from gpuwheel.wheels.formats.contents import Contents
from gpuwheel.wheels.formats.model import Binary


@dataclass(frozen=True)
class BestAlternative:
    """The library that runs best on a GPU, out of a group of alternatives such as builds for CUDA 12 and 13."""

    binary: Binary
    verdict: Verdict
    other_count: int
    """How many other alternatives it was chosen over."""


class Coverage:
    """Judges a file, and each binary in it, on any GPU that it is asked about. Verdicts are cached."""

    def __init__(self, contents: Contents, options: AuditOptions) -> None:
        self.options = options
        self.roles = Roles(contents, options)
        self.groups = self.roles.groups
        """The binaries that count for the file's verdict, in groups of alternatives."""

        # The few loose kernels that come with a compiler say nothing about the GPUs that it compiles for.
        has_libraries = any(binary.vendors and not binary.is_loose for binary in chain.from_iterable(self.groups))
        if not has_libraries and self.roles.compiler:
            self.groups = [group for group in self.groups if not group[0].is_loose]
        self.binaries = list(chain.from_iterable(self.groups))
        """The binaries of all groups."""

        self.vendors: set[Vendor] = set()
        """The vendors whose GPUs the package has compiled kernels for."""
        for binary in self.binaries:
            self.vendors |= binary.vendors
        self._binary_verdicts: dict[tuple[object, str], Verdict] = {}
        self._file_verdicts: dict[Gpu, Verdict] = {}

    def of_binary(self, binary: Binary, gpu: Gpu) -> Verdict:
        """Return the verdict of one binary on a GPU."""
        identity: object = id(binary)
        # A wheel may have thousands of loose cubins. Those with the same target and toolkit share one verdict.
        if binary.format == "cubin" and binary.vendors and not binary.problems:
            identity = (binary.containers[0].code[0].target, binary.cuda)

        key = (identity, gpu.architecture)
        if key not in self._binary_verdicts:
            self._binary_verdicts[key] = judge(binary, gpu, self.options.driver, is_strict=self.options.is_own_build)
        return self._binary_verdicts[key]

    def best_alternatives(self, gpu: Gpu) -> Iterator[BestAlternative]:
        """Yield the best member of each group that has, or may have, kernels for the GPU's vendor."""
        for group in self.groups:
            members = [binary for binary in group if gpu.vendor in binary.vendors or binary.problems]
            if members:
                best = max(members, key=lambda binary: _preference(self.of_binary(binary, gpu), binary))
                yield BestAlternative(best, self.of_binary(best, gpu), len(members) - 1)

    def of_file(self, gpu: Gpu) -> Verdict:
        """Return the verdict of the whole file on a GPU.

        It is `none` only if nothing runs, and `partial` if a library that counts does not.
        """
        if gpu not in self._file_verdicts:
            self._file_verdicts[gpu] = self._combine(list(self.best_alternatives(gpu)), gpu)
        return self._file_verdicts[gpu]

    def _combine(self, choices: Sequence[BestAlternative], gpu: Gpu) -> Verdict:
        """Combine the verdicts of each group's best library into the verdict of the file."""
        if not choices:
            if not self.vendors and self.roles.compiler:
                return Verdict("jit", "it compiles its kernels at run time, which an audit cannot follow")
            return Verdict("none", "nothing in it holds kernels for this vendor's GPUs")
        if all(choice.verdict.status == "none" for choice in choices):
            return _worst(choices).verdict

        working = [choice for choice in choices if choice.verdict.runs]
        failing = [choice for choice in choices if not choice.verdict.runs and not self._is_excused(choice, gpu)]
        if failing:
            return _partial_verdict(choices, failing)
        if working:
            return _worst(working).verdict
        return Verdict("native", "the kernels that do not run on it are waived")

    def _is_excused(self, choice: BestAlternative, gpu: Gpu) -> bool:
        """Return whether a library may fail on a GPU: it is waived, declared optional, or for one architecture."""
        code = "gpu-unsupported" if choice.verdict.status == "none" else "gpu-partial"
        return (
            is_waived(self.options.waivers, code, choice.binary.path, gpu.name)
            or self.roles.is_declared_optional(choice.binary)
            or self.roles.of(choice.binary) == "by-architecture"
        )

    def lowest_driver(self, gpus: Sequence[Gpu] = ()) -> int | None:
        """Return the oldest NVIDIA driver on which the file works at all, and on those of `gpus` that it runs on."""
        needs = []
        for group in self.groups:
            if driver := self._lowest_driver_of_group(group, gpus):
                needs.append((driver, group[0]))

        lowest = min((driver for driver, _ in needs), default=None)
        # Only a required library can raise the package's minimum above what the least demanding one needs.
        higher = [driver for driver, binary in needs if driver != lowest and self.roles.of(binary) == "required"]
        return max(higher, default=lowest)

    def _lowest_driver_of_group(self, group: Sequence[Binary], gpus: Sequence[Gpu]) -> int:
        """Return the oldest driver on which some alternative loads, and some runs on each GPU. 0 means any driver."""
        lowest = _oldest_driver(map(driver_floor, group))
        for gpu in gpus:
            lowest = max(lowest, _oldest_driver(self.of_binary(binary, gpu).driver for binary in group))
        return lowest


def _oldest_driver(drivers: Iterable[int | None]) -> int:
    """Return the oldest of the drivers that are known, or 0 if none is."""
    return min((driver for driver in drivers if driver), default=0)


def _partial_verdict(choices: Sequence[BestAlternative], failing: Sequence[BestAlternative]) -> Verdict:
    """Return the verdict of a file in which some kernels run and others do not. It names the failing libraries."""
    worst = _worst(failing)
    if len(choices) == 1:
        return worst.verdict

    names = some_of((choice.binary.name for choice in failing), 10)
    reason = f"there are kernels that do not run, in {names}"
    if names == worst.binary.name:
        reason += f": {worst.verdict.reason}"
    else:
        reason += f" ({worst.binary.name}: {worst.verdict.reason})"

    driver = max((choice.verdict.driver for choice in choices if choice.verdict.driver), default=None)
    return replace(worst.verdict, status="partial", reason=reason, driver=driver, cured_by_driver=None)


def _worst(choices: Sequence[BestAlternative]) -> BestAlternative:
    """Return the library with the worst status, and among those the one that needs the newest driver."""
    return min(choices, key=lambda choice: (RANK[choice.verdict.status], -(choice.verdict.driver or 0)))


def _preference(verdict: Verdict, binary: Binary) -> tuple[int, int, tuple[int, int]]:
    """Return a sort key that prefers the best status, then the oldest driver, then the newest toolkit.

    The toolkit decides among libraries that all fail, where the newest is the easiest to fix.
    """
    return RANK[verdict.status], -(verdict.driver or 0), binary.cuda or (0, 0)
