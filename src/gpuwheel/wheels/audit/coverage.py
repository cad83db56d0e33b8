"""Which GPUs a whole file runs on. Every library must run, except that one of a group of alternatives will do."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpuwheel.gpus.models import Gpu
from gpuwheel.toolkits.vendors import VENDORS
from gpuwheel.wheels.audit.findings import Finding, matches_glob
from gpuwheel.wheels.audit.verdicts import RANK, Verdict, driver_floor, driver_in_effect, judge
from gpuwheel.wheels.formats.model import Binary

_LOOSE = "loose kernels"
_IGNORED_PLAN = (
    "The project's own architectures were used. Unless build.replace-architectures is off, they reached a compiler "
    "that gpuwheel does not wrap. Hand it the planned ones with the placeholder {architectures} or {capabilities}, or "
    "list its own in `architectures`."
)


@dataclass(frozen=True)
class Choice:
    """The member of a group that fares best on a GPU."""

    binary: Binary
    verdict: Verdict
    rivals: int


class Coverage:
    def __init__(self, binaries: Sequence[Binary], alternatives: Sequence[str] | None, driver: int | None) -> None:
        self.driver = driver
        groups: dict[str, list[Binary]] = {}
        for binary in binaries:
            groups.setdefault(_group_of(binary, alternatives), []).append(binary)
        self.groups = list(groups.values())
        self._verdicts: dict[tuple[object, str], Verdict] = {}

    def of_binary(self, binary: Binary, gpu: Gpu) -> Verdict:
        # Wheels hold thousands of loose cubins, of a handful of kinds.
        is_simple = binary.format == "cubin" and binary.vendors and not binary.problems
        key = (
            (binary.containers[0].code[0].target, binary.cuda) if is_simple else id(binary),
            gpu.architecture,
        )
        if key not in self._verdicts:
            self._verdicts[key] = judge(binary, gpu, self.driver)
        return self._verdicts[key]

    def choices(self, gpu: Gpu) -> Iterator[Choice]:
        """Yield the best member of each group that has, or may have, kernels for the GPU's vendor."""
        for group in self.groups:
            members = [binary for binary in group if gpu.vendor in binary.vendors or binary.problems]
            if members:
                best = max(members, key=lambda binary: _merit(self.of_binary(binary, gpu), binary))
                yield Choice(best, self.of_binary(best, gpu), len(members) - 1)

    def of_file(self, gpu: Gpu) -> Verdict:
        verdicts = [choice.verdict for choice in self.choices(gpu)]
        nothing = Verdict("none", "nothing in it holds kernels for this vendor's GPUs")
        return min(verdicts, key=lambda verdict: (RANK[verdict.status], -(verdict.driver or 0)), default=nothing)

    def lowest_driver(self, gpus: Sequence[Gpu] = ()) -> int | None:
        """Return the oldest NVIDIA driver on which the file works at all, and on those of `gpus` that it runs on."""
        needs = [min(filter(None, map(driver_floor, group)), default=0) for group in self.groups]
        for gpu in gpus:
            for group in self.groups:
                verdicts = (self.of_binary(binary, gpu) for binary in group)
                needs.append(min((verdict.driver for verdict in verdicts if verdict.driver), default=0))
        return max(needs, default=0) or None


def check_promise(coverage: Coverage, gpus: Sequence[Gpu], native: Sequence[Gpu]) -> Iterator[Finding]:
    has_kernels = any(binary.vendors for group in coverage.groups for binary in group)
    for gpu in gpus:
        choices = list(coverage.choices(gpu))
        if has_kernels and not choices:
            message = f"{gpu} is promised, but {coverage.of_file(gpu).reason}"
            remedy = "Build with that vendor's toolkit too, or take the GPU out of the promise."
            yield Finding("gpu-unsupported", "error", message, remedy=remedy, gpu=gpu.name)
        for choice in choices:
            if choice.verdict.status != "native" and not choice.binary.problems:
                yield _shortfall(choice, gpu, coverage.driver, is_planned=gpu in native)
    yield from _check_driver(coverage, gpus)


def _shortfall(choice: Choice, gpu: Gpu, driver: int | None, *, is_planned: bool) -> Finding:
    verdict, path = choice.verdict, choice.binary.path
    reason = verdict.reason
    if choice.rivals:
        reason += "; no alternative does better"
    if verdict.error:
        reason += f'. Users would see "{verdict.error}"'
    if verdict.status == "jit":
        # Prebuilt libraries that the wheel bundles were never part of the plan, and a PTX file is meant for the driver.
        ignored_plan = is_planned and ".libs/" not in path and choice.binary.format != "ptx"
        remedy = _IGNORED_PLAN if ignored_plan else verdict.remedy
        message = f"has no machine code for {gpu}: {reason}"
        return Finding("gpu-jit-only", "error" if ignored_plan else "warning", message, path, remedy, gpu.name)
    where = f"{gpu} with driver {driver_in_effect(gpu, driver)}" if driver and gpu.vendor == "nvidia" else str(gpu)
    if driver and gpu.vendor == "nvidia" and driver_in_effect(gpu, driver) != driver:
        where += ", its first"
    if verdict.status == "none":
        return Finding("gpu-unsupported", "error", f"does not run on {where}: {reason}", path, verdict.remedy, gpu.name)
    return Finding(
        "gpu-partial",
        "warning" if verdict.by_design else "error",
        f"runs only in part on {where}: {reason}",
        path,
        f"{verdict.remedy} Waive this if those kernels are never launched on this GPU.",
        gpu.name,
    )


def _check_driver(coverage: Coverage, gpus: Sequence[Gpu]) -> Iterator[Finding]:
    """Hold to the driver what no GPU's verdict has: everything if no GPU is promised, else what has no kernels."""
    drivers = [driver_in_effect(gpu, coverage.driver) for gpu in gpus if gpu.vendor == "nvidia"]
    driver = min(filter(None, drivers), default=coverage.driver)
    for group in coverage.groups:
        floors = {floor: binary for binary in group if (floor := driver_floor(binary))}
        is_judged = drivers and any("nvidia" in binary.vendors for binary in group)
        if driver and floors and min(floors) > driver and not is_judged:
            binary = floors[min(floors)]
            message = f"uses CUDA {max(binary.cuda_majors)}, which needs driver {min(floors)}, not {driver}"
            remedy = f"Build with an older CUDA as well, or promise driver {min(floors)}."
            yield Finding("driver-too-old", "error", message, binary.path, remedy)


def _merit(verdict: Verdict, binary: Binary) -> tuple[int, int, tuple[int, int]]:
    """Prefer what runs best, then on the oldest driver. Among failures, the newest toolkit is nearest to a cure."""
    return RANK[verdict.status], -(verdict.driver or 0), binary.cuda or (0, 0)


def _variant_pattern() -> re.Pattern[str]:
    """Return the pattern of the part of a path that names a variant: _cuda128, /cu12/, _sm90a, _cuda118_nocublaslt."""
    words = ["cpu", "sm"]
    for vendor in VENDORS.values():
        words += filter(None, [vendor.backend, vendor.abbreviation, *vendor.synonyms, *vendor.related_words])
    return re.compile(rf"(?<![a-z])({'|'.join(words)})([_-]?\d+([._]\d+)?[afx]?)?(_no(cu|avx)\w+)?(?![a-z])")


def _group_of(binary: Binary, alternatives: Sequence[str] | None) -> str:
    if alternatives is not None:
        matches = (glob for glob in alternatives if matches_glob(binary.path, glob) or matches_glob(binary.name, glob))
        return next(matches, binary.path)
    if binary.is_loose:
        return _LOOSE  # A package picks among these at run time.
    stem, marked = _variant_pattern().subn("*", binary.path.lower())
    return re.sub(r"(\.so)[.\d]+$", r"\1", stem) if marked else binary.path
