"""Follows the tutorial, and holds it to the output that it shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.cli import REPOSITORY, environment


def words(text):
    return " ".join(text.split())


@pytest.mark.slow
def test_the_tutorial_can_be_followed(tmp_path):
    project = tmp_path / "square"
    project.mkdir()
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = environment(PATH=path, GPUWHEEL_DATA_DIR=tmp_path / "data")
    text = (REPOSITORY / "docs/tutorial.md").read_text()
    for file, block in re.findall(r"(?:`([\w.]+)`:\n\n)?```\w+\n(.*?)```", text, re.DOTALL):
        if file:
            with (project / file).open("a") as stream:
                stream.write(block)
            continue
        for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.MULTILINE):
            done = subprocess.run(command, shell=True, cwd=project, env=env, capture_output=True, text=True)
            printed = done.stdout + done.stderr
            assert (done.returncode != 0) == ("error" in shown), printed
            for piece in re.split(r"\n|\.\.\.", shown):
                assert words(piece) in words(printed), printed
    assert (project / ".github/workflows/gpuwheel.yml").is_file()
