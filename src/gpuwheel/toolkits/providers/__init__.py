"""Where toolkits come from. Whichever provider has one, it goes into a conda prefix with the other build tools."""

from pathlib import Path

from msgspec.structs import replace

from gpuwheel.core import progress
from gpuwheel.core.errors import GpuwheelError
from gpuwheel.gpus.cuda import parse_version
from gpuwheel.toolkits.lockfile import LockedEnvironment
from gpuwheel.toolkits.providers import amd, conda, local, nvidia, pypi
from gpuwheel.toolkits.providers.offer import ToolkitUnavailable
from gpuwheel.toolkits.recipes import Recipe
from gpuwheel.toolkits.toolkit import Toolkit
from gpuwheel.toolkits.vendors import VENDORS

_TITLES = {"conda": "conda-forge", "pypi": "NVIDIA's wheels", "nvidia": "NVIDIA's archives", "amd": "AMD's packages"}
_OF_ONE_VENDOR = {"pypi": ("cuda", pypi.solve), "nvidia": ("cuda", nvidia.solve), "amd": ("rocm", amd.solve)}


def solve(recipe: Recipe) -> LockedEnvironment:
    """Ask each provider in turn."""
    lacks = {}
    with progress.task(f"Solving {recipe.name}"):
        for provider in recipe.providers:
            offer = _ask(provider, recipe)
            if isinstance(offer, LockedEnvironment):
                return offer if offer.packages else replace(offer, packages=conda.solve(recipe, recipe.tools))
            lacks[provider] = offer
    assert recipe.toolkit is not None
    raise GpuwheelError(
        f"no provider has {recipe.toolkit.title} for {recipe.target}",
        detail="\n".join(f"{_TITLES[name]}: {_explanation(lack, recipe.toolkit)}" for name, lack in lacks.items()),
        remedy="Choose a version that one has, or name your own in toolchain.path or toolchain.image.",
    )


def install(recipe: Recipe, environment: LockedEnvironment, prefix: Path, toolkit: Path) -> None:
    """`toolkit` is the place for one that does not come from conda-forge."""
    conda.install(environment, prefix)
    if environment.provider == "pypi":
        pypi.install(environment.archives, toolkit)
    elif environment.provider == "nvidia":
        nvidia.install(environment.archives, toolkit)
    elif environment.provider == "amd":
        amd.install(recipe, environment.archives, prefix / "bin" / "cmake", toolkit)
    elif environment.provider == "image":
        local.copy_from_image(recipe, environment.image, toolkit)
    elif environment.provider == "installed":
        local.link_installed(recipe, toolkit)


def _ask(provider: str, recipe: Recipe) -> LockedEnvironment | ToolkitUnavailable:
    bare = LockedEnvironment(recipe.name, recipe.platform.name, recipe.specs, ())
    if provider == "installed":
        return replace(bare, provider="installed")
    if provider == "image":
        return replace(bare, provider="image", image=local.pin_image(recipe))
    if provider == "conda":
        return _ask_conda(recipe, bare)
    sdk, solve_archives = _OF_ONE_VENDOR[provider]
    if not (recipe.toolkit and recipe.toolkit.sdk == sdk):
        return ToolkitUnavailable(f"they are only for {VENDORS[sdk].title}")
    archives = solve_archives(recipe)
    return archives if isinstance(archives, ToolkitUnavailable) else replace(bare, provider=provider, archives=archives)


def _ask_conda(recipe: Recipe, bare: LockedEnvironment) -> LockedEnvironment | ToolkitUnavailable:
    if recipe.toolkit and recipe.cross_target:
        return ToolkitUnavailable("its toolkits are not used for cross-compiling")
    if recipe.toolkit and recipe.toolkit.version not in (versions := conda.versions(recipe)):
        return ToolkitUnavailable(versions=versions)
    try:
        return replace(bare, packages=conda.solve(recipe, (*recipe.tools, *recipe.toolkit_specs)))
    except GpuwheelError as error:
        if recipe.toolkit is None:
            raise
        conda.solve(recipe, recipe.tools)  # A mistake among the other packages is no lack of the toolkit.
        return ToolkitUnavailable(f"its packages for it do not fit together\n{error.detail}")


def _explanation(lack: ToolkitUnavailable, toolkit: Toolkit) -> str:
    if lack.reason:
        return lack.reason
    versions = sorted({parse_version(each) for each in lack.versions if "." in each})
    older = [each for each in versions if each < toolkit.numbers]
    newer = [each for each in versions if each > toolkit.numbers]
    near = [*older[-2:], *newer[:2]]
    return "the nearest are " + ", ".join(f"{major}.{minor}" for major, minor in near) if near else "it has no version"
