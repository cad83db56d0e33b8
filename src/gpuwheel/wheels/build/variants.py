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

_TELL_APART = (
    "Installers cannot tell it from the later GPUs of its generation, for which the wheel has no code. "
    "Add their architectures, or use an `f` target or PTX."
)


@dataclass(frozen=True)
class Variants:
    files: tuple[Path, ...]
    findings: tuple[Finding, ...]


def make_variants(cell: BuildCell, wheel: Path, out: Path) -> Variants:
    """Make the files in `out` from a cell's whole wheel, which stays as it is."""
    with progress.task(f"{cell.id}: making variants"), scratch_folder() as scratch:
        maker = _VariantMaker(cell, read_contents(wheel), scratch, make_empty(out))
        is_split = cell.settings.wheel.split and bool(maker.architectures)
        files = maker.split() if is_split else maker.whole()
        if cell.has_ordinary_wheel:
            # With the bytes of the whole variant, it has passed whatever that has.
            files.append(Path(shutil.copy(wheel if is_split or not files else files[0], out / wheel.name)))
        elif cell.has_fallback:
            files.append(maker.null())

    findings = []
    for gpu in maker.unserved():
        message = f"no variant can be offered for {gpu}"
        if not (cell.has_ordinary_wheel or (files and not is_split)):
            raise GpuwheelError(message, remedy=_TELL_APART)
        findings.append(Finding("variant-missing", "warning", message, remedy=_TELL_APART, gpu=gpu.name))
    return Variants(tuple(files), tuple(findings))


def write_index_files(folder: Path) -> None:
    """Write the files from which uv learns the properties of the variants in a folder."""
    labelled = [wheel for wheel in sorted(folder.glob("*.whl")) if variants.split_label(wheel.name)[1]]
    wheels = ((wheel.name, read_metadata(wheel, zips.list_members(wheel)).variant) for wheel in labelled)
    for name, content in variants.index_files(wheels).items():
        with replacing(folder / name) as scratch:
            scratch.write_bytes(content)


class _VariantMaker:
    def __init__(self, cell: BuildCell, whole: Contents, scratch: Path, out: Path) -> None:
        assert whole.wheel is not None
        assert whole.wheel.name is not None
        self._cell, self._whole, self._scratch, self._out = cell, whole, scratch, out
        self._options = AuditOptions.for_cell(cell)
        self._known = capabilities_on(whole.wheel.name)
        self._offered: list[NvidiaProperties] = []
        coverage = Coverage(whole, replace(self._options, driver=None))
        self._statuses = {each: coverage.of_file(gpu_with(each)).status for each in self._known}

    @property
    def architectures(self) -> list[int]:
        """The planned architectures that the wheel really has machine code for."""
        planned = [target for code in self._cell.shipped_code for target in code.cuda_targets if target.kind == "sm"]
        own = {min((each for each in self._known if target.runs_on(each)), default=0) for target in planned}
        return sorted(each for each in own if self._statuses.get(each) == "native")

    def whole(self) -> list[Path]:
        properties = properties_of(self._whole, self._options, self._known)
        if (
            any(status != "none" for status in self._statuses.values())
            and self.architectures
            and not properties.names_gpus
        ):
            return []
        if properties.oldest_cuda is None:  # No binary tells, as in a binding that looks for the driver when it runs.
            majors = [code.toolkit.cuda.major for code in self._cell.shipped_code if code.toolkit.cuda]
            properties = replace(properties, oldest_cuda=(min(majors), 0))
        named = [each for each in self.architectures if each in properties.real]
        words = ["sm" + ".".join(map(str, named))] if named else []
        return [self._pack(self._unpack(), [*words, *(["ptx"] if properties.virtual else [])], properties)]

    def split(self) -> list[Path]:
        """Return a variant for each architecture, and one with the PTX for the generations that have none."""
        files = []
        for own in self.architectures:
            # An installer offers it for the later GPUs of its generation too, so it has to run on those.
            later = [each for each in self._known if each // 10 == own // 10 and each > own]
            files += self._part(f"sm{own}", [own], [own, *later])
        generations = {each // 10 for each in self.architectures}
        compiled_later = [
            each for each, status in self._statuses.items() if status == "jit" and each // 10 not in generations
        ]
        return files + (self._part("ptx", compiled_later, compiled_later) if compiled_later else [])

    def null(self) -> Path:
        tree = self._slimmed(lambda _: [])
        self._restamp(tree, stamp.Split(), [])
        return self._write(tree, variants.NULL_LABEL, {})

    def unserved(self) -> list[Gpu]:
        """Return the promised GPUs for which an installer would take none of the variants that have been made."""
        promised = (gpu for gpu in self._cell.gpus if gpu.vendor == "nvidia")
        return [gpu for gpu in promised if not any(each.admits(gpu.capability) for each in self._offered)]

    def _part(self, name: str, offered_for: Sequence[int], runs_on: Sequence[int]) -> list[Path]:
        tree = self._slimmed(partial(code_for, runs_on))
        trial = read_contents(tree.pack(self._scratch / "trial", compress=False))
        properties = properties_of(trial, self._options, offered_for)
        if not properties.names_gpus:
            return []
        split = stamp.Split(properties.real, properties.virtual)
        served = [gpu for gpu in self._cell.gpus if gpu.vendor == "nvidia" and properties.admits(gpu.capability)]
        closer = [each for each in self.architectures if each > max(properties.real, default=self._known[-1])]
        self._restamp(tree, split, [gpu for gpu in served if not any(each <= gpu.capability for each in closer)])
        return [self._pack(tree, [name], properties)]

    def _unpack(self) -> WheelTree:
        return WheelTree.unpack(self._whole.path, self._scratch / "wheel")

    def _slimmed(self, choose: Chooser) -> WheelTree:
        tree = self._unpack()
        for binary in self._whole.binaries:
            if binary.host and binary.containers and not binary.is_nvidia_library and binary.format in ("elf", "pe"):
                slim(tree.root / binary.path, binary, choose)
        return tree

    def _restamp(self, tree: WheelTree, split: stamp.Split, gpus: Iterable[Gpu]) -> None:
        """Narrow the promise that the wheel records to the GPUs that this part of it is for."""
        whole, names = stamp.read_stamp(self._whole.path), {gpu.name for gpu in gpus}
        assert whole is not None
        promise = {
            toolkit: {name: each[name] for name in each if name in names} for toolkit, each in whole.gpus.items()
        }
        (tree.dist_info / stamp.FILE_NAME).write_bytes(structs.replace(whole, gpus=promise, split=split).encode())

    def _pack(self, tree: WheelTree, words: Sequence[str], properties: NvidiaProperties) -> Path:
        """Write a variant whose label names the toolkit, the framework, and then `words`."""
        cell = self._cell
        versions = [code.toolkit.version for code in cell.shipped_code if code.toolkit.cuda]
        toolkits = [VENDORS["cuda"].local_label(version) for version in versions]
        self._offered.append(properties)
        label = "_".join([*toolkits, *([str(cell.framework)] if cell.framework else []), *words])
        return self._write(tree, label, properties.as_properties())

    def _write(self, tree: WheelTree, label: str, properties: variants.Properties) -> Path:
        (tree.dist_info / variants.FILE_NAME).write_bytes(variants.encode({label: properties}))
        packed = tree.pack(self._scratch / "packed")
        return Path(shutil.move(packed, self._out / variants.with_label(packed.name, label)))
