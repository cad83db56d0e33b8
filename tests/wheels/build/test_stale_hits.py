"""Each kind of input is changed behind the cache's back. Builds are reproducible, so the same bytes are a stale hit."""

import os

import pytest

from support.cli import git, write_files
from support.compilers import make
from support.libraries import GCC, NVCC, build_library, library_project
from support.wheels import make_wheel

USE = "\n#ifndef VALUE\n#define VALUE 0\n#endif\nint value(void) { return VALUE; }\n"
KERNEL = "\n#ifndef VALUE\n#define VALUE 0\n#endif\n__global__ void kernel(int* out) { *out = VALUE; }\n"
ONE, TWO = "#define VALUE 1\n", "#define VALUE 2\n"
CHAINED = "#ifndef SEEN\n#define SEEN\n#include_next <b.h>\n#endif\n#undef VALUE\n"
ONE_STEP = "gcc -shared -fPIC a.c FLAGS -o liba.so"

# The files, the change, and how it is built. OUT stands for a folder outside the project.
KINDS = {
    "a header's header": ({"a.c": '#include "b.h"' + USE, "b.h": '#include "c.txt"', "c.txt": ONE}, {"c.txt": TWO}, {}),
    "a header that now hides another": (
        {"a.c": "#include <b.h>" + USE, "far/b.h": ONE},
        {"near/b.h": TWO},
        {"flags": "-Inear -Ifar"},
    ),
    "the order of folders whose headers include each other": (
        {
            "a.c": "#include <b.h>" + USE,
            "one/b.h": CHAINED + ONE,
            "two/b.h": CHAINED + TWO,
            "options": "-Ione -Itwo",
        },
        {"options": "-Itwo -Ione"},
        {"flags": "$(cat options)"},
    ),
    "a file beside the table, in a folder with a space": (
        {"a.c": '#include "b.h"' + USE, "../b.txt": ONE},
        {"../b.txt": TWO},
        {"command": "cp {table}/../b.txt b.h && " + GCC},
    ),
    "a file outside, with a space in its path": (
        {"a.c": '#include "b.h"' + USE, "OUT/my b.txt": ONE},
        {"OUT/my b.txt": TWO},
        {"command": 'cp "OUT/my b.txt" b.h && ' + GCC},
    ),
    "a header that is only asked for": (
        {"a.c": f'#if __has_include("b.h")\n{TWO}#endif' + USE},
        {"b.h": ""},
        {},
    ),
    "a header asked for through a macro": (
        {"a.c": f'#define NAME "b.h"\n#if __has_include(NAME)\n{TWO}#endif' + USE},
        {"b.h": ""},
        {},
    ),
    "a forced header": ({"a.c": USE, "b.h": ONE}, {"b.h": TWO}, {"flags": "-include b.h"}),
    "a file of options": ({"a.c": USE, "options": "-DVALUE=1"}, {"options": "-DVALUE=2"}, {"flags": "@options"}),
    "a file for the assembler": (
        {"a.c": '__asm__(".data\\n.incbin \\"blob\\"");', "blob": "1"},
        {"blob": "2"},
        {},
    ),
    "a precompiled header": (
        {"a.c": '#include "b.h"' + USE, "b.h": '#include "c.h"', "c.h": ONE},
        {"c.h": TWO},
        {"command": "gcc -fPIC b.h && " + GCC},
    ),
    "a header that a Python script writes": (
        {"a.c": '#include "b.h"' + USE, "demo/write.py": ONE},
        {"demo/write.py": TWO},
        {"command": "cp demo/write.py b.h && " + GCC},
    ),
    "a script for the linker": (
        {"a.c": USE, "exports": "{ global: *; };"},
        {"exports": "{ local: *; };"},
        {"link": "-Wl,--version-script=exports"},
    ),
    "a source that a glob finds": (
        {"a.c": USE},
        {"b.c": "int other;"},
        {"command": "gcc -shared -fPIC *.c -o liba.so"},
    ),
    "a header outside, by its path": (
        {"a.c": '#include "OUT/b.h"' + USE, "OUT/b.h": '#include "c.h"', "OUT/c.h": ONE},
        {"OUT/c.h": TWO},
        {"command": ONE_STEP},
    ),
    "a folder outside, that a script names": (
        {"a.c": "#include <b.h>" + USE, "OUT/b.h": ONE, "where": "OUT"},
        {"OUT/b.h": TWO},
        {"command": ONE_STEP, "flags": '-I"$(cat where)"'},
    ),
    "a folder outside, in a variable": (
        {"a.c": "#include <b.h>" + USE, "OUT/b.h": ONE},
        {"OUT/b.h": TWO},
        {"table": 'build.env.CPATH = "OUT"'},
    ),
    "a header for one architecture": (
        {"a.cu": '#if __CUDA_ARCH__ == 800\n#include "b.h"\n#endif' + KERNEL, "b.h": ONE},
        {"b.h": TWO},
        {"command": NVCC},
    ),
    "a header for the other architecture": (
        {"a.cu": '#if __CUDA_ARCH__ == 900\n#include "b.h"\n#endif' + KERNEL, "b.h": ONE},
        {"b.h": TWO},
        {"command": NVCC},
    ),
    "a header for the host alone": (
        {"a.cu": '#ifndef __CUDA_ARCH__\n#include "b.h"\n#endif' + USE + KERNEL, "b.h": ONE},
        {"b.h": TWO},
        {"command": NVCC},
    ),
    "nvcc's options, in a file that a variable names": (
        {"a.cu": KERNEL, "options": "-DVALUE=1"},
        {"options": "-DVALUE=2"},
        {"command": NVCC, "table": 'build.env.NVCC_APPEND_FLAGS = "--options-file options"'},
    ),
}


def case(name):
    """Each case takes seconds, so only one of those with nvcc runs every time, and half of the others."""
    is_slow = name != "a header for one architecture" and ("a.cu" in KINDS[name][0] or list(KINDS).index(name) % 2)
    return pytest.param(*KINDS[name], id=name, marks=[pytest.mark.slow] if is_slow else [])


@pytest.mark.parametrize(("files", "change", "how"), list(map(case, KINDS)))
def test_a_changed_input_is_no_hit(tmp_path, files, change, how):
    def placed(texts):
        out = str(tmp_path / "outside")
        return {name.replace("OUT", out): text.replace("OUT", out) for name, text in texts.items()}

    project = library_project(tmp_path / "my démo", placed(files), **placed(how))
    env = {"GPUWHEEL_BUILD_CACHE_DIR": tmp_path / "cache"}
    before = build_library(project, **env)
    assert build_library(project, **env)["status"] == "cached"

    dates = {project / name: (project / name).stat() for name in placed(change) if (project / name).exists()}
    write_files(project, placed(change))
    for file, status in dates.items():  # Neither its date nor, mostly, its size gives it away.
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert build_library(project, **env)["bytes"] != before["bytes"]


def test_a_library_and_a_link_that_lead_outside(tmp_path):
    def archive(value):
        return make({"b.c": f"int other(void) {{ return {value}; }}"}, "gcc -fPIC -c b.c", "ar rc out b.o")

    outside = write_files(tmp_path / "outside", {"libb.a": archive(1)})
    source = '#include "b.h"\nint other(void);\nint value(void) { return other() + VALUE; }'
    project = library_project(tmp_path / "demo", {"a.c": source, "where": str(outside)}, link='-L"$(cat where)" -lb')
    (project / "b.h").symlink_to(write_files(tmp_path, {"real.h": ONE}) / "real.h")
    seen = {build_library(project)["bytes"]}
    for change in ({"outside/libb.a": archive(2)}, {"real.h": TWO}):
        write_files(tmp_path, change)
        seen.add(build_library(project)["bytes"])
    assert len(seen) == 3


def test_variables_count_if_they_are_declared_and_do_not_arrive_otherwise(tmp_path):
    flags = '-DVALUE="${DECLARED}${CFLAGS}${USER}"'
    project = library_project(tmp_path, {"a.c": USE}, table='build.pass-env = "DECLARED"', flags=flags)
    first = build_library(project, DECLARED=1)
    assert build_library(project, "--no-cache", DECLARED=1, CFLAGS=7, USER=8)["bytes"] == first["bytes"]
    second = build_library(project, DECLARED=2)
    assert second["miss"] == "changed: the variable DECLARED"
    assert second["bytes"] != first["bytes"]


def test_history_counts_for_a_build_that_asks_git(tmp_path):
    project = library_project(tmp_path, {"a.c": USE}, flags='-DVALUE="$(git rev-list --count HEAD)"')
    git(project, "init")
    results = []
    for _ in range(2):
        git(project, "commit", "--allow-empty", "-m", "A change")
        results.append(build_library(project))
    assert results[1]["miss"] == "changed: the git history"
    assert results[1]["bytes"] != results[0]["bytes"]


def test_a_build_that_asks_git_is_not_kept_if_a_commit_is_made_meanwhile(tmp_path):
    commit = f"git -C {tmp_path} -c user.name=test -c user.email=test@example.invalid commit --allow-empty -m Meanwhile"
    project = library_project(tmp_path, {"a.c": USE}, f"git describe --always && {commit} && {GCC}")
    git(project, "init")
    git(project, "commit", "--allow-empty", "-m", "Before")
    assert "not kept in the cache: the git history was changed during the build" in build_library(project)["err"]


@pytest.mark.slow
def test_a_new_release_of_a_build_requirement_counts(tmp_path):
    flags = "-DVALUE=$(python -c 'import helper; print(helper.VALUE)')"
    project = library_project(tmp_path / "demo", {"a.c": USE}, table='build.requires = "helper"', flags=flags)
    env = {
        "UV_CONFIG_FILE": write_files(tmp_path, {"uv.toml": f'no-index = true\nfind-links = ["{tmp_path}"]'})
        / "uv.toml",
        "UV_OFFLINE": "1",
    }
    make_wheel(tmp_path, {"helper.py": "VALUE = 1"}, name="helper", tag="py3-none-any")
    assert [build_library(project, **env)["status"] for _ in range(2)] == ["built", "cached"]
    make_wheel(tmp_path, {"helper.py": "VALUE = 2"}, name="helper", version="2.0", tag="py3-none-any")
    cell = build_library(project, **env)
    assert cell["miss"] == "changed: the build requirement helper"
    assert cell["compiled"] == ["a.c"]
    make_wheel(tmp_path, {"helper.py": "VALUE = 3"}, name="helper", version="2.0", tag="py3-none-any")
    assert build_library(project, **env)["bytes"] != cell["bytes"], "a local wheel can change under one version"
