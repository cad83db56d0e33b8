"""Variants, from the build to what real uv and pip install from a static index."""

import json
import os
import random
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from wheels.publish.releases import commit, publish

from gpuwheel import api
from gpuwheel.gpus.catalogue import catalogue
from gpuwheel.gpus.cuda import driver_for_gpu
from gpuwheel.gpus.models import find_gpu
from gpuwheel.gpus.targets import Target
from gpuwheel.toolkits.uv import uv_program
from gpuwheel.wheels.formats.variants import split_label
from gpuwheel.wheels.formats.wheel_tree import WheelTree
from support.cli import git, gpuwheel, write_files
from support.compilers import kernel
from support.nvml import machine_with
from support.projects import make_project
from support.servers import serving

LIBRARY = """
wheel.naming = "variant"
workflow.sdist = false
release.static-index = "site"
library = { package = "demo", cpu = false, command = "nvcc -shared -Xcompiler -fPIC kernel.cu -o libdemo.so" }
"""
SPLIT = 'cuda = "13.0"\ngpus = ["a100", "l4", "h100"]\nwheel.split = true\ntest = { command = "true", witness = false }'
DRIVERS = {"12.0": 525, "12.8": 570, "13.0": 580}


def built_project(folder, table, backend="pure"):
    make_project(folder, table, backend, {"kernel.cu": kernel(), ".gitignore": "dist\nsite\n"})
    git(folder, "init", "--quiet")
    git(folder, "add", ".")
    commit(folder, "v1.0")
    result = gpuwheel("build", "--load-only", "--out", "dist", "--json", cwd=folder)
    return folder, result


def by_label(folder):
    return {split_label(wheel.name)[1]: wheel for wheel in folder.glob("*.whl")}


def uvs_choice(source, capability=None, cuda="13.0"):
    """Return the label of the wheel that uv takes on a machine. It is None if uv finds none."""
    machine = {}
    if capability:
        machine["NV_VARIANT_PROVIDER_FORCE_SM_ARCH"] = f"{capability // 10}.{capability % 10}"
        machine["NV_VARIANT_PROVIDER_FORCE_CUDA_DRIVER_VERSION"] = cuda
    command = [
        uv_program(),
        "pip",
        "install",
        "-v",
        "--dry-run",
        "--no-config",
        "--no-cache",
        "--no-deps",
        "--reinstall",
    ]
    command += ["--python", sys.executable, "--preview-features", "wheel-variants", *source, "demo"]
    done = subprocess.run(command, env=machine, capture_output=True, text=True, check=False)
    chosen = re.search(r"Selecting: demo==\S+ \[\w+\] \((\S+)\)", done.stderr)
    assert chosen or "No solution found" in done.stderr, done.stderr
    return split_label(chosen[1])[1] if chosen and done.returncode == 0 else None


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    project, _ = built_project(tmp_path_factory.mktemp("split") / "demo", SPLIT + LIBRARY)
    return project


@pytest.fixture
def copy(split, tmp_path):
    return shutil.copytree(split, tmp_path / "demo")


def test_each_architecture_gets_a_variant_with_only_its_code(split):
    wheels = by_label(split / "dist")
    assert sorted(wheels) == ["", "cu130_ptx", "cu130_sm80", "cu130_sm89", "cu130_sm90"]
    (report,) = api.audit(wheels["cu130_sm90"], gpus=["h100"], offline=True).files
    assert report.errors == []
    assert report.binaries[0].sass == ["sm_90"]
    assert report.binaries[0].ptx == []
    assert wheels["cu130_sm90"].stat().st_size < wheels[""].stat().st_size
    listed = json.loads((split / "dist/demo-1.0-variants.json").read_text())["variants"]
    assert listed["cu130_sm90"] == {"nvidia": {"cuda_version_lower_bound": ["13.0"], "sm_arch": ["90_real"]}}


def test_uv_and_pip_install_the_right_wheel_from_the_static_index(copy, tmp_path):
    with serving(copy / "site") as url:
        write_files(copy, {"table.toml": (copy / "pyproject.toml").read_text() + f'release.static-index-url = "{url}"'})
        result = gpuwheel("--config", "table.toml", "publish", "--from", "dist", "--json", cwd=copy)
        source = ["--index-url", f"{url}/variants/"]
        chosen = {name: uvs_choice(source, find_gpu(name).capability) for name in ("a100", "a10", "l4", "h100", "b200")}
        assert list(chosen.values()) == ["cu130_sm80", "cu130_sm80", "cu130_sm89", "cu130_sm90", "cu130_ptx"]
        assert uvs_choice(source) == ""
        assert uvs_choice(source, 90, cuda="12.8") == ""

        (row,) = [each for each in result.json["choices"] if each["gpus"] == ["h100"]]
        assert row["driver"] == 580
        assert row["uv"].endswith(f"wheel-variants demo==1.0 --index {url}/variants/")
        command = [sys.executable, "-m", *shlex.split(row["pip"]), "--no-deps", "--target", tmp_path / "pip"]
        env = os.environ | {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": f"{url}/variants/"}
        subprocess.run(command, env=env, capture_output=True, check=True)
    assert "cu130_sm90" in (tmp_path / "pip/demo-1.0.dist-info/variant.json").read_text()


def test_a_gpu_test_gets_the_variant_of_its_gpu_and_a_release_needs_them_all(copy, tmp_path):
    machine = machine_with(tmp_path, "NVIDIA H100", 90)
    wheels = by_label(copy / "dist")
    result = gpuwheel("test", "--only", "*-h100", "--json", *wheels.values(), cwd=copy, **machine)
    assert {test["wheel"] for test in result.json["tests"]} == {wheels["cu130_sm90"].name}
    unproven = publish(copy, "--dry-run", "--json").json["unproven"]
    assert [each.rpartition("-")[2] for each in unproven] == ["cpu", "a100", "l4"]

    wheels[""].unlink()
    assert "has no ordinary wheel" in publish(copy, expect=1).err


def test_the_audit_finds_properties_that_the_binaries_do_not_bear_out(split, tmp_path):
    wheel = by_label(split / "dist")["cu130_sm90"]
    tree = WheelTree.unpack(wheel, tmp_path / "tree")
    file = tree.dist_info / "variant.json"
    file.write_text(file.read_text().replace("90_real", "80_real"))
    wrong = tree.pack(tmp_path / "out").rename(tmp_path / wheel.name)
    assert [finding.code for finding in api.audit(wrong, offline=True).files[0].errors] == ["variant-mismatch"]

    renamed = shutil.copy(wheel, tmp_path / wheel.name.replace("sm90", "sm80"))
    assert [finding.code for finding in api.audit(renamed, offline=True).files[0].errors] == ["wheel-malformed"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("a-1-py3-none-any.whl", ""),
        ("a-1-7-py3-none-any.whl", ""),
        ("a-1-py3-none-any-null.whl", "null"),
        ("a-1-7-py3-none-any-cu130_torch2.11.whl", "cu130_torch2.11"),
    ],
)
def test_a_label_is_told_from_a_build_number(name, expected):
    assert split_label(name)[1] == expected


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ('gpus = "h100"\nwheel.split = true', 'Set wheel.naming = "variant"'),
        ('gpus = ["h100", "mi300x"]\nrocm = "6.4"\nwheel.naming = "variant"', "no installer can choose a variant"),
    ],
)
def test_a_table_that_cannot_have_variants_is_refused(tmp_path, keys, words):
    assert words in gpuwheel("plan", cwd=make_project(tmp_path, f'cuda = "13.0"\n{keys}'), expect=2).err


@pytest.mark.slow
def test_an_index_gets_the_ordinary_wheel_and_the_release_notes_the_table(copy, index, github):
    with serving(copy / "site") as url:
        keys = f'[tool.gpuwheel.release]\nstatic-index = "site"\nstatic-index-url = "{url}"\n'
        keys += f'github = true\nindex = "{index.url}"\n'
        table = (copy / "pyproject.toml").read_text().replace('release.static-index = "site"', "") + keys
        write_files(copy, {"pyproject.toml": table})
        publish(copy, "--allow-dirty", **github.env)
    assert [split_label(name)[1] for name in index.stored] == [""]
    release = github.release("v1.0")
    assert f"| h100 | 580 | `pip install demo==1.0 --extra-index-url {url}/cu130-sm90/` |" in release["body"]


@pytest.mark.slow
def test_the_front_page_gives_the_line_for_a_gpu_and_a_driver(copy, browser):
    publish(copy)
    with serving(copy / "site") as url, browser.new_context() as context:
        page = context.new_page()
        page.goto(url)
        page.get_by_label("GPU").select_option("l4")
        lines = page.locator("pre:visible").all_text_contents()
        assert lines[0] == f"pip install demo==1.0 --extra-index-url {url}/cu130-sm89/"
        assert len(lines) == 2
        page.get_by_label("NVIDIA driver").fill("570.86")
        assert page.get_by_text("No wheel fits").is_visible()


@pytest.mark.slow
def test_two_toolkits_keep_one_name_and_the_driver_decides(tmp_path):
    table = 'cuda = ["12.8", "13.0"]\ngpus = ["v100", "h100"]\nwheel = { naming = "variant", fallback = "null" }'
    project, _ = built_project(tmp_path / "demo", table, "cmake")
    source = ["--no-index", "--find-links", project / "dist"]
    assert uvs_choice(source, 90, "13.0") == "cu130_sm90_ptx"
    assert uvs_choice(source, 90, "12.0") == "cu128_sm70.90_ptx"
    assert uvs_choice(source, 70, "13.0") == "cu128_sm70.90_ptx"
    assert uvs_choice(source, 80, "13.0") == "null"
    wheels = by_label(project / "dist")
    assert api.audit(wheels["null"], offline=True).files[0].binaries[0].sass == []
    assert gpuwheel("test", "--json", wheels["null"], cwd=tmp_path).json["conclusion"] == "success"
    assert gpuwheel("api-check", "--against", wheels["null"], wheels["cu130_sm90_ptx"], cwd=project).code == 0


TARGETS = ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_90a", "sm_100", "sm_100a", "sm_100f", "sm_103a", "sm_120a"]
TARGETS += ["sm_120f", "sm_121a", "compute_75", "compute_90", "compute_120"]


def random_targets(random_seed):
    chance = random.Random(random_seed)
    targets = {Target.parse(name).capability: name for name in chance.sample(TARGETS[:-3], 4)}
    return sorted([*targets.values(), *chance.sample(TARGETS[-3:], random_seed % 2)])


@pytest.mark.slow
@pytest.mark.parametrize("is_split", [False, True])
@pytest.mark.parametrize("targets", [["sm_90a", "sm_100a"], ["sm_100a", "sm_103a"], *map(random_targets, range(6))])
def test_uv_never_takes_a_variant_that_does_not_run(tmp_path, targets, is_split):
    machine_code = [Target.parse(name) for name in targets if name.startswith("sm")]
    promised = [target.capability for target in machine_code]
    table = f'cuda = "13.0"\ngpus = {[f"sm_{each}" for each in promised]}\narchitectures = {targets}\n'
    project, result = built_project(tmp_path / "demo", f"{table}wheel.split = {json.dumps(is_split)}{LIBRARY}")
    warned = [each["gpu"] for each in result.json["cells"][-1]["findings"] if each["code"] == "variant-missing"]
    wheels, source = by_label(project / "dist"), ["--no-index", "--find-links", project / "dist"]

    # Jetson modules have another processor than this wheel's.
    gpus = {gpu.capability for gpu in map(find_gpu, catalogue().gpus) if gpu.vendor == "nvidia"} - set(
        catalogue().tegra
    )
    for capability in sorted(gpus):
        for cuda, driver in DRIVERS.items():
            if driver < driver_for_gpu(capability):
                continue
            label = uvs_choice(source, capability, cuda)
            if label:
                (report,) = api.audit(wheels[label], gpus=f"sm_{capability}", driver=driver, offline=True).files
                assert report.gpus[f"sm_{capability}"] in ("native", "jit"), (label, capability, cuda)
            if capability in promised and cuda == "13.0":
                assert bool(label) == (f"sm_{capability}" not in warned), capability


@pytest.mark.slow
def test_a_build_replaces_the_variants_of_an_earlier_one(copy):
    write_files(copy, {"pyproject.toml": (copy / "pyproject.toml").read_text().replace('"a100", "l4", ', "")})
    gpuwheel("build", "--no-test", "--out", "dist", cwd=copy)
    assert sorted(by_label(copy / "dist")) == ["", "cu130_ptx", "cu130_sm90"]
    with zipfile.ZipFile(by_label(copy / "dist")[""]) as ordinary:
        assert "variant.json" not in [Path(name).name for name in ordinary.namelist()]
