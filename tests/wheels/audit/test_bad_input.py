"""Damaged and hostile files get a finding, never a crash and never a clean report."""

import os
import struct
import zipfile
import zlib
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuwheel import api
from gpuwheel.core import limits
from gpuwheel.wheels.formats.fatbin import MAGIC
from gpuwheel.wheels.views.audit_markdown import audit_markdown
from support import formats
from support.cli import write_files
from support.compilers import c_library, cuda_library, loose, make, with_section
from support.published import MACOS, WINDOWS, module_of
from support.servers import serving
from support.wheels import audited, audited_bytes, codes, finding, make_wheel


@cache
def samples():
    bundle = formats.amd_bundle("gfx90a")
    library = cuda_library("sm_80 compute_80", flags="-rdc=true", link="-cudart shared")
    sycl = formats.compress(formats.SPIRV) + formats.intel_images("12.60.7")
    return {
        "cuda.so": library,
        "amd.so": with_section(
            c_library(), ".hip_fatbin", formats.aligned(bundle, formats.compressed_bundle(bundle, 1, 0))
        ),
        "sycl.so": with_section(c_library(), "__CLANG_", sycl),
        "static.a": make({"a.o": library}, "ar rcS out a.o"),
        "a.cubin": loose("cubin", "sm_90a"),
        "a.fatbin": loose("fatbin", "sm_86"),
        "a.hsaco": formats.compressed_bundle(bundle, 3, 1),
        "a.pyd": module_of(WINDOWS),
        "a.dylib": module_of(MACOS),
    }


NAMES = ["cuda.so", "amd.so", "sycl.so", "static.a", "a.cubin", "a.fatbin", "a.hsaco", "a.pyd", "a.dylib"]
WORDS = st.sampled_from([b"\0" * 8, b"\xff" * 8, b"\xff\xff\xff\x7f", b"\x01\0"]) | st.binary(min_size=1, max_size=4)


def damaged(data, draw):
    """Overwrite a few places, mostly near the headers at each end and of the device code."""
    marks = [0, len(data) - 2400, *(data.find(magic) for magic in (MAGIC, b"CCOB", b"__CLANG_O", b"!<arch>"))]
    result = bytearray(data)
    for _ in range(draw(st.integers(1, 4))):
        near = draw(st.sampled_from(marks)) + draw(st.integers(0, 130) | st.integers(0, 2400))
        offset = draw(st.just(near) | st.integers(0, len(data))) % len(data)
        word = draw(WORDS)
        result[offset : offset + len(word)] = word
    return bytes(result)


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=int(os.environ.get("GPUWHEEL_FUZZ_EXAMPLES", "100")))
@given(data=st.data())
def test_no_damage_to_a_binary_crashes_the_audit(tmp_path, name, data):
    wheel = make_wheel(tmp_path, {name: damaged(samples()[name], data.draw)}, tag="cp39-abi3-manylinux_2_28_x86_64")
    report = api.audit(wheel, gpus=["h100", "mi250", "pvc"], driver=535)
    assert "failed" in audit_markdown(report)
    for binary in report.to_json()["files"][0]["binaries"]:
        assert binary["readable"] or set(binary["gpus"].values()) == {"none"}
        assert binary["readable"] != ("binary-unreadable" in codes(report.files[0]))


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=25)
@given(share=st.floats(0.01, 0.99))
def test_a_truncated_binary_is_never_fine(tmp_path, name, share):
    data = samples()[name]
    assert "binary-unreadable" in codes(audited_bytes(tmp_path, data[: max(9, int(len(data) * share))], name))


@settings(max_examples=int(os.environ.get("GPUWHEEL_FUZZ_EXAMPLES", "300")))
@given(data=st.data())
@pytest.mark.slow
def test_a_damaged_zip_is_reported_unless_its_contents_are_intact(tmp_path, data):
    wheel = make_wheel(tmp_path, {"demo/a.fatbin": samples()["a.fatbin"], "demo/a.py": "pass"})
    intact = audited(wheel)
    wheel.write_bytes(damaged(wheel.read_bytes(), data.draw))
    report = audited(wheel)
    assert report.errors or report.binaries == intact.binaries


@pytest.mark.parametrize(
    ("offset", "word"),
    [
        (0, b"\0"),
        (8, struct.pack("<Q", 2**62)),
        (8, struct.pack("<Q", 0)),
        (24, struct.pack("<Q", 2**63)),
        (20, b"\0\0"),
    ],
    ids=["magic", "container too long", "container too short", "entry too long", "header too short"],
)
def test_absurd_lengths_in_a_container(tmp_path, offset, word):
    library = bytearray(cuda_library("sm_90"))
    at = library.rindex(MAGIC) + offset
    library[at : at + len(word)] = word
    report = audited_bytes(tmp_path, library, gpus=["h100"])
    assert codes(report) == {"binary-unreadable"}
    assert report.gpus == {"h100": "none"}


def test_an_unknown_kind_of_entry_is_reported_and_counts_for_nothing(tmp_path):
    fatbin = bytearray(loose("fatbin", "sm_86"))
    fatbin[16] = 64
    report = audited_bytes(tmp_path, fatbin, "a.fatbin", gpus=["a10"])
    assert "kind 64" in finding(report, "unknown-device-code").message
    assert report.gpus["a10"] != "native"


@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>", b"PK\x03\x04 and no more"])
def test_what_is_no_zip(tmp_path, content):
    assert (
        "not a zip" in finding(audited_bytes(tmp_path, content, "demo-1.0-py3-none-any.whl"), "file-unreadable").message
    )


def test_what_is_no_binary(tmp_path):
    assert codes(audited_bytes(tmp_path, b"text", "notes.txt")) == {"file-unreadable"}
    assert codes(audited_bytes(tmp_path, b"version https://git-lfs", "kernel.cubin")) == {"binary-unreadable"}
    assert codes(audited(make_wheel(tmp_path, {"demo/libdemo.so": "INPUT(libdemo.so.1)"}))) == set()
    os.mkfifo(tmp_path / "pipe")
    assert codes(audited(tmp_path / "pipe")) == {"file-unreadable"}


def test_a_zip_bomb_is_refused_unopened(tmp_path):
    wheel = make_wheel(tmp_path, {})
    with (
        zipfile.ZipFile(wheel, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("a.so", "w") as bomb,
    ):
        for _ in range(300):
            bomb.write(bytes(2**20))
    assert "zip bomb" in finding(audited(wheel), "file-unreadable").message

    # The same member, claiming to be small.
    wheel.write_bytes(wheel.read_bytes().replace(struct.pack("<I", 300 * 2**20), struct.pack("<I", 1000)))
    assert "more than the 1000 bytes" in finding(audited(wheel), "file-unreadable").message


def test_a_download_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "DOWNLOAD_BYTES", 100)
    wheel = make_wheel(tmp_path, {})
    with serving(tmp_path) as server, pytest.raises(api.InputError, match="larger than the limit"):
        api.audit(f"{server}/{wheel.name}")


def test_a_folder_with_too_many_files(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MEMBERS", 2)
    folder = write_files(tmp_path, dict.fromkeys(["a", "b/a", "b/b"], ""))
    assert "more than 2 files" in finding(audited(folder), "file-unreadable").message


def test_a_bomb_inside_a_binary(tmp_path):
    packer = zlib.compressobj(1)
    stream = packer.compress(formats.amd_bundle("gfx90a")) + b"".join(packer.compress(bytes(2**20)) for _ in range(300))
    bomb = b"CCOB" + struct.pack("<HHI8x", 1, 0, 2**32 - 1) + stream + packer.flush()
    assert "bytes allowed" in finding(audited_bytes(tmp_path, bomb, "a.hsaco"), "binary-unreadable").message


@pytest.mark.parametrize("name", ["../escape.py", "/etc/escape", "a/../../b", "C:/a", "a\\..\\b"])
def test_names_that_leave_the_folder(tmp_path, name):
    wheel = make_wheel(tmp_path / "in", {name: c_library()})
    assert finding(audited(wheel), "unsafe-path").binary == name
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [wheel]


def test_two_members_of_one_name(tmp_path):
    wheel = make_wheel(tmp_path, {"a.py": "pass"})
    with zipfile.ZipFile(wheel, "a") as archive, pytest.warns(UserWarning, match="Duplicate"):
        archive.writestr("a.py", "pass")
    assert codes(audited(wheel)) == {"wheel-malformed"}


def test_nothing_is_loaded(tmp_path):
    source = f'#include <stdio.h>\n__attribute__((constructor)) void f(void) {{ fopen("{tmp_path}/ran", "w"); }}'
    assert len(audited(make_wheel(tmp_path, {"demo/a.so": c_library(source)})).binaries) == 1
    assert not (tmp_path / "ran").exists()
