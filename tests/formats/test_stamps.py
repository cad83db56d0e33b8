"""Wheels with the stamp of any released format are still recognised as their cell's."""

import json

import pytest

from gpuwheel.wheels.config.load import load_config
from gpuwheel.wheels.plan.planner import make_plan
from gpuwheel.wheels.products import find_wheels
from gpuwheel.wheels.stamp import read_stamp
from support.cli import write_files
from support.wheels import make_wheel

TABLE = """
project.name = "demo"
[tool.gpuwheel]
platforms = ["linux-x86_64", "linux-aarch64"]
python = ["3.12", "3.13"]
cuda = ["12.8", "13.0"]
gpus = ["h100"]
"""
FORMAT_1 = {"format": 1, "project": "demo", "pythons": ["3.12"], "gpus": {}, "test": {"command": "pytest"}}


def wheel_with(folder, stamp, tag="cp312-cp312-manylinux_2_28_x86_64"):
    return make_wheel(folder, {"demo-1.0.dist-info/gpuwheel.json": json.dumps(stamp)}, tag=tag)


@pytest.mark.parametrize(
    ("keys", "cell", "fields"),
    [
        ("", "wheel-linux-x86_64-py3.12-cuda13.0", {"toolkit": "cuda13.0"}),
        ('library.package = "demo"', "wheel-linux-aarch64", {"toolkit": None}),
        ('wheel.abi = "pure"', "wheel-any", {"toolkit": "cpu"}),
        (
            'torch = ["2.9", "2.10"]',
            "wheel-linux-x86_64-py3.12-torch2.9-cuda13.0",
            {"toolkit": "cuda13.0", "torch": "2.9", "torch_backend": "cu130"},
        ),
    ],
)
def test_a_stamp_of_format_1_names_its_cell(tmp_path, keys, cell, fields):
    plan = make_plan(load_config(write_files(tmp_path, {"pyproject.toml": TABLE + keys})))
    wheel = wheel_with(tmp_path, FORMAT_1 | {"cell": cell} | fields)
    assert find_wheels(plan.wheels, [wheel]) == {cell: wheel}


def test_a_stamp_of_format_1_keeps_the_index_of_its_torch(tmp_path):
    fields = {"cell": "wheel-linux-x86_64-py3.12-torch2.9-cuda13.0", "toolkit": "cuda13.0"}
    wheel = wheel_with(tmp_path, FORMAT_1 | fields | {"torch": "2.9", "torch_backend": "cu130"})
    assert read_stamp(wheel).release.index_options == ["--torch-backend=cu130"]


def test_a_stamp_of_format_2_is_read_from_its_fields_and_not_its_id(tmp_path):
    plan = make_plan(load_config(write_files(tmp_path, {"pyproject.toml": TABLE})))
    fields = {"format": 2, "cell": "anything", "platform": "linux-x86_64", "python": "3.12", "toolkit": "cuda12.8"}
    wheel = wheel_with(tmp_path, FORMAT_1 | fields)
    assert find_wheels(plan.wheels, [wheel]) == {"wheel-linux-x86_64-py3.12-cuda12.8": wheel}


def test_a_stamp_that_names_no_known_platform_is_no_stamp(tmp_path):
    fields = {"format": 2, "cell": "wheel", "platform": "amiga", "toolkit": None}
    assert read_stamp(wheel_with(tmp_path, FORMAT_1 | fields)) is None
