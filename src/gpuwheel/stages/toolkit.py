"""Toolkits for people who only want nvcc."""

import os
from collections.abc import Sequence

from gpuwheel import process
from gpuwheel.gpus.cuda import find_release
from gpuwheel.platforms import Python, this_platform
from gpuwheel.toolkits import toolchain
from gpuwheel.toolkits.recipes import Recipe, python_recipe, toolchain_recipe
from gpuwheel.toolkits.store import obtain


def recipe_named(name: str, libraries: Sequence[str] = ()) -> Recipe:
    """Understand `12.8`, `cuda12.8`, `cpu` and `python3.14t`."""
    if name.lower().startswith("python"):
        return python_recipe(this_platform(), Python.parse(name[len("python") :]))
    cuda = None if name.lower() == "cpu" else find_release(name)
    return toolchain_recipe(this_platform(), cuda, libraries=libraries)


def execute(recipe: Recipe, command: Sequence[str]) -> int:
    prefix = obtain(recipe).prefix
    if recipe.kind == "python":
        return process.hand_over(command, env=process.prepend_path(os.environ, prefix / "bin"))
    env = toolchain.environment(recipe, prefix, os.environ)
    if recipe.cuda:
        # What was just compiled should run at once, against the same libraries.
        folders = [str(prefix / "lib64"), env.get("LD_LIBRARY_PATH")]
        env["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
    return process.hand_over(command, env=env)
