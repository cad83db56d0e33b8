"""What to ask the providers for."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from gpuwheel.core.platforms import Platform, Python, builder_of
from gpuwheel.toolkits.hosts import host_of
from gpuwheel.toolkits.hosts.base import CompilerRequest
from gpuwheel.toolkits.prefix import MsvcRequest
from gpuwheel.toolkits.toolkit import Toolkit
from gpuwheel.toolkits.vendors import VENDORS, Vendor

USUAL_PROVIDERS = ("conda", "pypi", "nvidia", "amd")


@dataclass(frozen=True)
class ToolkitOrigin:
    """Where a toolkit may come from. A folder or an image is the only provider if it is named."""

    providers: tuple[str, ...] = USUAL_PROVIDERS
    path: str | None = None
    image: str | None = None


@dataclass(frozen=True)
class Recipe:
    """The wish for one environment. Solving it gives exact packages."""

    kind: Literal["toolchain", "python", "tool"]
    name: str
    platform: Platform
    """The one that its programs run on."""
    tools: tuple[str, ...]
    """What comes from conda-forge in any case."""
    toolkit: Toolkit | None = None
    libraries: tuple[str, ...] = ()
    origin: ToolkitOrigin = field(default_factory=ToolkitOrigin)
    cross_target: Platform | None = None
    static_libstdcxx: bool = False
    msvc: MsvcRequest = field(default_factory=MsvcRequest)

    @property
    def target(self) -> Platform:
        return self.cross_target or self.platform

    @property
    def vendor(self) -> Vendor | None:
        return VENDORS[self.toolkit.sdk] if self.toolkit else None

    @property
    def providers(self) -> tuple[str, ...]:
        if self.toolkit is None:
            return ("conda",)
        if self.origin.path:
            return ("installed",)
        return ("image",) if self.origin.image else self.origin.providers

    @property
    def toolkit_specs(self) -> tuple[str, ...]:
        """The toolkit as conda-forge's packages."""
        if self.toolkit is None:
            return ()
        return tuple(VENDORS[self.toolkit.sdk].conda_specs(self.toolkit.version, self.platform, self.libraries))

    @property
    def specs(self) -> tuple[str, ...]:
        """The whole wish, by which a lock finds its answer."""
        is_usual = self.toolkit is None or self.providers in (USUAL_PROVIDERS, USUAL_PROVIDERS[:-1])
        return (
            *self.tools,
            *self.toolkit_specs,
            *([] if is_usual else [f"from {self.origin.image or ' '.join(self.providers)}"]),
        )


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
    """Describe the build tools and at most one toolkit, for use on `machine`. On Linux, gcc and its sysroot as well."""
    host, platform = host_of(target), builder_of(target, machine)
    is_cross = platform != target
    name = "cpu"
    newest_gcc, newest_msvc = None, None
    chosen_libraries: tuple[str, ...] = ()
    if toolkit:
        vendor = VENDORS[toolkit.sdk]
        name, newest_gcc = str(toolkit), vendor.newest_gcc(toolkit.version)
        newest_msvc = vendor.newest_msvc(toolkit.version)
        chosen_libraries = tuple(name for name in libraries if vendor.has_library(name))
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
    specs = (f"python={python.version}", f"python_abi {python.version}.* *_{python.abi_tag}")
    return Recipe("python", f"python{python}", platform, specs)


def tool_recipe(platform: Platform, package: str, version: str = "") -> Recipe:
    return Recipe("tool", package + version, platform, (f"{package}={version}" if version else package,))
