import re
import shutil
import subprocess
import time
import tomllib

import pytest

from gpuwheel.core.locations import cache_dir
from gpuwheel.core.platforms import this_platform
from gpuwheel.gpus.cuda import releases
from gpuwheel.toolkits.recipes import toolchain_recipe
from gpuwheel.toolkits.toolkit import Toolkit
from support.cli import COMMAND, environment, gpuwheel, write_files
from support.compilers import kernel, make, tools
from support.projects import TABLE, make_project
from support.wheels import audited_bytes

NEEDS_NEW_LIBSTDCXX = """
#include <condition_variable>
#include <exception>
#include <iostream>
extern "C" int run() {
  std::mutex mutex;
  std::unique_lock<std::mutex> lock(mutex);
  std::condition_variable ready;
  if (!std::cout) ready.wait(lock);
  try { std::rethrow_exception(std::make_exception_ptr(41)); } catch (int number) { std::cout << number + 1; }
  return !std::cout.flush();
}
"""


@pytest.fixture
def own_cache(tmp_path):
    """A cache with no environments, which shares the downloads."""
    tools()
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / "conda").symlink_to(cache_dir() / "conda")
    yield tmp_path / "cache"
    shutil.rmtree(tmp_path / "cache")


def start(*arguments, **env):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*COMMAND, *arguments], env=environment(**env), **pipes)


def test_exec_gives_nvcc_without_a_project(tmp_path):
    assert "release 12.8" in gpuwheel("toolkit", "exec", "12.8", "nvcc", "--version").out
    write_files(tmp_path, {"a.cu": kernel() + "int main() { return 5; }"})
    script = "nvcc -cudart shared a.cu -o a && ./a"
    gpuwheel("toolkit", "exec", "cuda13.0", "--", "sh", "-c", script, cwd=tmp_path, expect=5)
    listed = gpuwheel("toolkit", "list", "--json").json["toolkits"]
    assert {"cuda12.8", "cuda13.0"} <= {toolkit["name"] for toolkit in listed}
    assert "nvcc 12.8" in gpuwheel("toolkit", "list").out


@pytest.mark.parametrize("manylinux", ["2_17", "2_28"])
def test_modern_cpp_stays_within_the_manylinux_target(tmp_path, manylinux):
    library = make(
        {"a.cpp": NEEDS_NEW_LIBSTDCXX}, "g++ -shared -fPIC -pthread a.cpp -lstdc++ -o out", manylinux=manylinux
    )
    host = audited_bytes(tmp_path, library).binaries[0].binary.host
    glibc = [int(name.split(".")[1]) for names in host.versions.values() for name in names if name.startswith("GLIBC_")]
    assert max(glibc) <= int(manylinux[2:])
    assert "libstdc++.so.6" not in host.needed
    assert host.rpaths == ()
    # Beside the process's own libstdc++, exceptions and streams still work.
    script = "import ctypes; ctypes.CDLL('libstdc++.so.6', ctypes.RTLD_GLOBAL); ctypes.CDLL('./libdemo.so').run()"
    assert subprocess.check_output([COMMAND[0], "-c", script], cwd=tmp_path, text=True) == "42"


def test_every_toolkit_gets_a_gcc_that_it_supports():
    chosen = {
        str(cuda): int(toolchain_recipe(this_platform(), Toolkit.named(str(cuda))).specs[0].partition("=")[2])
        for cuda in releases()
    }
    assert all(chosen[str(cuda)] <= cuda.max_gcc for cuda in releases())
    assert chosen["11.8"] == 11
    assert chosen["12.2"] == 12
    assert chosen["13.0"] == 13


@pytest.mark.slow
def test_concurrent_installs_make_one_environment(own_cache):
    children = [start("toolkit", "install", "cpu", GPUWHEEL_CACHE_DIR=own_cache) for _ in range(3)]
    outputs = [child.communicate() for child in children]
    assert [child.returncode for child in children] == [0, 0, 0]
    assert len({out for out, _ in outputs}) == 1
    assert sum("Installing cpu" in err for _, err in outputs) == 1


def test_a_killed_install_is_not_trusted_and_is_done_again(own_cache):
    child = start("toolkit", "install", "cpu", GPUWHEEL_CACHE_DIR=own_cache)
    while not list(own_cache.glob("toolkits/cpu-*/bin/*")):
        assert child.poll() is None, child.communicate()
        time.sleep(0.01)
    child.kill()
    child.communicate()
    assert gpuwheel("toolkit", "list", "--json", GPUWHEEL_CACHE_DIR=own_cache).json["toolkits"] == []
    assert "13." in gpuwheel("toolkit", "exec", "cpu", "gcc", "-dumpfullversion", GPUWHEEL_CACHE_DIR=own_cache).out


def test_an_installed_toolkit_needs_no_channel(tmp_path, own_cache):
    tools("13.0")
    nowhere = (tmp_path / "no-channel").as_uri()
    assert "cuda13.0" in gpuwheel("toolkit", "install", "13.0", GPUWHEEL_CONDA_CHANNEL=nowhere).out
    result = gpuwheel(
        "toolkit", "install", "cpu", GPUWHEEL_CONDA_CHANNEL=nowhere, GPUWHEEL_CACHE_DIR=own_cache, expect=1
    )
    assert "GPUWHEEL_CONDA_CHANNEL" in result.err


def test_the_lock_has_hashes_and_no_urls(tmp_path):
    make_project(tmp_path, TABLE + 'python = ["3.14t"]')
    assert "does not exist" in gpuwheel("-C", tmp_path, "lock", "--check", expect=2).err
    gpuwheel("-C", tmp_path, "lock")
    text = (tmp_path / "gpuwheel.lock").read_text()
    assert "://" not in text
    toolchain, python = tomllib.loads(text)["environment"]
    packages = {package["name"]: package for package in toolchain["packages"]}
    assert packages["cuda-nvcc-impl"]["version"].startswith("13.0.")
    assert packages["sysroot_linux-64"]["version"] == "2.28"
    assert all(re.fullmatch("[0-9a-f]{64}", package["sha256"]) for package in packages.values())
    assert any(package["build"].endswith("cp314t") for package in python["packages"])
    assert gpuwheel("-C", tmp_path, "lock", "--json").json["changed"] is False

    make_project(tmp_path, TABLE.replace("13.0", "12.8"))
    for command in (["lock", "--check"], ["build"]):
        assert "out of date" in gpuwheel("-C", tmp_path, *command, expect=2).err
    make_project(tmp_path, TABLE + 'toolchain.packages = ["ninja=0.0.1"]')
    assert "ninja" in gpuwheel("-C", tmp_path, "lock", expect=1).err
    assert (tmp_path / "gpuwheel.lock").read_text() == text


@pytest.mark.slow
def test_the_locked_package_is_the_one_in_use_and_its_hash_is_checked(tmp_path):
    table = TABLE + 'skip = "*cuda*"\nlibrary = { package = "demo", command = "ninja --version; false" }\n'
    lock = make_project(tmp_path, table + 'toolchain.packages = ["ninja=1.12.1"]', "pure") / "gpuwheel.lock"
    gpuwheel("-C", tmp_path, "lock")
    # The same wish without the pin: only the lock still says which ninja it is.
    make_project(tmp_path, table, "pure")
    text = lock.read_text().replace(', "ninja=1.12.1"', "")
    lock.write_text(text)
    assert gpuwheel("-C", tmp_path, "build", "--json", expect=1).json["cells"][0]["error"]["detail"] == "1.12.1"

    lock.write_text(re.sub(r'(name = "ninja".*sha256 = ")\w+', r"\g<1>" + "0" * 64, text))
    assert "cannot install cpu" in gpuwheel("-C", tmp_path, "build", expect=1).out


@pytest.mark.parametrize(
    ("text", "words"),
    [("format = 3", "Upgrade gpuwheel"), ("<<<<<<< HEAD", "gpuwheel lock"), ("", "not a gpuwheel lock")],
)
def test_a_lock_that_cannot_be_read_is_left_alone(tmp_path, text, words):
    make_project(tmp_path, files={"gpuwheel.lock": text})
    assert words in gpuwheel("-C", tmp_path, "lock", expect=2).err
    assert (tmp_path / "gpuwheel.lock").read_text() == text


def test_doctor_says_what_is_here(tmp_path):
    machine = gpuwheel("doctor", "--json", GPUWHEEL_CACHE_DIR=tmp_path / "new").json
    assert machine["platform"] == this_platform().name
    assert machine["gpus"] == []
    assert machine["toolkits"] == []
    assert "GPU tests will be reported as not run" in gpuwheel("doctor").out


def test_broken_settings_for_conda_are_named(tmp_path):
    write_files(tmp_path, {"rattler/config.toml": "mirrors = ["})
    env = {"XDG_CONFIG_HOME": tmp_path, "GPUWHEEL_CACHE_DIR": tmp_path / "cache"}
    assert "rattler/config.toml: cannot be read" in gpuwheel("toolkit", "install", "cpu", expect=2, **env).err


def test_a_program_links_against_a_library_that_uses_openmp_and_gets_no_rpath():
    files = {
        "library.c": "#include <omp.h>\nint threads(void) { return omp_get_max_threads(); }",
        "main.c": "int threads(void);\nint main(void) { return threads(); }",
    }
    program = make(files, "gcc -shared -fPIC -fopenmp library.c -o libthreads.so", "gcc main.c -L. -lthreads -o out")
    assert b"libthreads.so" in program
    assert b"toolkits" not in program
