"""What an audit holds a file to."""

from dataclasses import dataclass, replace
from pathlib import Path

from gpuwheel.gpus.cuda import Version
from gpuwheel.gpus.models import Gpu
from gpuwheel.toolkits.vendors import vendor_of_gpu
from gpuwheel.wheels.config.schema import Settings
from gpuwheel.wheels.config.values import parse_size
from gpuwheel.wheels.formats.variants import split_label
from gpuwheel.wheels.plan.cells import BuildCell
from gpuwheel.wheels.stamp import read_stamp


@dataclass(frozen=True)
class AuditOptions:
    gpus: tuple[Gpu, ...] = ()
    """The promise. Without one, verdicts are shown for common GPUs and none of them is an error."""
    driver: int | None = None
    cuda: Version | None = None
    """The toolkit that the file must have been built with."""
    native: tuple[Gpu, ...] = ()
    """The promised GPUs for which machine code was planned, so that PTX alone means that the build ignored the plan."""
    alternatives: tuple[str, ...] | None = None
    """Globs, each of one group of libraries. None means the groups that file names suggest."""
    waivers: tuple[str, ...] = ()
    max_size: int | None = None
    system_libraries: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    """Globs of the libraries that the package can do without."""
    is_own_build: bool = False
    """Whether the file is held to the table that it was built from. Every library then counts, and tidiness too."""
    looks_into_dependencies: bool = False
    """Whether an index may be asked for the files of the wheel's dependencies."""
    lists_kernels: bool = False

    @classmethod
    def from_settings(cls, settings: Settings) -> "AuditOptions":
        return cls(
            alternatives=settings.audit.alternatives,
            waivers=settings.audit.waive,
            optional=settings.audit.optional,
            is_own_build=True,
            max_size=parse_size(settings.audit.max_size) if settings.audit.max_size else None,
            system_libraries=settings.wheel.system_libraries,
        )

    @classmethod
    def for_cell(cls, cell: BuildCell) -> "AuditOptions":
        options = cls.from_settings(cell.settings)
        as_planned = [f"gpu-jit-only:{gpu.name}" for gpu in cell.gpus if vendor_of_gpu(gpu).compiles_at_first_use]
        as_planned += [] if cell.settings.kernels else ["no-device-code"]
        return replace(
            options,
            waivers=(*options.waivers, *as_planned),
            gpus=cell.gpus,
            driver=min((code.driver for code in cell.shipped_code if code.driver), default=None),
            cuda=cell.cuda.version if cell.cuda else None,
            native=cell.code.native_gpus if cell.code else (),
        )

    @classmethod
    def for_file(cls, cell: BuildCell, file: Path) -> "AuditOptions":
        """Return the options for one of a cell's files. A split variant keeps only a part of the promise."""
        options, stamp = cls.for_cell(cell), read_stamp(file)
        if cell.is_variant and split_label(file.name)[1]:
            options = replace(options, waivers=(*options.waivers, "pypi-refuses"))
        if stamp is None or stamp.split is None:
            return options
        names = {name for gpus in stamp.gpus.values() for name in gpus}
        gpus, native = ([gpu for gpu in each if gpu.name in names] for each in (options.gpus, options.native))
        return replace(options, gpus=tuple(gpus), native=tuple(native), driver=options.driver if gpus else None)

    def overlaid_with(self, given: "AuditOptions") -> "AuditOptions":
        """Return these options with those that the user gave on top. Lists of globs and waivers add up."""
        return replace(
            self,
            gpus=given.gpus or self.gpus,
            driver=given.driver or self.driver,
            alternatives=self.alternatives if given.alternatives is None else given.alternatives,
            waivers=self.waivers + given.waivers,
            max_size=given.max_size or self.max_size,
            system_libraries=self.system_libraries + given.system_libraries,
            optional=self.optional + given.optional,
            # The libraries of a wheel that gpuwheel has built are found by its load check.
            looks_into_dependencies=given.looks_into_dependencies and not self.is_own_build,
            lists_kernels=given.lists_kernels,
        )
