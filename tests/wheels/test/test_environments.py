"""What a test's environment holds: extras, groups, files, a release of torch, and conda-forge packages."""

import tomllib

import pytest

from support.cli import gpuwheel, write_files
from support.driver import gpu_machine
from support.manual import pattern
from support.projects import TABLE, make_project
from support.wheels import make_wheel, stamped_wheel

PURE = "py3-none-any"
PYPROJECT = """
project.name = "demo"
[dependency-groups]
base = ["one"]
test-cu13 = [{ include-group = "base" }, "demo[plot]"]
"""


@pytest.fixture
def links(tmp_path):
    for name in ("one", "two", "three"):
        make_wheel(tmp_path / "links", {f"{name}.py": ""}, name=name, tag=PURE)
    return tmp_path / "links"


def run_with(tmp_path, links, requires, *, expect=0):
    files = {
        "pyproject.toml": PYPROJECT,
        "tests/needs.txt": "\ufeff# Plugins\r\n-r more.txt\r\n",
        "tests/more.txt": "three",
    }
    metadata = ["Provides-Extra: plot", "Requires-Dist: two; extra == 'plot'"]
    wheel = stamped_wheel(tmp_path, metadata=metadata, command="true", requires=requires)
    project = write_files(tmp_path / "my project", files)
    return gpuwheel("test", wheel, "--offline", "--find-links", links, "--json", cwd=project, expect=expect).json[
        "tests"
    ][1]


IN_THE_MANUAL = tomllib.loads(pattern("The project's own lists of test requirements"))["tool"]["gpuwheel"]["test"]


@pytest.mark.parametrize(
    ("item", "installed"), list(zip(IN_THE_MANUAL["requires"], [{"two"}, {"one", "two"}, {"three"}], strict=True))
)
def test_requirements_are_written_as_for_pip(tmp_path, links, item, installed):
    assert set(run_with(tmp_path, links, [item])["conditions"]["installed"]) == {"demo", *installed}


@pytest.mark.parametrize(
    ("item", "words"),
    [(".[plots]", "Did you mean 'plot'?"), ("--group bass", "Did you mean 'base'?"), ("-r no.txt", "project's folder")],
)
def test_an_extra_a_group_or_a_file_that_is_not_there_is_named(tmp_path, links, item, words):
    assert words in run_with(tmp_path, links, [item], expect=1)["error"]["remedy"]


def test_of_a_projects_own_extras_only_that_of_the_wheels_cuda_is_installed(tmp_path, links):
    metadata = [f"Provides-Extra: cu{major}" for major in (12, 13)]
    metadata += ["Requires-Dist: one; extra == 'cu12'", "Requires-Dist: two; extra == 'cu13'"]
    wheel = stamped_wheel(tmp_path, metadata=metadata, promise={"cuda12.8": {}})
    (loading,) = gpuwheel("test", wheel, "--offline", "--find-links", links, "--json", cwd=tmp_path).json["tests"]
    assert set(loading["conditions"]["installed"]) == {"demo", "one"}


def test_a_pure_package_is_tested_with_each_torch_from_that_rows_index(tmp_path):
    for version in ("2.9", "2.10"):
        for build, major in (("cpu", "cpu"), ("gpu", "12.8")):
            files = {"torch.py": f"BUILD = '{version} for {major}'"}
            wheel = make_wheel(tmp_path / build / "torch", files, name="torch", version=f"{version}.0", tag=PURE)
            with wheel.with_name("index.html").open("a") as page:
                page.write(f'<a href="{wheel.name}">{wheel.name}</a>')
    table = pattern("Each release of PyTorch").replace("https://example.org/whl", tmp_path.as_uri())
    table += '[[tool.gpuwheel.overrides]]\nselect = "*-h100"\n'
    table += f'test = {{ index = "{tmp_path.as_uri()}/gpu", witness = false }}'
    files = {"demo/__init__.py": "", "test_it.py": "import torch; print(torch.BUILD)"}
    project = make_project(tmp_path / "demo", table, "pure", files)
    env = gpu_machine(tmp_path, "NVIDIA H100", 90) | {"UV_INDEX_STRATEGY": "unsafe-best-match"}
    document = gpuwheel("build", "--json", cwd=project, **env).json
    assert len(document["wheels"]) == 1
    assert [test["reason"] for test in document["tests"] if test["kind"] != "load"] == [
        *("2.9 for cpu", "2.10 for cpu"),
        *("on NVIDIA H100: 2.9 for 12.8", "on NVIDIA H100: 2.10 for 12.8"),
    ]


def test_a_check_takes_a_file_of_requirements(tmp_path, links):
    table = f'{TABLE}checks.docs = {{ command = "python -c \'import one\'", requires = "-r docs.txt" }}'
    gpuwheel(
        "check", "docs", cwd=make_project(tmp_path / "demo", table, files={"docs.txt": "one"}), UV_FIND_LINKS=links
    )


def test_conda_packages_come_first_on_the_commands_path(tmp_path):
    wheel = stamped_wheel(tmp_path, command="command -v ninja", packages=["ninja"])
    assert "for-tests-" in gpuwheel("test", wheel, "--json", cwd=tmp_path).json["tests"][1]["reason"]
