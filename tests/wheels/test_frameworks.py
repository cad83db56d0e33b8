"""The registries of frameworks and vendors, each tried with a made-up member that is added in one line."""

import json
import subprocess
import sys

import pytest

from gpuwheel.gpus.catalogue import catalogue
from gpuwheel.gpus.cuda import parse_version
from gpuwheel.wheels.frameworks.published import runtime_required_by
from support.cli import REPOSITORY, environment, gpuwheel, write_files
from support.compilers import c_library
from support.made_up_vendor import CATALOGUE
from support.projects import make_project
from support.wheels import make_wheel

TENSO = """
class Tenso:
    name, title = "tenso", "Tenso"
    disk_bytes, cuda_libraries, build_requirements = 0, frozenset({"cufft"}), ()
    is_header_only, pins_cuda_wheels, openmp_folder = False, False, ""
    loaded_libraries = frozenset()
    def requirement_of_wheel(self, version): return f"tenso=={version}.*"
    def gpu_requirements(self, cuda_major): return []
    def versions(self): return ["2.0", "1.0"]
    def cuda_builds(self, version): return ("13.0",) if version == "2.0" else ("12.8",)
    def index_for(self, version, toolkit, platform, exact=False):
        return "" if toolkit.version in self.cuda_builds(version) else None
    def index_options(self, index): return []
    def installed_cuda(self, site_packages): return None
    def is_used_by(self, build_script): return "tenso.build" in build_script
    def owns_library(self, file_name): return file_name.startswith("libtenso")
    def has_cxx11_abi(self, version): return True
    def first_release_with(self, symbol): return None
    def is_unstable_symbol(self, symbol): return symbol.startswith("tenso_private")

from gpuwheel.wheels.frameworks import FRAMEWORKS
FRAMEWORKS["tenso"] = Tenso()
"""
ACME = """
from gpuwheel.toolkits.vendors import VENDORS
from support.made_up_vendor import Acme
VENDORS["acme"] = Acme()
"""


def gpuwheel_with(registration, *arguments, cwd, **env):
    command = [sys.executable, "-c", f"{registration}\nfrom gpuwheel.cli import main; main()", *arguments, "--json"]
    env = environment(PYTHONPATH=REPOSITORY / "tests", **env)
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def test_a_framework_gets_a_key_and_cells_for_the_toolkits_that_it_is_built_for(tmp_path):
    table = 'cuda = ["12.8", "13.0"]\ngpus = ["h100"]\ntenso = ["1.0", "2.0"]'
    write_files(tmp_path, {"pyproject.toml": f"[tool.gpuwheel]\n{table}"})
    builds = gpuwheel_with(TENSO, "plan", cwd=tmp_path)["builds"]
    assert {cell["tenso"]: cell["variant"] for cell in builds} == {"1.0": "-cu12-tenso10", "2.0": "-cu13-tenso20"}


def test_init_recognises_a_framework_and_takes_the_toolkit_of_its_pin(tmp_path):
    write_files(tmp_path, {"setup.py": "import tenso.build\nsetup(install_requires=['tenso<2'])"})
    table = gpuwheel_with(TENSO, "init", cwd=tmp_path)["table"]
    assert 'cuda = ["12.8"]' in table
    assert 'libraries = ["cufft"]' in table
    assert 'tenso = ["1.0"]' in table


def test_the_audit_finds_an_extension_that_does_not_pin_its_framework(tmp_path):
    library = c_library("int tenso_private_call(void);\nint use(void) { return tenso_private_call(); }")
    wheel = make_wheel(tmp_path, {"demo/libdemo.so": library})
    (report,) = gpuwheel_with(TENSO, "audit", wheel, cwd=tmp_path)["files"]
    assert "tenso-unpinned" in [finding["code"] for finding in report["findings"]]


def test_a_vendor_gets_a_key_and_cells(tmp_path):
    table = '[tool.gpuwheel]\nplatforms = "linux-x86_64"\nacme = ["2.1"]\ngpus = ["anvil"]'
    write_files(tmp_path, {"pyproject.toml": table, "acme.toml": CATALOGUE})
    (cell,) = gpuwheel_with(ACME, "plan", cwd=tmp_path, GPUWHEEL_CATALOGUE=tmp_path / "acme.toml")["builds"]
    assert cell["toolkit"] == "acme2.1"
    assert cell["architectures"] == ["acme1"]


def test_a_release_beyond_the_catalogue_gets_its_cuda_from_its_metadata(tmp_path):
    links = tmp_path / "links"
    make_wheel(
        links, {}, name="torch", version="2.90.0", tag="py3-none-any", metadata=["Requires-Dist: nvidia-cuda-runtime"]
    )
    make_wheel(links, {}, name="nvidia-cuda-runtime", version="13.4.1", tag="py3-none-any")
    index = {"UV_FIND_LINKS": links, "UV_DEFAULT_INDEX": links.as_uri(), "GPUWHEEL_CACHE_DIR": tmp_path / "cache"}

    def plan(cuda, torch, **options):
        project = make_project(tmp_path / "demo", f'cuda = "{cuda}"\ngpus = "h100"\ntorch = "{torch}"')
        return gpuwheel("plan", cwd=project, **index, **options)

    assert "torch2.90-cuda13.0" in plan("13.0", "2.90").out
    assert "13.4" in plan("12.8", "2.90", expect=2).err
    assert "shows no build of 2.91" in plan("13.0", "2.91", expect=2).err


@pytest.mark.slow
@pytest.mark.parametrize("release", [each for each in catalogue().torch if parse_version(each) >= (2, 9)])
def test_the_catalogue_agrees_with_pytorchs_metadata(release):
    assert runtime_required_by(f"torch=={release}.*") == [catalogue().torch[release][0]]
