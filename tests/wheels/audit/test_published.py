"""Published wheels, against their descriptions and against what the vendors' own tools say of them."""

import hashlib
import json
import tomllib
from pathlib import Path

import pytest

from support.published import published
from support.wheels import audited, codes

FIELDS = ("sass", "ptx", "amdgpu", "spirv", "needed")
DESCRIPTIONS = tomllib.loads(Path(__file__).with_name("published.toml").read_text())


def large(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("pattern", "errors", "warnings"),
    [
        ("bitsandbytes-0.49.2-*macosx*", set(), set()),
        ("bitsandbytes-0.49.2-*manylinux*", {"tag-glibc", "tag-libstdcxx"}, {"rpath-absolute"}),
        ("bitsandbytes-0.49.2-*win*", set(), {"gpu-library-undeclared"}),
        ("ctranslate2-*", set(), {"gpu-library-dlopen"}),
        ("cuda_core-*", set(), set()),
        ("jax_rocm7_plugin-*", set(), {"gpu-library-undeclared"}),
        ("nvidia_cuda_runtime-*", set(), set()),
        ("torch_harmonics_cu128-*", {"no-device-code", "torch-unpinned"}, set()),
        ("torchvision-*", set(), {"rpath-absolute"}),
        large("bitsandbytes-0.38.1-*", {"tag-machine", "gpu-library-undeclared"}, set()),
        large("cufinufft-*", {"gpu-library-undeclared", "size-limit"}, set()),
        large("cupy_cuda12x-*", {"size-limit"}, {"tag-wheel-file"}),
        large("flashinfer_cubin-*", set(), set()),
        large("nvidia_cublas_cu12-*", set(), {"size-limit"}),
    ],
)
def test_it_agrees_with_the_reference(reference, pattern, errors, warnings):
    (description,) = (reference / "wheels").glob(pattern)
    expected = json.loads(description.read_text())
    wheel = published(expected["requirement"], expected["filename"])
    with wheel.open("rb") as file:
        assert hashlib.file_digest(file, "sha256").hexdigest() == expected["sha256"]

    report = audited(wheel)
    found = {binary.path: {field: getattr(binary, field) for field in FIELDS} for binary in report.binaries}
    assert {path: each for path, each in found.items() if any(map(each.get, FIELDS[:4]))} == expected["binaries"]
    assert codes(report) == errors
    assert codes(report, "warning") >= warnings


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
