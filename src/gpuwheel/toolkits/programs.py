"""Gets single programs from conda-forge, such as bubblewrap."""

from pathlib import Path

from gpuwheel.core.locations import cache_dir
from gpuwheel.core.locks import mark_in_use
from gpuwheel.core.platforms import this_platform
from gpuwheel.toolkits.prefix import RECEIPT


def conda_program(package: str, program: str, version: str = "") -> Path:
    """Return the path of a program from conda-forge, and install its package first if need be."""
    for receipt in cache_dir().glob(f"toolkits/{package}{version}-*/{RECEIPT}"):
        path = receipt.with_name("bin") / program
        if path.exists():
            mark_in_use(receipt)
            return path

    # Every job asks for bubblewrap, and should not wait for these imports once it is installed.
    from gpuwheel.toolkits.recipes import tool_recipe
    from gpuwheel.toolkits.store import obtain

    installed = obtain(tool_recipe(this_platform(), package, version))
    return installed.prefix / "bin" / program
