"""What libraries did on an H200 with driver 580. The tests hold the audit to it, and a script measures it again."""

from typing import NamedTuple

from support.compilers import cuda_library


class Case(NamedTuple):
    cuda: str
    files: tuple[str, ...]
    """Each source file's targets."""
    verdict: str
    errors: tuple[int, ...]
    """The CUDA error of each file's launch."""
    flags: str = ""

    @property
    def name(self):
        return "-".join([f"cuda{self.cuda}", *(file.replace(" ", "+") for file in self.files)]) + self.flags[:4]

    def compile(self):
        return cuda_library(*self.files, cuda=self.cuda, flags=self.flags)


CASES = [
    *(Case(cuda, ("sm_90",), "native", (0,)) for cuda in ("12.4", "12.8", "13.0", "13.2")),
    Case("13.0", ("sm_90a",), "native", (0,)),
    Case("13.0", ("compute_90a",), "jit", (0,)),
    Case("13.0", ("sm_80 sm_89",), "none", (209,)),
    Case("12.4", ("sm_70 compute_70",), "jit", (0,)),
    Case("13.0", ("sm_80 compute_80",), "jit", (0,)),
    Case("13.2", ("sm_80 compute_80",), "none", (222,)),
    Case("13.2", ("sm_90 compute_90",), "native", (0,)),
    Case("13.0", ("sm_100 compute_100",), "none", (209,)),
    Case("13.0", ("sm_100f",), "none", (209,)),
    Case("13.0", ("sm_90", "sm_80"), "partial", (0, 209)),
    Case("13.0", ("sm_80 compute_80",), "jit", (0,), "-rdc=true"),
    Case("13.0", ("sm_80",), "none", (500,), "-rdc=true"),
    Case("13.2", ("sm_80 compute_80",), "none", (222,), "-rdc=true"),
    Case("13.0", ("compute_80",), "jit", (0,), "-rdc=true"),
    Case("13.0", ("sm_80 compute_80", "sm_80"), "partial", (0, 500), "-rdc=true"),
]
