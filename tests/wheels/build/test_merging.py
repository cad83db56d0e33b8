"""One extension wheel from the builds of two major versions of CUDA."""

import zipfile

import pytest

from support.cli import gpuwheel, write_files
from support.driver import gpu_machine
from support.manual import pattern
from support.projects import SETUP, make_project, pyproject
from support.wheels import metadata_of

TABLE = pattern("One wheel for two CUDA versions")
# It opens the library for whichever runtime is installed.
CHOOSER = """
import ctypes, importlib.metadata, pathlib
names = [dist.name for dist in importlib.metadata.distributions()]
FOLDER = "cu12" if "nvidia-cuda-runtime-cu12" in names else "cu13"
ctypes.CDLL(str(next(pathlib.Path(__file__).with_name(FOLDER).glob("_demo*.so"))))
"""
WITH_SHARED_RUNTIME = SETUP.replace("LINK = []", 'LINK = ["-cudart", "shared"]').replace(
    "setup(",
    'setup(install_requires=["idna", "six==1.1" + ("5" if "12" in os.environ["GPUWHEEL_CUDA"] else "6") + ".0"], ',
)


def project_with(folder, table):
    text = pyproject(table, "setuptools").replace('version = "1.0"', 'version = "1.0"\ndynamic = ["dependencies"]')
    files = {"pyproject.toml": text, "setup.py": WITH_SHARED_RUNTIME, "demo/__init__.py": CHOOSER, "demo/part.py": ""}
    return make_project(folder, None, "setuptools", files)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    test = "test = { command = \"python -c 'import demo; print(demo.FOLDER)'\", witness = false }\n"
    project = project_with(tmp_path_factory.mktemp("demo"), TABLE + test)
    return project, gpuwheel("build", "--json", cwd=project).json


def test_each_major_version_has_its_folder_in_one_wheel_of_the_plain_name(built):
    (wheel,) = built[1]["wheels"]
    assert metadata_of(wheel)["Name"] == "demo"
    with zipfile.ZipFile(wheel) as archive:
        modules = {name: archive.getinfo(name).file_size for name in archive.namelist() if name.endswith(".py")}
    inner = {f"demo/{folder}/{name}.py": 0 for folder in ("cu12", "cu13") for name in ("__init__", "part")}
    assert modules == {"demo/__init__.py": len(CHOOSER), **inner}


def test_what_only_one_major_version_requires_is_under_its_extra(built):
    requirements = metadata_of(built[1]["wheels"][0]).get_all("Requires-Dist")
    assert [line for line in requirements if "extra" not in line] == ["idna"]
    assert 'six==1.15.0; extra == "cu12"' in requirements
    assert 'six==1.16.0; extra == "cu13"' in requirements


def test_each_major_version_is_loaded_and_tested_with_its_own_extra_alone(built, tmp_path):
    project, document = built
    loads = [test["conditions"]["installed"]["six"] for test in document["tests"] if test["kind"] == "load"]
    assert loads == ["1.16.0", "1.15.0"]
    tests = gpuwheel("test", "--json", cwd=project, **gpu_machine(tmp_path, "NVIDIA H100", 90)).json["tests"]
    on_gpus = {test["id"].split("-")[-2]: test["reason"] for test in tests if test["kind"] == "gpu"}
    assert on_gpus == {"cuda13.0": "on NVIDIA H100: cu13", "cuda12.8": "on NVIDIA H100: cu12"}


def test_the_parts_are_cached(built):
    cells = gpuwheel("build", "--no-test", "--json", cwd=built[0]).json["cells"]
    assert [cell["status"] for cell in cells] == ["cached"] * 3


@pytest.mark.slow
def test_files_of_one_name_that_differ_are_refused(tmp_path):
    result = gpuwheel(
        "build", "--no-test", cwd=project_with(tmp_path, TABLE.replace('folder = "demo", ', "")), expect=1
    )
    assert "different files of one name: demo/_demo" in result.out


def test_two_toolkits_of_one_major_version_cannot_be_merged(tmp_path):
    write_files(tmp_path, {"pyproject.toml": pyproject(TABLE.replace("13.0", "12.6"))})
    assert "would both be cu12" in gpuwheel("plan", cwd=tmp_path, expect=2).err


def test_the_parts_are_built_in_the_job_of_their_wheel(tmp_path):
    write_files(tmp_path, {"pyproject.toml": pyproject(TABLE + 'python = ["3.12", "3.13"]')})
    jobs = gpuwheel("ci", "plan", "--json", cwd=tmp_path).json["jobs"]
    assert [entry["cells"] for entry in jobs["wheels"]] == [f"wheel-linux-x86_64-py3.{minor}" for minor in (12, 13)]
