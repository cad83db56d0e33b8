"""Takes the code for other GPUs out of a binary that has been linked already.

Each container keeps its place, and the room that it no longer needs is filled with zeros. So nothing else in the file
moves, and the file takes little room only when it is compressed, as in a wheel.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

from gpuwheel.wheels.formats.fatbin import with_only
from gpuwheel.wheels.formats.model import Binary, DeviceImage

Chooser = Callable[[Sequence[DeviceImage]], Sequence[DeviceImage]]
"""A function that is given the entries of a container, and returns those to keep."""


def slim(file: Path, binary: Binary, choose: Chooser) -> None:
    """Rewrite each fatbin container of a file in place, with only the entries that `choose` keeps."""
    with file.open("r+b") as stream:
        for container in binary.containers:
            if container.role == "text":
                continue
            targets = {image.target for image in choose(container.code)}
            stream.seek(container.offset)
            slimmed = with_only(stream.read(container.size), targets)
            stream.seek(container.offset)
            stream.write(slimmed.ljust(container.size, b"\0"))


def code_for(capabilities: Sequence[int], images: Sequence[DeviceImage]) -> list[DeviceImage]:
    """Return the entries of a container that GPUs of the given compute capabilities need.

    The first GPU gets the best entry for it. A later one adds its best only if no entry kept so far runs on it.
    If nothing runs, the smallest entry stays, so that an audit still sees that these kernels are not for that GPU.
    """
    kept = [image for image in images if image.target.kind == "lto"]  # The package may link it at run time.
    for capability in capabilities:
        usable = [image for image in images if image.target.runs_on(capability)]
        if usable and not any(image in kept for image in usable):
            kept.append(max(usable, key=lambda image: (image.target.kind == "sm", image.target)))

    if images and not kept:
        kept.append(min(images, key=lambda image: image.size))
    return kept
