"""Works out the oldest NVIDIA driver that a binary works with on any GPU, and the reason for it."""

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
    """A minimum driver version that a binary has, with its cause and the texts to report it with."""

    driver: int
    cause: str
    """What needs it, as the subject of a sentence."""
    error: str
    """The error that the user of an older driver sees."""
    fix: str
    """How to build the binary so that it works with an older driver."""

    def reason(self, given: int) -> str:
        """Return the sentence that says why a given driver is too old."""
        return f"{self.cause} needs driver {self.driver}, not {given}"

    @property
    def remedy(self) -> str:
        return f"{self.fix}, or promise driver {self.driver}."


def driver_need(binary: Binary) -> DriverNeed | None:
    """Return a binary's highest driver requirement. That of its PTX depends on the GPU, and is left out."""
    return max(_needs(binary), key=lambda need: need.driver, default=None)


def driver_floor(binary: Binary) -> int | None:
    """Return the oldest driver version that a binary works with, or None if it needs no particular one."""
    need = driver_need(binary)
    return need.driver if need else None


def _needs(binary: Binary) -> Iterator[DriverNeed]:
    """Yield every driver requirement of a binary: from its CUDA version, its compression and the functions it calls."""
    for major in binary.cuda_majors:
        yield DriverNeed(driver_for_cuda(major), f"CUDA {major}", _OLD_DRIVER, _OLDER_CUDA)

    if not any(map(cuda_major_of, binary.needed)):
        yield from _needs_of_named_libraries(binary)

    # NVIDIA's libraries for CUDA 12 are compressed in this way too, and yet are released for all of its drivers.
    if _has_zstd_kernels(binary) and not binary.is_nvidia_library:
        cause = "device code that is compressed with Zstandard"
        error = "CUDA error 200: device kernel image is invalid"
        yield DriverNeed(catalogue().zstd_driver, cause, error, "Compile without --compress-mode")

    if any(map(is_driver, binary.needed)):
        yield from _needs_of_driver_functions(binary)


def _has_zstd_kernels(binary: Binary) -> bool:
    """Return whether any container with kernels has an entry that is compressed with Zstandard."""
    for group in binary.alike_containers:
        if group.example.has_kernels and any(image.is_zstd for image in group.example.code):
            return True
    return False


def _needs_of_driver_functions(binary: Binary) -> Iterator[DriverNeed]:
    """Yield a requirement for each imported function of the driver API that older drivers do not have."""
    fix = "Look the function up with cuGetProcAddress when it is needed"
    for symbol in binary.imports:
        is_driver_function = symbol.startswith("cu") and symbol[2:3].isupper()
        if is_driver_function and (driver := driver_for_function(symbol)):
            yield DriverNeed(driver, f"the function {symbol}", f"undefined symbol: {symbol}", fix)


def _needs_of_named_libraries(binary: Binary) -> Iterator[DriverNeed]:
    """Yield a requirement for each CUDA library that a binary may load at run time.

    If it names several versions of one library, the oldest will do.
    """
    oldest: dict[str, tuple[int, str]] = {}
    for name in binary.named_libraries:
        if major := cuda_major_of(name):
            stem = library_stem(name)
            if stem not in oldest or (major, name) < oldest[stem]:
                oldest[stem] = (major, name)
    for major, name in oldest.values():
        yield DriverNeed(driver_for_cuda(major), f"{name}, which it loads,", _OLD_DRIVER, _OLDER_CUDA)
