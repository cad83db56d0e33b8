"""What is found out about a project before anything is fetched for it."""

import pytest

from gpuwheel.wheels.build.environments import Environments
from gpuwheel.wheels.config.load import load_config
from gpuwheel.wheels.config.project import inspect_project
from gpuwheel.wheels.plan.planner import make_plan
from support.cli import gpuwheel, write_files
from support.projects import TABLE, make_project


@pytest.mark.parametrize(
    ("name", "text", "libraries"),
    [
        ("jit.pxd.in", '{{if ready}}\ncdef extern from "nvrtc.h":\n{{endif}}', ("nvrtc",)),
        ("types.pxi.in", 'cdef extern from "cuda_profiler_api.h":', ("profiler",)),
        ("storage.pxd", "cdef extern from '<cufile.h>':", ("cufile",)),
        ("random.pxi", 'cdef extern from "<curand.h>" nogil:', ("curand",)),
        ("config.h.in", "#include <cufft.h>", ("cufft",)),
        ("kernel.cu.jinja", "#include <cublas_v2.h>", ("cublas",)),
        ("notes.txt.in", "#include <cufft.h>", ()),
    ],
)
def test_libraries_are_found_in_templates_and_included_files(tmp_path, name, text, libraries):
    assert inspect_project(write_files(tmp_path, {name: text})).cuda_libraries == libraries


@pytest.mark.parametrize(("platform", "libraries"), [("linux-x86_64", ("cufile",)), ("windows-x86_64", ())])
def test_a_detected_library_is_asked_for_only_where_it_exists(tmp_path, platform, libraries):
    project = make_project(tmp_path, TABLE + f'platforms = "{platform}"', files={"io.cpp": "#include <cufile.h>"})
    plan = make_plan(load_config(project))
    (cell,) = plan.builds
    assert Environments(plan).recipes_of(cell, cell.platform)[0].libraries == libraries


@pytest.fixture
def bare_table(tmp_path):
    write_files(tmp_path, {"table.toml": f"[tool.gpuwheel]\n{TABLE}", "demo/kernel.cu": ""})
    return ["-C", tmp_path / "demo", "--config", tmp_path / "table.toml"]


@pytest.mark.parametrize("options", [[], ["--sdist"]])
def test_a_folder_that_is_no_python_project_is_refused_before_any_download(bare_table, tmp_path, options):
    result = gpuwheel(*bare_table, "build", *options, expect=2, GPUWHEEL_CACHE_DIR=tmp_path / "cache")
    assert "neither pyproject.toml nor setup.py" in result.err
    assert not (tmp_path / "cache/conda").exists()


def test_a_bare_table_can_be_planned(bare_table):
    assert len(gpuwheel(*bare_table, "plan", "--json").json["builds"]) == 1
