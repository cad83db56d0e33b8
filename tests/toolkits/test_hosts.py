"""The registry of host systems, tried with a made-up one."""

import ctypes
import platform
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from gpuwheel.core.errors import UnavailableError
from gpuwheel.core.platforms import PLATFORMS, Platform
from gpuwheel.toolkits import toolchain
from gpuwheel.toolkits.hosts import HOSTS, HostSystem, host_of, this_host
from gpuwheel.toolkits.hosts.macos import folder_for_delocate
from gpuwheel.toolkits.hosts.repair import LinkedBinary, Repair, WheelTarget
from gpuwheel.toolkits.hosts.visual_studio import Toolset, choose_toolset
from gpuwheel.toolkits.pythons import VirtualEnv
from gpuwheel.toolkits.recipes import toolchain_recipe
from gpuwheel.toolkits.toolkit import Toolkit
from gpuwheel.wheels.build import library, variables
from gpuwheel.wheels.build.bundling import Bundler
from gpuwheel.wheels.build.suppliers import Supplier
from gpuwheel.wheels.config.load import load_config
from gpuwheel.wheels.config.schema import BuildSettings
from gpuwheel.wheels.formats.reader import read_file
from gpuwheel.wheels.formats.wheel_tree import WheelTree
from gpuwheel.wheels.plan.planner import make_plan
from support.cli import write_files
from support.compilers import c_library
from support.projects import make_project
from support.wheels import audited, make_wheel

TOY = Platform("toyos-riscv64", "toyos-riscv64")


class ToyOS(HostSystem):
    title = "ToyOS"
    binary_format = "elf"
    tag_names = ("toyos",)
    virtual_packages = {"__unix": "0"}
    repair_tool = "pip"
    scripts_folder = "programs"

    def uv_platform(self, platform):
        return f"{platform.machine}-toyos"

    def system_path(self):
        return ["/system/programs"]

    def build_tools(self, request):
        return [*super().build_tools(request), "toycc"]

    def compiler_variables(self, prefix):
        return {"CC": "toycc", "CXX": "toycc"}

    def unlocked_compiler(self, platform, msvc):
        return ""

    def platform_variables(self, target, python, *, is_cross):
        return {"TOY_MACHINE": target.platform.machine}

    def platform_tag(self, target):
        return f"toyos_{target.platform.machine}"

    def bundle(self, wheel, repair):
        for folder in repair.search:
            for file in folder.iterdir():
                if file.name not in repair.exclude:
                    shutil.copy(file, wheel.root)

    def make_loadable(self, wheel, binaries, log):
        for binary in binaries:
            (wheel.root / f"{binary.path}.path").write_text(":".join(binary.rpaths_to(binary.supplier_folders, "%")))


@pytest.fixture
def toyos(monkeypatch):
    monkeypatch.setitem(HOSTS, "toyos", ToyOS())


@pytest.fixture
def on_toyos(monkeypatch):
    """Make Python report ToyOS as the operating system."""
    monkeypatch.setattr(platform, "system", lambda: "ToyOS")


@pytest.fixture
def cell(toyos, tmp_path):
    (planned,) = make_plan(load_config(make_project(tmp_path / "project"))).builds
    return replace(planned, platform=TOY)


@pytest.fixture
def tree(tmp_path):
    return WheelTree.unpack(make_wheel(tmp_path, {"demo/libdemo.so": c_library()}), tmp_path / "tree")


def test_every_platform_has_a_host():
    assert {each.system for each in PLATFORMS.values()} == set(HOSTS)


@pytest.mark.parametrize(
    ("name", "macos", "tag"),
    [
        ("linux-aarch64", "11.0", "linux_aarch64"),
        ("windows-x86_64", "11.0", "win_amd64"),
        ("windows-arm64", "11.0", "win_arm64"),
        ("macos-x86_64", "10.15", "macosx_10_15_x86_64"),
        ("macos-arm64", "12.3", "macosx_13_0_arm64"),
    ],
)
def test_platform_tags(name, macos, tag):
    assert host_of(PLATFORMS[name]).platform_tag(WheelTarget(PLATFORMS[name], "2_28", macos)) == tag


def test_windows_quotes_placeholders_for_cmd():
    command = HOSTS["windows"].shell("type {project} ${project} {other}", {"project": r"C:\my project"})
    assert command == ["cmd", "/c", r'type "C:\my project" ${project} {other}']


TOOLSETS = [Toolset(numbers, Path()) for numbers in ((14, 29, 30133), (14, 44, 35207), (14, 51, 36231))]


def toolset_for(cuda, msvc=None, installed=TOOLSETS):
    recipe = toolchain_recipe(PLATFORMS["windows-x86_64"], cuda and Toolkit.named(cuda), msvc=msvc)
    return str(choose_toolset(installed, recipe.msvc))[:5]


@pytest.mark.parametrize(
    ("cuda", "toolset"),
    [("11.8", "14.29"), ("12.3", "14.29"), ("12.4", "14.44"), ("13.1", "14.44"), ("13.2", "14.51"), (None, "14.51")],
)
def test_the_newest_msvc_toolset_that_nvcc_takes_is_chosen(cuda, toolset):
    assert toolset_for(cuda) == toolset


def test_the_table_can_name_any_msvc_toolset():
    assert toolset_for("12.3", "14.44") == "14.44"


def test_the_toolsets_are_named_where_none_fits():
    with pytest.raises(UnavailableError, match=r"up to 14\.39, and Visual Studio has only 14\.44\.35207, 14\.51"):
        toolset_for("12.3", installed=TOOLSETS[1:])


def test_delocate_is_not_shown_the_toolchains_copy_of_a_system_library(tmp_path):
    search = write_files(tmp_path / "lib", {"libc++.1.dylib": "", "libomp.dylib": ""})
    binary = LinkedBinary("demo/a.so", "demo", (), ("/usr/lib/libc++.1.dylib", "@rpath/libomp.dylib"), (), (), ())
    target = WheelTarget(PLATFORMS["macos-arm64"], "2_28", "11.0")
    folder = folder_for_delocate(Repair(target, [binary], (), (), [search], tmp_path, tmp_path / "log"))
    assert [file.name for file in folder.iterdir()] == ["libomp.dylib"]


def test_linux_reads_the_missing_library_from_the_loaders_error(tmp_path):
    write_files(tmp_path, {"libdemo.so": c_library(needs=("libabsent.so.3",))})
    with pytest.raises(OSError, match="libabsent") as raised:
        ctypes.CDLL(tmp_path / "libdemo.so")
    assert HOSTS["linux"].missing_libraries(str(raised.value), ()) == ["libabsent.so.3"]


def test_a_system_that_is_not_registered_is_refused(on_toyos):
    with pytest.raises(UnavailableError, match="Use one of Linux, Windows, macOS"):
        this_host()


def test_a_new_host_chooses_the_packages_of_a_toolchain(toyos):
    assert toolchain_recipe(TOY, None).specs == ("cmake>=3.28", "ninja", "toycc")


def test_a_new_host_chooses_the_compiler(toyos, tmp_path):
    assert toolchain.environment(toolchain_recipe(TOY, None), tmp_path, {"CXX": "g++"})["CXX"] == "toycc"


def test_a_new_host_lays_out_virtual_environments(toyos, on_toyos, tmp_path):
    assert VirtualEnv(tmp_path, tmp_path / "log").python == tmp_path / "programs" / "python"


def test_a_new_host_gives_a_build_its_path(toyos, on_toyos, tmp_path):
    assert variables.base_variables(BuildSettings(), tmp_path)["PATH"].startswith("/system/programs")


def test_a_new_host_gives_a_build_its_variables(cell):
    assert variables.platform_variables(cell, is_cross=False) == {"TOY_MACHINE": "riscv64"}


def test_a_new_host_tags_wheels(cell):
    assert library.platform_tag(cell) == "toyos_riscv64"


def test_a_new_host_bundles_libraries(cell, tree, tmp_path):
    search = write_files(tmp_path / "lib", {"libhelper.so": "", "libsystem.so": ""})
    Bundler(cell, tmp_path, tmp_path / "log").bundle(tree, [], ["libsystem.so"], [search])
    assert [file.name for file in tree.root.glob("*.so")] == ["libhelper.so"]


def test_a_new_host_is_told_where_other_wheels_keep_their_libraries(cell, tree, tmp_path):
    binary = read_file(tree.root / "demo/libdemo.so", "demo/libdemo.so")
    suppliers = {binary.path: [Supplier("other", "other/lib", None)]}
    Bundler(cell, tmp_path, tmp_path / "log").make_loadable(tree, [binary], suppliers)
    assert (tree.root / "demo/libdemo.so.path").read_text() == "%/../other/lib"


def test_the_audit_holds_binaries_to_a_new_hosts_tag(toyos, tmp_path):
    wheel = make_wheel(tmp_path, {"demo/libdemo.so": c_library()}, tag="py3-none-toyos_riscv64")
    assert "tag-machine" in [finding.code for finding in audited(wheel).findings]
