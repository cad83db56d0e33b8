"""Solves and installs recipes through the providers of toolkits, such as conda-forge and NVIDIA's archives.

Whichever provider has the toolkit, it goes into a conda prefix with the other build tools.
"""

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
# For each provider that serves a single vendor: its SDK, and the function that chooses its archives.
_VENDOR_PROVIDERS = {"pypi": ("cuda", pypi.solve), "nvidia": ("cuda", nvidia.solve), "amd": ("rocm", amd.solve)}


def solve(recipe: Recipe) -> LockedEnvironment:
    """Return the exact packages for a recipe, with the toolkit from the first provider that has it."""
    refusals = {}
    with progress.task(f"Solving {recipe.name}"):
        for provider in recipe.providers:
            offer = _ask_provider(provider, recipe)
            if isinstance(offer, ToolkitUnavailable):
                refusals[provider] = offer
                continue
            if not offer.packages:  # The provider has only the toolkit, and conda-forge adds the build tools.
                offer = replace(offer, packages=conda.solve(recipe, recipe.tools))
            return offer

    assert recipe.toolkit is not None
    details = []
    for provider, refusal in refusals.items():
        details.append(f"{_TITLES[provider]}: {_explain_refusal(refusal, recipe.toolkit)}")
    raise GpuwheelError(
        f"no provider has {recipe.toolkit.title} for {recipe.target}",
        detail="\n".join(details),
        remedy="Choose a version that one has, or name your own in toolchain.path or toolchain.image.",
    )


def install(recipe: Recipe, environment: LockedEnvironment, prefix: Path, toolkit: Path) -> None:
    """Install an environment into `prefix`. A toolkit that is not from conda-forge goes into the folder `toolkit`."""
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


def _ask_provider(provider: str, recipe: Recipe) -> LockedEnvironment | ToolkitUnavailable:
    """Return what one provider offers for a recipe. Only conda-forge's offer includes the build tools."""
    empty = LockedEnvironment(recipe.name, recipe.platform.name, recipe.specs, ())
    if provider == "installed":
        return replace(empty, provider="installed")
    if provider == "image":
        return replace(empty, provider="image", image=local.pin_image(recipe))
    if provider == "conda":
        return _ask_conda(recipe, empty)

    sdk, solve_archives = _VENDOR_PROVIDERS[provider]
    if recipe.toolkit is None or recipe.toolkit.sdk != sdk:
        return ToolkitUnavailable(f"they are only for {VENDORS[sdk].title}")
    archives = solve_archives(recipe)
    if isinstance(archives, ToolkitUnavailable):
        return archives
    return replace(empty, provider=provider, archives=archives)


def _ask_conda(recipe: Recipe, empty: LockedEnvironment) -> LockedEnvironment | ToolkitUnavailable:
    """Return `empty` filled with conda-forge's build tools and toolkit, or why it cannot supply the toolkit."""
    if recipe.toolkit:
        if recipe.cross_target:
            return ToolkitUnavailable("its toolkits are not used for cross-compiling")
        versions = conda.versions(recipe)
        if recipe.toolkit.version not in versions:
            return ToolkitUnavailable(versions=versions)

    try:
        return replace(empty, packages=conda.solve(recipe, (*recipe.tools, *recipe.toolkit_specs)))
    except GpuwheelError as error:
        if recipe.toolkit is None:
            raise
        # This raises if the mistake is among the other packages, in which case no other provider would help.
        conda.solve(recipe, recipe.tools)
        return ToolkitUnavailable(f"its packages for it do not fit together\n{error.detail}")


def _explain_refusal(refusal: ToolkitUnavailable, toolkit: Toolkit) -> str:
    """Return a provider's reason for not having a toolkit, or else the nearest versions that it does have."""
    if refusal.reason:
        return refusal.reason

    versions = sorted({parse_version(text) for text in refusal.versions if "." in text})
    older = [version for version in versions if version < toolkit.numbers]
    newer = [version for version in versions if version > toolkit.numbers]
    nearest = older[-2:] + newer[:2]
    if not nearest:
        return "it has no version"
    return "the nearest are " + ", ".join(f"{major}.{minor}" for major, minor in nearest)
