"""What gpuwheel has to know about a GPU vendor in order to plan, build and audit code for its GPUs."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpuwheel.core import process
from gpuwheel.core.errors import InputError
from gpuwheel.core.platforms import Platform
from gpuwheel.gpus.libraries import library_stem
from gpuwheel.gpus.models import Gpu
from gpuwheel.toolkits.hosts import host_of
from gpuwheel.toolkits.prefix import Prefix

LISTED = "listed in `architectures`"
NOT_LISTED = "nothing in `architectures` runs on it"


@dataclass(frozen=True)
class TargetRequest:
    """What the table asks one version of a toolkit to compile for."""

    version: str
    gpus: tuple[Gpu, ...]
    """The promised GPUs of this vendor."""
    listed: tuple[str, ...] | None
    """This vendor's items of `architectures`. None if the targets are to be derived from the GPUs."""
    with_ptx: bool
    min_driver: str | None


@dataclass(frozen=True)
class TargetChoice:
    """The targets that one version of a toolkit is to compile for."""

    reasons: dict[str, str]
    """Each target, with why it is built."""
    left_out: dict[Gpu, str] = field(default_factory=dict)
    """The promised GPUs that these targets do not serve, with why."""
    driver: int | None = None
    """The oldest driver that the code has to run on, if the table promises one."""


class Vendor(ABC):
    """A maker of GPUs, with its toolkit. The defaults suit a toolkit that users install themselves."""

    name: str
    """The vendor of its GPUs, as the catalogue's [vendors] table names it."""
    sdk: str
    """The toolkit's name in the table, in cell ids and on the command line."""
    title: str
    """The toolkit's name in messages."""
    example_version: str
    platforms: tuple[str, ...]
    """The names of the platforms that the toolkit exists for."""
    code_format: str
    """How binaries hold its device code: `fatbin`, `offload-bundle` or `sycl-image`."""
    image_folders: tuple[str, ...]
    """Where the vendor's container images keep the toolkit. `{version}` stands for its version."""
    root_variables: tuple[str, ...]
    """The variables that name the toolkit's folder."""

    flag_variables: tuple[str, ...] = ()
    """The variables through which architectures reach the compiler. A user's value is added to ours."""
    library_folder = "lib"
    """The folder of the toolkit that holds its shared libraries."""
    ambient_compiler: str | None = None
    """A compiler that build systems look for on PATH. Folders that hold another copy are taken off it."""
    trial_source = ""
    """C++ source with a kernel, which is compiled to check a newly installed toolchain."""
    runs_on_cpu = False
    """Whether its kernels can be tested on a machine with no GPU."""
    compiles_at_first_use = False
    """Whether its wheels are meant to hold portable code in place of machine code."""

    runtime_libraries: re.Pattern[str] | None = None
    """Matches the stems of the libraries that users get from their own installation of the toolkit."""
    runtime_projects: re.Pattern[str] | None = None
    """Matches the PyPI projects that install those libraries."""
    project_hint: re.Pattern[str] | None = None
    """Matches part of the name of a project that probably supplies GPU libraries."""
    standard_rpaths: tuple[str, ...] = ()
    """The folders in which users' own installations keep the libraries."""

    abbreviation = ""
    """A short form of `sdk` that stands before a version, such as the `cu` of `cu128`."""
    synonyms: tuple[str, ...] = ()
    """Other words that mean `sdk` in the names of libraries."""
    related_words: tuple[str, ...] = ()
    """Further words that mark a library as built for this vendor, each standing for an SDK of its own."""

    # Versions and names

    def parse_version(self, text: str) -> str:
        """Validate a version that the user wrote, and return it as major.minor."""
        version = text.strip().lower().removeprefix(self.sdk)
        if not re.fullmatch(r"[0-9]+\.[0-9]+", version):
            raise InputError(
                f"{text!r} is not a version of {self.title}",
                remedy=f'Write major.minor, such as "{self.example_version}".',
            )
        return version

    def local_label(self, version: str) -> str:
        """Return the toolkit's name as it stands after the `+` of a wheel's version."""
        return self.sdk + version

    # Recipes

    @abstractmethod
    def conda_specs(self, version: str, platform: Platform, libraries: Sequence[str]) -> list[str]:
        """Return the conda-forge packages that make up the toolkit."""

    def has_library(self, name: str) -> bool:
        """Say whether an item of `toolchain.libraries` is a part of this toolkit."""
        return False

    def tools_for(self, build_scripts: str, platform: Platform) -> list[str]:
        """Return the conda-forge packages that a project needs beside the toolkit, to judge by its build scripts."""
        return []

    def versioned_package(self, version: str, platform: Platform) -> str:
        """Return the conda-forge package whose versions show which versions of the toolkit are available."""
        return self.conda_specs(version, platform, ())[0].partition("=")[0]

    def newest_gcc(self, version: str) -> int | None:
        """Return the newest major version of gcc that the toolkit accepts, if it has a limit."""
        return None

    def newest_msvc(self, version: str) -> tuple[int, int] | None:
        """Return the newest MSVC toolset that the toolkit accepts, if it has a limit."""
        return None

    def adapt(self, prefix: Prefix) -> None:  # noqa: B027
        """Change a newly installed toolkit so that it looks as build systems expect, whichever provider it is from."""

    @abstractmethod
    def installed_version(self, prefix: Prefix, env: Mapping[str, str]) -> str | None:
        """Ask an installed toolkit for its version, as major.minor."""

    def trial_command(self, prefix: Prefix, env: Mapping[str, str]) -> list[str]:
        """Return the command that makes a shared library of the source file that is added as its last word."""
        return [env["CXX"], *host_of(prefix.platform).shared_library_flags]

    # Targets

    def is_target(self, text: str) -> bool:
        """Say whether an item of `architectures` is for this vendor's compiler."""
        return False

    def target_runs_on(self, target: str, architecture: str) -> bool:
        """Say whether code that was compiled for a target runs on the GPUs of an architecture."""
        return target == architecture

    def choose_targets(self, request: TargetRequest) -> TargetChoice:
        """Choose what to compile for. By default that is the listed targets, or else each GPU's own architecture."""
        if request.listed:
            reasons = dict.fromkeys(request.listed, LISTED)
        else:
            gpus_by_target: dict[str, list[str]] = {}
            for gpu in request.gpus:
                gpus_by_target.setdefault(gpu.architecture, []).append(gpu.name)
            reasons = {target: "for " + ", ".join(names) for target, names in gpus_by_target.items()}

        left_out = {}
        for gpu in request.gpus:
            if not any(self.target_runs_on(target, gpu.architecture) for target in reasons):
                left_out[gpu] = NOT_LISTED
        return TargetChoice(reasons, left_out)

    def remedy_for_unserved(self, gpu: Gpu, versions: Sequence[str], *, has_list: bool) -> str:
        """Return advice on a promised GPU that none of these versions of the toolkit builds code for.

        `has_list` says whether `architectures` is set.
        """
        return f'Add "{gpu.architecture}" to `architectures`, or remove that key to derive it.'

    def check_driver(self, gpu: Gpu, versions: Sequence[str], min_drivers: Sequence[str]) -> None:  # noqa: B027
        """Raise an error if none of these versions of the toolkit runs the GPU on the promised driver."""

    def warp_width(self, architecture: str) -> int | None:
        """Return how many lanes run in step on a GPU, if its architecture fixes that."""
        return None

    # Variables

    def toolchain_variables(self, prefix: Prefix, env: Mapping[str, str]) -> dict[str, str]:
        """Return the variables that select the toolkit's compilers. `env` has the host's compilers already."""
        return {}

    def runtime_variables(self, prefix: Prefix) -> dict[str, str]:
        """Return the variables that compiled code needs in order to run, besides the library path."""
        return {}

    def target_variables(self, targets: Sequence[str], build_system: str) -> dict[str, str]:
        """Return the variables that hand the targets to a build system, such as `cmake`, `meson` or `plain`."""
        return {}

    def target_placeholders(self, targets: Sequence[str]) -> dict[str, str]:
        """Return the values of the placeholders that list the targets."""
        return {"architectures": ";".join(targets)}

    # Libraries

    def is_driver(self, file_name: str) -> bool:
        """Say whether a shared library is part of a driver that is installed apart from the toolkit."""
        return False

    def is_installed_runtime(self, file_name: str) -> bool:
        """Say whether a shared library has to match the rest of the user's installation of the toolkit."""
        return bool(self.runtime_libraries and self.runtime_libraries.fullmatch(library_stem(file_name)))

    def owns_library(self, file_name: str) -> bool:
        """Say whether a shared library is part of the toolkit or of the driver."""
        return self.is_driver(file_name) or self.is_installed_runtime(file_name)

    def library_globs(self) -> list[str]:
        """Return globs of the ELF libraries that must not be bundled even if only a bundled library needs them."""
        return []


def version_in_banner(compiler: str, after: str, env: Mapping[str, str]) -> str | None:
    """Return the major.minor that follows a word in what a compiler prints for --version."""
    banner = process.run([compiler, "--version"], env=env)
    match = re.search(rf"{after} (\d+\.\d+)", banner)
    return match[1] if match else None
