"""Decides which files each page of the static index offers, and the commands that install from it.

pip cannot choose by GPU, toolkit or PyTorch release. So there is a page for each combination of those, on which pip has
no choice left to make.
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
    """The toolkit, framework release and compute capability that one page is for. None stands for any."""

    toolkit: Toolkit | None
    release: FrameworkRelease | None = None
    capability: int | None = None

    @property
    def page(self) -> str:
        """The name of its folder, such as `cu128-torch2.9-sm90`."""
        if self.toolkit is None:
            return VARIANTS_PAGE
        parts = [VENDORS[self.toolkit.sdk].local_label(self.toolkit.version)]
        if self.release:
            parts.append(str(self.release))
        if self.capability:
            parts.append(f"sm{self.capability}")
        return "-".join(parts)


@dataclass(frozen=True)
class Offer:
    """A file on a page."""

    setup: UserSetup
    file: ReleaseFile
    is_for_pip: bool = False
    """Whether this is a copy of a variant under a name without a label."""

    @property
    def name(self) -> str:
        """The file's name on the page.

        A copy for pip has the label as its build number, so that pip prefers it to that version on another index.
        """
        if not self.is_for_pip:
            return self.file.name
        plain, label = split_label(self.file.name)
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
    """The framework, such as `PyTorch 2.9 for CUDA 12`. Empty if the package is not built against one."""
    gpus: tuple[str, ...]
    driver: int | None
    pythons: tuple[str, ...]
    """The Pythons that it has wheels for. Empty if it installs on any."""
    platforms: tuple[str, ...]

    def pip_line(self, site: str) -> str:
        """Return the pip command that installs this row from the index served at `site`."""
        return shlex.join(["pip", "install", self._pin, "--extra-index-url", f"{site}{self.page}/"])

    def uv_line(self, site: str) -> str:
        """Return the uv command that installs this row from the index served at `site`."""
        options = UV_OPTIONS if self.has_variants else ()
        return shlex.join(["uv", "pip", "install", *options, self._pin, "--index", f"{site}{self.uv_page}/"])

    @property
    def _pin(self) -> str:
        return f"{self.project}=={self.version}"


class Offers:
    """The files of one release, assigned to the pages of the static index."""

    def __init__(self, files: Sequence[ReleaseFile], toolkits: Sequence[Toolkit]) -> None:
        self._toolkits = toolkits
        self._cells: dict[str, tuple[BuildCell, list[ReleaseFile]]] = {}
        for file in files:
            assert file.cell is not None
            _, cell_files = self._cells.setdefault(file.cell.id, (file.cell, []))
            cell_files.append(file)

        releases = {str(cell.framework) for cell, _ in self._cells.values() if cell.framework}
        self._has_several_releases = len(releases) > 1

        setups_by_page = {}
        for cell, cell_files in self._cells.values():
            for setup in self._setups_of(cell, cell_files):
                setups_by_page[setup.page] = setup

        self.all: list[Offer] = []
        for setup in setups_by_page.values():
            for cell, cell_files in self._cells.values():
                self.all += self._offers_of(cell, cell_files, setup)

    def choices(self) -> list[InstallChoice]:
        """Return a row for each project and the narrowest pages on which it has a wheel of its own."""
        rows: dict[tuple[str, str], InstallChoice] = {}
        for cell, files in self._cells.values():
            for setup, file in self._pages_for_pip(cell, files):
                row = _install_choice(cell, file, setup)
                earlier = rows.get((row.project, row.page), row)
                rows[row.project, row.page] = msgspec.structs.replace(
                    row,
                    gpus=tuple(dict.fromkeys(earlier.gpus + row.gpus)),
                    pythons=tuple(dict.fromkeys(earlier.pythons + row.pythons)),
                    platforms=tuple(dict.fromkeys(earlier.platforms + row.platforms)),
                )
        return list(rows.values())

    def _toolkits_of(self, cell: BuildCell) -> Sequence[Toolkit]:
        """Return the toolkits whose pages list a cell's wheels.

        A wheel without device code goes with every toolkit, so that each page is enough to install from.
        """
        return [code.toolkit for code in cell.shipped_code] or self._toolkits

    def _setups_of(self, cell: BuildCell, files: Sequence[ReleaseFile]) -> Iterator[UserSetup]:
        """Yield the setup of every page that a cell needs, for pip and for uv. Setups may repeat."""
        for toolkit in self._toolkits_of(cell):
            yield UserSetup(toolkit)
            yield UserSetup(toolkit, cell.framework)
        for setup, _ in self._pages_for_pip(cell, files):
            yield setup
        if cell.is_variant and not cell.framework:
            yield UserSetup(None)

    def _pages_for_pip(self, cell: BuildCell, files: Sequence[ReleaseFile]) -> Iterator[tuple[UserSetup, ReleaseFile]]:
        """Yield the most specific pages of a cell, to which pip is sent, each with the file that pip gets there."""
        toolkits = self._toolkits_of(cell)
        if cell.shipped_code:
            toolkits = toolkits[:1]  # A wheel for several toolkits is the same on each of their pages.
        split_files = [file for file in files if file.is_split and file.gpus]

        for toolkit in toolkits:
            for file in split_files:
                for gpu in file.gpus:
                    yield UserSetup(toolkit, cell.framework, gpu.capability), file
            if not split_files:
                yield UserSetup(toolkit, cell.framework), _best_file(files, None)

    def _offers_of(self, cell: BuildCell, files: Sequence[ReleaseFile], setup: UserSetup) -> list[Offer]:
        """Return the files of a cell that the page for `setup` lists."""
        if setup.toolkit and setup.toolkit not in self._toolkits_of(cell):
            return []
        if cell.framework and setup.release and str(setup.release) != str(cell.framework):
            return []
        if cell.framework and cell.is_variant and not setup.release and self._has_several_releases:
            return []  # Nothing in their names or properties tells the releases apart.
        if setup.capability:
            file = _best_file(files, setup.capability)
            return [Offer(setup, file, is_for_pip=bool(file.label))]

        offers = [Offer(setup, file) for file in files]
        is_split = any(file.is_split and file.gpus for file in files)
        if setup.toolkit and not is_split:
            best = _best_file(files, None)
            if best.label:  # pip does not see variants, so it needs a copy without the label.
                offers.append(Offer(setup, best, is_for_pip=True))
        return offers


def _best_file(files: Sequence[ReleaseFile], capability: int | None) -> ReleaseFile:
    """Return the file that suits a compute capability best, or the most general one if that is None."""
    path = best_for([file.path for file in files], capability)
    return next(file for file in files if file.path == path)


def _install_choice(cell: BuildCell, file: ReleaseFile, setup: UserSetup) -> InstallChoice:
    """Return the row that tells a user with `setup` how to install a file."""
    assert setup.toolkit is not None
    gpus: Sequence[Gpu] = file.gpus
    if setup.capability:
        gpus = [gpu for gpu in gpus if gpu.capability == setup.capability]

    # uv chooses among variants by itself, so it needs a page of its own only for a framework's release.
    if not cell.is_variant:
        for_uv = setup
    elif cell.framework:
        for_uv = replace(setup, capability=None)
    else:
        for_uv = UserSetup(None)

    framework = ""
    if release := cell.framework:
        framework = f"{release.framework.title} {release.version}"
        if cell.cuda and release.framework.pins_cuda_wheels:
            framework += f" for CUDA {cell.cuda.major}"

    pythons: tuple[str, ...] = ()
    if cell.python and cell.abi == "python":
        pythons = (str(cell.python),)
    platforms: tuple[str, ...] = ()
    if cell.abi != "pure":
        platforms = (cell.platform.name,)

    return InstallChoice(
        project=file.project,
        version=str(file.version),
        page=setup.page,
        uv_page=for_uv.page,
        has_variants=cell.is_variant,
        toolkit=", ".join(code.toolkit.title for code in cell.shipped_code) or setup.toolkit.title,
        framework=framework,
        gpus=tuple(gpu.name for gpu in gpus),
        driver=file.driver,
        pythons=pythons,
        platforms=platforms,
    )
