"""The oldest NVIDIA driver that a binary works with, on any GPU, and the reason for it."""

from collections.abc import Iterator
from dataclasses import dataclass

from gpuwheel.gpus.catalogue import catalogue
from gpuwheel.gpus.cuda import driver_for_cuda, driver_for_function
from gpuwheel.gpus.libraries import cuda_major_of, is_driver, library_stem
from gpuwheel.wheels.formats.model import Binary

_OLD_DRIVER = "CUDA error 35: CUDA driver version is insufficient for CUDA runtime version"
_OLDER_CUDA = "Build with an older CUDA as well"


@dataclass(frozen=True)
class DriverNeed:
    driver: int
    cause: str
    """What needs it, as the subject of a sentence."""
    error: str
    """What the user of an older driver is told."""
    cure: str

    def reason(self, given: int) -> str:
        return f"{self.cause} needs driver {self.driver}, not {given}"

    @property
    def remedy(self) -> str:
        return f"{self.cure}, or promise driver {self.driver}."


def driver_need(binary: Binary) -> DriverNeed | None:
    """Return the most that a binary asks of the driver. What its PTX asks depends on the GPU, and is left out."""
    return max(_needs(binary), key=lambda need: need.driver, default=None)


def driver_floor(binary: Binary) -> int | None:
    need = driver_need(binary)
    return need.driver if need else None


def _needs(binary: Binary) -> Iterator[DriverNeed]:
    for major in binary.cuda_majors:
        yield DriverNeed(driver_for_cuda(major), f"CUDA {major}", _OLD_DRIVER, _OLDER_CUDA)

    if not any(map(cuda_major_of, binary.needed)):
        yield from _needs_of_named_libraries(binary)

    # NVIDIA's libraries for CUDA 12 are compressed in this way too, and yet are released for all of its drivers.
    loaded = [each.example for each in binary.alike_containers if each.example.has_kernels]
    if any(code.is_zstd for container in loaded for code in container.code) and not binary.is_nvidia_library:
        cause = "device code that is compressed with Zstandard"
        error = "CUDA error 200: device kernel image is invalid"
        yield DriverNeed(catalogue().zstd_driver, cause, error, "Compile without --compress-mode")

    if binary.host and any(map(is_driver, binary.needed)):
        for symbol in binary.host.imports:
            if symbol.startswith("cu") and symbol[2:3].isupper() and (driver := driver_for_function(symbol)):
                cure = "Look the function up with cuGetProcAddress when it is needed"
                yield DriverNeed(driver, f"the function {symbol}", f"undefined symbol: {symbol}", cure)


def _needs_of_named_libraries(binary: Binary) -> Iterator[DriverNeed]:
    """Of several versions of a library that it may load, the oldest will do."""
    oldest: dict[str, tuple[int, str]] = {}
    for name in binary.named_libraries:
        if major := cuda_major_of(name):
            stem = library_stem(name)
            oldest[stem] = min(oldest.get(stem, (major, name)), (major, name))
    for major, name in oldest.values():
        yield DriverNeed(driver_for_cuda(major), f"{name}, which it loads,", _OLD_DRIVER, _OLDER_CUDA)
