"""Serves `gpuwheel toolkit`, which gives people a compiler without a project."""

import os
from collections.abc import Sequence

from gpuwheel.core import process
from gpuwheel.core.platforms import Python, this_platform
from gpuwheel.toolkits import toolchain
from gpuwheel.toolkits.recipes import Recipe, python_recipe, toolchain_recipe
from gpuwheel.toolkits.store import obtain
from gpuwheel.toolkits.toolkit import Toolkit


def recipe_named(name: str, libraries: Sequence[str] = ()) -> Recipe:
    """Return the recipe for a name such as `12.8`, `cuda12.8`, `rocm6.4`, `oneapi2025.3`, `cpu` or `python3.14t`."""
    if name.lower().startswith("python"):
        return python_recipe(this_platform(), Python.parse(name[len("python") :]))
    toolkit = None
    if name.lower() != "cpu":
        toolkit = Toolkit.named(name)
    return toolchain_recipe(this_platform(), toolkit, libraries=libraries)


def execute(recipe: Recipe, command: Sequence[str]) -> int:
    """Run a command with a recipe's environment activated, and return its exit status. Install it first if need be."""
    prefix = obtain(recipe).prefix
    if recipe.kind == "python":
        return process.run_on_terminal(command, env=process.prepend_path(os.environ, prefix / "bin"))
    return process.run_on_terminal(command, env=toolchain.runtime_environment(recipe, prefix, os.environ))
