"""A repository's packages come from its own build, whoever names them, unless the table says otherwise."""

import pytest

from support.cli import gpuwheel, write_files
from support.manual import pattern
from support.projects import TABLE
from support.wheels import make_wheel

PURE = "py3-none-any"
HOOKS = """
from setuptools.build_meta import *
from setuptools import build_meta

def get_requires_for_build_wheel(config_settings=None):
    return [NAME + "==1.*"]

def build_wheel(*arguments, **options):
    import base
    assert base.ORIGIN == "this build"
    return build_meta.build_wheel(*arguments, **options)
"""
IN_TREE = 'build-system = { requires = ["setuptools"], build-backend = "hooks", backend-path = ["."] }\n'
DYNAMIC = 'project.dynamic = ["dependencies"]\n'
USES_BASE = "import base\nassert base.ORIGIN == 'this build'"


@pytest.fixture
def index(tmp_path):
    """The variables of a machine whose index has a release of `base`."""
    make_wheel(tmp_path / "index", {"base.py": "ORIGIN = 'index'"}, name="demo-base", version="1.5", tag=PURE)
    return {"UV_FIND_LINKS": tmp_path / "index"}


def package(name, keys=""):
    return f'project.name = "demo-{name}"\nproject.version = "1.0"\ntool.setuptools.py-modules = ["{name}"]\n{keys}'


def repository(folder, top_keys, top_files, table="", order='["base", "top"]'):
    files = {
        "pyproject.toml": f"[tool.gpuwheel]\n{TABLE}kernels = false\npackages = {order}\n{table}",
        "base/pyproject.toml": package("base"),
        "base/base.py": "ORIGIN = 'this build'",
        "top/pyproject.toml": package("top", top_keys),
        "top/top.py": USES_BASE,
    }
    return write_files(folder / "a repository", files | {f"top/{name}": text for name, text in top_files.items()})


def setup_requiring(expression):
    return {"setup.py": f"from setuptools import setup\nsetup(install_requires=[{expression}])"}


def load_of_top(result):
    return next(test for test in result.json["tests"] if test["id"].startswith("load-top"))


@pytest.mark.parametrize(
    ("keys", "files"),
    [
        (DYNAMIC, setup_requiring("'Demo_Base>=1'")),
        (DYNAMIC, setup_requiring("'demo-' + 'base'")),
        ('project.optional-dependencies.cu13 = ["demo-base"]', {}),
    ],
    ids=["setup.py", "computed", "extra"],
)
@pytest.mark.slow
def test_a_dependency_is_this_builds_wheel_even_if_it_is_listed_later(tmp_path, index, keys, files):
    project = repository(tmp_path, keys, files, order='["top", "base"]')
    loading = load_of_top(gpuwheel("build", "--json", cwd=project, **index))
    assert loading["status"] == "passed"
    assert list(loading["conditions"]["companions"]) == ["demo_base-1.0-py3-none-any.whl"]


@pytest.mark.slow
def test_a_build_hook_gets_this_builds_wheel(tmp_path, index):
    files = {"hooks.py": 'NAME = "demo-base"' + HOOKS, "top.py": ""}
    gpuwheel("build", cwd=repository(tmp_path, IN_TREE, files, order='["top", "base"]'), **index)


@pytest.mark.slow
def test_a_build_hook_that_computes_the_name_is_refused_until_the_table_names_it(tmp_path, index):
    files = {"hooks.py": 'NAME = "demo-" + "base"' + HOOKS, "top.py": ""}
    assert (
        "add it to build.requires" in gpuwheel("build", cwd=repository(tmp_path, IN_TREE, files), expect=1, **index).out
    )
    table = 'overrides = [{ select = "wheel-top-*", build.requires = ["demo-base"] }]'
    gpuwheel("build", cwd=repository(tmp_path, IN_TREE, files, table), **index)


def test_a_wheel_whose_sibling_is_not_at_hand_is_not_loaded_with_the_indexs(tmp_path, index):
    project = repository(tmp_path, DYNAMIC, setup_requiring("'demo-base'"))
    gpuwheel("build", "--no-test", cwd=project)
    next(project.glob("wheelhouse/demo_base-*")).unlink()
    loading = load_of_top(gpuwheel("test", "--json", cwd=project, expect=3, **index))
    assert "needs demo-base, a package of this repository" in loading["reason"]


@pytest.mark.slow
def test_some_rows_take_a_sibling_from_the_index_or_from_a_branch(tmp_path, index):
    table = "test.command = \"python -c 'import base; print(base.ORIGIN)'\"\n" + pattern("A sibling from elsewhere")
    files = {**setup_requiring("'demo-base'"), "top.py": ""}

    def origin_with(setting, expect=0):
        project = repository(tmp_path, DYNAMIC, files, table.replace("==1.5", setting))
        result = gpuwheel("test", "--only", "test-top-*-cpu", "--json", cwd=project, expect=expect, **index)
        return result.json["tests"][-1]["reason"]

    project = repository(tmp_path, DYNAMIC, files)
    gpuwheel("build", "--no-test", cwd=project)
    assert origin_with("==1.5") == "index"
    assert "from the branch old/1.x" in origin_with("branch:old/1.x", expect=3)

    write_files(project, {"base/base.py": "ORIGIN = 'branch'"})
    gpuwheel("build", "--no-test", "--only", "*-base-*", "--out", "wheelhouse/branches/old/1.x", cwd=project)
    assert origin_with("branch:old/1.x") == "branch"


@pytest.mark.slow
def test_what_a_sibling_from_the_index_requires_still_comes_from_this_build(tmp_path, index):
    """Were `low` not at hand, uv would go back to the release of `base` that does not require it."""
    needs_low = {"name": "demo-base", "tag": PURE, "metadata": ["Requires-Dist: demo-low"]}
    make_wheel(tmp_path / "index", {"base.py": "from low import ORIGIN"}, version="1.6", **needs_low)
    table = 'overrides = [{ select = "*-top-*", siblings.demo-base = "==1.*" }]'
    project = repository(tmp_path, IN_TREE, {"hooks.py": 'NAME = "demo-base"' + HOOKS}, table, '["low", "base", "top"]')
    files = {"low/pyproject.toml": package("low"), "low/low.py": "ORIGIN = 'this build'"}
    write_files(project, files | {"base/pyproject.toml": package("base", 'project.dependencies = ["demo-low"]')})
    cells = gpuwheel("build", "--only", "wheel-top-*", "--no-test", "--json", cwd=project, **index).json["cells"]
    assert {cell["id"]: cell["status"] for cell in cells} == {"wheel-low-any": "built", "wheel-top-any": "built"}


def test_a_sibling_that_the_repository_does_not_have_is_refused(tmp_path):
    project = repository(tmp_path, "", {}, 'siblings.demo-bass = "*"')
    assert "Did you mean 'demo-base'?" in gpuwheel("plan", cwd=project, expect=2).err
