import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.cli import REPOSITORY, environment

SCRIPT = """
eval "$(gpuwheel completion bash)"
COMP_WORDS=(gpuwheel "$@") COMP_CWORD=$#
_gpuwheel_completion gpuwheel
echo "${COMPREPLY[@]}"
"""


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("ru", "run runs"),
        ("run --dry", "--dry-run"),
        ("run c", "ci"),
        ("init --gpu h10", "h100"),
        ("-C examples/blockquant build --only lib-linux-x86_64-cuda13", "lib-linux-x86_64-cuda13.0"),
        ("build --only there-is-no-table", ""),
    ],
)
def test_bash_completes(typed, offered):
    env = environment(PATH=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    command = ["bash", "-c", SCRIPT, "bash", *typed.split()]
    done = subprocess.run(command, cwd=REPOSITORY, env=env, capture_output=True, text=True)
    assert done.stdout.strip() == offered
    assert done.stderr == ""
