"""gpuwheel itself, installed away from its checkout."""

import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from support.cli import REPOSITORY, environment, git
from support.projects import make_project


def run(*command, **options):
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("origin", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_it_builds_a_project(tmp_path, origin):
    source = tmp_path / "source"
    shutil.copytree(REPOSITORY / "src", source / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(REPOSITORY / name, source)
    if origin == "wheel":
        run(find_uv_bin(), "build", "--out-dir", tmp_path / "dist", source)
        (requirement,) = (tmp_path / "dist").glob("*.whl")
    else:
        for command in (["init"], ["add", "."], ["commit", "-m", "All"]):
            git(source, *command)
        requirement = f"git+{source.as_uri()}"
    run(find_uv_bin(), "venv", "--python", sys.executable, tmp_path / "venv")
    run(find_uv_bin(), "pip", "install", "--python", tmp_path / "venv", requirement)
    shutil.rmtree(source)

    project = make_project(tmp_path / "demo", backend="setuptools")
    assert "success: 1 wheel made" in run(tmp_path / "venv" / "bin" / "gpuwheel", "build", cwd=project)
