"""What the cache saves, how it is shared, and what happens when it is damaged."""

import random
import shutil
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import pytest

import gpuwheel as package
from gpuwheel.wheels.build.wrapper.compile_command import CompileCommand
from support.cli import gpuwheel, write_files
from support.libraries import build_library, library_project
from support.projects import copy_example, make_project

TWO_FILES = {"a.c": "int a(void) { return 1; }", "b.c": "int b(void) { return 1; }"}
BOTH = "gcc -fPIC -c a.c -o a.o && FLAGS gcc -fPIC -c b.c -o b.o && gcc -shared a.o b.o -o liba.so"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUWHEEL_BUILD_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def project(tmp_path):
    return library_project(tmp_path / "demo", TWO_FILES, BOTH)


def test_only_what_an_edit_touches_is_compiled(project):
    assert build_library(project)["miss"] == "it has not been built before"
    write_files(project, {"demo/__init__.py": "# Only Python"})
    assert build_library(project)["status"] == "cached"
    write_files(project, {"b.c": "int b(void) { return 2; }"})
    cell = build_library(project)
    assert cell["miss"] == "changed: b.c"
    assert cell["compiled"] == ["b.c"]
    assert cell["reused"] == ["a.c"]
    write_files(project, TWO_FILES)
    assert build_library(project)["status"] == "cached"


@pytest.mark.parametrize(
    ("flags", "is_cacheable"),
    [
        ("-Xcompiler=-Wall,-Winvalid-pch", True),
        ("--ptxas-options=-v -Isrc/native -Ithird_party/pch", True),
        ("-Xcompiler=-O3,-march=native", False),
        ("-arch native", False),
        ("-mcpu=native+crc", False),
        ("-fpch-preprocess", False),
        ("-Xclang -include-pch", False),
    ],
)
def test_only_flags_that_hide_an_input_keep_an_object_out_of_the_cache(project, flags, is_cacheable):
    command = CompileCommand("nvcc", [*flags.split(), "-c", str(project / "a.c"), "-o", "a.o"])
    assert command.is_cacheable == is_cacheable


@pytest.mark.slow
def test_device_code_is_compiled_once_for_all_pythons_and_wheels_are_reproducible(tmp_path):
    def build(folder, *arguments):
        project = copy_example("saxpy", tmp_path / folder)
        table = (project / "pyproject.toml").read_text().replace('cuda = ["12.8", "13.0"]', 'cuda = "13.0"')
        write_files(
            project, {"pyproject.toml": table.replace("gpus = [", 'python = ["3.11", "3.12"]\ngpus = "h100" #')}
        )
        return gpuwheel("build", "--no-test", "--json", *arguments, cwd=project).json

    first = build("here")
    assert [(cell["compiled"], cell["reused"]) for cell in first["cells"]] == [
        (["kernel.cu", "module.cpp"], []),
        (["module.cpp"], ["kernel.cu"]),
    ]
    (again,) = build("quite/elsewhere", "--no-cache", "--only", "*py3.12*")["wheels"]
    assert Path(again).read_bytes() == Path(first["wheels"][1]).read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["cmake", "meson"])
def test_a_build_systems_own_flags_let_objects_of_several_architectures_be_reused(tmp_path, backend):
    project = make_project(tmp_path / "demo", 'cuda = "13.0"\ngpus = ["t4", "h100"]', backend)
    gpuwheel("build", "--no-test", cwd=project)
    write_files(project, {"demo/new.py": "# The backend has to run again, since it may pack this."})
    assert gpuwheel("build", "--no-test", "--json", cwd=project).json["cells"][0]["reused"] == ["kernel.cu"]


@pytest.mark.slow
@pytest.mark.parametrize("random_seed", range(1, 8))
def test_random_edits_give_the_same_wheel_with_and_without_the_cache(tmp_path, random_seed):
    rng = random.Random(random_seed)
    choices = {
        "a.c": ["#include <one.h>\nint a(void) { return ONE; }", "#include <two.h>\nint a(void) { return TWO; }"],
        "far/one.h": ["#define ONE 1", "#include <two.h>\n#define ONE TWO"],
        "far/two.h": ["#define TWO 2", "#define TWO LEVEL"],
        "near/two.h": [None, "#define TWO 3"],
        "extra.c": [None, "int extra;", "long extra;"],
        "options": ["-DLEVEL=1", "-DLEVEL=2 -O2"],
        "demo/__init__.py": ["", "changed = True"],
    }
    command = "for c in *.c; do gcc -fPIC -Inear -Ifar @options -c $c -o $c.o; done; gcc -shared *.o -o liba.so"
    project = library_project(
        tmp_path / "demo", {name: texts[0] for name, texts in choices.items() if texts[0]}, command
    )
    for _ in range(4 if random_seed == 1 else 12):
        for name in rng.sample(sorted(choices), 2):
            (project / name).unlink(missing_ok=True)
            if (text := rng.choice(choices[name])) is not None:
                write_files(project, {name: text})
        wheels = (
            gpuwheel("build", "--no-test", "--json", *flag, cwd=project).json["wheels"][0]
            for flag in ([], ["--no-cache"])
        )
        assert len({Path(wheel).read_bytes() for wheel in wheels}) == 1


@pytest.mark.parametrize("damaged", ["blobs/*", "cells/*", "objects/*/*"])
def test_a_damaged_entry_is_a_miss(project, cache, damaged):
    first = build_library(project)
    for file in [*cache.glob(f"trusted/{damaged}"), *cache.glob("trusted/blobs/*")]:
        data = file.read_bytes()
        file.write_bytes(data[:100] + bytes([data[100] ^ 2 + len(damaged)]) + data[101:] + b"!")
    cell = build_library(project)
    assert cell["status"] == "built"
    assert cell["bytes"] == first["bytes"]
    assert bool(cell["compiled"]) == ("objects" in damaged)


def test_entries_unpack_on_a_python_whose_tarfile_has_no_filters(tmp_path):
    """Debian 12's is one."""
    python = Path("/usr/bin/python3.11")
    if sys.version_info[:2] != (3, 11) or not python.exists():
        pytest.skip("needs a system Python 3.11 that can use this environment's packages")
    archive = shutil.make_archive(tmp_path / "entry", "tar", write_files(tmp_path / "in", TWO_FILES))
    script = "import sys, pathlib, gpuwheel.core.files as f; f.unpack_tar(*map(pathlib.Path, sys.argv[1:]))"
    packages = [str(Path(package.__file__).parents[1]), sysconfig.get_path("platlib")]
    subprocess.run(
        [python, "-c", script, archive, tmp_path / "out"], env={"PYTHONPATH": ":".join(packages)}, check=True
    )
    assert (tmp_path / "out" / "a.c").read_text() == TWO_FILES["a.c"]


def test_a_cache_that_does_not_work_leaves_the_plain_compiler(project, cache):
    write_files(cache, {"trusted": "not a folder"})
    cell = build_library(project, "-v", GPUWHEEL_SHARED_CACHE="nonsense://bucket")
    assert cell["compiled"] == ["a.c", "b.c"]
    assert all(words in cell["err"] for words in ("a.c is not cached", "the shared cache cannot be used"))


def test_a_shared_cache_gives_another_machine_cells_and_objects(project, tmp_path):
    def on(machine):
        return build_library(
            project, GPUWHEEL_BUILD_CACHE_DIR=tmp_path / machine, GPUWHEEL_SHARED_CACHE=(tmp_path / "shared").as_uri()
        )

    assert [on(machine)["status"] for machine in "ab"] == ["built", "cached"]
    write_files(project, {"b.c": "int b(void) { return 2; }"})
    assert on("c")["reused"] == ["a.c"]


@pytest.mark.slow
def test_a_pull_request_reads_what_others_built_and_writes_only_for_itself(project, tmp_path):
    shared = {"GPUWHEEL_SHARED_CACHE": tmp_path / "shared"}
    request = shared | {"GITHUB_EVENT_NAME": "pull_request", "GITHUB_REF": "refs/pull/1/merge"}
    build_library(project, **shared)
    write_files(project, {"b.c": "int b(void) { return 2; }"})
    assert build_library(project, **request)["reused"] == ["a.c"]
    assert build_library(project, **request)["status"] == "cached"
    assert build_library(project, **request | {"GITHUB_REF": "refs/pull/2/merge"})["compiled"] == ["b.c"]
    assert build_library(project, **shared)["compiled"] == ["b.c"]


@pytest.mark.slow
def test_the_cache_keeps_to_its_size(tmp_path, cache):
    for value in range(4):
        files = TWO_FILES | {"b.c": f"int b = {value};"}
        build_library(library_project(tmp_path / "demo", files, BOTH, 'cache.max-size = "70 kB"'))
    assert 30_000 < sum(file.stat().st_size for file in cache.rglob("*") if file.is_file()) <= 70_000


@pytest.mark.slow
def test_a_build_stops_before_the_jobs_limit_and_resumes(tmp_path):
    """The job began a minute before the build."""
    project = library_project(
        tmp_path / "demo", TWO_FILES, BOTH, 'build.pass-env = "UV_PAUSE"', flags="sleep $UV_PAUSE &&"
    )
    env = {"UV_PAUSE": 600, "GPUWHEEL_STARTED": int(time.time()) - 60}
    assert (
        build_library(project, "--time-limit", "1.1", expect=1, **env)["error"]["message"]
        == "stopped at the time limit"
    )
    cell = build_library(project, UV_PAUSE=0)
    assert cell["reused"] == ["a.c"]
    assert cell["compiled"] == ["b.c"]
