"""Checks that what a cell built comes from the cell's own toolkit, by what the build was seen to do."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gpuwheel.gpus.libraries import library_of, library_of_header
from gpuwheel.toolkits.toolkit import SdkName, Toolkit
from gpuwheel.wheels.audit.findings import Finding
from gpuwheel.wheels.build.trace.accesses import COMPILE, READ, as_prefixes, is_below
from gpuwheel.wheels.build.trace.device_code import fingerprints
from gpuwheel.wheels.build.trace.session import Trace
from gpuwheel.wheels.formats.model import Binary
from gpuwheel.wheels.formats.reader import format_of, read_file

_CUDA_FILE = re.compile(r"cuda\w*\.h(pp)?|nvrtc\.h|lib(cudart_static|cudadevrt|culibos)\.a|libdevice\..*bc")
_STATIC_SUFFIX = re.compile(r"(_static\w*)?\.a$")
_ROCM_FILE = re.compile(r"hip_\w+\.h|lib(amdhip64|hip\w+|roc\w+)\.(a|so[.\d]*)")
# The file is at most this many folders below its toolkit's root, as in lib/x86_64-linux-gnu/stubs.
_DEEPEST = 4


@dataclass(frozen=True)
class BuiltBinary:
    """A shared library or program that a build made, or claims to have made."""

    binary: Binary
    device_code: frozenset[str]

    @property
    def is_extension(self) -> bool:
        return self.binary.is_extension or bool(re.search(r"\.(cpython-|abi3)", self.binary.name))


def read_outputs(files: Mapping[str, Path]) -> list[BuiltBinary]:
    """Return the outputs among some files, which are given by the names that findings use."""
    outputs = []
    for name, file in sorted(files.items()):
        binary = read_file(file, name)
        if binary and binary.host and not binary.is_nvidia_library:
            found = fingerprints(str(file))
            with_kernels = (each.offset for each in binary.containers if each.has_kernels and each.offset in found)
            outputs.append(BuiltBinary(binary, frozenset(found[offset] for offset in with_kernels)))
    return outputs


@dataclass(frozen=True)
class Origins:
    trace: Trace
    toolkit: Toolkit | None
    toolchain: list[Path]
    """The folders of the cell's toolchain."""
    requirements: Path
    """The folder of its build requirements."""
    is_source: Callable[[str], bool]

    def check(self, outputs: list[BuiltBinary], *, has_libraries: bool) -> list[Finding]:
        """`has_libraries` says that other cells compile for this one, and are checked by themselves."""
        has_own_code = has_libraries or any(map(self._is_built_here, outputs))
        findings = list(self._other_toolkits())
        for output in outputs:
            findings += self._check_output(output, has_own_code=has_own_code)
        return findings

    def _other_toolkits(self) -> Iterator[Finding]:
        """Report the first header or library that a compiler or linker took from each other toolkit."""
        own, requirements = as_prefixes(self.toolchain), as_prefixes([self.requirements])
        reported = set()
        for path in self.trace.accesses.files(COMPILE):
            if is_below(path, own) or self.is_source(path):
                continue
            other = _toolkit_holding(Path(path))
            if other is None or other in reported:
                continue
            # PyTorch brings NVIDIA's wheels of its own minor version, and extensions take cuBLAS from those.
            if is_below(path, requirements) and self._has_same_major_version(other):
                continue
            reported.add(other)
            yield self._other_toolkit(path, other)

    def _has_same_major_version(self, other: Toolkit) -> bool:
        toolkit = self.toolkit
        return toolkit is None or (toolkit.sdk, toolkit.numbers[0]) == (other.sdk, other.numbers[0])

    def _other_toolkit(self, path: str, other: Toolkit) -> Finding:
        remedy = (
            "Have the build take its toolkit from CUDA_HOME or ROCM_PATH, and not from a fixed path. "
            f'If it is meant to use that one, name it in toolchain.path, or add "toolkit-mismatch:{Path(path).name}" '
            "to audit.waive."
        )
        if other == self.toolkit:
            message = f"was used by the build, and is from another installation of {other.title} than the cell's"
            return Finding("toolkit-mismatch", "warning", message, path, remedy)
        expected = f"is for {self.toolkit.title}" if self.toolkit else "has no toolkit"
        message = f"was used by the build, and is from {other.title}, but the cell {expected}"
        return Finding("toolkit-mismatch", "error", message, path, remedy)

    def _is_built_here(self, output: BuiltBinary) -> bool:
        if output.device_code:
            return not output.device_code.isdisjoint(self.trace.device_code)
        return output.is_extension and self.trace.has_compiled

    def _check_output(self, output: BuiltBinary, *, has_own_code: bool) -> Iterator[Finding]:
        binary = output.binary
        remedy = (
            "If the build takes a ready wheel or library where it finds one, switch that off in build.env. "
            f'If the file is meant to be prebuilt, add "toolkit-mismatch:{binary.name}" to audit.waive.'
        )
        foreign = output.device_code - self.trace.device_code
        if foreign:
            foreign -= self._supplied_code
        if foreign:
            is_ready_extension = output.is_extension and not self._is_built_here(output)
            if has_own_code and not is_ready_extension and foreign <= self._vendored_code:
                message = (
                    "holds device code that is prebuilt in the sources, and was not compiled with the cell's toolkit"
                )
                yield Finding("toolkit-mismatch", "warning", message, binary.path, remedy)
            else:
                message = "holds device code that no compiler of this build made"
                yield Finding("toolkit-mismatch", "error", message, binary.path, remedy)
        elif not self.trace.has_compiled and (output.is_extension or (binary.vendors and not output.device_code)):
            yield Finding(
                "toolkit-mismatch", "error", "is prebuilt: no compiler ran in this build", binary.path, remedy
            )

    @cached_property
    def _supplied_code(self) -> set[str]:
        """The device code in the libraries that the build took from its toolchain and its build requirements."""
        suppliers = as_prefixes([*self.toolchain, self.requirements])
        return self._device_code_read(lambda path: is_below(path, suppliers))

    @cached_property
    def _vendored_code(self) -> set[str]:
        return self._device_code_read(self.is_source)

    def _device_code_read(self, counts: Callable[[str], bool]) -> set[str]:
        found: set[str] = set()
        for path in filter(counts, self.trace.accesses.files(READ)):
            if _is_binary(Path(path)):
                found.update(fingerprints(path).values())
        return found


def _is_binary(file: Path) -> bool:
    try:
        with file.open("rb") as stream:
            return format_of(file.name, stream.read(64)) is not None
    except OSError:
        return False


def _toolkit_holding(file: Path) -> Toolkit | None:
    """Return the toolkit that a file is a part of. A toolkit may share its folders with other files, as in /usr."""
    as_shared_library = _STATIC_SUFFIX.sub(".so", file.name)
    is_nvidias_header = file.suffix in (".h", ".hpp") and library_of_header(file.name)
    sdk: SdkName
    if _CUDA_FILE.fullmatch(file.name) or is_nvidias_header or library_of(as_shared_library):
        sdk = "cuda"
    elif _ROCM_FILE.fullmatch(file.name):
        sdk = "rocm"
    else:
        return None
    for folder in file.parents[:_DEEPEST]:
        if version := _version_in(folder, sdk) or _version_in(folder / "include", sdk):
            return Toolkit(sdk, version)
    return None


def _version_in(include: Path, sdk: SdkName) -> str:
    """Return the version that a folder of a toolkit's headers states."""
    headers = ["hip/hip_version.h"] if sdk == "rocm" else ["cuda.h", "cuda_runtime_api.h"]
    for header in (include / name for name in headers):
        text = header.read_text(encoding="utf-8", errors="replace") if header.is_file() else ""
        if found := re.search(r"define\s+CUDA(?:RT)?_VERSION\s+(\d+)", text):
            return f"{int(found[1]) // 1000}.{int(found[1]) % 1000 // 10}"
        if numbers := re.findall(r"define HIP_VERSION_M(?:AJ|IN)OR (\d+)", text):
            return ".".join(numbers)
    return ""
