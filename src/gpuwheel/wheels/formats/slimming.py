"""Takes the code for other GPUs out of a binary that has been linked already.

Each container keeps its place, and the room that it no longer needs is filled with zeros. So nothing else in the file
moves, and the file takes little room only when it is compressed, as in a wheel.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

from gpuwheel.wheels.formats.fatbin import with_only
from gpuwheel.wheels.formats.model import Binary, DeviceImage

Chooser = Callable[[Sequence[DeviceImage]], Sequence[DeviceImage]]
"""Says which entries of a container stay."""


def slim(file: Path, binary: Binary, choose: Chooser) -> None:
    with file.open("r+b") as stream:
        for container in binary.containers:
            if container.role != "text":
                stream.seek(container.offset)
                kept = with_only(stream.read(container.size), {code.target for code in choose(container.code)})
                stream.seek(container.offset)
                stream.write(kept.ljust(container.size, b"\0"))


def code_for(capabilities: Sequence[int], held: Sequence[DeviceImage]) -> list[DeviceImage]:
    """Return the entries that some GPUs need: for the first the best there is, and for each other one that runs.

    Where nothing runs, the smallest entry stays, so that an audit still sees that these kernels are not for that GPU.
    """
    kept = [code for code in held if code.target.kind == "lto"]  # The package may link it at run time.
    for capability in capabilities:
        usable = [code for code in held if code.target.runs_on(capability)]
        if usable and not any(code in kept for code in usable):
            kept.append(max(usable, key=lambda code: (code.target.kind == "sm", code.target)))
    return kept or sorted(held, key=lambda code: code.size)[:1]
