"""nvcc's stages: which of them run after a change, and that the result is the same as without the cache."""

import random
import subprocess
from pathlib import Path

import pytest

from gpuwheel.wheels.build.wrapper.nvcc_script import NvccScript, UnknownScriptError
from gpuwheel.wheels.results import CellResult, StageTime
from gpuwheel.wheels.views.times import show_where_time_went
from support.cli import gpuwheel, write_files
from support.compilers import tools
from support.libraries import ON_GPU, build_library, library_project
from support.projects import CMAKE, copy_example, make_project

SOURCE = """
#undef NDEBUG
#include <cassert>
namespace {
template <int Step> __global__ void add(int* out) {
  assert(out);
#if __CUDA_ARCH__ == 900
  *out += Step * {hopper};
#else
  *out += Step * {others} * FACTOR;
#endif
}
}
extern "C" int launch(int* out) { add<{step}><<<1, 1>>>(out); return {host}; }
"""
# It defines no external symbol, so nvcc would name its module after the time and its own process.
WITHOUT_SYMBOLS = "static __global__ void fill(int* out) { *out = 1; }\nstatic void* used = (void*)fill;\n"
FIRST = {"hopper": 2, "others": 3, "step": 1, "host": 0}
COMMAND = "nvcc -Xcompiler -fPIC -DFACTOR=1 -c $PWD/a.cu -o a.o FLAGS && nvcc -shared a.o -o liba.so"


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUWHEEL_BUILD_CACHE_DIR", str(tmp_path / "cache"))


def source(**changes):
    text = SOURCE
    for name, value in (FIRST | changes).items():
        text = text.replace(f"{{{name}}}", str(value))
    return text


def project_for(folder, files, command=COMMAND, cuda="13.0", gpus=("a100", "h100"), flags=""):
    project = library_project(folder, files, command, flags=flags)
    table = f'cuda = "{cuda}"\ngpus = {list(gpus)}\nlibrary.cpu = false\n'
    return write_files(project, {"pyproject.toml": (project / "pyproject.toml").read_text().replace(ON_GPU, table)})


def architectures_of(cell, stage):
    return sorted(timing["architecture"] for timing in cell["times"] if timing["stage"] == stage)


def warnings_of(cell):
    return [line for line in Path(cell["log"]).read_text().splitlines() if line.startswith("gpuwheel: warning")]


def test_only_the_ptx_that_has_changed_is_assembled(tmp_path):
    project = project_for(tmp_path / "demo", {"a.cu": source()})
    assert architectures_of(build_library(project), "ptxas") == ["sm_80", "sm_90"]

    write_files(project, {"a.cu": source(host=7, hopper=5)})
    edited = build_library(project)
    assert architectures_of(edited, "ptxas") == ["sm_90"]

    project_for(project, {"a.cu": source(host=7, hopper=5)}, gpus=["h100"])
    fewer = build_library(project)
    assert architectures_of(fewer, "cicc") == []
    assert architectures_of(fewer, "ptxas") == []
    assert fewer["bytes"] == build_library(project, "--no-cache")["bytes"]


@pytest.mark.slow
@pytest.mark.parametrize("cuda", ["12.8", "13.0"])
def test_random_edits_give_the_same_bytes_with_and_without_the_cache(tmp_path, cuda):
    rng = random.Random(cuda)
    values, flags, gpus = dict(FIRST), "", ["a100", "h100"]
    command = f"nvcc -Xcompiler -fPIC -c b.cu -o b.o && {COMMAND.replace('a.o -o liba', 'a.o b.o -o liba')}"
    kinds = [*FIRST, "flags", "gpus"] * 2
    rng.shuffle(kinds)
    results, assembled = set(), 0
    for kind in kinds:
        if kind == "flags":
            flags = rng.choice([flag for flag in ("", "-lineinfo", "-Xptxas -O1", "--use_fast_math") if flag != flags])
        elif kind == "gpus":
            gpus = rng.sample(["t4", "a100", "h100", "rtx5090"], rng.randint(1, 3))
        else:
            values[kind] += rng.randint(1, 9)
        files = {"a.cu": source(**values), "b.cu": WITHOUT_SYMBOLS}
        project = project_for(tmp_path / "demo", files, command, cuda, gpus, flags)
        cached, plain = build_library(project), build_library(project, "--no-cache")
        assert cached["bytes"] == plain["bytes"], kind
        assert warnings_of(cached) == []
        results.add(cached["bytes"])
        assembled += len(architectures_of(cached, "ptxas")) - len(architectures_of(plain, "ptxas"))
    assert len(results) > len(kinds) / 2
    assert assembled < -len(kinds)


WAYS = {
    "compiled and linked at once": "nvcc -shared FLAGS a.cu b.cu -o liba.so",
    "with threads": "nvcc -t 2 FLAGS -c a.cu -o a.o && nvcc -shared a.o -o liba.so",
    "relocatable": "nvcc -dc FLAGS a.cu b.cu && nvcc -shared -Xcompiler -fPIC a.o b.o -o liba.so",
    "optimised at link time": "nvcc -dc -dlto FLAGS a.cu -o a.o && nvcc -dlto -shared -Xcompiler -fPIC a.o -o liba.so",
    "for a debugger": "nvcc -G -g FLAGS -c a.cu -o a.o && nvcc -shared a.o -o liba.so",
    "named as C++": "cp a.cu c.cpp && nvcc -x cu FLAGS -c c.cpp -o a.o && nvcc -shared a.o -o liba.so",
    "beside PTX": "nvcc -ptx FLAGS a.cu && grep -q entry a.ptx && nvcc -shared FLAGS a.cu -o liba.so",
}


@pytest.mark.slow
@pytest.mark.parametrize(("cuda", "way"), [*(("13.0", way) for way in WAYS), ("12.0", "relocatable")])
def test_each_way_to_call_nvcc_goes_through_the_stages(tmp_path, cuda, way):
    files = {"a.cu": source(), "b.cu": WITHOUT_SYMBOLS}
    project = project_for(tmp_path / "demo", files, WAYS[way], cuda, flags="-Xcompiler -fPIC -DFACTOR=1")
    first = build_library(project)
    assert architectures_of(first, "cicc") != []
    assert warnings_of(first) == []

    write_files(project, {"new-file": ""})
    second = build_library(project)
    assert second["status"] == "built"
    assert architectures_of(second, "cicc") == []
    assert second["bytes"] == first["bytes"]


@pytest.mark.slow
def test_a_file_of_options_for_ptxas_is_an_input_of_its_stage(tmp_path):
    project = project_for(tmp_path / "demo", {"a.cu": source(), "ptxas.txt": "-O3"}, flags="-Xptxas -optf=ptxas.txt")
    optimised = build_library(project)["bytes"]
    write_files(project, {"ptxas.txt": "-O0"})
    assert build_library(project)["bytes"] != optimised


@pytest.mark.slow
def test_errors_and_warnings_name_the_files_as_nvcc_does(tmp_path):
    project = project_for(tmp_path / "demo", {"a.cu": source() + "__global__ void idle() { int unused; }"})
    for name in ("first", "second"):
        write_files(project, {name: ""})
        log = Path(build_library(project)["log"]).read_text()
        assert '"unused" was declared but never referenced' in log
        assert "/gpuwheel/build/" not in log
    write_files(project, {"a.cu": source(host="nonsense")})
    assert 'identifier "nonsense" is undefined' in build_library(project, expect=1)["error"]["detail"]


@pytest.mark.parametrize("line", ["#$ -- Filter Dependencies -- > a.d", "something new", '#$ ptxas "$(whoami)"'])
def test_a_script_with_a_line_that_is_not_understood_is_left_to_nvcc(tmp_path, line):
    words = ["nvcc", "-c", "a.cu", "--dryrun", "--keep", "--keep-dir", tmp_path]
    text = subprocess.run(words, env=tools("13.0")[1], capture_output=True, text=True, check=True).stderr
    assert "cicc" in [stage.tool for stage in NvccScript(text, str(tmp_path)).stages]
    with pytest.raises(UnknownScriptError):
        NvccScript(f"{text}{line}\n", str(tmp_path))


CHECK = """
include(CheckSourceCompiles)
set(CMAKE_REQUIRED_INCLUDES ${CMAKE_SOURCE_DIR})
check_source_compiles(CUDA "#include <answer.h>\\nstatic_assert(ANSWER == 42);\\nint main() {}" IS_RIGHT)
message(STATUS "The answer is right: [${IS_RIGHT}]")
"""


@pytest.mark.slow
def test_the_trials_of_cmake_are_replayed_until_their_inputs_change(tmp_path):
    def build(files):
        (cell,) = gpuwheel("build", "--no-test", "--json", cwd=write_files(project, files)).json["cells"]
        return cell

    project = make_project(tmp_path / "demo", files={"CMakeLists.txt": CMAKE + CHECK})
    build({"answer.h": "#define ANSWER 42"})
    trials = {file: file.read_bytes() for file in tmp_path.glob("cache/*/objects/trials/*")}
    assert len(trials) > 2
    replayed = build({"new-file": ""})
    assert "The answer is right: [1]" in Path(replayed["log"]).read_text()
    assert {file: file.read_bytes() for file in tmp_path.glob("cache/*/objects/trials/*")} == trials
    assert "The answer is right: []" in Path(build({"answer.h": "#define ANSWER 41"})["log"]).read_text()


@pytest.mark.slow
@pytest.mark.parametrize("example", ["saxpy", "batchcopy"])
def test_two_cache_folders_give_the_same_wheels_and_share_their_objects(tmp_path, example):
    def build(name, *options):
        project = copy_example(example, tmp_path / name)
        if example == "saxpy":
            kernel = (project / "src/kernel.cu").read_text() + source().replace("FACTOR", "1")
            write_files(project, {"src/kernel.cu": kernel})
        arguments = ["build", "--no-test", "--json", "--only", "*13.0", *options]
        return gpuwheel(*arguments, cwd=project, GPUWHEEL_CACHE_DIR=tmp_path / name / "cache").json

    def contents(result):
        return [Path(wheel).read_bytes() for wheel in result["wheels"]]

    first, second = build("short"), build("a-much/longer-name", "--no-cache")
    assert contents(first) == contents(second)
    shared = build("third")
    assert [cell["compiled"] for cell in shared["cells"] if cell["compiled"]] == []
    assert contents(shared) == contents(first)


def test_a_long_build_shows_where_its_time_went(capsys):
    times = [StageTime("a.cu", "ptxas", "sm_90", 30), StageTime("a.cu", "cicc", "sm_80", 8)]
    times.append(StageTime("b.cpp", "g++", "", 12))
    show_where_time_went([CellResult("cell", "built", times=tuple(times))])
    shown = capsys.readouterr().out
    assert "a.cu 38.0 s, b.cpp 12.0 s" in shown
    assert "sm_90 30.0 s, host 12.0 s, sm_80 8.0 s" in shown
    assert "ptxas 30.0 s, g++ 12.0 s, cicc 8.0 s" in shown
