"""The architecture list reaches every build system, and nothing else of the caller's does."""

import os
import sys
from pathlib import Path

import pytest

from support.cli import git, gpuwheel, write_files
from support.compilers import kernel, tools
from support.projects import CMAKE, TABLE, make_project, pyproject
from support.wheels import audited, metadata_of


@pytest.mark.parametrize("backend", ["cmake", pytest.param("meson", marks=pytest.mark.slow), "setuptools"])
def test_cuda_and_gpus_alone_are_enough_whatever_is_on_path(tmp_path, backend):
    ambient = tools("13.0")[0]
    hostile = {"CUDAARCHS": "86", "CUDA_HOME": ambient, "CUDACXX": ambient / "bin/nvcc", "NVCC_APPEND_FLAGS": "-bad"}
    hostile["PATH"] = f"{ambient / 'bin'}:{os.environ['PATH']}"
    make_project(tmp_path, 'cuda = ["12.8"]\ngpus = ["t4", "h100"]', backend, {"build/lib/demo/stale.py": ""})
    document = gpuwheel("-C", tmp_path, "build", "--json", **hostile).json
    assert document["conclusion"] == "success"
    assert document["cells"][0]["level"] == "loaded"
    assert b"stale.py" not in Path(document["wheels"][0]).read_bytes()
    (library,) = audited(document["wheels"][0]).binaries
    assert library.sass == ["sm_75", "sm_90"]
    assert library.ptx == ["compute_90"]
    assert library.binary.cuda == (12, 8)


def test_each_build_system_gets_its_own_spelling(tmp_path):
    show = "echo $TORCH_CUDA_ARCH_LIST $FORCE_CUDA $CUDAARCHS {capabilities} $PASSED-$SECRET $OWN $CMAKE_ARGS; false"
    table = f"""{TABLE}architectures = ["80", "sm_90a", "compute_80"]
        build = {{ before = "{show}", pass-env = ["PASS*", "CMAKE_ARGS"], env.OWN = "{{backend}}{{cuda}}" }}"""
    env = {"PASSED": "yes", "SECRET": "no", "CMAKE_ARGS": "-DTHEIRS=1"}
    result = gpuwheel("-C", make_project(tmp_path, table), "build", "--json", expect=1, **env)
    detail = result.json["cells"][0]["error"]["detail"]
    targets = "80-real;90a-real;80-virtual"
    assert detail == f"8.0+PTX;9.0a 1 {targets} 80;90a yes- cuda13.0 -DCMAKE_CUDA_ARCHITECTURES={targets} -DTHEIRS=1"


@pytest.mark.slow
def test_a_missing_free_threaded_python_is_fetched(tmp_path):
    make_project(tmp_path, TABLE + 'python = ["3.14t"]\nwheel.naming = "local"', "setuptools")
    document = gpuwheel("-C", tmp_path, "build", "--json").json
    assert Path(document["wheels"][0]).name == "demo-1.0+cu130-cp314-cp314t-manylinux_2_28_x86_64.whl"
    assert [(test["id"], test["status"]) for test in document["tests"]] == [
        ("load-linux-x86_64-py3.14t-cuda13.0", "passed")
    ]


@pytest.mark.slow
def test_a_wheel_for_every_python_is_built_once_and_its_version_comes_from_git(tmp_path):
    table = f'{TABLE}python = ["3.{sys.version_info.minor}", "3.14t"]\n'
    table += '[tool.scikit-build]\nwheel.py-api = "py3"\n'
    table += (
        'metadata.version.provider = "scikit_build_core.metadata.setuptools_scm"\n[tool.setuptools_scm]\nroot = ".."'
    )
    files = {
        "pyproject.toml": pyproject(table).replace('version = "1.0"', 'dynamic = ["version"]'),
        "CMakeLists.txt": CMAKE + "include(../common.cmake)",
    }
    make_project(tmp_path / "python", files=files)
    write_files(tmp_path, {"common.cmake": "", ".gitignore": "ignored.py"})
    for command in (["init"], ["add", "."], ["commit", "-m", "All"], ["tag", "v2.5"]):
        git(tmp_path, *command)
    write_files(tmp_path, {"python/demo/ignored.py": ""})

    document = gpuwheel("-C", tmp_path / "python", "build", "--json").json
    assert [(cell["status"], cell["level"]) for cell in document["cells"]] == [
        ("built", "loaded"),
        ("cached", "loaded"),
    ]
    (wheel,) = document["wheels"]
    assert metadata_of(wheel)["Version"] == "2.5"
    assert b"ignored.py" not in Path(wheel).read_bytes()


RUST = {
    "pyproject.toml": """
[build-system]
requires = ["maturin"]
build-backend = "maturin"
[project]
name = "demo"
version = "1.0"
[tool.maturin]
bindings = "bin"
""",
    "Cargo.toml": '[package]\nname = "demo"\nversion = "1.0.0"\nedition = "2021"',
    "build.rs": """fn main() {
        let ptx = std::env::var("OUT_DIR").unwrap() + "/kernel.ptx";
        let arguments = ["--ptx", "-arch=compute_80", "kernel.cu", "-o", &ptx];
        assert!(std::process::Command::new("nvcc").args(arguments).status().unwrap().success());
    }""",
    "src/main.rs": 'fn main() { print!("{}", include_str!(concat!(env!("OUT_DIR"), "/kernel.ptx"))); }',
    "kernel.cu": kernel(),
}


@pytest.mark.slow
def test_rust_comes_by_itself(tmp_path):
    gpuwheel("init", "--cuda", "13.0", "--gpu", "h100", cwd=write_files(tmp_path, RUST))
    with (tmp_path / "pyproject.toml").open("a") as stream:
        stream.write("test.command = 'demo | grep sm_80'")
    assert gpuwheel("build", "--json", cwd=tmp_path).json["cells"][0]["level"] == "tested"


JAX_HANDLER = """
#include "xla/ffi/api/ffi.h"
static xla::ffi::Error nothing() { return xla::ffi::Error::Success(); }
XLA_FFI_DEFINE_HANDLER_SYMBOL(Nothing, nothing, xla::ffi::Ffi::Bind());
"""
FINDS_JAX = """
execute_process(COMMAND python -c "import jax; print(jax.ffi.include_dir(), end='')" OUTPUT_VARIABLE XLA)
target_include_directories(demo PRIVATE ${XLA})
"""


@pytest.mark.slow
@pytest.mark.parametrize("keys", ['jax = "0.7"', 'build.requires = ["jax==0.7.*"]'])
def test_a_jax_extension_requires_the_release_whose_headers_it_has_or_a_later_one(tmp_path, keys):
    files = {"kernel.cu": JAX_HANDLER + kernel(), "CMakeLists.txt": CMAKE + FINDS_JAX}
    (wheel,) = gpuwheel("build", "--json", cwd=make_project(tmp_path, TABLE + keys, files=files)).json["wheels"]
    assert metadata_of(wheel).get_all("Requires-Dist") == ["jax>=0.7"]
