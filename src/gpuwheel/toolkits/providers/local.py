"""Gets a toolkit that the user supplies, either as an installed folder or in a container image."""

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
    """Return the folder that `toolchain.path` names, which must be absolute and exist."""
    folder = Path(recipe.origin.path or "").expanduser()
    if not folder.is_absolute() or not folder.is_dir():
        raise InputError(
            f"{folder} is not the whole path of a folder", where="toolchain.path", remedy="Name the toolkit's root."
        )
    return folder.resolve()


def link_installed(recipe: Recipe, root: Path) -> None:
    """Make an installed toolkit appear at `root`.

    Its parts are linked one by one, so that whatever is added to `root` later is never written into the user's folder.
    """
    root.mkdir()
    for part in installed_folder(recipe).iterdir():
        host_of(recipe.platform).link_part(root / part.name, part)


def pin_image(recipe: Recipe) -> str:
    """Return a reference to the recipe's image that cannot move: its digest in a registry, or else its id."""
    name = str(recipe.origin.image)
    image = json.loads(_run_engine_with_pull(name, "image", "inspect", name))[0]
    for digest in image.get("RepoDigests") or ():
        if not digest.startswith("localhost/"):
            return str(digest)
    # An image that no registry has served can be found only by its id.
    return str(image["Id"])


def copy_from_image(recipe: Recipe, image: str, root: Path) -> None:
    """Copy the toolkit out of a container image into `root`. Nothing in the image is run."""
    assert recipe.toolkit is not None
    vendor = VENDORS[recipe.toolkit.sdk]
    folders = [folder.format(version=recipe.toolkit.version) for folder in vendor.image_folders]
    container = _run_engine_with_pull(image, "create", image, "none").split()[-1]
    try:
        with progress.task(f"Copying {recipe.name} out of its image"):
            for image_folder in folders:
                with suppress(process.CommandError):
                    _run_engine("cp", f"{container}:{image_folder}/.", str(make_empty(root)))
                    return
    finally:
        _run_engine("rm", container)
    raise GpuwheelError(
        f"the image {recipe.origin.image} has no {' or '.join(folders)}", remedy="Name the vendor's development image."
    )


def _run_engine_with_pull(image: str, *arguments: str) -> str:
    """Run a command of the container engine that needs an image. If it fails, pull the image and try again."""
    try:
        with suppress(process.CommandError):
            return _run_engine(*arguments)
        with progress.task(f"Pulling {image}"):
            _run_engine("pull", "--", image)
        return _run_engine(*arguments)
    except process.CommandError as error:
        remedy = "Check toolchain.image, and log in to its registry."
        raise GpuwheelError(f"cannot get the image {image}", detail=error.detail, remedy=remedy) from error


def _run_engine(*arguments: str) -> str:
    """Run podman or docker, and return its output."""
    engine = container_engine()
    if engine is None:
        raise UnavailableError("toolchain.image needs podman or docker", remedy="Install one, or remove the key.")
    return process.capture([engine, *arguments], env=os.environ)
