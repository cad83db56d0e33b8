"""The manual covers the product, and its examples work."""

import json
import re
import shlex
import subprocess
import sys
import tomllib

import click
import jsonschema
import pytest

from gpuwheel import cli
from gpuwheel.core.errors import InputError
from gpuwheel.wheels.config.load import load_config
from gpuwheel.wheels.config.waivers import CODES
from gpuwheel.wheels.plan.planner import make_plan
from support.cli import REPOSITORY, write_files
from support.compilers import cuda_library
from support.wheels import make_wheel

PAGES = [REPOSITORY / "README.md", REPOSITORY / "CHANGELOG.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def page(name):
    return (REPOSITORY / "docs" / name).read_text()


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def anchor_of(title):
    return re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")


def faults_by_schema(text):
    schema = json.loads(page("gpuwheel.schema.json"))
    jsonschema.Draft7Validator.check_schema(schema)
    return list(jsonschema.Draft7Validator(schema).iter_errors(tomllib.loads(text)["tool"]["gpuwheel"]))


def test_the_generated_pages_are_current():
    done = subprocess.run([sys.executable, REPOSITORY / "scripts/reference.py", "--check"], capture_output=True)
    assert done.stderr == b""
    assert done.returncode == 0


@pytest.mark.parametrize("file", sorted(REPOSITORY.glob("examples/*/*.toml")), ids=lambda file: file.parent.name)
def test_the_schema_accepts_the_examples(file):
    assert faults_by_schema(file.read_text()) == []


@pytest.mark.parametrize(
    "line", ["gpu = 't4'", "ptx = 'no'", "wheel.abi = 'abi3'", "build.jobs = 0", "overrides = [{ gpus = 't4' }]"]
)
def test_the_schema_refuses_what_gpuwheel_refuses(tmp_path, line):
    text = f"[tool.gpuwheel]\ncuda = 13.0\ngpus = 'h100'\n{line}"
    assert len(faults_by_schema(text)) == 1
    with pytest.raises(InputError):
        load_config(write_files(tmp_path, {"pyproject.toml": text}))


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_the_commands_and_options_that_are_named_exist(path):
    text = path.read_text()
    inline = re.findall(r"`gpuwheel ([a-z][^`]*)`", text)
    in_blocks = re.findall(r"^(?:\$ )?gpuwheel (.*)", "".join(blocks(text, "(?:sh|console)")), re.MULTILINE)
    for line in inline + in_blocks:
        command, words = cli.gpuwheel, shlex.split(line.partition(" | ")[0], comments=True)
        while isinstance(command, click.Group) and words and words[0][0].islower():
            assert words[0] in command.commands, line
            command = command.commands[words.pop(0)]
        known = {name for each in (command, cli.gpuwheel) for parameter in each.params for name in parameter.opts}
        if command.name != "exec":
            assert {word for word in words if word.startswith("--")} <= known | {"--help"}, line


def test_the_finding_codes_are_those_described():
    assert tuple(re.findall(r"^\| `([a-z3-]+)` \| (?:error|warning|note) ", page("audit.md"), re.MULTILINE)) == CODES


@pytest.mark.parametrize(
    "table", [each for path in PAGES for each in blocks(path.read_text(), "toml") if "[tool.gpuwheel]" in each]
)
def test_example_tables_plan(tmp_path, table):
    assert make_plan(load_config(write_files(tmp_path, {"pyproject.toml": table}))).builds
    assert faults_by_schema(table) == []


def test_the_python_example_runs(tmp_path):
    make_wheel(tmp_path / "dist", {"a.so": cuda_library("sm_90", cuda="12.8")})
    (example,) = blocks(page("audit.md"), "python")
    output = subprocess.check_output([sys.executable, "-c", example], cwd=tmp_path, text=True)
    assert "{'t4': 'none', 'h100': 'native'} 525\nerror gpu-unsupported a.so" in output


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
        file = path.parent / target if target else path
        assert file.exists()
        if anchor:
            assert anchor in map(anchor_of, re.findall("#+ (.*)", file.read_text()))


@pytest.mark.parametrize(
    "program", [*REPOSITORY.glob("benchmarks/[a-z]*.py"), *REPOSITORY.glob("scripts/*.py")], ids=lambda path: path.name
)
def test_the_programs_behind_the_manuals_figures_can_be_imported(program):
    code = f"import runpy, sys; sys.path.insert(0, {str(program.parent)!r}); runpy.run_path({str(program)!r})"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
