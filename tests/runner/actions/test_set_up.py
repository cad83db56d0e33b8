"""What setup-python and setup-uv give a job."""

import json
import shutil
from pathlib import Path

import pytest

from gpuwheel.core.platforms import Python
from gpuwheel.runner.actions import semver, version_files
from gpuwheel.runner.actions.setup_python import choose_python
from support.action_cases import Results, before, output, show, uses
from support.containers import podman_with_image
from support.repository import Repository

RUNNING = str(Python.running())
OLD_UV = "0.9.0"
VENV = show("${VIRTUAL_ENV#$GITHUB_WORKSPACE/}")
MAKE_WHEEL = """
mkdir -p tiny-1.dist-info; cd tiny-1.dist-info; touch RECORD
printf 'Metadata-Version: 2.1\\nName: tiny\\nVersion: 1\\n' > METADATA
printf 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n' > WHEEL
cd ..; echo 'print("tiny")' > tiny.py; python -m zipfile --create tiny-1-py3-none-any.whl tiny.py tiny-1.dist-info
rm -r tiny.py tiny-1.dist-info
"""


def python(inputs=None):
    return uses("actions/setup-python@v6", {"python-version": RUNNING} | (inputs or {}))


def uv(inputs, version="v7"):
    return uses(f"astral-sh/setup-uv@{version}", {"python-version": RUNNING} | inputs)


WHEEL = [before("actions/setup-python@v6", {"python-version": RUNNING}), {"run": MAKE_WHEEL}]
CASES = {
    "pip-install": (
        [*WHEEL, python({"pip-install": "--no-index tiny-1-py3-none-any.whl"}), show("$(python -m tiny)")],
        "tiny",
    ),
    "pip-cache": ([{"run": "touch pyproject.toml"}, python({"cache": "pip"}), output("cache-hit")], "<false>"),
    "pkg-config": ([python(), show("${PKG_CONFIG_PATH#$Python2_ROOT_DIR}")], "/lib/pkgconfig"),
    "no-version": ([uses("actions/setup-python@v6"), show("/ $pythonLocation")], "/"),
    "venv": ([uv({"activate-environment": True}), VENV], ".venv"),
    "venv-path": (
        [
            {"run": "mkdir sub"},
            uv({"activate-environment": True, "working-directory": "sub", "venv-path": "env"}),
            VENV,
        ],
        "sub/env",
    ),
    "venv-of-v5": ([uv({}, "v5"), VENV], ".venv"),
    "own-venv": (
        [*WHEEL, uv({}), {"run": "uv venv; uv pip install --offline *.whl"}, show("$(.venv/bin/python -m tiny)")],
        "tiny",
    ),
    "uv-cache": ([uv({"cache-local-path": "kept"}), show("${UV_CACHE_DIR#$GITHUB_WORKSPACE/}")], "kept"),
    "tool-bin": ([uv({"tool-bin-dir": "~/tools"}), show("$(echo $PATH | grep -c $HOME/tools:)")], "1"),
    "found-python": (
        [
            WHEEL[0],
            uses("astral-sh/setup-uv@v7"),
            show("$(echo ${{ steps.it.outputs.python-version }} | cut -d. -f1,2)"),
        ],
        RUNNING,
    ),
    "uv-version": ([uv({"version": OLD_UV}), show("$(uv --version | cut -d' ' -f2)")], OLD_UV),
    "uv-required": (
        [{"run": f"echo 'required-version = \"=={OLD_UV}\"' > uv.toml"}, uv({}), output("uv-version")],
        f"<{OLD_UV}>",
    ),
}
FROM_THE_INDEX = {
    "pip-version": ([python({"pip-version": "25.1"}), show("$(pip --version | cut -d' ' -f2)")], "25.1"),
    "lowest": ([uv({"version": f">={OLD_UV}", "resolution-strategy": "lowest"}), output("uv-version")], f"<{OLD_UV}>"),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return Results(Repository(tmp_path_factory.mktemp("tools")), {name: case[0] for name, case in CASES.items()})


@pytest.mark.parametrize("name", CASES)
def test_tools_are_set_up_as_on_github(results, name):
    assert results.shown(name) == CASES[name][1]


@pytest.mark.slow
@pytest.mark.parametrize("name", FROM_THE_INDEX)
def test_other_versions_come_from_the_package_index(repo, name):
    steps, shown = FROM_THE_INDEX[name]
    assert Results(repo, {name: steps}).shown(name) == shown


@pytest.mark.slow
def test_python_and_uv_work_in_a_container(repo, tmp_path):
    # The image has no libraries of its own but the C library's.
    for name in ("libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1", "libgcc_s.so.1"):
        library = next(Path("/lib").glob(f"*/{name}"))
        (tmp_path / "image" / library.parent.relative_to("/")).mkdir(parents=True, exist_ok=True)
        shutil.copy(library, tmp_path / "image" / library.relative_to("/"))
    steps = [WHEEL[0], uv({"activate-environment": True}), {"run": "python -c 'import ssl; print(\"has ssl\")'"}]
    repo.workflow("a: " + json.dumps({"runs-on": "linux", "container": "localhost/tiny", "steps": steps}))
    assert "[a] has ssl" in repo.run(**podman_with_image(tmp_path)).err


@pytest.mark.parametrize(
    ("text", "version"),
    [
        ("3.x", "3.15"),
        (">=3.9 <3.13", "3.12"),
        ("<=3.12", "3.12"),
        ("~3.11.2", "3.11"),
        ("~=3.10", "3.10"),
        ("^3.10", "3.15"),
        ("3.9 - 3.11", "3.11"),
        ("3.9.x || 3.10.*", "3.10"),
        ("3.13.0-rc.1", "3.13"),
        ("3.15t-dev", "3.15t"),
    ],
)
def test_setup_python_takes_the_newest_of_a_range(text, version):
    assert str(choose_python(text)) == version


@pytest.mark.parametrize(
    ("text", "allowed"),
    [("0.5", ["0.5.0", "0.5.9"]), ("^0.5.1", ["0.5.9"]), (">0.5", ["0.6.0"]), ("==0.5.9", ["0.5.9"]), ("new", [])],
)
def test_a_range_is_read_as_by_npm(text, allowed):
    alternatives = semver.parse_range(text)
    assert [each for each in ("0.5.0", "0.5.9", "0.6.0") if any(each in one for one in alternatives)] == allowed


@pytest.mark.parametrize(
    ("name", "text", "versions"),
    [
        (".python-version", "# Ours\n3.12/envs/a\n3.11\n", ["3.12", "3.11"]),
        (".tool-versions", "node 22\npython 3.12.1\n", ["3.12.1"]),
        ("pyproject.toml", "[project]\nrequires-python = '>=3.10'", [">=3.10"]),
        ("pyproject.toml", "[tool.poetry.dependencies]\npython = '^3.10'", ["^3.10"]),
        ("Pipfile", "[requires]\npython_version = '3.11'", ["3.11"]),
    ],
)
def test_a_file_names_versions_of_python(tmp_path, name, text, versions):
    (tmp_path / name).write_text(text)
    assert version_files.python_versions(tmp_path / name) == versions


@pytest.mark.parametrize(
    ("name", "text", "version"),
    [
        (".tool-versions", "uv v0.9.0 # Ours\n", "0.9.0"),
        ("requirements.txt", "uvicorn==1\nuv==0.9.0; os_name == 'posix'\n", "==0.9.0"),
        ("pyproject.toml", "[tool.uv]\nrequired-version = '>=0.9'", ">=0.9"),
        ("pyproject.toml", "[dependency-groups]\ndev = [{include-group = 'a'}, 'uv~=0.9']", "~=0.9"),
        ("uv.lock", "[[package]]\nname = 'uv'\nversion = '0.9.0'", "0.9.0"),
    ],
)
def test_a_file_names_a_version_of_uv(tmp_path, name, text, version):
    (tmp_path / name).write_text(text)
    assert version_files.uv_version(tmp_path / name) == version
