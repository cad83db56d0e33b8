import tomllib
from pathlib import Path

import pytest

from support.cli import gpuwheel, snapshot, write_files
from support.compilers import kernel
from support.projects import CMAKE, make_project, pyproject

EXTRAS_IN_SETUP = 'from setuptools import setup\nsetup(extras_require={"test": ["pytest"]})'
A_TEST = "def test_it(): pass"


def proposed(project, *options):
    return tomllib.loads(gpuwheel("-C", project, "init", "--dry-run", *options).out)["tool"]["gpuwheel"]


def table_of(project):
    return tomllib.loads((project / "pyproject.toml").read_text(encoding="utf-8-sig"))["tool"]["gpuwheel"]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_every_byte_before_the_table_stays(tmp_path, ending):
    before = ("\ufeff# odd   spacing\n" + pyproject(None) + "[tool.other]\nkey   =  'x' # kept").replace("\n", ending)
    make_project(tmp_path, files={"pyproject.toml": before})
    gpuwheel("-C", tmp_path, "init")
    after = (tmp_path / "pyproject.toml").read_bytes().decode()
    assert after.startswith(before)
    assert after.count("\n") == after.count(ending)
    assert len(gpuwheel("-C", tmp_path, "plan", "--json").json["builds"]) == 2


def test_cuda_libraries_are_found_in_sources_and_build_files(tmp_path):
    files = {
        "kernel.cu": "#include <cublas_v2.h>\n// cusolver is only mentioned\n" + kernel(),
        "CMakeLists.txt": CMAKE + "target_link_libraries(demo CUDA::cufft_static CUDA::cudart)",
        ".venv/pyvenv.cfg": "",
        ".venv/include/other.h": "#include <cudnn.h>",
        "tests/test_it.py": A_TEST,
    }
    found = gpuwheel("-C", make_project(tmp_path, None, files=files), "init", "--json", "--gpu", "L4").json
    assert found["build_system"] == "cmake"
    assert found["cuda_sources"] == ["kernel.cu"]
    table = table_of(tmp_path)
    assert table["gpus"] == ["L4"]
    assert table["toolchain"]["libraries"] == ["cublas", "cufft"]
    assert table["toolchain"]["packages"] == ["libcufft-static"]
    assert table["test"]["command"] == "pytest {project}/tests"


@pytest.mark.parametrize(
    ("text", "files", "requires"),
    [
        ('[project.optional-dependencies]\ntest = ["pytest-cov>=4", "demo[plot]"]', {}, [".[test]", "pytest"]),
        ('[dependency-groups]\ntests = ["pytest"]\ndev = ["pytest", "ruff"]', {}, ["--group tests"]),
        ('[project.optional-dependencies]\ndev = ["pytest"]', {}, [".[dev]"]),
        ('[project.optional-dependencies]\ndev = ["ruff"]', {}, ["pytest"]),
        ("", {"setup.py": EXTRAS_IN_SETUP}, ["pytest"]),
        ('dynamic = ["optional-dependencies"]', {"setup.py": EXTRAS_IN_SETUP}, [".[test]", "pytest"]),
        ("", {"test/requirements.txt": "pytest>=8\r\n"}, ["-r test/requirements.txt"]),
        ('[tool.pytest.ini_options]\naddopts = "-n 2 --cov=demo"', {}, ["pytest", "pytest-xdist", "pytest-cov"]),
        ("", {"pytest.ini": "[pytest]\ntimeout = 5"}, ["pytest", "pytest-timeout"]),
    ],
)
def test_the_projects_own_test_requirements_are_taken(tmp_path, text, files, requires):
    make_project(tmp_path, files={"pyproject.toml": pyproject(None) + text, "test/test_it.py": A_TEST, **files})
    assert proposed(tmp_path)["test"]["requires"] == requires


def test_cibuildwheels_settings_carry_over(tmp_path):
    text = """
requires-python = ">=3.11"
[tool.cibuildwheel]
build = "cp3{10,11,12,13}-*"
skip = ["cp312-*", "*musllinux*"]
environment = 'FAST="a \\"b\\"" PATH=/usr/local/cuda/bin:$PATH CUDAARCHS=70'
test-requires = "numpy -r {project}/needs.txt"
test-extras = "plot"
linux.test-command = "pytest -n 2 {package}/checks"
"""
    table = proposed(make_project(tmp_path, files={"pyproject.toml": pyproject(None) + text, "checks/a.py": ""}))
    assert table["python"] == ["3.11", "3.13"]
    assert table["build"] == {"env": {"FAST": 'a "b"'}}
    assert table["test"]["command"] == "pytest -n 2 {project}/checks"
    assert table["test"]["requires"] == [".[plot]", "numpy", "-r needs.txt", "pytest", "pytest-xdist"]


def test_the_python_is_one_that_the_project_supports(tmp_path):
    make_project(tmp_path, files={"pyproject.toml": pyproject(None) + 'requires-python = ">=3.9,<3.11"'})
    assert proposed(tmp_path)["python"] == ["3.10"]
    assert proposed(tmp_path, "--python", "3.9")["python"] == ["3.9"]
    assert "does not support Python 3.12" in gpuwheel("-C", tmp_path, "init", "--python", "3.12", expect=2).err


def test_code_that_is_never_built_counts_for_nothing(tmp_path):
    files = {
        "examples/fft/bench.cu": "#include <cufft.h>\n" + kernel(),
        "examples/fft/setup.py": "from torch.utils.cpp_extension import CUDAExtension",
        "tests/data.cu": "#include <curand.h>",
        "setup.py": "from setuptools import setup, find_packages\nsetup(packages=find_packages(exclude=['tests']))",
    }
    table = proposed(write_files(tmp_path, files))
    assert table["wheel"] == {"abi": "pure"}
    assert table["kernels"] is False
    assert table.keys().isdisjoint({"torch", "toolchain", "build"})

    cmake = {"CMakeLists.txt": CMAKE + "add_subdirectory(tests)"}
    assert proposed(make_project(tmp_path, None, files=cmake))["toolchain"] == {"libraries": ["curand"]}


@pytest.mark.parametrize(
    ("files", "kind"),
    [
        ({}, "kernels"),
        ({"kernel.cu": '#include <nvrtc.h>\nconst char* source = "__global__ void k() {}";'}, "bindings"),
        ({"CMakeLists.txt": "project(demo CXX)", "kernels/Makefile": "all:\n\tnvcc -c ../kernel.cu"}, "bindings"),
    ],
    ids=["compiled", "in a string for NVRTC", "compiled by a Makefile that nothing runs"],
)
def test_kernels_count_if_the_build_compiles_them(tmp_path, files, kind):
    found = gpuwheel("-C", make_project(tmp_path, None, files=files), "init", "--dry-run", "--json").json
    assert found["kind"] == kind
    assert ("kernels = false" in found["table"]) == (kind != "kernels")


@pytest.mark.parametrize(
    ("flags", "options", "gpus"),
    [
        ("-arch=sm_52", [], ["t4", "a100", "h100", "b200", "rtx5090"]),
        ("-arch=sm_52", ["--cuda", "12.4"], ["t4", "a100", "h100"]),
        ("-arch=sm_86", [], ["a100", "h100", "b200", "rtx5090"]),
        ("-arch=sm_90a", [], ["h100"]),
    ],
)
def test_the_gpus_are_those_that_the_toolkit_and_the_kernels_support(tmp_path, flags, options, gpus):
    make_project(tmp_path, None, files={"CMakeLists.txt": CMAKE + f"add_compile_options({flags})"})
    assert proposed(tmp_path, *options)["gpus"] == gpus


def test_what_a_setup_script_imports_without_declaring_it_is_added(tmp_path):
    setup = "import numpy, pkg_resources\nfrom Cython.Build import cythonize\ntry: import cffi\nexcept: pass"
    assert proposed(write_files(tmp_path, {"setup.py": setup}))["build"]["requires"] == [
        "numpy",
        "setuptools<81",
        "cython",
    ]


@pytest.mark.parametrize(("declared", "added"), [("[]", ["packaging"]), ('["Packaging>=20"]', None)])
def test_what_the_package_always_imports_without_declaring_it_reaches_the_wheel(tmp_path, declared, added):
    files = {
        "pyproject.toml": pyproject(None, "pure") + f"dependencies = {declared}",
        "demo/__init__.py": "from . import core\ntry: import psutil\nexcept ImportError: pass",
        "demo/core.py": "from packaging.version import Version",
        "demo/optional.py": "import scipy",
    }
    gpuwheel("init", cwd=write_files(tmp_path, files))
    assert table_of(tmp_path)["wheel"].get("requires") == added
    if added:
        assert gpuwheel("build", "--json", cwd=tmp_path).json["cells"][0]["level"] == "loaded"


@pytest.mark.parametrize(
    ("backend", "script", "lines"),
    [
        (
            "cmake",
            "CMakeLists.txt",
            "find_package(GSL REQUIRED)\nfind_package(MPI)\nif(X)\n  find_package(TBB REQUIRED)",
        ),
        ("meson", "meson.build", "gsl = dependency('gsl', required: true)\nmpi = dependency('mpi', required: false)"),
    ],
)
def test_a_library_that_the_build_requires_comes_from_conda_forge(tmp_path, backend, script, lines):
    with (make_project(tmp_path, None, backend) / script).open("a") as stream:
        stream.write(lines)
    assert proposed(tmp_path)["toolchain"] == {"packages": ["gsl"]}


def test_a_package_that_looks_itself_up_keeps_its_name(tmp_path):
    make_project(tmp_path, None, files={"demo/__init__.py": "from importlib.metadata import version\nversion('demo')"})
    assert len(proposed(tmp_path)["cuda"]) == 1


@pytest.mark.parametrize(("guard", "cuda"), [("", ["12.8"]), ("#if CUDART_VERSION < 13000", ["12.8", "13.0"])])
def test_cuda_13_is_left_out_for_code_that_uses_what_it_has_removed(tmp_path, guard, cuda):
    source = f"{kernel()}{guard}\nvoid wait() {{ cudaThreadSynchronize(); }}"
    assert proposed(make_project(tmp_path, None, files={"kernel.cu": source}))["cuda"] == cuda


def test_a_jax_extension_gets_the_plugin_for_its_tests(tmp_path):
    cmake = CMAKE + 'execute_process(COMMAND python -c "import jax; print(jax.ffi.include_dir())")'
    table = proposed(make_project(tmp_path, None, files={"CMakeLists.txt": cmake, "tests/test_it.py": A_TEST}))
    assert table["cuda"] == ["13.0"]
    assert table["build"]["requires"] == ["jax"]
    assert table["test"]["requires"] == ["pytest", "jax[cuda{cuda-major}]"]


def test_several_packages_get_settings_of_their_own(tmp_path):
    make_project(tmp_path / "core", None)
    pure = pyproject(None, "pure").replace('"demo"', '"tools"')
    write_files(tmp_path, {"core-tools/pyproject.toml": pure, "examples/one/pyproject.toml": pure})
    gpuwheel("-C", tmp_path, "init", "--cuda", "13.0", "--gpu", "h100", "--python", "3.12")
    builds = gpuwheel("-C", tmp_path, "plan", "--json").json["builds"]
    assert {cell["id"]: cell["architectures"] for cell in builds} == {
        "wheel-core-linux-x86_64-py3.12-cuda13.0": ["sm_90", "compute_90"],
        "wheel-core-tools-any": [],
    }


def test_a_byte_order_mark_is_named_before_anything_is_built(tmp_path):
    make_project(tmp_path, files={"pyproject.toml": "\ufeff" + pyproject()})
    assert "starts with a byte order mark" in gpuwheel("build", cwd=tmp_path, expect=2).err


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["cmake", "meson", "setuptools"])
def test_crlf_in_a_folder_with_spaces_and_accents_gives_the_same_wheel(tmp_path, backend):
    wheels = set()
    for folder, ending in (("plain", "\n"), ("Mes projets/démo", "\r\n")):
        text = pyproject(None, backend).replace("\n", ending)
        project = make_project(tmp_path / folder, None, backend, {"pyproject.toml": text})
        gpuwheel("init", "--cuda", "13.0", "--gpu", "h100", cwd=project)
        gpuwheel("lock", cwd=project)
        write_files(project, {"gpuwheel.lock": (project / "gpuwheel.lock").read_text().replace("\n", ending)})
        (wheel,) = gpuwheel("build", "--json", "--no-cache", cwd=project).json["wheels"]
        wheels.add(Path(wheel).read_bytes())
    assert len(wheels) == 1


@pytest.mark.parametrize(
    ("pin", "options", "torch", "cuda"),
    [
        ("torch==2.10.0", [], ["2.10"], ["12.8"]),
        ("torch<2.12", [], ["2.11"], ["13.0"]),
        ("torch", ["--cuda", "12.6"], ["2.10"], ["12.6"]),
        ("torch", ["--torch", "2.9", "--torch", "2.11"], ["2.9", "2.11"], ["12.8", "13.0"]),
    ],
)
def test_a_torch_extension_gets_a_torch_and_a_toolkit_that_fit(tmp_path, pin, options, torch, cuda):
    setup = f"# No CMake here.\nfrom torch.utils.cpp_extension import CUDAExtension\nsetup(install_requires=['{pin}'])"
    write_files(tmp_path, {"setup.py": setup, "a.cu": kernel(), "third_party/CMakeLists.txt": ""})
    assert gpuwheel("-C", tmp_path, "init", "--json", *options).json["build_system"] == "torch"
    table = table_of(tmp_path)
    assert table["torch"] == torch
    assert table["cuda"] == cuda
    assert table.get("kernels", True) is True


def test_a_pure_package_is_tested_with_each_torch_that_is_named(tmp_path):
    files = {
        "pyproject.toml": pyproject(None, "pure") + 'dependencies = ["torch", "triton"]',
        "tests/test_a.py": A_TEST,
    }
    gpuwheel("-C", write_files(tmp_path, files), "init", "--torch", "2.9", "--torch", "2.10", "--gpu", "h100")
    plan = gpuwheel("-C", tmp_path, "plan", "--json").json
    assert [cell["id"] for cell in plan["builds"]] == ["wheel-any"]
    assert [test["torch"] for test in plan["tests"]] == ["2.9", "2.10"]


def test_cmake_beside_a_pure_backend_is_the_library_shape(tmp_path):
    gpuwheel("-C", make_project(tmp_path, None, "pure", {"CMakeLists.txt": CMAKE}), "init")
    assert table_of(tmp_path)["library"] == {"package": "demo", "cpu": False}
    assert len(table_of(tmp_path)["cuda"]) == 1


@pytest.mark.parametrize(
    ("content", "options", "status", "words"),
    [
        (pyproject(), [], 2, "already has"),
        (pyproject(None), ["--cuda", "12.4", "--gpu", "rtx5090"], 2, "12.8 or later"),
        (pyproject(None), ["--cuda", "12.4", "--gpu", "rtx5090", "--dry-run"], 2, "12.8 or later"),
        (pyproject(None) + 'dependencies = ["torch>=2.11"]', ["--torch", "2.9"], 2, "requires torch>=2.11"),
        ("[build-system]\nrequires = 3", [], 2, "list of requirements"),
        ("tool = { other = 1 }\n", [], 2, "by hand"),
        (pyproject(None), ["--dry-run"], 0, "[tool.gpuwheel]"),
    ],
)
def test_nothing_is_written(tmp_path, content, options, status, words):
    before = snapshot(
        write_files(tmp_path, {"pyproject.toml": content, "CMakeLists.txt": CMAKE, "kernel.cu": kernel()})
    )
    assert words in gpuwheel("-C", tmp_path, "init", *options, expect=status).text
    assert snapshot(tmp_path) == before
