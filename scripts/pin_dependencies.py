"""Pins gpuwheel's dependencies, with their hashes, for the jobs of generated workflows. Run it before a release."""

import subprocess
from pathlib import Path

from gpuwheel.pipeline.installing import PINS, PYTHON
from gpuwheel.toolkits.uv import uv_program

HEADER = "# What a generated workflow installs beside gpuwheel. Written by scripts/pin_dependencies.py.\n"


def main() -> None:
    options = ["--universal", "--generate-hashes", "--no-header", "--no-annotate", "--python-version", PYTHON]
    command = [uv_program(), "pip", "compile", "--quiet", *options, "pyproject.toml"]
    pins = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=True).stdout
    PINS.write_text(HEADER + pins, encoding="utf-8")


if __name__ == "__main__":
    main()
