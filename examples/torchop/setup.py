import os

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

if os.environ.get("TORCHOP_STABLE_ABI"):
    # These keep PyTorch's headers to what 2.10 has, and Python's to what 3.10 has.
    macros = [("TORCH_TARGET_VERSION", "0x020a000000000000"), ("USE_CUDA", None)]
    sources = ["src/stable_ops.cpp", "src/kernel.cu"]
    extension = CUDAExtension("torchop._ops", sources, define_macros=macros, py_limited_api=True)
    options = {"bdist_wheel": {"py_limited_api": "cp310"}}
else:
    extension = CUDAExtension("torchop._ops", ["src/ops.cpp", "src/kernel.cu"])
    options = {}

setup(ext_modules=[extension], cmdclass={"build_ext": BuildExtension}, options=options)
