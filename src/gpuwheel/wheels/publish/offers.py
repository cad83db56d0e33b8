"""Which files each page of the static index offers, and the commands with which a user installs from one.

pip cannot choose by GPU, toolkit or PyTorch. So there is a page for each such setting, on which no other choice exists.
"""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec

from gpuwheel.gpus.models import Gpu
from gpuwheel.toolkits.toolkit import Toolkit
from gpuwheel.toolkits.vendors import VENDORS
from gpuwheel.wheels.formats.variants import UV_OPTIONS, split_label
from gpuwheel.wheels.frameworks.protocol import FrameworkRelease
from gpuwheel.wheels.plan.cells import BuildCell
from gpuwheel.wheels.products import best_for
from gpuwheel.wheels.publish.files import ReleaseFile

VARIANTS_PAGE = "variants"
"""The page on which uv chooses among all toolkits and architectures."""


@dataclass(frozen=True)
class UserSetup:
    """What a user has. None stands for any."""

    toolkit: Toolkit | None
    release: FrameworkRelease | None = None
    capability: int | None = None

    @property
    def page(self) -> str:
        """The name of its folder, such as `cu128-torch2.9-sm90`."""
        if self.toolkit is None:
            return VARIANTS_PAGE
        parts = [VENDORS[self.toolkit.sdk].local_label(self.toolkit.version), self.release]
        return "-".join(map(str, filter(None, [*parts, self.capability and f"sm{self.capability}"])))


@dataclass(frozen=True)
class Offer:
    """A file on a page."""

    setting: UserSetup
    file: ReleaseFile
    is_for_pip: bool = False
    """Whether this is a copy of a variant under a name without a label."""

    @property
    def name(self) -> str:
        """A copy has the label as its build number, so that pip prefers it to that version on another index."""
        plain, label = split_label(self.file.name)
        if not self.is_for_pip:
            return self.file.name
        project, version, *rest = plain.split("-")
        return "-".join([project, version, f"1{label}", *rest[-3:]])


class InstallChoice(msgspec.Struct, frozen=True):
    """One row of the table from which a user takes the command to install a package."""

    project: str
    version: str
    page: str
    uv_page: str
    has_variants: bool
    toolkit: str
    framework: str
    """Such as `PyTorch 2.9 for CUDA 12`. Empty if the package is not built against one."""
    gpus: tuple[str, ...]
    driver: int | None
    pythons: tuple[str, ...]
    """Empty if it installs on any."""
    platforms: tuple[str, ...]

    def pip_line(self, site: str) -> str:
        return shlex.join(["pip", "install", self._pin, "--extra-index-url", f"{site}{self.page}/"])

    def uv_line(self, site: str) -> str:
        options = UV_OPTIONS if self.has_variants else ()
        return shlex.join(["uv", "pip", "install", *options, self._pin, "--index", f"{site}{self.uv_page}/"])

    @property
    def _pin(self) -> str:
        return f"{self.project}=={self.version}"


class Offers:
    """The pages of one release."""

    def __init__(self, files: Sequence[ReleaseFile], toolkits: Sequence[Toolkit]) -> None:
        self._toolkits = toolkits
        self._cells: dict[str, tuple[BuildCell, list[ReleaseFile]]] = {}
        for file in files:
            assert file.cell is not None
            self._cells.setdefault(file.cell.id, (file.cell, []))[1].append(file)
        self._has_several_releases = (
            len({str(cell.framework) for cell, _ in self._cells.values() if cell.framework}) > 1
        )
        settings = {each.page: each for cell, own in self._cells.values() for each in self._settings_of(cell, own)}
        self.all = [
            offer
            for setting in settings.values()
            for cell, own in self._cells.values()
            for offer in self._offers_of(cell, own, setting)
        ]

    def choices(self) -> list[InstallChoice]:
        """Return a row for each project and the narrowest pages on which it has a wheel of its own."""
        rows: dict[tuple[str, str], InstallChoice] = {}
        for cell, files in self._cells.values():
            for setting, file in self._narrowest(cell, files):
                row = _choice(cell, file, setting)
                earlier = rows.get((row.project, row.page), row)
                rows[row.project, row.page] = msgspec.structs.replace(
                    row,
                    gpus=tuple(dict.fromkeys(earlier.gpus + row.gpus)),
                    pythons=tuple(dict.fromkeys(earlier.pythons + row.pythons)),
                    platforms=tuple(dict.fromkeys(earlier.platforms + row.platforms)),
                )
        return list(rows.values())

    def _toolkits_of(self, cell: BuildCell) -> Sequence[Toolkit]:
        """A wheel without device code goes with every toolkit, so that each page is enough to install from."""
        return [code.toolkit for code in cell.shipped_code] or self._toolkits

    def _settings_of(self, cell: BuildCell, files: Sequence[ReleaseFile]) -> Iterator[UserSetup]:
        for toolkit in self._toolkits_of(cell):
            yield UserSetup(toolkit)
            yield UserSetup(toolkit, cell.framework)
        yield from (setting for setting, _ in self._narrowest(cell, files))
        if cell.is_variant and not cell.framework:
            yield UserSetup(None)

    def _narrowest(self, cell: BuildCell, files: Sequence[ReleaseFile]) -> Iterator[tuple[UserSetup, ReleaseFile]]:
        """Yield the pages that pip is sent to for a cell, each with the file that it gets there."""
        toolkits = self._toolkits_of(cell)
        parts = [(gpu.capability, file) for file in files if file.is_split for gpu in file.gpus]
        # A wheel for several toolkits is the same on each of their pages.
        for toolkit in toolkits if not cell.shipped_code else toolkits[:1]:
            for capability, file in parts:
                yield UserSetup(toolkit, cell.framework, capability), file
            if not parts:
                yield UserSetup(toolkit, cell.framework), _best(files, None)

    def _offers_of(self, cell: BuildCell, files: Sequence[ReleaseFile], setting: UserSetup) -> list[Offer]:
        if setting.toolkit and setting.toolkit not in self._toolkits_of(cell):
            return []
        if cell.framework and setting.release and str(setting.release) != str(cell.framework):
            return []
        if cell.framework and cell.is_variant and not setting.release and self._has_several_releases:
            return []  # Nothing in their names or properties tells the releases apart.
        if setting.capability:
            file = _best(files, setting.capability)
            return [Offer(setting, file, is_for_pip=bool(file.label))]
        offers = [Offer(setting, file) for file in files]
        if setting.toolkit and not any(file.is_split and file.gpus for file in files) and _best(files, None).label:
            offers.append(Offer(setting, _best(files, None), is_for_pip=True))
        return offers


def _best(files: Sequence[ReleaseFile], capability: int | None) -> ReleaseFile:
    path = best_for([file.path for file in files], capability)
    return next(file for file in files if file.path == path)


def _choice(cell: BuildCell, file: ReleaseFile, setting: UserSetup) -> InstallChoice:
    assert setting.toolkit is not None
    gpus: Sequence[Gpu] = file.gpus
    if setting.capability:
        gpus = [gpu for gpu in gpus if gpu.capability == setting.capability]
    for_uv = setting
    if cell.is_variant:
        for_uv = replace(setting, capability=None) if cell.framework else UserSetup(None)
    framework = ""
    if release := cell.framework:
        built_for = f" for CUDA {cell.cuda.major}" if cell.cuda and release.framework.pins_cuda_wheels else ""
        framework = f"{release.framework.title} {release.version}{built_for}"
    return InstallChoice(
        project=file.project,
        version=str(file.version),
        page=setting.page,
        uv_page=for_uv.page,
        has_variants=cell.is_variant,
        toolkit=", ".join(code.toolkit.title for code in cell.shipped_code) or setting.toolkit.title,
        framework=framework,
        gpus=tuple(gpu.name for gpu in gpus),
        driver=file.driver,
        pythons=(str(cell.python),) if cell.python and cell.abi == "python" else (),
        platforms=() if cell.abi == "pure" else (cell.platform.name,),
    )
