"""Recognises NVIDIA's shared libraries by name, and knows which wheel supplies each."""

import re
from dataclasses import dataclass
from functools import cache

from gpuwheel.core.errors import InputError, suggest
from gpuwheel.gpus.catalogue import LibraryEntry, catalogue

# libcublas.so.12, libcudart-1a2b3c4d.so.12.8.90, libnvjpeg.8dd2b5e6.so.12, cublas64_12.dll, nvrtc64_120_0.dll
_ELF_NAME = re.compile(r"lib(?P<stem>.+?)(?:[-.][0-9a-f]{8})*\.so(?:\.(?P<number>\d+))?(?:\.\d+)*")
_PE_NAME = re.compile(r"(?P<stem>.+?)(?:(?:64)?_(?P<number>\d+)(?:_\d+)?|64)?(?:[-.][0-9a-f]{8,})?\.dll", re.I)

_DRIVER_STEMS = re.compile(r"cuda|nvcuda|nvml|nvidia-.+|nvcuvid|nvoptix|cudadebugger")
_OTHER_STEMS = re.compile(r"nv(infer|onnxparser|comp|imgcodec|pl_).*|cu(tensor|dss|statevec|densitymat).*")


@dataclass(frozen=True)
class CudaLibrary:
    """One of NVIDIA's libraries, such as cuBLAS, with its entry in the catalogue."""

    name: str
    entry: LibraryEntry

    def project(self, cuda_major: int) -> str:
        """Return the name of the wheel in which NVIDIA ships this library for a major version of CUDA."""
        if self._is_suffixed(cuda_major):
            return f"{self.entry.wheel}-cu{cuda_major}"
        return self.entry.wheel

    def folder(self, cuda_major: int) -> str:
        """Return the folder under site-packages into which NVIDIA's wheel installs this library."""
        if self._is_suffixed(cuda_major):
            return f"nvidia/{self.entry.folder}/lib"
        return f"nvidia/cu{cuda_major}/lib"

    @property
    def static_package(self) -> str:
        """The conda-forge package with its static archive."""
        return self.entry.conda.removesuffix("-dev") + "-static"

    def needs(self) -> list["CudaLibrary"]:
        return [find_library(name) for name in self.entry.needs]

    def exists_for(self, system: str) -> bool:
        return not self.entry.systems or system in self.entry.systems

    def _is_suffixed(self, cuda_major: int) -> bool:
        """Say whether the wheel's name ends in the CUDA version, as all did before CUDA 13."""
        return cuda_major < 13 or self.entry.always_suffixed


def cuda_libraries() -> list[CudaLibrary]:
    return [CudaLibrary(name, entry) for name, entry in catalogue().libraries.items()]


def find_library(name: str) -> CudaLibrary:
    """Return the library of a name such as `cublas` or `libcublasLt`. Raises InputError if it is unknown."""
    wanted = name.lower().removeprefix("lib")
    for library in cuda_libraries():
        if wanted == library.name or wanted in map(str.lower, library.entry.stems):
            return library
    names = catalogue().libraries
    raise InputError(
        f"unknown CUDA library {name!r}",
        remedy=suggest(name, names, otherwise=f"Known libraries are {', '.join(names)}."),
    )


def check_library_name(name: str) -> None:
    """Refuse a name that is neither one of CUDA's libraries nor one of ROCm's."""
    if name in catalogue().rocm_libraries:
        return
    try:
        find_library(name)
    except InputError as error:
        names = [*catalogue().libraries, *catalogue().rocm_libraries]
        error.remedy = suggest(name, names, otherwise=f"Known libraries are {', '.join(names)}.")
        raise


def library_of(file_name: str) -> CudaLibrary | None:
    """Return the CUDA library that a shared library's name belongs to."""
    return _libraries_by_stem().get(library_stem(file_name))


def library_of_header(header: str) -> CudaLibrary | None:
    """Return the CUDA library that a header belongs to, or None."""
    for library in cuda_libraries():
        if header.startswith(library.entry.headers):
            return library
    return None


def linked_statically(text: str) -> list[CudaLibrary]:
    """Return the libraries whose static archives are named in a build script or in a linker's output.

    The CUDA runtime is left out, since every toolchain has its archive.
    """
    stems = set(re.findall(r"(?:CUDA::|-l|[\"'])(\w+?)_static", text))
    libraries = []
    for library in cuda_libraries():
        if library.name != "cudart" and stems.intersection(library.entry.stems):
            libraries.append(library)
    return libraries


def cuda_major_of(file_name: str) -> int | None:
    """Return the CUDA major version that a library's name implies, where it implies one."""
    library = library_of(file_name)
    match = _match(file_name)
    if not library or not match or not match["number"] or library.entry.offset is None:
        return None
    if library.name == "cufft" and match["number"] == "10":
        return None  # CUDA 10 and 11 share it.
    # Windows spells 11.0 as 110.
    return int(match["number"][:2]) - library.entry.offset


def is_outside_toolkit(file_name: str) -> bool:
    """Say whether a library is one of NVIDIA's that is no part of CUDA, such as TensorRT's or cuTENSOR's."""
    is_module = ".cpython-" in file_name or ".abi3." in file_name
    return bool(_OTHER_STEMS.fullmatch(library_stem(file_name))) and not is_module


def is_driver(file_name: str) -> bool:
    """Say whether a library is part of NVIDIA's driver, which only the user's system may supply."""
    return bool(_DRIVER_STEMS.fullmatch(library_stem(file_name)))


@cache
def _libraries_by_stem() -> dict[str, CudaLibrary]:
    libraries = {}
    for library in cuda_libraries():
        for stem in library.entry.stems:
            libraries[stem.lower()] = library
    return libraries


def _match(file_name: str) -> re.Match[str] | None:
    return _ELF_NAME.fullmatch(file_name) or _PE_NAME.fullmatch(file_name)


def library_stem(file_name: str) -> str:
    """Return a shared library's name without its prefix, version, hash and suffix: `cublas` for libcublas.so.12."""
    match = _match(file_name)
    if not match:
        return ""
    return match["stem"].lower().removesuffix("64")
