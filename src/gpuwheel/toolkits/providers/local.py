"""Toolkits that the user supplies: an installed one, or one in a container image."""

import json
import os
from contextlib import suppress
from pathlib import Path

from gpuwheel.core import process, progress
from gpuwheel.core.errors import GpuwheelError, InputError, UnavailableError
from gpuwheel.core.files import make_empty
from gpuwheel.toolkits.containers import container_engine
from gpuwheel.toolkits.hosts import host_of
from gpuwheel.toolkits.recipes import Recipe
from gpuwheel.toolkits.vendors import VENDORS


def installed_folder(recipe: Recipe) -> Path:
    folder = Path(recipe.origin.path or "").expanduser()
    if not folder.is_absolute() or not folder.is_dir():
        raise InputError(
            f"{folder} is not the whole path of a folder", where="toolchain.path", remedy="Name the toolkit's root."
        )
    return folder.resolve()


def link_installed(recipe: Recipe, root: Path) -> None:
    """Link its parts one by one, so that adding to the layout never writes into it."""
    root.mkdir()
    for part in installed_folder(recipe).iterdir():
        host_of(recipe.platform).link_part(root / part.name, part)


def pin_image(recipe: Recipe) -> str:
    name = str(recipe.origin.image)
    described = json.loads(_with_image(name, "image", "inspect", name))[0]
    # An image that no registry has served can be found only by its id.
    served = [each for each in described.get("RepoDigests") or () if not each.startswith("localhost/")]
    return str(served[0] if served else described["Id"])


def copy_from_image(recipe: Recipe, image: str, root: Path) -> None:
    """Nothing in the image is run."""
    assert recipe.toolkit is not None
    vendor = VENDORS[recipe.toolkit.sdk]
    places = [folder.format(version=recipe.toolkit.version) for folder in vendor.image_folders]
    container = _with_image(image, "create", image, "none").split()[-1]
    try:
        with progress.task(f"Copying {recipe.name} out of its image"):
            for place in places:
                with suppress(process.CommandError):
                    _engine("cp", f"{container}:{place}/.", str(make_empty(root)))
                    return
    finally:
        _engine("rm", container)
    raise GpuwheelError(
        f"the image {recipe.origin.image} has no {' or '.join(places)}", remedy="Name the vendor's development image."
    )


def _with_image(image: str, *arguments: str) -> str:
    try:
        with suppress(process.CommandError):
            return _engine(*arguments)
        with progress.task(f"Pulling {image}"):
            _engine("pull", "--", image)
        return _engine(*arguments)
    except process.CommandError as error:
        remedy = "Check toolchain.image, and log in to its registry."
        raise GpuwheelError(f"cannot get the image {image}", detail=error.detail, remedy=remedy) from error


def _engine(*arguments: str) -> str:
    engine = container_engine()
    if engine is None:
        raise UnavailableError("toolchain.image needs podman or docker", remedy="Install one, or remove the key.")
    return process.capture([engine, *arguments], env=os.environ)
