"""Toolkits that do not come from conda-forge."""

import hashlib
import json
import shutil
import tarfile
import tomllib

import pytest

from gpuwheel.core.locations import cache_dir
from gpuwheel.toolkits.recipes import ToolkitOrigin
from support.cli import gpuwheel, write_files
from support.compilers import kernel, tools
from support.containers import podman_with_image
from support.libraries import NVCC, build_library, library_project
from support.servers import serving
from support.wheels import audited_bytes

SOURCE = {"a.cu": kernel()}


@pytest.fixture(scope="module")
def toolkit():
    """CUDA 13.0 from NVIDIA's wheels, which is laid out as their installer does it."""
    return tools("13.0", origin=ToolkitOrigin(("pypi",)))[0] / "toolkit"


@pytest.fixture(autouse=True)
def _forget_new_toolkits():
    """These are of folders and servers that are gone after the test."""
    yield
    for receipt in cache_dir().glob("toolkits/cuda13.0-*/gpuwheel-receipt.toml"):
        if tomllib.loads(receipt.read_text())["environment"][0].get("provider") in ("nvidia", "installed", "image"):
            shutil.rmtree(receipt.parent)


def built_with(tmp_path, cell):
    return audited_bytes(tmp_path, cell["bytes"]).binaries[0].binary.cuda


def locked(project, **env):
    gpuwheel("lock", cwd=project, **env)
    text = (project / "gpuwheel.lock").read_text()
    assert "://" not in text
    return tomllib.loads(text)["environment"][0]


@pytest.mark.slow
def test_nvidias_wheels(tmp_path):
    project = library_project(tmp_path / "demo", SOURCE, NVCC, 'toolchain.providers = "pypi"')
    assert "nvidia-cuda-nvcc" in [archive["name"] for archive in locked(project)["archives"]]
    assert built_with(tmp_path, build_library(project)) == (13, 0)


@pytest.mark.slow
def test_nvidias_archives_are_checked_by_sha256(tmp_path, toolkit):
    manifest = {"release_date": "2025-10-09"}
    for name, folders in (("cuda_nvcc", ["bin", "nvvm"]), ("cuda_cudart", ["include", "lib"])):
        top = f"{name}-linux-x86_64-13.0.88-archive"
        file = tmp_path / "site" / name / "linux-x86_64" / f"{top}.tar.xz"
        file.parent.mkdir(parents=True)
        with tarfile.open(file, "w") as archive:  # Compressing it would take longer than the test.
            for folder in folders:
                archive.add(toolkit / folder, f"{top}/{folder}")
        entry = {"relative_path": str(file.relative_to(tmp_path / "site")), "size": str(file.stat().st_size)}
        entry["sha256"] = hashlib.sha256(file.read_bytes()).hexdigest()
        manifest[name] = {"version": "13.0.88", "linux-x86_64": entry}
    others = dict.fromkeys(["redistrib_13.0.0.json", "redistrib_12.9.1.json"], "{}")
    write_files(tmp_path / "site", others | {"redistrib_13.0.2.json": json.dumps(manifest)})

    project = library_project(tmp_path / "demo", SOURCE, NVCC, 'toolchain.providers = "nvidia"')
    with serving(tmp_path / "site") as url:
        env = {"GPUWHEEL_NVIDIA_ARCHIVES": url}
        digests = [archive["sha256"] for archive in locked(project, **env)["archives"]]
        good = file.read_bytes()
        file.write_bytes(good[:-1] + b"!")
        assert "does not have the sha256" in build_library(project, expect=1, **env)["error"]["message"]
        file.write_bytes(good)
        assert built_with(tmp_path, build_library(project, **env)) == (13, 0)

        text = gpuwheel("toolkit", "install", "12.5", expect=1, **env).err
    for digest in digests:
        (cache_dir() / "downloads" / digest).unlink()
    assert "conda-forge: the nearest are 12." in text
    assert "wheels: the nearest are 13.0" in text
    assert "archives: the nearest are 12.9, 13.0" in text


@pytest.mark.slow
def test_an_installed_toolkit_is_verified_and_watched(tmp_path, toolkit):
    own = shutil.copytree(toolkit, tmp_path / "cuda-13.0", symlinks=True)
    project = library_project(tmp_path / "demo", SOURCE, NVCC, f'toolchain.path = "{tmp_path}/cuda-{{version}}"')
    assert built_with(tmp_path, build_library(project)) == (13, 0)
    write_files(own, {"include/new.h": ""})
    assert build_library(project)["miss"] == "changed: the toolchain"

    table = (project / "pyproject.toml").read_text().replace('"13.0"', '"13.1"').replace("{version}", "13.0")
    error = build_library(write_files(project, {"pyproject.toml": table}), expect=1)["error"]
    assert error["message"].endswith("holds version 13.0, not CUDA 13.1")


@pytest.mark.slow
def test_a_toolkit_from_an_image(tmp_path, toolkit):
    shutil.copytree(toolkit, tmp_path / "image/usr/local/cuda-13.0", symlinks=True)
    env = podman_with_image(tmp_path)
    project = library_project(tmp_path / "demo", SOURCE, NVCC, 'toolchain.image = "localhost/tiny"')
    assert len(locked(project, **env)["image"]) >= 64
    assert built_with(tmp_path, build_library(project, **env)) == (13, 0)
