"""A stand-in for the driver's NVML library, since the tests run without a GPU."""

from support.compilers import c_library

SOURCE = """
#include <string.h>
int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlSystemGetDriverVersion(char* text, unsigned size) { strcpy(text, "DRIVER"); return 0; }
int nvmlDeviceGetCount_v2(unsigned* count) { *count = 1; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void** device) { *device = (void*)8; return 0; }
int nvmlDeviceGetName(void* device, char* text, unsigned size) { strcpy(text, "MODEL"); return 0; }
int nvmlDeviceGetUUID(void* device, char* text, unsigned size) { strcpy(text, "GPU-1234"); return 0; }
int nvmlDeviceGetCudaComputeCapability(void* device, int* major, int* minor) {
  *major = CAPABILITY / 10;
  *minor = CAPABILITY % 10;
  return 0;
}
"""


def machine_with(folder, model, capability, driver="580.65.06"):
    """Return the variables that make gpuwheel see this GPU."""
    source = SOURCE.replace("DRIVER", driver).replace("MODEL", model).replace("CAPABILITY", str(capability))
    (folder / "nvml").mkdir(exist_ok=True)
    (folder / "nvml" / "libnvidia-ml.so.1").write_bytes(c_library(source))
    return {"LD_LIBRARY_PATH": folder / "nvml", "CUDA_VISIBLE_DEVICES": "0"}
