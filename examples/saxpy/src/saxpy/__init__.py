from array import array
from collections.abc import Iterable

from saxpy import _core


def saxpy(a: float, x: Iterable[float], y: Iterable[float]) -> list[float]:
    """Return a * x + y, computed on the GPU in single precision."""
    return array("f", _core.saxpy(a, array("f", x).tobytes(), array("f", y).tobytes())).tolist()
