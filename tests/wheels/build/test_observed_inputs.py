"""Inputs that no text names, and that only watching a build shows. Each is changed after an unchanged rebuild hits."""

import os
import socket
import subprocess
import zipfile

import pytest

from gpuwheel.wheels.build.cache.project_key import project_key
from gpuwheel.wheels.config.packages import read_packages
from support.cli import COMMAND, environment, git, gpuwheel, write_files
from support.compilers import make
from support.libraries import GCC, build_library, library_project
from support.projects import TABLE, make_project
from support.ptrace import without_ptrace

USE = "\n#ifndef VALUE\n#define VALUE 0\n#endif\nint value(void) { return VALUE; }\n"
INCLUDING = {"a.c": '#include "b.h"' + USE}
ONE, TWO = "#define VALUE 1\n", "#define VALUE 2\n"
ONE_STEP = "gcc -shared -fPIC a.c FLAGS -o liba.so"


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUWHEEL_BUILD_CACHE_DIR", str(tmp_path / "cache"))


def built_then_cached(project):
    """Return the bytes of a library, after showing that it is a hit for as long as nothing changes."""
    first = build_library(project)
    assert build_library(project)["status"] == "cached", first["err"]
    return first["bytes"]


def point(link, target):
    link.unlink(missing_ok=True)
    link.symlink_to(target)


def hidden(path):
    """Return shell text for a path that no search of the settings would find."""
    return f"$(echo {str(path)[::-1]} | rev)"


@pytest.mark.parametrize("command", [GCC, ONE_STEP], ids=["compile, then link", "one step"])
def test_a_link_to_an_sdk_is_switched(tmp_path, command):
    write_files(tmp_path, {"sdk-1/b.h": ONE, "sdk-2/b.h": TWO})
    point(tmp_path / "sdk", "sdk-1")
    project = library_project(tmp_path / "demo", INCLUDING, command, flags=f'-I"$(realpath {hidden(tmp_path)}/sdk)"')
    before = built_then_cached(project)
    point(tmp_path / "sdk", "sdk-2")
    assert build_library(project)["bytes"] != before


def test_two_checkouts_reach_different_files_through_the_table(tmp_path):
    write_files(tmp_path, {"one/b.h": ONE, "two/b.h": TWO})
    first, second = (
        library_project(tmp_path / name / "demo", INCLUDING, flags="-I{table}/..") for name in ("one", "two")
    )
    assert built_then_cached(first) != build_library(second)["bytes"]


def checkouts_with_a_link(tmp_path, flags):
    write_files(tmp_path, {"one/sibling/b.h": ONE, "two/sibling/b.h": TWO})
    for name in ("one", "two"):
        project = library_project(tmp_path / name / "demo", {"a.c": USE}, flags=flags)
        point(project / "link", "../sibling")
        git(project, "init")
        git(project, "add", ".")
        yield project


def test_two_checkouts_reach_different_files_through_a_tracked_link(tmp_path):
    first, second = checkouts_with_a_link(tmp_path, "-include link/b.h")
    assert built_then_cached(first) != build_library(second)["bytes"]


def test_another_checkout_hits_if_the_build_does_not_follow_the_link(tmp_path):
    first, second = checkouts_with_a_link(tmp_path, "")
    build_library(first)
    assert build_library(second)["status"] == "cached"


def test_a_command_that_compiles_and_links_sees_an_empty_header_filled(tmp_path):
    project = library_project(tmp_path / "demo", INCLUDING | {"b.h": ""}, ONE_STEP)
    before = built_then_cached(project)
    write_files(project, {"b.h": TWO})
    assert build_library(project)["bytes"] != before


def test_a_command_that_compiles_and_links_sees_a_header_beside_the_include_folder(tmp_path):
    write_files(tmp_path, {"sdk/include/b.h": '#include "../src/impl.h"', "sdk/src/impl.h": ONE})
    project = library_project(tmp_path / "demo", INCLUDING, ONE_STEP, flags=f"-I{tmp_path}/sdk/include")
    before = built_then_cached(project)
    write_files(tmp_path, {"sdk/src/impl.h": TWO})
    assert build_library(project)["bytes"] != before


SCRIPTS = {
    "copies an outside folder": 'shutil.copytree(outside, "demo", dirs_exist_ok=True)',
    "looks for a file": 'if os.path.exists(outside + "/later.py"): open("demo/later.py", "w")',
}


@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
@pytest.mark.slow
def test_a_file_appears_where_a_setup_script_looks(tmp_path, script):
    def build():
        document = gpuwheel("build", "--no-test", "--json", cwd=project).json
        with zipfile.ZipFile(document["wheels"][0]) as wheel:
            return document["cells"][0]["status"], "demo/later.py" in wheel.namelist()

    outside = write_files(tmp_path / "outside", {"first.py": ""})
    setup = f"import os, shutil, setuptools\noutside = os.path.join(*{outside.parts})\n{script}\n"
    files = {"setup.py": setup + 'setuptools.setup(packages=["demo"])', "README.md": "One", "tests/test_a.py": "a"}
    project = make_project(tmp_path / "demo", TABLE + 'wheel.abi = "pure"', "setuptools", files)
    assert build() == ("built", False)
    write_files(project, {"README.md": "Another text", "tests/test_a.py": "another test"})
    assert build() == ("cached", False)
    write_files(outside, {"later.py": ""})
    assert build() == ("built", True)


# The files, the change, and how it is built. OUT stands for a folder outside the project.
KINDS = {
    "the size of a source that is never opened": (
        {"a.c": USE, "data/blob": "1"},
        {"data/blob": "22"},
        {"flags": "-DVALUE=$(stat -c %s data/blob)"},
    ),
    "a source in a folder that is moved and moved back": (
        {**INCLUDING, "old/b.h": ONE},
        {"old/b.h": TWO},
        {"command": "mv old new && cp new/b.h . && mv new old && " + GCC},
    ),
    "a link that the build makes where it looked before": (
        {**INCLUDING, "OUT/b.h": ONE},
        {"OUT/b.h": TWO},
        {"command": "cat sdk/b.h || ln -s OUT sdk; cat sdk/b.h > b.h && " + GCC},
    ),
    "a file that is read through /proc": (
        {**INCLUDING, "OUT/b.h": ONE},
        {"OUT/b.h": TWO},
        {"command": "(cd OUT && cat /proc/self/cwd/b.h) > b.h && " + GCC},
    ),
    "the interpreter of a script": (
        {**INCLUDING, "script": "#!OUT/python\n", "OUT/python": f"#!/bin/sh\necho '{ONE}'"},
        {"OUT/python": f"#!/bin/sh\necho '{TWO}'"},
        {"command": "./script > b.h && " + GCC},
    ),
    "a header outside that is asked for through two macros": (
        {"a.c": f"#define HAS(name) __has_include(name)\n#if HAS(<b.h>)\n{TWO}#endif" + USE, "OUT/c.h": ""},
        {"OUT/b.h": ""},
        {"flags": "-idirafter OUT"},
    ),
    "a header that is asked for, and is no longer in an include folder": (
        {"a.c": f"#if __has_include(<b.h>)\n{TWO}#endif" + USE, "one/b.h": "", "options": "-Ione"},
        {"options": "-Itwo"},
        {"flags": "$(cat options)"},
    ),
    "a header that is asked for, and is now in an include folder": (
        {"a.c": f"#if __has_include(<b.h>)\n{TWO}#endif" + USE, "two/b.h": "", "options": "-Ione"},
        {"options": "-Itwo"},
        {"flags": "$(cat options)"},
    ),
    "a file for the assembler, whose directive is in two pieces": (
        {"a.c": '__asm__(".data\\n.inc" "bin \\"OUT/blob\\"");', "OUT/blob": "1"},
        {"OUT/blob": "2"},
        {},
    ),
    "an assembler that appears where the compiler looks": (
        {"a.c": USE, "OUT/other": ""},
        {"OUT/as": '#!/bin/sh\nexec as --defsym extra=1 "$@"'},
        {"flags": "-BOUT/"},
    ),
}


def case(number, name):
    """Each case takes seconds, so only half of them run every time."""
    return pytest.param(*KINDS[name], id=name, marks=[pytest.mark.slow] if number % 2 else [])


@pytest.mark.parametrize(("files", "change", "how"), [case(*pair) for pair in enumerate(KINDS)])
def test_a_changed_input_is_no_hit(tmp_path, files, change, how):
    def placed(texts):
        out = str(tmp_path / "outside")
        return {name.replace("OUT", out): text.replace("OUT", out) for name, text in texts.items()}

    def write(texts):
        write_files(project, placed(texts))
        for name, text in placed(texts).items():
            (project / name).chmod(0o755 if text.startswith("#!") else 0o644)

    project = library_project(tmp_path / "demo", {}, **placed(how))
    write(files)
    before = built_then_cached(project)
    write(change)
    assert build_library(project)["bytes"] != before


def test_what_a_static_program_reads_counts(tmp_path):
    source = f'#include <stdio.h>\nint main() {{ return fgetc(fopen("{tmp_path}/number", "r")) - 48; }}'
    write_files(tmp_path, {"number": "1", "read": make({"a.c": source}, "gcc -static a.c -o out")})
    (tmp_path / "read").chmod(0o755)
    project = library_project(tmp_path / "demo", {"a.c": USE}, flags=f"-DVALUE=$({tmp_path}/read || echo $?)")
    before = built_then_cached(project)
    write_files(tmp_path, {"number": "2"})
    assert build_library(project)["bytes"] != before


def test_a_library_that_is_only_linked_to_from_the_outputs_counts(tmp_path):
    def library(value):
        return make({"a.c": f"int a = {value};"}, "gcc -shared -fPIC a.c -o out")

    write_files(tmp_path, {"ready.so": library(1)})
    project = library_project(tmp_path / "demo", {}, f"ln -s {tmp_path}/ready.so liba.so")
    before = built_then_cached(project)
    write_files(tmp_path, {"ready.so": library(2)})
    assert build_library(project)["bytes"] != before


def test_a_file_that_a_build_only_appends_to_is_no_input(tmp_path):
    project = library_project(tmp_path / "demo", {"a.c": USE}, f"echo built >> {tmp_path}/log && {GCC}")
    built_then_cached(project)
    assert (tmp_path / "log").read_text() == "built\n"


def test_a_build_is_not_kept_if_its_input_changes_meanwhile(tmp_path):
    write_files(tmp_path, {"b.h": ONE})
    command = f"{GCC} && echo '#undef VALUE' >> {tmp_path}/b.h"
    project = library_project(tmp_path / "demo", INCLUDING, command, flags=f"-I{tmp_path}")
    before = build_library(project)
    assert f"not kept in the cache: {tmp_path}/b.h was changed during the build" in before["err"]
    assert build_library(project)["bytes"] != before["bytes"]


def test_a_build_that_uses_the_network_keeps_only_its_objects(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = f"bash -c ': < /dev/tcp/127.0.0.1/{server.getsockname()[1]}' && {GCC}"
        project = library_project(tmp_path / "demo", {"a.c": USE}, command)
        assert "not kept in the cache: it uses the network" in build_library(project)["err"]
        again = build_library(project)
    assert again["status"] == "built"
    assert again["reused"] == ["a.c"]


def test_a_build_that_needs_ptrace_is_run_again_without_the_tracer(tmp_path):
    files = {"a.c": USE, "debug.c": "#include <sys/ptrace.h>\nint main() { return ptrace(PTRACE_TRACEME, 0, 0, 0); }"}
    cell = build_library(library_project(tmp_path / "demo", files, f"gcc debug.c -o debug && ./debug && {GCC}"))
    assert "the build was not observed, since it runs a debugger" in cell["err"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a program to another user")
def test_a_build_that_needs_privileges_gets_them(tmp_path):
    source = "#include <unistd.h>\nint main() { return geteuid() != 1; }"
    program = write_files(tmp_path, {"become": make({"a.c": source}, "gcc a.c -o out")}) / "become"
    os.chown(program, 1, 1)
    program.chmod(0o4755)
    if subprocess.run([program], check=False).returncode:
        pytest.skip("no program gains privileges here")
    cell = build_library(library_project(tmp_path / "demo", {"a.c": USE}, f"{program} && {GCC}"))
    assert "the build was not observed, since it runs become, which needs privileges" in cell["err"]


def test_nothing_is_cached_where_tracing_is_forbidden(tmp_path):
    project = library_project(tmp_path / "demo", {"a.c": USE})
    for _ in range(2):
        command = [without_ptrace(tmp_path), *COMMAND, "build", "--only", "lib-*"]
        done = subprocess.run(command, cwd=project, env=environment(), capture_output=True, text=True, check=True)
        assert "the build was not observed, since this machine does not allow it" in done.stderr
    assert not list((tmp_path / "cache").glob("*/*/*"))


def key_of(folder, files):
    (package,) = read_packages(write_files(folder, files), [])
    return project_key(package)


@pytest.mark.parametrize(
    "files",
    [
        {"setup.py": "import setuptools\nsetuptools.setup(name='NAME')"},
        {"setup.py": "from setuptools import setup\nsetup()", "setup.cfg": "[metadata]\nname = NAME"},
        {"setup.py": "from setuptools import setup\nname = 'NAME'\nsetup(name=name)"},
    ],
    ids=["in setup.py", "in setup.cfg", "computed"],
)
def test_projects_without_a_project_table_have_folders_of_their_own(tmp_path, files):
    def key(folder, name):
        return key_of(tmp_path / folder, {file: text.replace("NAME", name) for file, text in files.items()})

    assert key("one/demo", "first") != key("two/demo", "second")
    assert key("one/demo", "first") == key("another-checkout", "first")
