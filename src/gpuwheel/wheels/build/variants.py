"""Turns a cell's wheel into the files that are released for it: variants, and a wheel for machines that none fits."""

import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from msgspec import structs

from gpuwheel.core import progress
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.core.files import make_empty, replacing
from gpuwheel.core.scratch import scratch_folder
from gpuwheel.gpus.models import Gpu
from gpuwheel.toolkits.vendors import VENDORS
from gpuwheel.wheels import stamp
from gpuwheel.wheels.audit.coverage import Coverage
from gpuwheel.wheels.audit.findings import Finding
from gpuwheel.wheels.audit.options import AuditOptions
from gpuwheel.wheels.audit.variants import capabilities_on, gpu_with, properties_of
from gpuwheel.wheels.formats import variants, zips
from gpuwheel.wheels.formats.contents import Contents, read_contents
from gpuwheel.wheels.formats.slimming import Chooser, code_for, slim
from gpuwheel.wheels.formats.variants import NvidiaProperties
from gpuwheel.wheels.formats.wheel_tree import WheelTree
from gpuwheel.wheels.formats.wheels import read_metadata
from gpuwheel.wheels.plan.cells import BuildCell

_INDISTINGUISHABLE_GPU_REMEDY = (
    "Installers cannot tell it from the later GPUs of its generation, for which the wheel has no code. "
    "Add their architectures, or use an `f` target or PTX."
)


@dataclass(frozen=True)
class Variants:
    """The files that are released for one cell, and the findings about GPUs that none of its variants is for."""

    files: tuple[Path, ...]
    findings: tuple[Finding, ...]


def make_variants(cell: BuildCell, wheel: Path, out: Path) -> Variants:
    """Make the files in `out` from a cell's whole wheel, which stays as it is."""
    with progress.task(f"{cell.id}: making variants"), scratch_folder() as scratch:
        maker = _VariantMaker(cell, read_contents(wheel), scratch, make_empty(out))
        is_split = cell.settings.wheel.split and bool(maker.architectures)
        if is_split:
            files = maker.make_split()
        else:
            files = maker.make_whole()

        if cell.has_ordinary_wheel:
            source = wheel
            if files and not is_split:
                source = files[0]  # With the same bytes as the whole variant, it has passed the same tests.
            files.append(Path(shutil.copy(source, out / wheel.name)))
        elif cell.has_fallback:
            files.append(maker.make_null())

    findings = []
    for gpu in maker.unserved_gpus():
        message = f"no variant can be offered for {gpu}"
        has_whole_variant = files and not is_split
        if not (cell.has_ordinary_wheel or has_whole_variant):
            raise GpuwheelError(message, remedy=_INDISTINGUISHABLE_GPU_REMEDY)
        findings.append(
            Finding("variant-missing", "warning", message, remedy=_INDISTINGUISHABLE_GPU_REMEDY, gpu=gpu.name)
        )
    return Variants(tuple(files), tuple(findings))


def write_index_files(folder: Path) -> None:
    """Write the files from which uv learns the properties of the variants in a folder."""
    wheels = []
    for wheel in sorted(folder.glob("*.whl")):
        _, label = variants.split_label(wheel.name)
        if label:
            metadata = read_metadata(wheel, zips.list_members(wheel))
            wheels.append((wheel.name, metadata.variant))

    for name, content in variants.index_files(wheels).items():
        with replacing(folder / name) as scratch:
            scratch.write_bytes(content)


class _VariantMaker:
    """Writes the variants of one wheel into `out`. A compute capability is a number here, such as 90."""

    def __init__(self, cell: BuildCell, whole: Contents, scratch: Path, out: Path) -> None:
        assert whole.wheel is not None
        assert whole.wheel.name is not None
        self._cell = cell
        self._contents = whole
        self._scratch = scratch
        self._out = out
        self._options = AuditOptions.for_cell(cell)
        self._capabilities = capabilities_on(whole.wheel.name)
        """The compute capabilities that exist on the wheel's platform."""
        self._offered: list[NvidiaProperties] = []
        """The properties of the variants that have been written."""

        coverage = Coverage(whole, replace(self._options, driver=None))
        self._statuses = {number: coverage.of_file(gpu_with(number)).status for number in self._capabilities}
        """How the whole wheel runs on each capability, such as `native`, `jit` or `none`."""

    @property
    def architectures(self) -> list[int]:
        """The planned architectures that the wheel really has machine code for."""
        planned = set()
        for code in self._cell.shipped_code:
            for target in code.cuda_targets:
                if target.kind == "sm":
                    planned.add(min(filter(target.runs_on, self._capabilities), default=0))
        return sorted(capability for capability in planned if self._statuses.get(capability) == "native")

    def make_whole(self) -> list[Path]:
        """Write one variant with all of the wheel's code. Writes none if no properties can describe its GPUs."""
        properties = properties_of(self._contents, self._options, self._capabilities)
        runs_on_a_gpu = any(status != "none" for status in self._statuses.values())
        if runs_on_a_gpu and self.architectures and not properties.names_gpus:
            return []

        if properties.oldest_cuda is None:  # No binary tells, as in a binding that looks for the driver when it runs.
            majors = [code.toolkit.cuda.major for code in self._cell.shipped_code if code.toolkit.cuda]
            properties = replace(properties, oldest_cuda=(min(majors), 0))

        words = []
        if named := [architecture for architecture in self.architectures if architecture in properties.real]:
            words.append("sm" + ".".join(map(str, named)))
        if properties.virtual:
            words.append("ptx")
        return [self._pack(self._unpack(), words, properties)]

    def make_split(self) -> list[Path]:
        """Write a variant for each architecture, and one with the PTX for the generations that have none."""
        files = []
        for own in self.architectures:
            # An installer offers it for the later GPUs of its generation too, so it has to run on those.
            later = [other for other in self._capabilities if other // 10 == own // 10 and other > own]
            files += self._make_slim_variant(f"sm{own}", [own], [own, *later])

        generations = {architecture // 10 for architecture in self.architectures}
        jit_only = []
        for capability, status in self._statuses.items():
            if status == "jit" and capability // 10 not in generations:
                jit_only.append(capability)
        if jit_only:
            files += self._make_slim_variant("ptx", jit_only, jit_only)
        return files

    def make_null(self) -> Path:
        """Write the null variant, which has no device code and is for machines that no other variant fits."""
        tree = self._unpack_slimmed(lambda _: [])
        self._restamp(tree, stamp.Split(), [])
        return self._write(tree, variants.NULL_LABEL, {})

    def unserved_gpus(self) -> list[Gpu]:
        """Return the promised GPUs for which an installer would take none of the variants that have been made."""
        unserved = []
        for gpu in self._cell.gpus:
            if gpu.vendor != "nvidia":
                continue
            if not any(properties.admits(gpu.capability) for properties in self._offered):
                unserved.append(gpu)
        return unserved

    def _make_slim_variant(self, name: str, offered_for: Sequence[int], runs_on: Sequence[int]) -> list[Path]:
        """Write a variant with only the code for the capabilities in `runs_on`, to be installed on `offered_for`.

        The result is empty if no properties can describe those GPUs.
        """
        tree = self._unpack_slimmed(partial(code_for, runs_on))
        trial = read_contents(tree.pack(self._scratch / "trial", compress=False))
        properties = properties_of(trial, self._options, offered_for)
        if not properties.names_gpus:
            return []

        split = stamp.Split(properties.real, properties.virtual)
        self._restamp(tree, split, self._gpus_served_best(properties))
        return [self._pack(tree, [name], properties)]

    def _gpus_served_best(self, properties: NvidiaProperties) -> list[Gpu]:
        """Return the promised GPUs that a variant admits, except those that a later architecture's variant suits."""
        newest = max(properties.real, default=self._capabilities[-1])
        later = [architecture for architecture in self.architectures if architecture > newest]

        gpus = []
        for gpu in self._cell.gpus:
            if gpu.vendor != "nvidia" or not properties.admits(gpu.capability):
                continue
            if not any(architecture <= gpu.capability for architecture in later):
                gpus.append(gpu)
        return gpus

    def _unpack(self) -> WheelTree:
        return WheelTree.unpack(self._contents.path, self._scratch / "wheel")

    def _unpack_slimmed(self, choose: Chooser) -> WheelTree:
        """Unpack the wheel, and remove from its binaries the device code that `choose` does not select."""
        tree = self._unpack()
        for binary in self._contents.binaries:
            if binary.host and binary.containers and not binary.is_nvidia_library and binary.format in ("elf", "pe"):
                slim(tree.root / binary.path, binary, choose)
        return tree

    def _restamp(self, tree: WheelTree, split: stamp.Split, gpus: Iterable[Gpu]) -> None:
        """Rewrite the wheel's stamp so that it promises only `gpus`, the ones that this variant is for."""
        whole = stamp.read_stamp(self._contents.path)
        assert whole is not None
        names = {gpu.name for gpu in gpus}
        promise = {}
        for toolkit, promised in whole.gpus.items():
            promise[toolkit] = {name: value for name, value in promised.items() if name in names}
        (tree.dist_info / stamp.FILE_NAME).write_bytes(structs.replace(whole, gpus=promise, split=split).encode())

    def _pack(self, tree: WheelTree, words: Sequence[str], properties: NvidiaProperties) -> Path:
        """Write a variant whose label names the toolkit, the framework, and then `words`."""
        cell = self._cell
        versions = [code.toolkit.version for code in cell.shipped_code if code.toolkit.cuda]
        label_parts = [VENDORS["cuda"].local_label(version) for version in versions]
        if cell.framework:
            label_parts.append(str(cell.framework))
        label_parts += words

        self._offered.append(properties)
        return self._write(tree, "_".join(label_parts), properties.as_properties())

    def _write(self, tree: WheelTree, label: str, properties: variants.Properties) -> Path:
        """Pack a tree into `out` as the variant with the given label and properties, and return the file."""
        (tree.dist_info / variants.FILE_NAME).write_bytes(variants.encode({label: properties}))
        packed = tree.pack(self._scratch / "packed")
        return Path(shutil.move(packed, self._out / variants.with_label(packed.name, label)))
