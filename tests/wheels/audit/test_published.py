"""Published wheels, against their descriptions and against what the vendors' own tools say of them."""

import re
import subprocess
import tomllib
import zipfile
from pathlib import Path

import pefile
import pytest

from gpuwheel.toolkits.programs import conda_program
from support.compilers import tools
from support.published import published
from support.wheels import audited, codes

FOR_LINUX = "*cp311-cp311-manylinux*x86_64.whl"
BITSANDBYTES_FOR_LINUX = "*manylinux*x86_64.whl"
DESCRIPTIONS = tomllib.loads(Path(__file__).with_name("published.toml").read_text())


def large(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


def targets_by_cuobjdump(file):
    """Return a binary's machine code and PTX targets, as NVIDIA's own tool lists them."""
    contents = [file.read_bytes()]
    if contents[0].startswith(b"MZ"):  # On Linux the tool reads no DLL, but it does read a DLL's sections.
        sections = pefile.PE(data=contents[0], fast_load=True).sections
        contents = [section.get_data() for section in sections if section.Name in (b".nv_fatb", b"__nv_rel")]

    cuobjdump = conda_program("cuda-cuobjdump", "cuobjdump", "12.9")  # Later ones fail on code from older toolkits.
    listing = ""
    for content in contents:
        file.write_bytes(content)
        command = [cuobjdump, "-all", "--list-elf", "--list-ptx", file]
        listing += subprocess.run(command, capture_output=True, text=True, check=False).stdout
    sass = set(re.findall(r"\.(sm_\w+)\.cubin$", listing, re.MULTILINE))
    sass -= {"sm_50a", "sm_60a", "sm_61a"}  # There are no such targets, but it lists them for cuBLAS.
    ptx = set(re.findall(r"\.sm_(\w+)\.ptx$", listing, re.MULTILINE))
    return sass | {f"compute_{number}" for number in ptx}


def needed_by_readelf(file):
    command = ["readelf", "--dynamic", file]
    listing = subprocess.run(command, env=tools()[1], capture_output=True, text=True, check=True).stdout
    return sorted(set(re.findall(r"\(NEEDED\).*\[(.*)\]", listing)))


@pytest.mark.parametrize(
    ("release", "file", "errors", "warnings"),
    [
        ("bitsandbytes==0.49.2", "*macosx_14_0_arm64.whl", set(), set()),
        ("bitsandbytes==0.49.2", BITSANDBYTES_FOR_LINUX, {"tag-glibc", "tag-libstdcxx"}, {"rpath-absolute"}),
        large("bitsandbytes==0.49.2", "*win_amd64.whl", set(), {"gpu-library-undeclared"}),
        large("ctranslate2==4.6.0", FOR_LINUX, set(), {"gpu-library-dlopen"}),
        large("cuda-core==1.2.2", FOR_LINUX, set(), set()),
        ("jax-rocm7-plugin==0.12.0", "*cp312-cp312-manylinux*x86_64.whl", set(), {"gpu-library-undeclared"}),
        ("nvidia-cuda-runtime==13.0.96", "*manylinux*x86_64.whl", set(), set()),
        ("torch-harmonics-cu128==0.9.1", FOR_LINUX, {"no-device-code", "torch-unpinned"}, set()),
        ("torchvision==0.24.1", FOR_LINUX, set(), {"rpath-absolute"}),
        large("bitsandbytes==0.38.1", "*.whl", {"tag-machine", "gpu-library-undeclared"}, set()),
        large("cufinufft==2.5.1", "*manylinux*x86_64.whl", {"gpu-library-undeclared", "size-limit"}, set()),
        large("cupy-cuda12x==13.6.0", FOR_LINUX, {"size-limit"}, {"tag-wheel-file"}),
        large("flashinfer-cubin==0.5.3", "*.whl", set(), set()),
        large("nvidia-cublas-cu12==12.9.1.4", "*manylinux*x86_64.whl", set(), {"size-limit"}),
    ],
)
def test_it_agrees_with_cuobjdump_and_readelf(tmp_path, release, file, errors, warnings):
    wheel = published(release, file)
    report = audited(wheel)
    assert codes(report) == errors
    assert codes(report, "warning") >= warnings

    binaries = {binary.path: binary for binary in report.binaries}
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                magic = member.read(4)
            if not magic.startswith((b"\x7fELF", b"MZ")):
                continue
            unpacked = Path(archive.extract(name, tmp_path))
            # cuobjdump's lists leave out the suffix of family targets.
            found = {target.removesuffix("f") for target in binaries[name].sass + binaries[name].ptx}
            if "cublasLt" in name:  # It has more code in a section that cuobjdump does not read.
                assert found > targets_by_cuobjdump(unpacked), name
            else:
                assert found == targets_by_cuobjdump(unpacked), name
            if magic == b"\x7fELF":
                assert binaries[name].needed == needed_by_readelf(unpacked), name
            unpacked.unlink()


def test_amds_and_intels_code_is_found_in_the_libraries_that_are_named_for_them():
    wheel = published("bitsandbytes==0.49.2", BITSANDBYTES_FOR_LINUX)
    binaries = {binary.path: binary for binary in audited(wheel).binaries}
    for binary in binaries.values():
        assert binary.spirv == ("xpu" in binary.path), binary.path
        assert bool(binary.amdgpu) == ("rocm" in binary.path), binary.path
    # These are the targets that clang-offload-bundler lists.
    assert binaries["bitsandbytes/libbitsandbytes_rocm62.so"].amdgpu == ["gfx1100", "gfx1101", "gfx90a", "gfx942"]


@pytest.mark.slow
@pytest.mark.parametrize("release", DESCRIPTIONS)
def test_a_release_gets_its_true_answer(release):
    expected = DESCRIPTIONS[release]
    report = audited(release, match=expected["file"])
    assert " ".join(report.gpus.values()) == expected["gpus"]
    assert report.min_driver == expected.get("driver")
    assert ("run-time-compilation" in codes(report, "note")) == expected["compiles"]
    assert codes(report) == set(expected["errors"])
    assert codes(report, "warning") == set(expected["warnings"])
