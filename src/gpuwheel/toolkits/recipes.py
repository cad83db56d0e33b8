"""Describes the environments that gpuwheel installs: toolchains, Pythons and single tools."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from gpuwheel.core.platforms import Platform, Python, builder_of
from gpuwheel.toolkits.hosts import host_of
from gpuwheel.toolkits.hosts.base import CompilerRequest
from gpuwheel.toolkits.prefix import MsvcRequest
from gpuwheel.toolkits.toolkit import Toolkit
from gpuwheel.toolkits.vendors import VENDORS, Vendor

DEFAULT_PROVIDERS = ("conda", "pypi", "nvidia", "amd")


@dataclass(frozen=True)
class ToolkitOrigin:
    """Where a toolkit may come from. A folder or an image is the only provider if it is named."""

    providers: tuple[str, ...] = DEFAULT_PROVIDERS
    path: str | None = None
    image: str | None = None


@dataclass(frozen=True)
class Recipe:
    """The requirements for one environment. Solving it gives exact packages."""

    kind: Literal["toolchain", "python", "tool"]
    name: str
    platform: Platform
    """The platform that its programs run on."""
    tools: tuple[str, ...]
    """The specifications of the packages that come from conda-forge, whichever provider has the toolkit."""
    toolkit: Toolkit | None = None
    libraries: tuple[str, ...] = ()
    origin: ToolkitOrigin = field(default_factory=ToolkitOrigin)
    cross_target: Platform | None = None
    static_libstdcxx: bool = False
    msvc: MsvcRequest = field(default_factory=MsvcRequest)

    @property
    def target(self) -> Platform:
        """The platform that its compilers make code for."""
        return self.cross_target or self.platform

    @property
    def vendor(self) -> Vendor | None:
        if self.toolkit is None:
            return None
        return VENDORS[self.toolkit.sdk]

    @property
    def providers(self) -> tuple[str, ...]:
        """The names of the providers to ask, in order."""
        if self.toolkit is None:
            return ("conda",)
        if self.origin.path:
            return ("installed",)
        if self.origin.image:
            return ("image",)
        return self.origin.providers

    @property
    def toolkit_specs(self) -> tuple[str, ...]:
        """The specifications of the conda-forge packages that make up the toolkit."""
        if self.toolkit is None:
            return ()
        return tuple(VENDORS[self.toolkit.sdk].conda_specs(self.toolkit.version, self.platform, self.libraries))

    @property
    def specs(self) -> tuple[str, ...]:
        """Everything that the recipe asks for. A lock file finds the recipe's environment by this."""
        specs = (*self.tools, *self.toolkit_specs)
        if self.toolkit is None or self.providers in (DEFAULT_PROVIDERS, DEFAULT_PROVIDERS[:-1]):
            return specs
        origin = self.origin.image or " ".join(self.providers)
        return (*specs, f"from {origin}")


def toolchain_recipe(
    target: Platform,
    toolkit: Toolkit | None,
    *,
    machine: Platform | None = None,
    manylinux: str = "2_28",
    gcc: str | None = None,
    msvc: str | None = None,
    static_libstdcxx: bool = True,
    libraries: Sequence[str] = (),
    packages: Sequence[str] = (),
    origin: ToolkitOrigin | None = None,
) -> Recipe:
    """Return the recipe of a toolchain that runs on `machine` and compiles for `target`.

    It has the build tools and at most one toolkit. On Linux, it has gcc and its sysroot as well.
    """
    host = host_of(target)
    platform = builder_of(target, machine)
    is_cross = platform != target

    name = "cpu"
    newest_gcc = None
    newest_msvc = None
    chosen_libraries: tuple[str, ...] = ()
    if toolkit:
        vendor = VENDORS[toolkit.sdk]
        name = str(toolkit)
        newest_gcc = vendor.newest_gcc(toolkit.version)
        newest_msvc = vendor.newest_msvc(toolkit.version)
        chosen_libraries = tuple(library for library in libraries if vendor.has_library(library))
    if is_cross:
        name += f"-{target.machine}"

    tools = host.build_tools(CompilerRequest(target, is_cross, manylinux, gcc, newest_gcc))
    return Recipe(
        kind="toolchain",
        name=name,
        platform=platform,
        tools=(*tools, *packages),
        toolkit=toolkit,
        libraries=chosen_libraries,
        origin=origin or ToolkitOrigin(),
        cross_target=target if is_cross else None,
        static_libstdcxx=static_libstdcxx and host.links_libstdcxx,
        msvc=MsvcRequest(msvc, newest_msvc),
    )


def python_recipe(platform: Platform, python: Python) -> Recipe:
    """Return the recipe of an environment with one of conda-forge's Pythons."""
    specs = (f"python={python.version}", f"python_abi {python.version}.* *_{python.abi_tag}")
    return Recipe("python", f"python{python}", platform, specs)


def tool_recipe(platform: Platform, package: str, version: str = "") -> Recipe:
    """Return the recipe of an environment with one conda-forge package, in any version unless one is given."""
    spec = package
    if version:
        spec += f"={version}"
    return Recipe("tool", package + version, platform, (spec,))
