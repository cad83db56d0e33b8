"""gpuwheel on a Windows Python, under Wine. There is no MSVC here, so gpuwheel compiles nothing."""

import json
import textwrap

import pytest

from gpuwheel.core.platforms import PLATFORMS
from gpuwheel.toolkits.providers import pypi
from gpuwheel.toolkits.recipes import toolchain_recipe
from gpuwheel.toolkits.toolkit import Toolkit
from support.cli import write_files
from support.projects import TABLE, make_project
from support.wheels import make_wheel
from support.wine import Wine, compile_for_windows, on_windows

pytestmark = pytest.mark.slow

LOADER = 'import ctypes, pathlib\nlibrary = ctypes.CDLL(str(pathlib.Path(__file__).with_name("demo.dll")))\n'
VCVARS = """@echo off
set VCToolsVersion=%3
set WindowsSDKVersion=10.0
set INCLUDE=C:\\msvc\\include
exit /b 0
"""


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    return Wine.set_up(tmp_path_factory.mktemp("wine"))


@pytest.fixture
def folder(wine, request):
    """It has a space and an accent in its name."""
    return write_files(wine.work / f"é {abs(hash(request.node.name))}", {"README": ""})


def wheel_with_dll(folder, needs=None):
    source = "int help(void);\nint answer(void) { return help(); }" if needs else "int answer(void) { return 42; }"
    commands = [f"-shared help.c -o {needs}"] if needs else []
    sources = {"demo.c": source, "help.c": "int help(void) { return 1; }"}
    compile_for_windows(folder / "c", sources, *commands, f"-shared demo.c {needs or ''} -o demo.dll")
    files = {"demo/__init__.py": LOADER, "demo/demo.dll": (folder / "c/demo.dll").read_bytes()}
    return make_wheel(folder, files, tag="py3-none-win_amd64").name


def run_command(wine, folder, command, *, expect=0):
    return wine.gpuwheel(
        "test", "--offline", "-v", "--command", command, wheel_with_dll(folder), cwd=folder, expect=expect
    )


def evaluate(wine, script, **options):
    """Run statements, and return what they leave in `answer`."""
    return json.loads(
        wine.python("-c", f"{textwrap.dedent(script)}\nimport json; print(json.dumps(answer))", **options).out
    )


def test_plan_is_for_this_machine(wine, folder):
    (build,) = wine.gpuwheel("plan", "--json", cwd=make_project(folder, TABLE)).json["builds"]
    assert build["id"] == "wheel-windows-x86_64-py3.12-cuda13.0"


def test_audit_finds_an_undeclared_cuda_library(wine, folder):
    result = wine.gpuwheel("audit", "--json", wheel_with_dll(folder, "cublas64_13.dll"), cwd=folder, expect=1)
    assert "gpu-library-undeclared" in [finding["code"] for finding in result.json["files"][0]["findings"]]


def test_a_dll_that_needs_the_driver_is_not_at_fault_without_one(wine, folder):
    result = wine.gpuwheel("test", "--offline", "--json", wheel_with_dll(folder, "nvcuda.dll"), cwd=folder, expect=3)
    (load,) = result.json["tests"]
    assert load["status"] == "not-run"
    assert "nvcuda.dll" in load["reason"]


def test_a_dll_that_needs_another_library_fails_the_load_check(wine, folder):
    result = wine.gpuwheel("test", "--offline", wheel_with_dll(folder, "helper.dll"), cwd=folder, expect=1)
    assert "does not load" in result.text


def test_tests_know_their_user_and_may_print_any_character(wine, folder):
    script = "import demo, getpass, sys; getpass.getuser(); sys.stdout.buffer.write('\\u2570\\xb5'.encode())"
    assert "╰µ" in run_command(wine, folder, f'python -c "{script}; assert demo.library.answer() == 42"').text


def test_every_line_of_a_command_runs(wine, folder):
    assert "status 7" in run_command(wine, folder, 'echo first\npython -c "raise SystemExit(7)"', expect=1).text


def test_a_command_ends_at_the_first_line_that_fails(wine, folder):
    assert "status 7" in run_command(wine, folder, 'python -c "raise SystemExit(7)"\necho second', expect=1).text


def test_a_placeholder_is_one_word_in_a_command_of_several_lines(wine, folder):
    run_command(
        wine,
        folder,
        "set WORD=x\npython -c \"import sys; open(sys.argv[1]); assert sys.argv[2] == 'x'\" {wheel} %WORD%",
    )


def test_read_only_files_are_removed(wine, folder):
    script = """
        from pathlib import Path
        from gpuwheel.core.files import remove_tree
        Path("tree/objects").mkdir(parents=True)
        Path("tree/objects/pack").touch()
        Path("tree/objects/pack").chmod(0o444)
        remove_tree(Path("tree"))
        answer = Path("tree").exists()
    """
    assert evaluate(wine, script, cwd=folder) is False


def test_a_time_limit_ends_a_command_and_its_children(wine, folder):
    script = """
        import os, sys, psutil, pathlib
        from gpuwheel.core.supervision import TimedOutError, run_supervised
        sleeper = "import os, time; open('pid', 'w').write(str(os.getpid())); time.sleep(500)"
        command = ["cmd", "/c", f'{sys.executable} -c "{sleeper}"']
        try:
            run_supervised(command, env=os.environ, cwd=pathlib.Path(), log=pathlib.Path("log"), seconds=10)
        except TimedOutError:
            answer = psutil.pid_exists(int(open("pid").read()))
    """
    assert evaluate(wine, script, cwd=folder) is False


def test_a_program_is_looked_for_on_the_path_that_it_gets(wine, folder):
    compile_for_windows(folder / "bin", {"a.c": "int main(void) { return 5; }"}, "a.c -o nvcc.exe")
    script = """
        import os
        from gpuwheel.core.process import run_on_terminal
        answer = run_on_terminal(["nvcc"], env=os.environ | {"PATH": os.path.abspath("bin")})
    """
    assert evaluate(wine, script, cwd=folder) == 5


@pytest.fixture(scope="module")
def visual_studio(wine):
    """A stand-in with the toolsets of GitHub's windows-2025. Its script only reports what it was asked for."""
    programs = wine.work / "programs"
    installation = programs / "2026"
    source = f"#include <stdio.h>\nint main(void) {{ puts({json.dumps(on_windows(installation))}); }}"
    compile_for_windows(programs / "Microsoft Visual Studio/Installer", {"a.c": source}, "a.c -o vswhere.exe")
    toolsets = ("14.29.30133", "14.44.35207", "14.51.36231")
    write_files(installation, {f"VC/Tools/MSVC/{each}/bin/Hostx64/x64/cl.exe": "" for each in toolsets})
    write_files(installation, {"VC/Auxiliary/Build/vcvarsall.bat": VCVARS.replace("\n", "\r\n")})
    return f"import os; os.environ['PROGRAMFILES(X86)'] = {on_windows(programs)!r}\n"


def variables_of(wine, prelude, cuda, prefix, function="environment"):
    script = f"""
        from pathlib import Path
        from gpuwheel.core.platforms import this_platform
        from gpuwheel.toolkits import recipes, toolchain, toolkit
        recipe = recipes.toolchain_recipe(this_platform(), toolkit.Toolkit.named("{cuda}"))
        answer = toolchain.{function}(recipe, Path({on_windows(prefix)!r}), {{"TEMP": "private"}})
    """
    return evaluate(wine, prelude + textwrap.dedent(script))


@pytest.mark.parametrize(
    ("cuda", "toolset"), [("12.2", "14.29.30133"), ("13.0", "14.44.35207"), ("13.2", "14.51.36231")]
)
def test_visual_studio_is_asked_for_a_toolset_that_nvcc_takes(wine, visual_studio, folder, cuda, toolset):
    env = variables_of(wine, visual_studio, cuda, folder)
    assert env["VCTOOLSVERSION"] == toolset
    assert env["TEMP"] == "private"


def check_search_paths(wine, visual_studio, cuda, prefix):
    def leads_to(paths, name):
        folders = [each.removeprefix("Z:").replace("\\", "/") for each in paths.split(";")]
        return any((prefix / each / name).exists() for each in folders)

    env = variables_of(wine, visual_studio, cuda, prefix)
    assert "C:\\msvc\\include" in env["INCLUDE"]
    assert leads_to(env["INCLUDE"], "cuda_runtime.h")
    assert leads_to(env["INCLUDE"], "nv/target")
    assert leads_to(env["LIB"], "cudart.lib")
    # Tests with a local toolkit need no Visual Studio.
    assert leads_to(variables_of(wine, "", cuda, prefix, "runtime_environment")["PATH"], f"cudart64_{cuda[:2]}.dll")


@pytest.mark.parametrize(
    ("cuda", "files"),
    [
        ("12.8", ["include/targets/x64/nv/target", "lib/cudart.lib", "bin/cudart64_12.dll"]),
        ("13.0", ["include/targets/x64/nv/target", "lib/x64/cudart.lib", "bin/x64/cudart64_13.dll"]),
    ],
)
def test_the_search_paths_suit_conda_forges_layout(wine, visual_studio, cuda, files):
    prefix = wine.work / f"conda{cuda}"
    write_files(prefix / "Library", dict.fromkeys(["include/cuda_runtime.h", *files], ""))
    check_search_paths(wine, visual_studio, cuda, prefix)


def test_the_search_paths_suit_nvidias_wheels(wine, visual_studio):
    archives = pypi.solve(toolchain_recipe(PLATFORMS["windows-x86_64"], Toolkit.named("13.0")))
    prefix = write_files(wine.work / "wheels", {"README": ""})
    pypi.install(archives, prefix / "toolkit")
    check_search_paths(wine, visual_studio, "13.0", prefix)
