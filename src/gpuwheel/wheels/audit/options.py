"""The options of an audit, which come from the command line or from the cell that built the wheel."""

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
    """The promise that a file is checked against, and the settings that change how it is checked."""

    gpus: tuple[Gpu, ...] = ()
    """The promised GPUs. Without any, verdicts are shown for common GPUs, and none of them is an error."""
    driver: int | None = None
    """The oldest NVIDIA driver that the file must work with."""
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
    """Whether the file is checked against the table that built it. Every library then counts, and so does tidiness."""
    looks_into_dependencies: bool = False
    """Whether an index may be asked for the files of the wheel's dependencies."""
    lists_kernels: bool = False

    @classmethod
    def from_settings(cls, settings: Settings) -> "AuditOptions":
        """Return the options that a project's table sets for its own wheels, without any promised GPUs."""
        max_size = None
        if settings.audit.max_size:
            max_size = parse_size(settings.audit.max_size)
        return cls(
            alternatives=settings.audit.alternatives,
            waivers=settings.audit.waive,
            optional=settings.audit.optional,
            is_own_build=True,
            max_size=max_size,
            system_libraries=settings.wheel.system_libraries,
        )

    @classmethod
    def for_cell(cls, cell: BuildCell) -> "AuditOptions":
        """Return the options that check a wheel against its cell's settings, GPUs, driver and toolkit."""
        options = cls.from_settings(cell.settings)

        # What the plan intends is waived.
        planned = [f"gpu-jit-only:{gpu.name}" for gpu in cell.gpus if vendor_of_gpu(gpu).compiles_at_first_use]
        if not cell.settings.kernels:
            planned.append("no-device-code")

        driver = min((code.driver for code in cell.shipped_code if code.driver), default=None)
        options = replace(options, waivers=(*options.waivers, *planned), gpus=cell.gpus, driver=driver)
        if cell.cuda:
            options = replace(options, cuda=cell.cuda.version)
        if cell.code:
            options = replace(options, native=cell.code.native_gpus)
        return options

    @classmethod
    def for_file(cls, cell: BuildCell, file: Path) -> "AuditOptions":
        """Return the options for one of a cell's files. A split variant is checked only for the GPUs in its stamp."""
        options = cls.for_cell(cell)
        stamp = read_stamp(file)
        _, label = split_label(file.name)
        if cell.is_variant and label:
            options = replace(options, waivers=(*options.waivers, "pypi-refuses"))
        if stamp is None or stamp.split is None:
            return options

        stamped_names: set[str] = set()
        for names in stamp.gpus.values():
            stamped_names.update(names)
        gpus = tuple(gpu for gpu in options.gpus if gpu.name in stamped_names)
        native = tuple(gpu for gpu in options.native if gpu.name in stamped_names)
        return replace(options, gpus=gpus, native=native, driver=options.driver if gpus else None)

    def overlaid_with(self, given: "AuditOptions") -> "AuditOptions":
        """Return these options with those that the user gave on top. Lists of globs and waivers add up."""
        alternatives = self.alternatives
        if given.alternatives is not None:
            alternatives = given.alternatives
        return replace(
            self,
            gpus=given.gpus or self.gpus,
            driver=given.driver or self.driver,
            alternatives=alternatives,
            waivers=self.waivers + given.waivers,
            max_size=given.max_size or self.max_size,
            system_libraries=self.system_libraries + given.system_libraries,
            optional=self.optional + given.optional,
            # The libraries of a wheel that gpuwheel has built are found by its load check.
            looks_into_dependencies=given.looks_into_dependencies and not self.is_own_build,
            lists_kernels=given.lists_kernels,
        )
