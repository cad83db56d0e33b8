"""The kernel witness: the prebuilt library in front of a stand-in driver, and the kernels of real device code."""

import platform
import subprocess
import sys

import pytest

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.toolkits.hosts.manylinux import glibc_version
from gpuwheel.wheels.formats.contents import read_contents
from gpuwheel.wheels.test.witness import ObservedLaunches, Witness, demangle, kernels_of, why_unavailable
from gpuwheel.wheels.test.witness.library import MACHINES, prebuilt_library, source_digest
from support.compilers import c_library, cuda_library, gencode, loose, make
from support.driver import LAUNCHER, machine_with_driver, ptx_with
from support.wheels import make_wheel

HELPERS = """
import os, subprocess, sys, threading
from ctypes import byref, c_void_p
PER_THREAD = c_void_p(2)

def handle(getter, *arguments):
    found = c_void_p()
    assert getter(byref(found), *arguments) == 0
    return found

def function(name):
    return handle(driver.cuModuleGetFunction, None, name.encode())

def start(launcher, function, stream=None):
    return launcher(function, 1, 1, 1, 1, 1, 1, 0, stream, None, None)

def looked_up(name, version=13000, flags=0):
    address = c_void_p()
    assert driver.cuGetProcAddress_v2(name.encode(), byref(address), version, ctypes.c_uint64(flags), None) == 0
    return ctypes.cast(address, driver._FuncPtr)

def captured(name):
    graph = c_void_p()
    driver.cuStreamBeginCapture(PER_THREAD)
    start(driver.cuLaunchKernel_ptsz, function(name))
    driver.cuStreamEndCapture(PER_THREAD, byref(graph))
    return graph

def instantiated(graph):
    return handle(driver.cuGraphInstantiateWithFlags, graph, 0)
"""


@pytest.fixture
def witness(tmp_path):
    (tmp_path / "witness").mkdir()
    return Witness(tmp_path / "witness")


@pytest.fixture
def observe(tmp_path, witness):
    """Run a Python script in front of the stand-in driver, and return what the witness saw."""

    def run(script, *, version=13000, status=0, load="driver = load_driver()"):
        env = witness.environment(variables(tmp_path, version))
        source = "\n".join([LAUNCHER, HELPERS, load, script])
        done = subprocess.run([sys.executable, "-S", "-c", source], env=env, cwd=tmp_path, capture_output=True)
        assert done.returncode == status
        assert done.stdout == b""
        assert done.stderr.decode() == ""
        return witness.observed()

    return run


def variables(folder, version=13000):
    return {name: str(value) for name, value in machine_with_driver(folder, version).items()}


def saw(*names):
    return ObservedLaunches(frozenset(names), "")


@pytest.mark.parametrize("machine", MACHINES)
def test_the_prebuilt_library_is_built_from_these_sources(machine):
    assert source_digest().encode() in prebuilt_library(machine).read_bytes(), "Run scripts/build_witness.py."


@pytest.mark.parametrize("machine", MACHINES)
def test_the_prebuilt_library_runs_on_an_old_system_of_its_processor(machine):
    host = read_contents(prebuilt_library(machine)).binaries[0].host
    assert host.machines == (machine,)
    assert max(glibc_version(version) for versions in host.versions.values() for version in versions) <= (2, 17)


@pytest.mark.parametrize("suffix", ["", "_ptsz"])
@pytest.mark.parametrize("way", ["getattr(driver, name + suffix)", "looked_up(name, flags=2 if suffix else 0)"])
def test_each_launch_function_is_seen(observe, way, suffix):
    script = f"""
def launcher(name, suffix={suffix!r}):
    return {way}
start(launcher("cuLaunchKernel"), function("plain"))
start(launcher("cuLaunchCooperativeKernel"), function("cooperative"))
launcher("cuLaunchKernelEx")((ctypes.c_uint * 14)(1), function("extended"), None, None)
"""
    assert observe(script) == saw("plain", "cooperative", "extended")


def test_a_library_that_is_linked_to_the_driver_is_seen(observe, tmp_path):
    source = """
int cuInit(), cuModuleGetFunction(), cuLaunchKernel();
int run(void) {
  void *function, *none = 0;
  cuInit(0);
  cuModuleGetFunction(&function, none, "linked");
  return cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, none, none, none);
}"""
    (tmp_path / "libuser.so").write_bytes(c_library(source, needs=("libcuda.so.1",)))
    assert observe("ctypes.CDLL('./libuser.so').run()", load="") == saw("linked")


def test_a_failed_launch_keeps_its_status_and_does_not_count(observe):
    assert observe("assert launch('failed', blocks=0) == 1; function('only_looked_up')") == saw()


def test_a_process_that_never_loads_the_driver_launched_nothing(observe):
    assert observe("assert 'libcuda' not in open('/proc/self/maps').read()", load="") == saw()


@pytest.mark.parametrize(("ending", "status"), [("os._exit(0)", 0), ("os.kill(os.getpid(), 9)", -9)])
def test_a_launch_is_kept_however_the_process_ends(observe, ending, status):
    assert observe(f"os.closerange(3, 1000); launch('last'); {ending}", status=status) == saw("last")


def test_forks_and_subprocesses_are_seen(observe):
    script = f"""
if os.fork() == 0:
    launch("forked")
    os._exit(0)
os.wait()
subprocess.run([sys.executable, "-S", "-c", {LAUNCHER!r} + "launch('spawned')"], cwd="/", check=True)
"""
    assert observe(script, load="") == saw("forked", "spawned")


def test_threads_do_not_garble_the_record(observe):
    script = """
def launch_many(thread):
    for number in range(200):
        launch(f"kernel_{thread}_{number}", driver=driver)
for thread in range(8):
    threading.Thread(target=launch_many, args=[thread]).start()
"""
    assert observe(script) == saw(*(f"kernel_{thread}_{number}" for thread in range(8) for number in range(200)))


def test_a_kernel_is_written_once_however_often_it_is_launched(observe, tmp_path):
    observe("kernel = function('often')\nfor _ in range(100): start(driver.cuLaunchKernel, kernel)")
    assert (tmp_path / "witness" / "record").read_text() == "often\n"


def test_an_old_driver_that_cannot_name_kernels_is_observed(observe):
    script = """
start(driver.cuLaunchKernel, handle(driver.cuLibraryGetKernel, None, b"kernel"))
start(driver.cuLaunchKernel, handle(driver.cuKernelGetFunction, handle(driver.cuLibraryGetKernel, None, b"function")))
"""
    assert observe(script, version=12020) == saw("kernel", "function")


def test_a_kernel_that_nothing_names_is_a_problem(observe):
    script = "start(driver.cuLaunchKernel, handle(driver.privateGetFunction, None, b'hidden'))"
    assert "whose name the driver does not tell" in observe(script, version=12020).problem


@pytest.mark.parametrize(
    "second",
    [
        "function('second')",
        "handle(driver.cuModuleEnumerateFunctions, 1, b'second')",
        "handle(driver.cuLibraryEnumerateKernels, 1, b'second')",
    ],
)
def test_a_handle_that_the_driver_reuses_has_its_new_name(observe, second):
    script = f"launch('first'); driver.cuModuleUnload(None); start(driver.cuLaunchKernel, {second})"
    assert observe(script) == saw("first", "second")


def test_a_captured_kernel_counts_only_once_its_graph_is_launched(observe):
    script = "instantiated(captured('idle')); driver.cuGraphLaunch(instantiated(captured('replayed')), None)"
    assert observe(script) == saw("replayed")


def test_the_kernels_of_a_child_graph_count(observe):
    script = """
graph = captured("outer")
driver.cuGraphAddNode(graph, 4, captured("inner"))
looked_up("cuGraphLaunch")(instantiated(graph), None)
"""
    assert observe(script) == saw("outer", "inner")


def test_an_updated_graph_launches_its_new_kernels(observe):
    script = """
executable = instantiated(captured("replaced"))
driver.cuGraphExecUpdate_v2(executable, captured("replacement"), None)
driver.cuGraphLaunch(executable, None)
"""
    assert observe(script) == saw("replacement")


def test_a_graph_with_a_conditional_node_is_a_problem(observe):
    script = (
        "graph = captured('a'); driver.cuGraphAddNode(graph, 13, None); driver.cuGraphLaunch(instantiated(graph), None)"
    )
    assert "conditional node" in observe(script).problem


def test_a_form_of_a_function_that_a_later_driver_adds_is_left_alone_and_reported(observe):
    assert "a form of cuLaunchKernel" in observe("assert looked_up('cuLaunchKernel', 99000)() == 99").problem


def test_a_process_that_gets_past_the_witness_is_a_problem(observe):
    observation = observe("launch('unseen', driver=driver)", load="driver = load_driver('./nvml/libcuda.so.1')")
    assert "loaded the CUDA driver by its path" in observation.problem


def test_the_drivers_unversioned_name_is_observed(observe, tmp_path):
    machine_with_driver(tmp_path)
    (tmp_path / "nvml" / "libcuda.so").symlink_to("libcuda.so.1")
    assert observe("launch('a', driver=driver)", load="driver = load_driver('libcuda.so')") == saw("a")


def test_a_witness_works_inside_another(witness, tmp_path):
    (tmp_path / "inner").mkdir()
    inner = Witness(tmp_path / "inner")
    env = inner.environment(witness.environment(variables(tmp_path)))
    subprocess.run([sys.executable, "-S", "-c", LAUNCHER + "launch('a')"], env=env, check=True)
    assert inner.observed() == saw("a")


def test_the_users_own_injected_tool_stays(witness, tmp_path):
    env = witness.environment(variables(tmp_path) | {"CUDA_INJECTION64_PATH": "/tool.so"})
    assert env["CUDA_INJECTION64_PATH"] == "/tool.so"


def test_without_a_driver_that_loads_the_test_runs_unobserved(witness, tmp_path, monkeypatch):
    (tmp_path / "libcuda.so.1").write_text("damaged")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    env = {"LD_LIBRARY_PATH": str(tmp_path)}
    assert witness.environment(env) == env
    assert "cannot be loaded" in witness.observed().problem
    assert "cannot be loaded" in why_unavailable("nvidia")


def test_a_folder_that_the_loader_cannot_search_is_a_problem(tmp_path):
    (tmp_path / "a:b").mkdir()
    witness = Witness(tmp_path / "a:b")
    witness.environment(variables(tmp_path))
    assert "LD_LIBRARY_PATH cannot name" in witness.observed().problem


def test_only_nvidia_gpus_on_linux_can_be_observed(tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", variables(tmp_path)["LD_LIBRARY_PATH"])
    assert why_unavailable("nvidia") == ""
    assert "only on NVIDIA" in why_unavailable("amd")
    monkeypatch.setattr(platform, "system", lambda: "Windows")
    assert "only on Linux" in why_unavailable("nvidia")


KERNEL_A, KERNEL_B = "_Z8kernel_aPi", "_Z8kernel_bPi"
VARIOUS_KERNELS = """
__device__ __noinline__ int helper(int value) { return value * value; }
template <typename T> __global__ void typed(T* out) { *out = helper(*out); }
template __global__ void typed<int>(int*);
extern "C" __global__ void plain() {}
namespace cub { template <typename T> __global__ void EmptyKernel() {} template __global__ void EmptyKernel<void>(); }
"""


def kernels(folder, files, architecture="sm_90", **options):
    return kernels_of(read_contents(make_wheel(folder, files)), architecture, **options)


@pytest.mark.parametrize(
    ("cuda", "flags"),
    [
        ("12.8", "-cubin -arch=sm_90"),
        ("13.0", "-cubin -arch=sm_90"),
        ("12.8", f"-fatbin -Xfatbin -compress-all {gencode('sm_90')}"),
        ("12.8", f"-fatbin {gencode('compute_80')}"),
        ("13.0", f"-fatbin -Xfatbin -compress-all {gencode('sm_90')}"),
        ("13.0", f"-fatbin {gencode('compute_80')}"),
    ],
)
def test_kernels_are_listed_without_device_functions_or_cubs_placeholder(tmp_path, cuda, flags):
    code = make({"a.cu": VARIOUS_KERNELS}, f"nvcc {flags} a.cu -o out", cuda=cuda)
    assert kernels(tmp_path, {"demo/code.bin": code}) == {"_Z5typedIiEvPT_", "plain"}


@pytest.mark.parametrize(
    ("architecture", "expected"),
    [("sm_80", {KERNEL_A}), ("sm_90", {KERNEL_A, KERNEL_B}), ("sm_75", {KERNEL_A, KERNEL_B}), ("gfx90a", set())],
)
def test_only_the_code_that_the_gpu_loads_counts_unless_it_loads_none(tmp_path, architecture, expected):
    assert kernels(tmp_path, {"demo/lib.so": cuda_library("sm_80 compute_80", "sm_90")}, architecture) == expected


def test_machine_code_is_preferred_to_ptx_and_the_newest_to_older(tmp_path):
    files = {"a.ptx": ptx_with("from_ptx"), "old.ptx": ptx_with("older"), "new.ptx": ptx_with("newer")}
    images = "kind=ptx,sm=75,file=a.ptx", "kind=elf,sm=80,file=old", "kind=elf,sm=86,file=new"
    pack = "fatbinary --create out" + "".join(f" --image3={image}" for image in images)
    code = make(files, "ptxas -arch sm_80 old.ptx -o old", "ptxas -arch sm_86 new.ptx -o new", pack, cuda="13.0")
    found = {gpu: kernels(tmp_path, {"a.fatbin": code}, gpu) for gpu in ("sm_80", "sm_89", "sm_90")}
    assert found == {"sm_80": {"older"}, "sm_89": {"newer"}, "sm_90": {"from_ptx"}}


def test_the_kernels_of_a_device_link_are_listed(tmp_path):
    assert kernels(tmp_path, {"demo/lib.so": cuda_library("sm_90", "sm_90", flags="-rdc=true")}) == {KERNEL_A, KERNEL_B}


def test_comments_and_declarations_in_ptx_are_not_kernels(tmp_path):
    text = ptx_with("real") + "// .entry a() {}\n/* .entry b() {} */\n.extern .entry declared(.param .u32 x);\n"
    assert kernels(tmp_path, {"demo/a.ptx": text}) == {"real"}


def test_nvidias_bundled_libraries_are_not_the_wheels_own(tmp_path):
    files = {"demo.libs/libcublas-1a2b3c4d.so.13": cuda_library("sm_90"), "demo/a.ptx": ptx_with("own")}
    assert kernels(tmp_path, files) == {"own"}


def test_the_runtime_chooses_between_builds_for_two_major_versions(tmp_path):
    files = {"demo/lib12.so": cuda_library("sm_90", cuda="12.8"), "demo/lib13.so": cuda_library("sm_80", "sm_90")}
    assert kernels(tmp_path, files, cuda="12.9") == {KERNEL_A}
    assert kernels(tmp_path, files, cuda="13.0") == {KERNEL_B}


def test_a_folder_and_a_single_file_are_read_as_a_wheel_is(tmp_path):
    (tmp_path / "a.cubin").write_bytes(loose("cubin", "sm_90"))
    assert kernels_of(read_contents(tmp_path), "sm_90") == {KERNEL_A}
    assert kernels_of(read_contents(tmp_path / "a.cubin"), "sm_90") == {KERNEL_A}


def test_damaged_device_code_is_an_error_that_names_its_file(tmp_path):
    code = make(
        {"a.ptx": ptx_with(*(f"k{n}" for n in range(50)))}, "nvcc -fatbin -arch=compute_80 a.ptx -o out", cuda="13.0"
    )
    damaged = code.replace(b"\x28\xb5\x2f\xfd", b"????")
    with pytest.raises(GpuwheelError, match=r"demo/a\.fatbin: its kernels cannot be listed"):
        kernels(tmp_path, {"demo/a.fatbin": damaged})


def test_names_are_demangled_in_order_and_others_stay():
    names = ["_Z5typedIiEvPT_", "f", "_Znot_a_name", KERNEL_A]
    assert demangle(names) == ["void typed<int>(int*)", "f", "_Znot_a_name", "kernel_a(int*)"]
