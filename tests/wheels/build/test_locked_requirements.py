"""Build requirements come from the lock, and from the indexes that pip is set to use."""

import tomllib
import zipfile

import pytest

from gpuwheel.toolkits.pip_settings import indexes_from_pip
from support.cli import REPOSITORY, gpuwheel, write_files
from support.projects import TABLE, make_project
from support.wheels import make_wheel

SETUP = """
import demo_tool, pathlib
from setuptools import setup
pathlib.Path("demo/__init__.py").write_text(f"TOOL = {demo_tool.MARK!r}")
setup(packages=["demo"])
"""


def release_tool(folder, version, mark=None):
    files = {"demo_tool.py": f"MARK = {mark or version!r}"}
    make_wheel(folder, files, name="demo-tool", version=version, tag="py3-none-any")


def project_in(folder, requires="demo-tool"):
    table = f"{TABLE}wheel.abi = 'pure'\nbuild.requires = ['{requires}']"
    return make_project(folder / "demo", table, "setuptools", {"setup.py": SETUP})


def tool_used(project, **env):
    (wheel,) = gpuwheel("build", "--no-test", "--json", cwd=project, **env).json["wheels"]
    return zipfile.ZipFile(wheel).read("demo/__init__.py").decode()


@pytest.mark.slow
def test_the_lock_holds_a_requirement_to_its_version_and_its_digest(tmp_path):
    project, index = project_in(tmp_path), {"UV_FIND_LINKS": tmp_path / "index"}
    release_tool(tmp_path / "index", "1.0")
    gpuwheel("lock", cwd=project, **index)
    text = (project / "gpuwheel.lock").read_text()
    (pinned,) = tomllib.loads(text)["requirements"]
    assert {pin["name"] for pin in pinned["pins"] if pin["sha256"]} == {"demo-tool", "setuptools"}
    assert "://" not in text

    release_tool(tmp_path / "index", "2.0")
    assert "Up to date" in gpuwheel("lock", cwd=project, **index).out
    assert tool_used(project, **index) == "TOOL = '1.0'"

    release_tool(tmp_path / "index", "1.0", "tampered with")
    assert "Hash mismatch" in gpuwheel("build", "--no-test", cwd=project, expect=1, **index).out

    gpuwheel("lock", "--upgrade", cwd=project, **index)
    assert tool_used(project, **index) == "TOOL = '2.0'"

    project_in(tmp_path, "demo-tool>=2")
    for command in (["build"], ["lock", "--check"]):
        assert "does not pin the build requirements" in gpuwheel(*command, cwd=project, expect=2, **index).err


def test_a_lock_of_format_1_builds_and_gains_the_requirements_without_losing_its_toolchain(tmp_path):
    old = (REPOSITORY / "tests/formats/1/gpuwheel.lock").read_text()
    project = make_project(tmp_path, TABLE + "platforms = 'linux-x86_64'", files={"gpuwheel.lock": old})
    gpuwheel("lock", "--check", cwd=project)
    gpuwheel("lock", cwd=project)
    new = tomllib.loads((project / "gpuwheel.lock").read_text())
    assert new["format"] == 2
    assert new["environment"] == tomllib.loads(old)["environment"]
    assert new["requirements"][0]["specs"] == ["scikit-build-core"]


def test_a_locked_toolchain_may_have_a_library_that_the_build_does_not_use(tmp_path):
    old = (REPOSITORY / "tests/formats/1/gpuwheel.lock").read_text()
    for spec, status in (("libcufft-dev", 0), ("fftw", 2)):
        lock = old.replace('"cuda-nvcc-impl", ', f'"cuda-nvcc-impl", "{spec}", ', 1)
        project = make_project(tmp_path, TABLE + "platforms = 'linux-x86_64'", files={"gpuwheel.lock": lock})
        gpuwheel("lock", "--check", cwd=project, expect=status)


def test_a_build_takes_its_requirements_from_where_pip_would(tmp_path):
    release_tool(tmp_path / "wheels", "1.0")
    settings = f"\ufeff[install]\r\nfind_links =\r\n  {tmp_path}/gone\r\n  {tmp_path}/wheels\r\n"
    write_files(tmp_path, {"pip.conf": settings})
    assert tool_used(project_in(tmp_path), PIP_CONFIG_FILE=tmp_path / "pip.conf", PIP_FIND_LINKS="") == "TOOL = '1.0'"


@pytest.mark.parametrize(
    ("env", "uv_file", "expected"),
    [
        ({}, "", "https://file.example/simple"),
        ({"PIP_INDEX_URL": "https://variable.example/simple"}, "", "https://variable.example/simple"),
        ({"UV_INDEX": "https://uv.example/simple"}, "", None),
        ({}, "[[index]]\nurl = 'https://uv.example/simple'", None),
    ],
)
def test_pips_index_counts_only_where_uv_has_none(tmp_path, env, uv_file, expected):
    write_files(tmp_path, {"pip.conf": "[global]\nindex-url = https://file.example/simple", "uv.toml": uv_file})
    files = {"PIP_CONFIG_FILE": str(tmp_path / "pip.conf"), "UV_CONFIG_FILE": str(tmp_path / "uv.toml")}
    assert indexes_from_pip(env | files).get("UV_DEFAULT_INDEX") == expected
