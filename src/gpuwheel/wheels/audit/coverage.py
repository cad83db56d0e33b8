"""Which GPUs a whole file runs on, from the verdicts of its libraries and the role of each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gpuwheel.core.wording import some_of
from gpuwheel.gpus.models import Gpu
from gpuwheel.wheels.audit.drivers import driver_floor
from gpuwheel.wheels.audit.findings import is_waived
from gpuwheel.wheels.audit.options import AuditOptions
from gpuwheel.wheels.audit.roles import Roles
from gpuwheel.wheels.audit.verdicts import RANK, Verdict, judge
from gpuwheel.wheels.formats.contents import Contents
from gpuwheel.wheels.formats.model import Binary


@dataclass(frozen=True)
class BestAlternative:
    """The member of a group of alternatives that fares best on a GPU."""

    binary: Binary
    verdict: Verdict
    rivals: int


class Coverage:
    def __init__(self, contents: Contents, options: AuditOptions) -> None:
        self.options = options
        self.roles = Roles(contents, options)
        self.groups = self.roles.groups
        # The few kernels that come with a compiler say nothing of the GPUs that it compiles for.
        has_libraries = any(each.vendors and not each.is_loose for group in self.groups for each in group)
        if not has_libraries and self.roles.compiler:
            self.groups = [group for group in self.groups if not group[0].is_loose]
        self.binaries = [binary for group in self.groups for binary in group]
        """Those that count for the verdict."""
        self.vendors = {vendor for binary in self.binaries for vendor in binary.vendors}
        """Whose GPUs the package has compiled kernels for."""
        self._verdicts: dict[tuple[object, str], Verdict] = {}
        self._of_file: dict[Gpu, Verdict] = {}

    def of_binary(self, binary: Binary, gpu: Gpu) -> Verdict:
        # Wheels hold thousands of loose cubins, of a handful of kinds.
        is_simple = binary.format == "cubin" and binary.vendors and not binary.problems
        key = (
            (binary.containers[0].code[0].target, binary.cuda) if is_simple else id(binary),
            gpu.architecture,
        )
        if key not in self._verdicts:
            self._verdicts[key] = judge(binary, gpu, self.options.driver, is_strict=self.options.is_own_build)
        return self._verdicts[key]

    def choices(self, gpu: Gpu) -> Iterator[BestAlternative]:
        """Yield the best member of each group that has, or may have, kernels for the GPU's vendor."""
        for group in self.groups:
            members = [binary for binary in group if gpu.vendor in binary.vendors or binary.problems]
            if members:
                best = max(members, key=lambda binary: _merit(self.of_binary(binary, gpu), binary))
                yield BestAlternative(best, self.of_binary(best, gpu), len(members) - 1)

    def of_file(self, gpu: Gpu) -> Verdict:
        """Return `none` only if nothing runs, and `partial` if a library that counts does not."""
        if gpu not in self._of_file:
            self._of_file[gpu] = self._combine(list(self.choices(gpu)), gpu)
        return self._of_file[gpu]

    def _combine(self, choices: Sequence[BestAlternative], gpu: Gpu) -> Verdict:
        if not choices:
            if not self.vendors and self.roles.compiler:
                return Verdict("jit", "it compiles its kernels at run time, which an audit cannot follow")
            return Verdict("none", "nothing in it holds kernels for this vendor's GPUs")
        if all(choice.verdict.status == "none" for choice in choices):
            return _worst(choices)

        working = [choice for choice in choices if choice.verdict.runs]
        failing = [choice for choice in choices if not choice.verdict.runs and not self._is_excused(choice, gpu)]
        if not failing:
            return _worst(working) if working else Verdict("native", "the kernels that do not run on it are waived")
        worst = _worst(failing)
        if len(choices) == 1:
            return worst
        culprit = next(choice.binary.name for choice in failing if choice.verdict is worst)
        names = some_of((choice.binary.name for choice in failing), 10)
        drivers = [choice.verdict.driver for choice in choices if choice.verdict.driver]
        reason = f"there are kernels that do not run, in {names}"
        reason += f": {worst.reason}" if names == culprit else f" ({culprit}: {worst.reason})"
        return replace(worst, status="partial", reason=reason, driver=max(drivers, default=None), cured_by_driver=None)

    def _is_excused(self, choice: BestAlternative, gpu: Gpu) -> bool:
        """Say whether a library that does not run leaves the verdict of the whole as it is."""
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
            floors = [min(filter(None, map(driver_floor, group)), default=0)]
            for gpu in gpus:
                verdicts = (self.of_binary(binary, gpu) for binary in group)
                floors.append(min((verdict.driver for verdict in verdicts if verdict.driver), default=0))
            if max(floors):
                needs.append((max(floors), group[0]))
        lowest = min((driver for driver, _ in needs), default=None)
        # What an optional library needs beyond the others is no floor for the package.
        higher = [driver for driver, binary in needs if driver != lowest and self.roles.of(binary) == "required"]
        return max(higher, default=lowest)


def _worst(choices: Sequence[BestAlternative]) -> Verdict:
    verdicts = (choice.verdict for choice in choices)
    return min(verdicts, key=lambda verdict: (RANK[verdict.status], -(verdict.driver or 0)))


def _merit(verdict: Verdict, binary: Binary) -> tuple[int, int, tuple[int, int]]:
    """Prefer what runs best, then on the oldest driver. Among failures, the newest toolkit is nearest to a cure."""
    return RANK[verdict.status], -(verdict.driver or 0), binary.cuda or (0, 0)
