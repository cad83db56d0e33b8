import tomllib
from pathlib import Path

import pytest

from support.cli import gpuwheel, snapshot, write_files
from support.compilers import kernel
from support.projects import CMAKE, make_project, pyproject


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
        "tests/test_it.py": "",
    }
    found = gpuwheel("-C", make_project(tmp_path, None, files=files), "init", "--json", "--gpu", "L4").json
    assert (found["build_system"], found["cuda_sources"]) == ("cmake", ["kernel.cu"])
    table = table_of(tmp_path)
    assert (table["gpus"], table["toolchain"]["libraries"]) == (["L4"], ["cublas", "cufft"])
    assert table["test"]["command"] == "pytest {project}/tests"


@pytest.mark.parametrize("table", ["project.optional-dependencies", "dependency-groups"])
def test_the_projects_own_test_requirements_are_taken(tmp_path, table):
    text = pyproject(None) + f'[{table}]\ntest = ["pytest-cov>=4", "demo[plot]"]\n'
    gpuwheel("-C", make_project(tmp_path, files={"pyproject.toml": text, "test/test_it.py": ""}), "init")
    assert table_of(tmp_path)["test"]["requires"] == ["pytest", "pytest-cov>=4"]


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


def test_a_torch_extension_without_a_pyproject(tmp_path):
    write_files(tmp_path, {"setup.py": "from torch.utils.cpp_extension import CUDAExtension", "a.cu": ""})
    assert gpuwheel("-C", tmp_path, "init", "--json").json["build_system"] == "torch"
    table = table_of(tmp_path)
    assert "torch" in table["build"]["requires"]
    assert len(table["cuda"]) == 1


def test_a_torch_pin_chooses_the_build_requirement_and_the_toolkit(tmp_path):
    setup = "# No CMake here.\nimport torch.utils.cpp_extension\nsetup(install_requires=['torch==2.10.0'])"
    write_files(tmp_path, {"setup.py": setup, "third_party/CMakeLists.txt": ""})
    assert gpuwheel("-C", tmp_path, "init", "--json").json["build_system"] == "torch"
    assert (table_of(tmp_path)["cuda"], table_of(tmp_path)["build"]["requires"][0]) == (["12.8"], "torch==2.10.0")


def test_cmake_beside_a_pure_backend_is_the_library_shape(tmp_path):
    gpuwheel("-C", make_project(tmp_path, None, "pure", {"CMakeLists.txt": CMAKE}), "init")
    assert table_of(tmp_path)["library"] == {"package": "demo", "cpu": False}
    assert len(table_of(tmp_path)["cuda"]) == 1


@pytest.mark.parametrize(
    ("content", "options", "status", "words"),
    [
        (pyproject(), [], 2, "already has"),
        (pyproject(None), ["--cuda", "12.4", "--gpu", "rtx5090"], 2, "12.8 or later"),
        ("[build-system]\nrequires = 3", [], 2, "list of requirements"),
        ("tool = { other = 1 }\n", [], 2, "by hand"),
        (pyproject(None), ["--dry-run"], 0, "[tool.gpuwheel]"),
    ],
)
def test_nothing_is_written(tmp_path, content, options, status, words):
    before = snapshot(write_files(tmp_path, {"pyproject.toml": content}))
    assert words in gpuwheel("-C", tmp_path, "init", *options, expect=status).text
    assert snapshot(tmp_path) == before
