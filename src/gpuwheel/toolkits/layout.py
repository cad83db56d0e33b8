"""Makes a prefix look like an ordinary compiler and toolkit installation, whichever provider filled it."""

from pathlib import Path

from gpuwheel.toolkits.hosts import host_of
from gpuwheel.toolkits.prefix import OWN_FOLDER, Prefix
from gpuwheel.toolkits.recipes import Recipe

VERSION = "3"
"""The layout's version, which goes into every prefix's name. Change it whenever `adapt` gives another result."""


def describe(recipe: Recipe, path: Path) -> Prefix:
    """Return what hosts and vendors need to know of the folder in which a recipe is installed."""
    toolkit_root = path / OWN_FOLDER
    if not toolkit_root.exists():
        toolkit_root = host_of(recipe.platform).software_folder(path)

    toolkit_title = ""
    if recipe.toolkit:
        toolkit_title = recipe.toolkit.title

    return Prefix(
        path=path,
        toolkit_root=toolkit_root,
        platform=recipe.platform,
        target=recipe.target,
        static_libstdcxx=recipe.static_libstdcxx,
        toolkit_title=toolkit_title,
        toolkit_source=recipe.origin.path or recipe.origin.image or "the download",
        msvc=recipe.msvc,
    )


def runtime_folder(recipe: Recipe, path: Path) -> Path:
    """Return the folder of the target's shared libraries, from the compiler and from `toolchain.packages`."""
    return host_of(recipe.platform).runtime_folder(describe(recipe, path))


def adapt(recipe: Recipe, path: Path) -> None:
    """Let the host system and the vendor rearrange a newly installed toolchain as build systems expect it."""
    prefix = describe(recipe, path)
    host_of(recipe.platform).adapt(prefix)
    if recipe.vendor:
        recipe.vendor.adapt(prefix)
