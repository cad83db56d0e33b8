"""Knows which conda-forge packages supply the libraries and programs that builds often look for."""

import re

# Each pattern matches names in small letters.
_SUPPLIERS = {
    r"c?blas(\.h)?|lapacke?(\.h)?|openblas": ("openblas",),
    r"opencl|cl/.*": ("ocl-icd", "opencl-headers"),
    r"eigen3?(/.*)?": ("eigen",),
    r"boost([/_].*)?": ("libboost-devel",),
    r"fftw3?[fl]?(\.h)?": ("fftw",),
    r"hdf5(\.h)?|h5\w+\.h": ("hdf5",),
    r"mpi(\.h|cc|cxx|c\+\+)?": ("mpich",),
    r"opencv[24]?(/.*)?": ("libopencv",),
    r"opengl|gl(/gl\w*\.h)?": ("libgl-devel",),
    r"egl(/.*)?": ("libegl-devel",),
    r"z|zlib(\.h)?": ("zlib",),
    r"png(\.h)?": ("libpng",),
    r"jpeg(lib\.h)?": ("libjpeg-turbo",),
    r"tiff(io\.h)?": ("libtiff",),
    r"tbb(/.*)?": ("tbb-devel",),
    r"gtest(/.*)?": ("gtest",),
    r"openssl(/.*)?|ssl|crypto": ("openssl",),
    r"protobuf|protoc|google/protobuf/.*": ("libprotobuf",),
    r"nlohmann(_json|/.*)": ("nlohmann_json",),
    r"(google|sparsehash)/\w+_hash_\w+": ("sparsehash",),
    r"cholmod(\.h)?|suitesparse(/.*)?": ("suitesparse",),
    r"pkg-?config": ("pkg-config",),
    r"gfortran|fortran": ("gfortran",),
    r"cargo|rustc": ("rust",),
    r"bin2c": ("cuda-nvcc-tools",),
    r"cuobjdump": ("cuda-cuobjdump",),
    r"xxd": ("vim",),
}
# These are named like their package.
_NAMESAKES = "glm fmt spdlog dlpack cutlass gsl gmp mpfr metis swig cgal cereal glog bison flex autoconf automake"
_SUPPLIERS |= {rf"{name}([/.].*)?": (name,) for name in _NAMESAKES.split()}


def packages_supplying(name: str) -> tuple[str, ...]:
    """Return the conda-forge packages known to supply a header, library, program or CMake or pkg-config package."""
    for pattern, packages in _SUPPLIERS.items():
        if re.fullmatch(pattern, name.lower()):
            return packages
    return ()
