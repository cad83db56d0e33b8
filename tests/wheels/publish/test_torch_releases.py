"""torchop's wheels beside two real releases of PyTorch."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from wheels.publish.releases import commit, publish

from gpuwheel.toolkits.uv import uv_environment, uv_program
from support.cli import git, gpuwheel, write_files
from support.projects import copy_example
from support.servers import serving
from support.wheels import metadata_of

pytestmark = pytest.mark.slow

RELEASES = ("2.11", "2.12")


def run(*command, env):
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_one_wheel_for_the_stable_abi_loads_with_both(tmp_path):
    project = copy_example("torchop", tmp_path)
    document = gpuwheel("--config", "stable.toml", "build", "--json", cwd=project).json
    (wheel,) = document["wheels"]
    assert "-abi3-" in wheel
    assert "torch>=2.10" in metadata_of(wheel).get_all("Requires-Dist")
    passed = [test for test in document["tests"] if test["kind"] == "cpu" and test["status"] == "passed"]
    assert {test["conditions"]["installed"]["torch"][:4] for test in passed} == set(RELEASES)
    # The wheel was built with 3.11, and serves the rows of 3.12 too.
    again = gpuwheel("--config", "stable.toml", "test", "--python", "3.12", "--json", cwd=project).json["tests"]
    assert [test["status"] for test in again if test["kind"] == "cpu"] == ["passed", "passed"]
    assert gpuwheel("audit", "--json", wheel).json["files"][0]["frameworks"] == [
        {"name": "torch", "abi": "stable", "oldest": "2.10", "cuda": 13}
    ]


def test_the_key_for_the_stable_abi_fails_a_build_that_uses_more(tmp_path):
    project = copy_example("torchop", tmp_path)
    text = (project / "pyproject.toml").read_text().replace("gpus =", 'wheel.framework-abi = "stable"\ngpus =')
    result = gpuwheel("build", cwd=write_files(project, {"pyproject.toml": text}), expect=1)
    assert "which is not in PyTorch's stable ABI" in result.text


@pytest.mark.parametrize("naming", ["local", "variant"])
def test_the_printed_lines_install_the_matching_wheel_and_leave_pytorch_alone(tmp_path, naming):
    project = copy_example("torchop", tmp_path)
    (project / "site").mkdir()
    with serving(project / "site") as url:
        keys = f'torch = {list(RELEASES)}\nwheel.naming = "{naming}"\nworkflow.sdist = false\n'
        keys += f'release = {{ static-index = "site", static-index-url = "{url}" }}'
        text = (project / "pyproject.toml").read_text().replace('torch = ["2.11"]', keys)
        write_files(project, {"pyproject.toml": text, ".gitignore": "dist\nsite\n"})
        git(project, "init", "--quiet")
        git(project, "add", ".")
        commit(project, "v0.1.0")
        gpuwheel("build", "--no-test", "--out", "dist", cwd=project)
        choices = publish(project, "--json").json["choices"]

        for release in RELEASES:
            (row,) = [each for each in choices if each["framework"] == f"PyTorch {release} for CUDA 13"]
            venv = tmp_path / release
            python = venv / "bin/python"
            env = uv_environment() | {"VIRTUAL_ENV": str(venv)}
            run(uv_program(), "venv", "--seed", "--python", sys.executable, venv, env=env)
            run(uv_program(), "pip", "install", f"torch=={release}.*", env=env)
            env["PATH"] = os.pathsep.join([str(python.parent), str(Path(uv_program()).parent), env["PATH"]])
            # In place of PyPI stands the page that has the wheels for both releases.
            env |= {"PIP_INDEX_URL": f"{url}/cu130/", "PIP_CONFIG_FILE": os.devnull, "PIP_CONSTRAINT": ""}
            env |= {"NV_VARIANT_PROVIDER_FORCE_SM_ARCH": "9.0", "NV_VARIANT_PROVIDER_FORCE_CUDA_DRIVER_VERSION": "13.0"}
            for installer in ("pip", "uv"):
                run(*shlex.split(row[installer]), env=env)
                script = "import importlib.metadata as m, torchop; print(m.version('torch'), *m.requires('torchop'))"
                installed, *requirements = run(python, "-c", script, env=env).split()
                assert installed.startswith(release)
                assert f"torch=={release}.*" in requirements
                run(uv_program(), "pip", "uninstall", "torchop", env=env)
