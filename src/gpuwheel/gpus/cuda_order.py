"""A script that prints the ids of the GPUs that CUDA sees, in CUDA's order.

It runs as a process of its own, so that gpuwheel itself never loads the driver.
"""

import ctypes
import sys
import uuid


def main() -> None:
    driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    count, device, identity = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        sys.exit("the driver does not start")
    for index in range(count.value):
        if driver.cuDeviceGet(ctypes.byref(device), index) or driver.cuDeviceGetUuid(identity, device):
            sys.exit(f"GPU {index} does not answer")
        sys.stdout.write(f"GPU-{uuid.UUID(bytes=identity.raw)}\n")


if __name__ == "__main__":
    main()
