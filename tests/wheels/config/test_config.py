import contextlib

import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

from gpuwheel.core.errors import InputError
from gpuwheel.wheels.config.load import load_config
from gpuwheel.wheels.config.values import parse_manylinux
from gpuwheel.wheels.plan.planner import make_plan
from support.cli import gpuwheel, write_files

HEAD = "[tool.gpuwheel]\n"


@pytest.mark.parametrize(
    ("line", "key", "words"),
    [
        ('gpu = ["t4"]', "gpu", "Did you mean 'gpus'?"),
        ("min_driver = 535", "min_driver", "Did you mean 'min-driver'?"),
        ('test.comand = "x"', "test.comand", "Did you mean 'command'?"),
        ('gpus = ["h1OO0", "t4"]', "gpus", "unknown GPU 'h1OO0'"),
        ('gpus = ["rtx509"]', "gpus", "Did you mean 'rtx5090'?"),
        ('gpus = "T4, H100"', "gpus", '["T4", "H100"]'),
        ("gpus = [true]", "gpus[0]", "expected text"),
        ('cuda = ["12.7"]', "cuda", "12.6, 12.8"),
        ('cuda = ["12.8.1"]', "cuda", 'Write "12.8"'),
        ('python = ["3.12t"]', "python", "3.13t"),
        ('python = ["2.7"]', "python", "major.minor"),
        ('platforms = ["linux-x86"]', "platforms", "Did you mean 'linux-x86_64'?"),
        ('min-driver = "12.8"', "min-driver", "nvidia-smi"),
        ('manylinux = "2_30"', "manylinux", '"2_28"'),
        ('ptx = "no"', "ptx", "true or false"),
        ('test = "pytest"', "test", "expected a table"),
        ('test.requires = ["py test"]', "test.requires", "not a requirement"),
        ('wheel.naming = "prefix"', "wheel.naming", "'suffix'"),
        ("build.jobs = 0", "build.jobs", ">= 1"),
        ("library.cpu = false", "library", "'package' is missing"),
        ('library.package = "../up"', "library.package", "inside the wheel"),
        ('toolchain.libraries = ["cublass"]', "toolchain.libraries", "Did you mean 'cublas'?"),
        ('audit.max-size = "big"', "audit.max-size", "100 MiB"),
        ('overrides = [{ gpus = ["t4"] }]', "overrides[0]", "selects no cells"),
        ('overrides = [{ select = "*", cuda = ["13.0"] }]', "overrides[0].cuda", "unknown key"),
        ('overrides = [{ select = "*", gpus = ["q9"] }]', "overrides[0].gpus", "unknown GPU"),
        ('rocm = ["six"]', "rocm", "not a version of ROCm"),
        ('torch = "2.8"\nlibrary.package = "demo"', "torch", "Remove `library`"),
        ('toolchain.path = "cuda-{version}"', "toolchain.path", "whole path"),
        ('build.extra-files = "/tmp/*.bin"', "build.extra-files", "relative to the project"),
        ('audit.waive = "rpath-absolut:*.so"', "audit.waive", "Did you mean 'rpath-absolute'?"),
        ('overrides = [{ select = "*", audit.waive = "all" }]', "overrides[0].audit.waive", "no finding has"),
        ('workflow.source = "gpuwheel==1.0"', "workflow.source", "does not pin"),
        ('runners.linux-x86 = "big"', "runners.linux-x86", "Did you mean 'linux-x86_64'?"),
        ("runners.gpu = []", "runners.gpu", "empty label"),
        ('runners.default = "{os}"', "runners.default", "{os} stands for nothing"),
        ('runners.linux-x86_64 = "{gpu}"', "runners.linux-x86_64", "are os, arch."),
        ('test-matrix.select = "rows"', "test-matrix.select", "no rows"),
        ('test-matrix.gpu = "h1000"', "test-matrix.gpu", "unknown GPU"),
        ('test-matrix.axes.wheel = "a"', "test-matrix.axes.wheel", "uses itself"),
        ('test-matrix.rows = [{ pyton = "3.12" }]', "test-matrix.rows[0]", "Did you mean 'python'?"),
        ('test-matrix.exclude = [{ gpu-count = "many" }]', "test-matrix.exclude[0]", "number of GPUs"),
        ('release.index = "testpypi"', "release.index", "upload URL"),
        ('release.check-url = "https://me:secret@example.invalid"', "release.check-url", "UV_PUBLISH_TOKEN"),
        ('release.quota = "plenty"', "release.quota", "not a size"),
        ('release.tag = "latest"', "release.tag", "{version}"),
        ('release.tag-package = "other"', "release.tag-package", "no package is named"),
        ('release.rolling = "v1.0"', "release.rolling", "must never move"),
        ('release.static-index = " "', "release.static-index", "cannot name a folder"),
        ('release.static-index-url = "site"', "release.static-index-url", "not an http"),
        ('release.files-url = "ftp://example.invalid"', "release.files-url", "not an http"),
    ],
)
def test_a_mistake_gets_file_key_cause_and_remedy(tmp_path, line, key, words):
    with pytest.raises(InputError) as caught:
        load_config(write_files(tmp_path, {"pyproject.toml": HEAD + line}))
    assert caught.value.where == f"{tmp_path / 'pyproject.toml'}: tool.gpuwheel.{key}"
    assert words in str(caught.value)
    assert caught.value.remedy


@pytest.mark.parametrize(
    "line",
    [
        "release = {}",
        'release.files-url = "https://example.invalid/{tag}"',
        'workflow.source = ""',
        'toolchain.path = ""',
        'toolchain.path = "~/cuda-{version}"',
        r"toolchain.path = 'C:\CUDA\v{version}'",
        'catalogue.ours = "9.0"\nrunners.ours = "{os}-{gpu}-{count}"',
    ],
)
def test_an_unusual_but_usable_value_loads(tmp_path, line):
    config = load_config(write_files(tmp_path, {"pyproject.toml": HEAD + line}))
    assert line.partition(" ")[0].partition(".")[0] in config.values


def test_plan_reports_a_mistake_in_the_release_settings(tmp_path):
    write_files(tmp_path, {"pyproject.toml": HEAD + 'cuda = "13.0"\ngpus = "t4"\nrelease.tag = "latest"'})
    error = gpuwheel("plan", "--json", cwd=tmp_path, expect=2).json["error"]
    assert error["where"] == "pyproject.toml: tool.gpuwheel.release.tag"


@pytest.mark.parametrize(
    ("option", "value", "words"),
    [
        ("--index", "testpypi", "neither `pypi` nor a URL"),
        ("--check-url", "simple", "not an http"),
        ("--rolling", "release-1.0", "must never move"),
        ("--static-index", " ", "cannot name a folder"),
        ("--tag", "two words", "cannot name a tag"),
    ],
)
def test_an_option_of_publish_is_held_to_the_rules_of_the_table(tmp_path, option, value, words):
    write_files(tmp_path, {"pyproject.toml": HEAD + 'release.tag = "release-{version}"'})
    error = gpuwheel("publish", option, value, "--json", cwd=tmp_path, expect=2).json["error"]
    assert error["where"] == option
    assert words in error["message"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "-C"),
        ("[project]\nname = 'x'", "gpuwheel init"),
        (HEAD + "cuda = [", "not valid TOML"),
        (HEAD + "cuda\N{NO-BREAK SPACE}= 13.0", "Replace the no-break space"),
        (HEAD + "python = [3.13, 3.14t]", "python = [3.13, 3.14t]\n  Put the version in quotes"),
        (HEAD + "ptx = True", "small letters"),
        ("[Tool.GPUWheel]\ncuda = 13.0", "Rename [Tool.GPUWheel]"),
        pytest.param(HEAD + "#" * 2**20, "is over 1 MiB", id="large"),
        (HEAD.encode("utf-16"), "not UTF-8"),
        ("tool.gpuwheel = 3", "expected a table"),
    ],
)
def test_an_unusable_file_exits_with_2(tmp_path, content, words):
    write_files(tmp_path, {"pyproject.toml": content} if content else {})
    result = gpuwheel("-C", tmp_path, "plan", "--json", expect=2)
    assert words in result.err
    assert result.json["error"]["where"].startswith("pyproject.toml")


def test_files_as_people_save_them(tmp_path):
    text = "\ufeff" + HEAD + 'python = [3.10, "cp313t"]\ncuda = 12.8\ngpus = "H100"\nplatforms = ["Linux-AMD64"]\n'
    config = load_config(write_files(tmp_path / "é b", {"pyproject.toml": text.replace("\n", "\r\n")}))
    assert [cell.id for cell in make_plan(config).builds] == [
        "wheel-linux-x86_64-py3.10-cuda12.8",
        "wheel-linux-x86_64-py3.13t-cuda12.8",
    ]


def test_a_choice_in_capitals_and_a_bare_manylinux(tmp_path):
    table = HEAD + "cuda = 13.0\ngpus = 'T4'\nmanylinux = 2_34\nwheel.naming = 'Local'"
    settings = load_config(write_files(tmp_path, {"pyproject.toml": table})).table
    assert parse_manylinux(settings.manylinux) == "2_34"
    assert settings.wheel.naming == "local"


def test_the_table_may_live_outside_the_project(tmp_path):
    write_files(tmp_path, {"table.toml": HEAD + 'cuda = "13.0"\ngpus = "t4"', "source/setup.py": ""})
    result = gpuwheel("--config", "table.toml", "-C", "source", "plan", "--json", cwd=tmp_path)
    assert result.json["builds"][0]["gpus"] == ["t4"]


KEYS = st.sampled_from(
    [
        *("cuda", "gpus", "python", "min-driver", "architectures", "ptx", "skip", "catalogue", "overrides", "select"),
        *("library", "package", "build", "env", "config-settings", "jobs", "toolchain", "gcc", "wheel", "naming"),
    ]
)
SCALARS = st.booleans() | st.integers() | st.floats() | st.dates() | st.text(max_size=6) | st.sampled_from(["*", "90"])
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2))


@given(st.dictionaries(KEYS, VALUES, max_size=2))
def test_any_table_gives_a_plan_or_an_input_error(tmp_path, changes):
    table = {"cuda": ["13.0"], "gpus": ["t4"]} | changes
    write_files(tmp_path, {"pyproject.toml": tomli_w.dumps({"tool": {"gpuwheel": table}})})
    with contextlib.suppress(InputError):
        assert make_plan(load_config(tmp_path)).builds
