"""Uses a build's trace to check that what it made comes from the cell's own toolkit."""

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
    """The fingerprints of its fatbin containers that have kernels."""

    @property
    def is_extension(self) -> bool:
        return self.binary.is_extension or bool(re.search(r"\.(cpython-|abi3)", self.binary.name))


def read_outputs(files: Mapping[str, Path]) -> list[BuiltBinary]:
    """Read the host binaries among `files`, except NVIDIA's own libraries. The keys are the names for findings."""
    outputs = []
    for name, file in sorted(files.items()):
        binary = read_file(file, name)
        if not (binary and binary.host) or binary.is_nvidia_library:
            continue
        by_offset = fingerprints(str(file))
        device_code = set()
        for container in binary.containers:
            if container.has_kernels and container.offset in by_offset:
                device_code.add(by_offset[container.offset])
        outputs.append(BuiltBinary(binary, frozenset(device_code)))
    return outputs


@dataclass(frozen=True)
class OriginChecker:
    """Checks the outputs of one build against its trace, for prebuilt code and for files of other toolkits."""

    trace: Trace
    toolkit: Toolkit | None
    toolchain: list[Path]
    """The folders of the cell's toolchain."""
    requirements: Path
    """The folder of its build requirements."""
    is_source: Callable[[str], bool]
    """Returns whether a path is one of the project's own files."""

    def check(self, outputs: list[BuiltBinary], *, has_libraries: bool) -> list[Finding]:
        """Return the `toolkit-mismatch` findings of the build.

        `has_libraries` says that other cells compile for this one. Those are checked by themselves.
        """
        has_own_code = has_libraries or any(map(self._is_built_here, outputs))
        findings = list(self._check_toolkit_files())
        for output in outputs:
            findings += self._check_output(output, has_own_code=has_own_code)
        return findings

    def _check_toolkit_files(self) -> Iterator[Finding]:
        """Report the first header or library that a compiler or linker took from each other toolkit."""
        own, requirements = as_prefixes(self.toolchain), as_prefixes([self.requirements])
        reported = set()
        for path in self.trace.accesses.files(COMPILE):
            if is_below(path, own) or self.is_source(path):
                continue
            other = _toolkit_containing(Path(path))
            if other is None or other in reported:
                continue
            # PyTorch brings NVIDIA's wheels of its own minor version, and extensions take cuBLAS from those.
            if is_below(path, requirements) and self._has_same_major_version(other):
                continue
            reported.add(other)
            yield self._other_toolkit_finding(path, other)

    def _has_same_major_version(self, other: Toolkit) -> bool:
        """Return whether a toolkit has the same SDK and major version as the cell's, or the cell has none."""
        if self.toolkit is None:
            return True
        return self.toolkit.sdk == other.sdk and self.toolkit.numbers[0] == other.numbers[0]

    def _other_toolkit_finding(self, path: str, other: Toolkit) -> Finding:
        """Return the finding for a file of another toolkit. It is only a warning if the version is the same."""
        remedy = (
            "Have the build take its toolkit from CUDA_HOME or ROCM_PATH, and not from a fixed path. "
            f'If it is meant to use that one, name it in toolchain.path, or add "toolkit-mismatch:{Path(path).name}" '
            "to audit.waive."
        )
        if other == self.toolkit:
            message = f"was used by the build, and is from another installation of {other.title} than the cell's"
            return Finding("toolkit-mismatch", "warning", message, path, remedy)

        if self.toolkit:
            expected = f"is for {self.toolkit.title}"
        else:
            expected = "has no toolkit"
        message = f"was used by the build, and is from {other.title}, but the cell {expected}"
        return Finding("toolkit-mismatch", "error", message, path, remedy)

    def _is_built_here(self, output: BuiltBinary) -> bool:
        """Return whether this build compiled some of a binary's device code, or an extension that has none."""
        if output.device_code:
            return not output.device_code.isdisjoint(self.trace.device_code)
        return output.is_extension and self.trace.has_compiled

    def _check_output(self, output: BuiltBinary, *, has_own_code: bool) -> Iterator[Finding]:
        """Report a binary that is prebuilt, or that has device code which this build did not compile.

        `has_own_code` says that the build compiled something itself, so that a prebuilt library in the sources is only
        worth a warning.
        """
        binary = output.binary
        remedy = (
            "If the build takes a ready wheel or library where it finds one, switch that off in build.env. "
            f'If the file is meant to be prebuilt, add "toolkit-mismatch:{binary.name}" to audit.waive.'
        )

        foreign = output.device_code - self.trace.device_code
        if foreign:  # `_supplied_code` reads many files, so it is used only when needed.
            foreign -= self._supplied_code

        if foreign:
            is_prebuilt_extension = output.is_extension and not self._is_built_here(output)
            if has_own_code and not is_prebuilt_extension and foreign <= self._vendored_code:
                message = (
                    "holds device code that is prebuilt in the sources, and was not compiled with the cell's toolkit"
                )
                yield Finding("toolkit-mismatch", "warning", message, binary.path, remedy)
            else:
                message = "holds device code that no compiler of this build made"
                yield Finding("toolkit-mismatch", "error", message, binary.path, remedy)
        elif not self.trace.has_compiled:
            has_other_gpu_code = binary.vendors and not output.device_code
            if output.is_extension or has_other_gpu_code:
                message = "is prebuilt: no compiler ran in this build"
                yield Finding("toolkit-mismatch", "error", message, binary.path, remedy)

    @cached_property
    def _supplied_code(self) -> set[str]:
        """The device code in the libraries that the build took from its toolchain and its build requirements."""
        suppliers = as_prefixes([*self.toolchain, self.requirements])
        return self._device_code_read(lambda path: is_below(path, suppliers))

    @cached_property
    def _vendored_code(self) -> set[str]:
        """The device code in the project's own files that the build read."""
        return self._device_code_read(self.is_source)

    def _device_code_read(self, is_wanted: Callable[[str], bool]) -> set[str]:
        """Return the fingerprints of the device code in those binaries that the build read and `is_wanted` accepts."""
        found: set[str] = set()
        for path in filter(is_wanted, self.trace.accesses.files(READ)):
            if _is_binary(Path(path)):
                found.update(fingerprints(path).values())
        return found


def _is_binary(file: Path) -> bool:
    """Return whether a file begins like a binary of a known format."""
    try:
        with file.open("rb") as stream:
            return format_of(file.name, stream.read(64)) is not None
    except OSError:
        return False


def _toolkit_containing(file: Path) -> Toolkit | None:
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
    """Return the toolkit version that the headers in a folder state, or an empty string."""
    if sdk == "rocm":
        names = ["hip/hip_version.h"]
    else:
        names = ["cuda.h", "cuda_runtime_api.h"]

    for name in names:
        header = include / name
        if not header.is_file():
            continue
        text = header.read_text(encoding="utf-8", errors="replace")
        if found := re.search(r"define\s+CUDA(?:RT)?_VERSION\s+(\d+)", text):
            return f"{int(found[1]) // 1000}.{int(found[1]) % 1000 // 10}"
        if numbers := re.findall(r"define HIP_VERSION_M(?:AJ|IN)OR (\d+)", text):
            return ".".join(numbers)
    return ""
