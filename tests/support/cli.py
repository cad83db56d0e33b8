import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "gpuwheel"]


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        document = json.loads(self.out)
        assert document["schema"] == 1
        return document

    @property
    def text(self):
        return self.out + self.err


def environment(**changes):
    """The tests behave the same with a GPU, under GitHub Actions, and in a job of `gpuwheel run`."""
    of_a_job = ("GPUWHEEL", "GPUWHEEL_REPORTS", "GPUWHEEL_ALLOW_PUBLISH", "GPUWHEEL_DEBUG")
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith("GITHUB_") and name not in of_a_job
    }
    inherited.pop("PYTHONDONTWRITEBYTECODE", None)  # Each start would compile gpuwheel again.
    return inherited | {"CUDA_VISIBLE_DEVICES": ""} | {name: str(value) for name, value in changes.items()}


def gpuwheel(*arguments, cwd=None, expect=0, **env):
    command = [*COMMAND, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=environment(**env), capture_output=True, text=True, check=False)
    result = Result(done.returncode, done.stdout, done.stderr)
    assert 'gpuwheel/cli/__init__.py", line' not in result.err, result.err
    assert result.code == expect, result.text
    return result


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout


def write_files(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def snapshot(root):
    files = (path for path in root.rglob("*") if path.is_file() and "wheelhouse" not in path.parts)
    return {path.relative_to(root): (path.read_bytes(), path.stat().st_mtime_ns) for path in files}
