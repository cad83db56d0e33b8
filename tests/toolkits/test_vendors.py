"""The registry of vendors, tried with a made-up one whose compiler is a script around g++."""

import subprocess
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest

from gpuwheel.core.errors import GpuwheelError, InputError
from gpuwheel.core.platforms import PLATFORMS, this_platform
from gpuwheel.gpus.catalogue import catalogue
from gpuwheel.gpus.detect import detect_hardware, gpu_visibility_variables
from gpuwheel.gpus.models import find_gpu
from gpuwheel.toolkits import layout, toolchain
from gpuwheel.toolkits.recipes import toolchain_recipe
from gpuwheel.toolkits.toolkit import Toolkit
from gpuwheel.toolkits.vendors import VENDORS, vendor_of_library
from gpuwheel.wheels.audit.options import AuditOptions
from gpuwheel.wheels.audit.roles import Roles
from gpuwheel.wheels.build import variables
from gpuwheel.wheels.build.environments import Environments
from gpuwheel.wheels.config.load import load_config
from gpuwheel.wheels.formats.contents import Contents
from gpuwheel.wheels.formats.model import Binary, HostCode
from gpuwheel.wheels.plan.architectures import check_promise, device_code
from gpuwheel.wheels.plan.planner import make_plan
from gpuwheel.wheels.products import project_of
from support.cli import write_files
from support.compilers import c_library, tools
from support.made_up_vendor import CATALOGUE, Acme
from support.projects import make_project
from support.wheels import audited, make_wheel

ACME = Toolkit("acme", "2.1")


@pytest.fixture
def acme_gpus(tmp_path, monkeypatch):
    """Add Acme's GPUs to the catalogue."""
    monkeypatch.setenv("GPUWHEEL_CATALOGUE", str(write_files(tmp_path, {"acme.toml": CATALOGUE}) / "acme.toml"))
    catalogue.cache_clear()
    yield
    catalogue.cache_clear()


@pytest.fixture
def acme(acme_gpus, monkeypatch):
    monkeypatch.setitem(VENDORS, "acme", Acme())


@pytest.fixture
def installed(acme, tmp_path):
    """Return the recipe and the prefix of Acme's toolkit, laid out beside a real g++."""
    prefix = write_files(tmp_path / "prefix", {"toolkit/VERSION": "2.1", "toolkit/include/acme.h": "int launch();"})
    (prefix / "bin").mkdir()
    (prefix / "bin" / "g++").symlink_to(tools()[0] / "bin" / "g++")
    recipe = toolchain_recipe(this_platform(), ACME)
    layout.adapt(recipe, prefix)
    return recipe, prefix


@pytest.fixture
def config(acme_gpus, tmp_path):
    """A table that promises Acme's GPUs. It is read before Acme is registered, since it has no key for Acme."""
    return load_config(make_project(tmp_path / "acme", 'cuda = "13.0"\ngpus = ["anvil", "rocket"]'))


@pytest.fixture
def cell(tmp_path):
    return make_plan(load_config(make_project(tmp_path / "cuda"))).builds[0]


def test_each_vendor_is_registered_under_its_backend():
    assert [vendor.sdk for vendor in VENDORS.values()] == list(VENDORS)


def test_each_vendor_is_in_the_catalogue():
    assert {vendor.name for vendor in VENDORS.values()} == set(catalogue().vendors)


def test_each_vendor_names_known_platforms():
    assert {name for vendor in VENDORS.values() for name in vendor.platforms} <= set(PLATFORMS)


@pytest.mark.parametrize(
    ("file_name", "title"),
    [
        ("libcuda.so.1", "CUDA"),
        ("cublas64_12.dll", "CUDA"),
        ("libamdhip64.so.7", "ROCm"),
        ("libsycl.so.8", "oneAPI"),
    ],
)
def test_a_library_is_traced_to_its_vendor(file_name, title):
    assert vendor_of_library(file_name).title == title


def test_a_library_with_a_similar_name_has_no_vendor():
    assert vendor_of_library("librocksdb.so.8") is None


def test_a_new_vendors_toolkit_is_understood_by_name(acme):
    assert Toolkit.named("acme2.1").title == "Acme SDK 2.1"


def test_a_new_vendor_gets_its_packages_and_a_gcc_that_it_takes(acme):
    specs = toolchain_recipe(PLATFORMS["linux-x86_64"], ACME).specs
    assert specs[0] == "gxx_impl_linux-64=12"
    assert specs[-1] == "acme-sdk=2.1"


def test_a_new_vendors_compiler_is_on_the_path_of_a_build(installed, tmp_path):
    env = toolchain.environment(*installed, {"PATH": "/usr/bin:/bin"})
    write_files(tmp_path, {"a.cpp": "#include <acme.h>\nint main() { return ACME; }"})
    assert subprocess.run("acmecc a.cpp && ./a.out", shell=True, env=env, cwd=tmp_path).returncode == 7


def test_a_new_vendors_toolkit_is_tried_with_its_own_source(installed):
    recipe, prefix = installed
    toolchain.prove(recipe, prefix)
    (prefix / "toolkit/include/acme.h").unlink()
    with pytest.raises(GpuwheelError, match=r"acme\.h"):
        toolchain.prove(recipe, prefix)


def test_a_new_vendors_toolkit_is_held_to_its_version(installed):
    recipe, prefix = installed
    write_files(prefix, {"toolkit/VERSION": "1.0"})
    with pytest.raises(GpuwheelError, match=r"holds version 1\.0, not Acme SDK 2\.1"):
        toolchain.prove(recipe, prefix)


def test_a_new_vendors_targets_follow_from_the_promise_and_reach_the_build(config, cell, acme):
    code = device_code(replace(config, toolkits=(ACME,)), ACME, config.settings_for("any"))
    assert variables.architecture_variables(replace(cell, code=code), "plain") == {"ACME_TARGETS": "acme1,acme2"}


def test_a_list_that_breaks_a_promise_to_a_new_vendor_is_refused(config, acme):
    settings = msgspec.structs.replace(config.settings_for("any"), architectures=("sm_90", "acme1"))
    code = device_code(replace(config, toolkits=(ACME,)), ACME, settings)
    with pytest.raises(InputError, match='Add "acme2" to `architectures`'):
        check_promise([(code, settings)])


def test_a_promised_gpu_asks_for_its_new_vendors_toolkit(config, acme):
    with pytest.raises(InputError, match="that takes Acme SDK"):
        make_plan(config)


def test_a_promised_gpu_whose_vendor_is_not_registered_is_refused(config):
    with pytest.raises(InputError, match="has no toolkit that compiles for anvil"):
        make_plan(config)


def test_the_audit_leaves_a_new_vendors_runtime_to_the_user(acme, tmp_path):
    wheel = make_wheel(tmp_path, {"demo/libdemo.so": c_library(needs=("libacmert.so.2",))})
    (finding,) = (each for each in audited(wheel).findings if "libacmert" in each.message)
    assert finding.message.endswith("from their own Acme SDK installation")


def test_a_new_vendors_library_is_an_alternative_to_the_others(acme):
    binaries = [
        Binary(f"demo/libdemo_{variant}.so", 0, "elf", HostCode(("x86_64",))) for variant in ("cuda128", "acme21")
    ]
    assert Roles(Contents(Path(), "folder", 0, tuple(binaries)), AuditOptions()).groups == [binaries]


def test_a_new_vendors_suffix_is_no_part_of_a_projects_name(acme):
    assert project_of("demo-acme2") == "demo"


def test_a_new_vendors_gpus_are_known_by_name(acme_gpus):
    assert find_gpu("Anvil").vendor == "acme-corp"


def test_a_new_vendors_gpus_are_found_and_selected(acme_gpus, tmp_path):
    device = {"class/drm/renderD128/device/vendor": "0xac3e", "class/drm/renderD128/device/device": "0x0201"}
    found = [each for each in detect_hardware(write_files(tmp_path, device)).devices if each.architecture == "acme2"]
    assert gpu_visibility_variables(found)["ACME_DEVICES"] == "0"


@pytest.mark.parametrize(("flags", "has_ocloc"), [("-fsycl-targets=spir64_gen,spir64", True), ("-fsycl", False)])
def test_a_project_that_compiles_ahead_for_intels_gpus_gets_ocloc(tmp_path, flags, has_ocloc):
    files = {"CMakeLists.txt": f"add_compile_options({flags})"}
    plan = make_plan(load_config(make_project(tmp_path, 'oneapi = "2025.3"\ngpus = "arcb580"', files=files)))
    assert ("intel-compute-runtime" in Environments(plan).recipes_of(plan.builds[0])[0].specs) == has_ocloc
