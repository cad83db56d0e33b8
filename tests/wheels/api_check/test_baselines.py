"""Baselines from git and from an index."""

import pytest

from support.cli import git, gpuwheel, snapshot, write_files
from support.projects import TABLE, make_project, pyproject
from support.servers import serving
from support.wheels import make_wheel

PURE = "py3-none-any"


def commit(root, files, *tags):
    write_files(root, files)
    if not (root / ".git").exists():
        git(root, "init", "--quiet", "--initial-branch=main")
    git(root, "add", ".")
    git(root, "commit", "--quiet", "--allow-empty", "-m", "Change")
    for tag in tags:
        git(root, "tag", tag)


def module(*names, package="demo"):
    return {f"{package}/__init__.py": "".join(f"def {name}(): ...\n" for name in names)}


def broken(report):
    return [each["name"] for package in report["packages"] for each in package["breaks"]]


@pytest.fixture
def root(tmp_path):
    return tmp_path / "repository"


def test_the_last_release_of_a_subfolder_is_built_once(root):
    def files(table, *names):
        return {
            f"python/{name}": text
            for name, text in (module(*names) | {"pyproject.toml": pyproject(table, "pure")}).items()
        }

    commit(root, files(None, "a", "b", "c"), "v1.9")
    commit(root, files(None, "a", "b"), "1.10", "nightly")
    commit(root, files(None, "a"), "v2.0rc1")
    commit(root, files(TABLE + 'api.accept = ["demo.z"]', "a"), "v2.0")
    make_wheel(root / "python/dist", module("a"), name="demo-cu12-torch211", version="2.0", tag=PURE)
    before = snapshot(root)
    report = gpuwheel("api-check", "--from", "dist", "--json", cwd=root / "python", expect=1).json
    assert report["baseline"] == "1.10"
    assert broken(report) == ["demo.b"]
    assert report["unused_accepts"] == ["demo.z"]
    assert snapshot(root) == before
    assert "cached" in gpuwheel("api-check", "--from", "dist", "-v", "--accept", "*.b", cwd=root / "python").err


def test_a_first_release_has_no_baseline_and_a_shallow_clone_cannot_tell(root, tmp_path):
    commit(root, {"pyproject.toml": pyproject(TABLE + 'release.tag = "demo-{version}"', "pure")}, "v0.1")
    commit(root, module("a"), "demo-1.0")
    result = gpuwheel("api-check", cwd=root)
    assert result.out.startswith("no-baseline: nothing was compared")
    git(tmp_path, "clone", "--quiet", "--depth=1", root.as_uri(), "shallow")
    assert "fetch-depth" in gpuwheel("api-check", cwd=tmp_path / "shallow", expect=3).err
    assert "is no commit" in gpuwheel("api-check", "--against", "nowhere", cwd=root, expect=2).err


def test_uncommitted_work_is_built_and_compared_with_the_release_below_it(root):
    commit(root, module("a", "b") | {"pyproject.toml": pyproject(None, "pure")}, "v1.0")
    write_files(root, module("a"))
    assert broken(gpuwheel("api-check", "--json", cwd=root, expect=1).json) == ["demo.b"]


@pytest.mark.slow
def test_a_pull_request_with_several_packages_meets_its_merge_base(root):
    def package(name, *names):
        files = module(*names, package=name) | {"pyproject.toml": pyproject(None, "pure").replace("demo", name)}
        return {f"{name}/{path}": text for path, text in files.items()}

    def table(*names):
        return {"pyproject.toml": f"[tool.gpuwheel]\n{TABLE}packages = {list(names)}\napi.against = 'merge-base'"}

    commit(root, package("one", "a", "b") | package("old", "a") | table("one", "old"))
    git(root, "switch", "--quiet", "-c", "stable")
    commit(root, package("one", "a", "b", "later"))
    git(root, "switch", "--quiet", "-c", "topic", "main")
    commit(root, package("one", "a") | package("two", "a") | table("one", "two"))
    make_wheel(root / "dist", module("a", package="one"), name="one", tag=PURE)
    report = gpuwheel("api-check", "--from", "dist", "--json", cwd=root, expect=1, GITHUB_BASE_REF="stable").json
    assert broken(report) == ["one.b", "old"]
    conclusions = {each["name"]: each["conclusion"] for each in report["packages"]}
    assert conclusions == {"one": "failure", "two": "no-baseline", "old": "failure"}


@pytest.mark.slow
def test_a_compiled_baseline_is_built_with_todays_table_and_its_submodule(root, tmp_path):
    commit(tmp_path / "vendor", {"api.h": 'extern "C" int retired() { return 0; }\n'})
    make_project(root, None, "setuptools")
    kernel = (root / "kernel.cu").read_text()
    commit(root, {"kernel.cu": '#include "vendor/api.h"\n' + kernel})
    git(root, "-c", "protocol.file.allow=always", "submodule", "add", "--quiet", str(tmp_path / "vendor"), "vendor")
    commit(root, {}, "v1.0")
    commit(root, {"kernel.cu": kernel, "pyproject.toml": pyproject(TABLE, "setuptools")})
    gpuwheel("build", "--no-test", "--out", "dist", cwd=root)
    result = gpuwheel("api-check", "--from", "dist", "-v", cwd=root, expect=1)
    assert "retired: no longer exported by _demo." in result.out
    assert "failure: 1 break against v1.0\n" in result.out


def test_a_baseline_that_does_not_build_is_no_break(root):
    commit(root, {"pyproject.toml": "[build-system]\nrequires = []\nbuild-backend = 'absent'"}, "v1.0")
    commit(root, module("a"))
    wheel = make_wheel(root / "dist", module("a"), tag=PURE)
    assert "v1.0, does not build here" in gpuwheel("api-check", wheel, cwd=root, expect=3).err


def test_baselines_from_an_index(tmp_path):
    for version, names in {"1.0": "a", "1.1": "ab", "3.0": "abc"}.items():
        make_wheel(tmp_path / "index/demo", module(*names), version=version, tag=PURE)
    new = make_wheel(tmp_path, module("a"), version="1.2", tag=PURE)
    unpublished = make_wheel(tmp_path, module("a"), name="fresh", tag=PURE)
    with serving(tmp_path / "index") as url:
        options = {"cwd": tmp_path, "UV_DEFAULT_INDEX": url, "UV_NO_CONFIG": "1", "UV_NO_CACHE": "1"}
        assert broken(gpuwheel("api-check", new, "--against=index", "--json", expect=1, **options).json) == ["demo.b"]
        assert "success" in gpuwheel("api-check", new, "--against=demo==1.0", **options).out
        assert "no-baseline" in gpuwheel("api-check", unpublished, "--against=index", **options).out
