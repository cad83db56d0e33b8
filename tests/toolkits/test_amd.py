"""ROCm from repositories on loopback that are laid out as AMD's are."""

import gzip
import os
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

from gpuwheel.core.locations import cache_dir
from support.cli import gpuwheel, write_files
from support.projects import make_project
from support.servers import serving
from support.wheels import audited

UP_TO_7_2 = {
    "hip-devel": ["hip-runtime-amd", "perl"],
    "hip-runtime-amd": ["comgr(x86-64)", "libc.so.6()(64bit)"],
    "comgr": [],
    "rocm-llvm": [],
    "rocm-device-libs": [],
    "hipblas-devel": ["hipblas"],
    "hipblas": ["rocblas"],
    "rocblas": [],
    "hipfft-devel": [],
}
CORE_SDK = {
    "amdrocm-runtime-devel10.0": ["amdrocm-llvm10.0"],
    "amdrocm-llvm10.0": [],
    "amdrocm-blas-devel10.0": [],
    "amdrocm-runtime-devel10.1": [],
}
PACKAGE = """<package type="rpm"><name>{name}</name><arch>x86_64</arch><version epoch="0" ver="1.0" rel="1.el8"/>
<checksum type="sha256" pkgid="YES">{digest}</checksum><size package="1"/><location href="{name}-1.0-1.el8.x86_64.rpm"/>
<format><rpm:requires>{requires}</rpm:requires></format></package>"""
USES_HIPBLAS = {"kernel.cu": "#include <hipblas/hipblas.h>\n"}


def repository(folder, packages):
    entries = [
        PACKAGE.format(name=name, digest="1" * 64, requires="".join(f'<rpm:entry name="{each}"/>' for each in needs))
        for name, needs in packages.items()
    ]
    listing = f'<metadata xmlns="urn:common" xmlns:rpm="urn:rpm">{"".join(entries)}</metadata>'
    contents = (
        '<repomd xmlns="urn:repo"><data type="primary"><location href="repodata/primary.xml.gz"/></data></repomd>'
    )
    write_files(folder / "repodata", {"repomd.xml": contents, "primary.xml.gz": gzip.compress(listing.encode())})


@pytest.fixture
def mirror(tmp_path):
    repository(tmp_path / "site/rhel8/6.4/main", {})
    repository(tmp_path / "site/rhel8/6.4.4/main", UP_TO_7_2)
    repository(tmp_path / "site/core/packages/rhel8/x86_64", CORE_SDK)
    with serving(tmp_path / "site") as url:
        yield {"GPUWHEEL_AMD_REPOSITORY": url}


def locked_files(tmp_path, version, mirror):
    project = make_project(tmp_path / "demo", f'rocm = "{version}"\ngpus = "mi300x"', files=USES_HIPBLAS)
    gpuwheel("lock", cwd=project, **mirror)
    (toolchain,) = tomllib.loads((project / "gpuwheel.lock").read_text())["environment"]
    return [archive["file"].removesuffix("-1.0-1.el8.x86_64.rpm") for archive in toolchain["archives"]]


def test_the_lock_has_the_last_patch_release_with_the_libraries_in_use(tmp_path, mirror):
    expected = [f"rhel8/6.4.4/main/{name}" for name in sorted(UP_TO_7_2) if name != "hipfft-devel"]
    assert locked_files(tmp_path, "6.4", mirror) == expected


@pytest.mark.slow
def test_the_core_sdk_is_chosen_by_the_names_of_its_packages(tmp_path, mirror):
    expected = [f"core/packages/rhel8/x86_64/{name}" for name in sorted(CORE_SDK) if name.endswith("10.0")]
    assert locked_files(tmp_path, "10.0", mirror) == expected


@pytest.mark.slow
def test_lock_names_every_toolkit_that_no_provider_has(tmp_path, mirror):
    project = make_project(tmp_path / "demo", 'rocm = ["6.4", "6.9", "10.2"]\ngpus = "mi300x"')
    text = gpuwheel("lock", cwd=project, expect=1, **mirror).err
    assert re.findall(r"no provider has (ROCm \S+)", text) == ["ROCm 6.9", "ROCm 10.2"]
    assert re.findall(r"AMD's packages: the nearest are (.*)", text) == ["6.4", "10.0, 10.1"]


@pytest.mark.slow
def test_a_damaged_list_of_packages_is_named(tmp_path, mirror):
    write_files(tmp_path, {"site/rhel8/6.4.4/main/repodata/primary.xml.gz": "<html>"})
    project = make_project(tmp_path / "demo", 'rocm = "6.4"\ngpus = "mi300x"')
    assert "its list of packages cannot be read" in gpuwheel("lock", cwd=project, expect=1, **mirror).err


SPEC = """Name: {name}
Version: 1.0
Release: 1.el8
Summary: A part of ROCm
License: MIT
AutoReqProv: no
%define _binary_payload w.ufdio
%define _build_id_links none
%define __os_install_post %{{nil}}
%description
%install
mkdir -p %{{buildroot}}/opt/rocm-{version}.0
{copy}
%files
/opt/rocm-{version}.0
"""


@pytest.mark.slow
@pytest.mark.skipif("GPUWHEEL_TEST_ROCM" not in os.environ, reason="GPUWHEEL_TEST_ROCM does not name a ROCm folder")
@pytest.mark.skipif(not (shutil.which("rpmbuild") and shutil.which("createrepo_c")), reason="RPM's tools are not here")
def test_a_kernel_is_built_with_a_rocm_from_real_packages(tmp_path):
    root = Path(os.environ["GPUWHEEL_TEST_ROCM"])
    header = (root / "include/hip/hip_version.h").read_text()
    version = ".".join(re.findall(r"define HIP_VERSION_M(?:AJ|IN)OR (\d+)", header))
    folder = tmp_path / f"site/rhel8/{version}/main"
    for name, parts in {"hip-devel": "include", "rocm-llvm": "bin lib", "rocm-device-libs": "amdgcn"}.items():
        copy = f"cd {root}; cp -a {parts} %{{buildroot}}/opt/rocm-{version}.0"
        spec = write_files(tmp_path, {"a.spec": SPEC.format(name=name, version=version, copy=copy)}) / "a.spec"
        options = ["--define", f"_topdir {tmp_path}/rpm", "--define", f"_rpmdir {folder}"]
        subprocess.run(["rpmbuild", "-bb", *options, spec], check=True, capture_output=True)
    subprocess.run(["createrepo_c", folder], check=True, capture_output=True)

    source = "#include <hip/hip_runtime.h>\n__global__ void kernel(int* out) { *out = 1; }\n"
    table = f'rocm = "{version}"\ngpus = "mi250"\ntoolchain.providers = "amd"\n'
    table += 'library = { package = "demo", cpu = false, command = "hipcc -shared -fPIC kernel.cu -o libdemo.so" }'
    project = make_project(tmp_path / "demo", table, "pure", {"kernel.cu": source})
    with serving(tmp_path / "site") as url:
        gpuwheel("lock", cwd=project, GPUWHEEL_AMD_REPOSITORY=url)
        (wheel,) = gpuwheel("build", "--no-test", "--json", cwd=project, GPUWHEEL_AMD_REPOSITORY=url).json["wheels"]
    for prefix in cache_dir().glob(f"toolkits/rocm{version}-*/"):
        shutil.rmtree(prefix)
    assert [each.binary.amdgpu for each in audited(wheel).binaries] == [["gfx90a"]]
